"""The options as typed keywords, for editors and type checkers. A test holds them equal to `options.Options`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from turnlog.config.options import AgentDefinition
from turnlog.events.content import Json
from turnlog.events.permissions import Mode
from turnlog.events.settings import SideKind


class EngineKeywords(TypedDict, total=False):
    model: str
    model_aliases: Mapping[str, str]
    platform: str
    fallback_models: Sequence[str]
    fallback_model: str | None
    max_tokens: int | None
    thinking: Literal["adaptive", "disabled", "between_tools"] | int | None
    thinking_display: Literal["summarized", "omitted", "updates"] | None
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None
    fast: bool
    cache_ttl: Literal["5m", "1h"] | None
    betas: Sequence[str]
    tell_date: bool
    slash_commands: bool
    max_turns: int | None
    max_budget_usd: float | None
    task_budget: int | None
    token_budget: int | None
    repeats_max: int | None
    parallel_calls_max: int
    queued_inputs_max: int
    queued_bytes_max: int
    subagent_depth_max: int
    subagents_max: int
    parallel_subagents_max: int
    retries_max: int
    retry_base_s: float
    retry_cap_s: float
    retry_after_max_s: float
    park_on_rate_limit: bool
    overloads_before_fallback: int
    breaks_before_unstreamed: int
    silence_timeout_s: float
    progress_timeout_s: float
    response_timeout_s: float
    continuations_max: int
    pauses_max: int
    output_retries_max: int
    stop_blocks_max: int
    crashes_max: int
    late_call_wait_s: float
    on_ask: Literal["park", "deny"]
    approval_timeout_s: float | None
    context_window: int | None
    result_chars_max: int
    batch_chars_max: int
    clear_trigger_tokens: int | None
    clear_keep_results: int
    collapse_at: float | None
    compact_at: float
    autocompact: bool
    summary_failures_max: int
    media_max: int
    request_bytes_max: int
    side_work: Sequence[SideKind]
    side_model: str
    consolidate_every_turns: int
    system_prompt: str | None
    append_system_prompt: str
    server_tools: Sequence[Json]
    extra_body: Json
    output_schema: Any  # a JSON Schema or a type
    prices: Mapping[str, Mapping[str, float]]
    allow: Sequence[str]
    ask: Sequence[str]
    deny: Sequence[str]
    permission_mode: Mode | Literal["manual"]
    sandbox: bool
    tenant_labels: Sequence[str]
    cwd: str | PathLike[str]
    add_dirs: Sequence[str | PathLike[str]]
    env: Mapping[str, str]
    inherit_env: bool
    mask_secrets: bool
    context: Any
    setting_sources: Sequence[Literal["user", "project", "local"]]
    trust_project: bool
    settings: str | PathLike[str] | Json | None
    agents: Mapping[str, AgentDefinition | Json]
    memory_dir: str | PathLike[str]
    attachments: bool | None
    mcp_servers: Mapping[str, Json]
    mcp_config: Sequence[str | PathLike[str]]
    strict_mcp_config: bool
    defer_tools_above_tokens: int | None
    app_version: str


class SessionKeywords(EngineKeywords, total=False):
    tools: Sequence[str]
