"""Settings: every figure that a rule consults. They are logged, so a replay meets the same ones."""

from typing import Annotated, Literal

import msgspec

from turnlog.events.content import Content, Json
from turnlog.events.traits import InSubagent, Trait
from turnlog.events.value import Value

DEFAULT_MODEL = "claude-sonnet-5-6"
RULES_VERSION = 2  # what a new `Configured` gets as `Config.rules_version`
FORMER_NAMES = {"Task": "Agent", "BashOutput": "TaskOutput", "KillShell": "TaskStop"}  # of built-in tools

_MOST = 2**31
Count = Annotated[int, msgspec.Meta(ge=0, le=_MOST)]
Positive = Annotated[int, msgspec.Meta(ge=1, le=_MOST)]
ThinkingTokens = Annotated[int, msgspec.Meta(ge=1024, le=_MOST)]
TaskTokens = Annotated[int, msgspec.Meta(ge=20_000, le=_MOST)]
ThinkingMode = Literal["adaptive", "disabled", "between_tools"]
Amount = Annotated[float, msgspec.Meta(gt=0, le=_MOST)]
Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
SideKind = Literal["batch_summary", "next_prompt", "job_state", "extract_memories", "consolidate_memories"]
HookPoint = Literal[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
    "PostResponse",
    "PreCompact",
    "PostCompact",
    "Stop",
    "StopFailure",
    "SubagentStart",
    "SubagentStop",
    "TaskCompleted",
    "TeammateIdle",
    "Notification",
    "SessionEnd",
]


class Settings(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """Stored by name and in full, so that a default can change without changing what an old log means."""

    # The model
    model: Annotated[str, msgspec.Meta(min_length=1)] = DEFAULT_MODEL
    model_aliases: tuple[tuple[str, str], ...] = ()  # each alias with its id. Empty only in the first logs
    platform: str = ""  # where its requests go: "anthropic", "bedrock" and so on. Empty only in the first logs
    fallback_models: Annotated[tuple[str, ...], Trait.ANY_TOKEN] = ()
    # None: start at 32,000 and raise it when a response is cut off
    max_tokens: Annotated[Positive | None, Trait.ANY_TOKEN] = None
    thinking: Annotated[ThinkingMode | ThinkingTokens | None, Trait.ANY_TOKEN] = None
    thinking_display: Annotated[Literal["summarized", "omitted", "updates"] | None, Trait.ANY_TOKEN] = None
    effort: Annotated[Literal["low", "medium", "high", "xhigh", "max"] | None, Trait.ANY_TOKEN] = None
    fast: bool = False
    cache_ttl: Annotated[Literal["5m", "1h"] | None, Trait.ANY_TOKEN] = "5m"
    betas: tuple[str, ...] = ()
    tell_date: bool = True
    slash_commands: bool = False  # /model and the like, which a program's customers must not be able to type

    # Limits on the work
    max_turns: Annotated[Positive | None, Trait.ANY_TOKEN, Trait.CEILING, Trait.PER_AGENT, Trait.ONE_RUN] = None
    max_budget_usd: Annotated[Amount | None, Trait.ANY_TOKEN, Trait.CEILING, Trait.PER_AGENT, Trait.ONE_RUN] = None
    task_budget: Annotated[TaskTokens | None, Trait.ANY_TOKEN, Trait.PER_AGENT] = None
    token_budget: Annotated[Positive | None, Trait.ANY_TOKEN, Trait.PER_AGENT, InSubagent(None)] = None
    repeats_max: Annotated[int, msgspec.Meta(ge=2, le=1000)] | None = 25
    parallel_calls_max: Positive = 10
    queued_inputs_max: Positive = 1000
    queued_bytes_max: Positive = 128_000_000
    subagent_depth_max: Count = 3
    subagents_max: Count = 50
    parallel_subagents_max: Positive = 10

    # Recovery
    retries_max: Count = 10
    retry_base_s: Amount = 0.5
    retry_cap_s: Amount = 32.0
    retry_after_max_s: Amount = 600.0
    park_on_rate_limit: bool = False
    overloads_before_fallback: Positive = 3
    breaks_before_unstreamed: Positive = 3
    silence_timeout_s: Amount = 600.0
    progress_timeout_s: Amount = 600.0
    response_timeout_s: Amount = 7200.0
    continuations_max: Count = 3
    pauses_max: Count = 10
    output_retries_max: Count = 5
    stop_blocks_max: Count = 8
    crashes_max: Annotated[Positive, InSubagent(2**30)] = 5
    late_call_wait_s: Amount = 60.0

    # Approvals
    on_ask: Annotated[Literal["park", "deny"], Trait.SHELL_TOKEN, Trait.ONE_RUN, InSubagent("park")] = "park"
    approval_timeout_s: Annotated[Amount | None, Trait.ANY_TOKEN, Trait.CEILING, InSubagent(None)] = None

    # Fitting the context
    context_window: Annotated[Annotated[int, msgspec.Meta(ge=1000, le=_MOST)] | None, Trait.ANY_TOKEN] = None
    result_chars_max: Annotated[int, msgspec.Meta(ge=500, le=_MOST)] = 30_000
    batch_chars_max: Annotated[int, msgspec.Meta(ge=500, le=_MOST)] = 200_000
    clear_trigger_tokens: Positive | None = 100_000
    clear_keep_results: Count = 5
    # A subagent's summary would outlast its one turn, and be paid for but never used.
    collapse_at: Annotated[Share | None, InSubagent(None)] = 0.7
    compact_at: Share = 0.85
    autocompact: bool = True
    summary_failures_max: Positive = 3
    media_max: Positive = 100
    request_bytes_max: Positive = 24_000_000

    # Side work
    side_work: Annotated[tuple[SideKind, ...], InSubagent(())] = ()
    side_model: str = "claude-haiku-5-5"
    consolidate_every_turns: Positive = 20


class ToolSpec(Value, frozen=True):
    """What the rules know of a tool."""

    name: str
    source: Literal["function", "builtin", "mcp"] = "function"
    read_only: bool = False
    idempotent: bool = False
    needs_approval: bool = False
    inspects: bool = False  # its input names paths or commands, which permission rules must see resolved
    reconciles: bool = False  # it can find out whether a lost call took effect
    delegates: bool = False  # it runs a subagent: beside others of its kind, and the turn waits for its tasks
    result_chars_max: int = 0  # 0: the setting
    version: str = ""  # the program's own mark for a change of meaning that its schema does not show
    approval_varies: bool = False  # a predicate over its arguments says whether a call needs approval

    @property
    def repeatable(self) -> bool:
        return self.read_only or self.idempotent


class HookSpec(Value, frozen=True):
    point: HookPoint
    matcher: str = ""


class Config(Value, frozen=True, kw_only=True):
    """All that a process brings to a session, as far as it can be written down."""

    settings: Settings
    policy: Content  # a `permissions.Policy`
    system: tuple[Content, ...] = ()  # text blocks
    definitions: Content | None = None  # the request's `tools`
    recall: Content | None = None  # one more definition, offered once something has left the view
    tools: tuple[ToolSpec, ...] = ()
    hooks: tuple[HookSpec, ...] = ()
    extra_body: Content | None = None
    output_schema: Content | None = None
    context: Content | None = None  # for tools; the model never sees it
    options: Content | None = None  # as given to the engine
    overrides: Content | None = None  # as given to this session; they outlive the process
    commands: Content | None = None  # the user's slash commands: name to description
    inventory: Content | None = None  # for people: the servers, agents, skills and hooks found, and any warnings
    tokens: int = 0  # the estimate for `system` and `definitions`
    prepares: bool = False  # input passes through the context loader
    looks_up: bool = False  # there are memories or skills to look up
    has_approver: bool = False
    program_guards: tuple[HookPoint, ...] = ()  # guard hooks that came with the program, and not from a file
    agent: str = ""  # the kind of subagent; empty at the root
    background: bool = False
    folder: str = ""  # a digest of the working folder
    engine_version: str = ""
    app_version: str = ""
    rules_version: int = 1  # a rule that has changed looks here, so that an old log replays as it was decided
    output_format: Content | None = None  # `output_schema` in the form that the API enforces, if it has one
    deferred: Content | None = None  # more definitions, each sent only once a search has loaded it

    def all_definitions(self) -> list[Json]:
        """Returns what the model is offered, at once or through a search."""
        lists = (self.definitions, self.deferred)
        return [definition for found in lists if found and found.available for definition in found.value]

    def tool(self, name: str) -> ToolSpec | None:
        for spec in self.tools:
            if spec.name == name:
                return spec
        return None
