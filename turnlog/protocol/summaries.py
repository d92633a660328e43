"""The lines that open and close a turn: `init` and `result`."""

import os

from turnlog import __version__
from turnlog.events.content import Json
from turnlog.events.models import canonical
from turnlog.events.permissions import policy_of
from turnlog.events.rules import commands
from turnlog.events.settings import Config
from turnlog.events.state import State, Turn
from turnlog.events.usage import Ledger, Usage, since, total
from turnlog.results import Result

_FORMER_NAMES = {"Agent": "Task"}  # clients still look for these in `init` and among the denials
_SUBTYPES = {
    "max_turns": "error_max_turns",
    "budget_exhausted": "error_max_budget_usd",
    "invalid_output": "error_max_structured_output_retries",
}


def inventory(config: Config) -> Json:
    found = config.inventory
    return dict(found.value) if found else {}


def init(state: State) -> Json:
    config, found, policy = state.config, inventory(state.config), policy_of(state.config.policy)
    offered = [tool["name"] for tool in config.all_definitions() if "name" in tool]
    return {
        "type": "system",
        "subtype": "init",
        "cwd": policy.cwd,
        "model": state.model,
        "tools": [_FORMER_NAMES.get(name, name) for name in offered],
        "mcp_servers": found.get("mcp_servers", []),
        "permissionMode": policy.mode,
        "apiKeySource": "ANTHROPIC_API_KEY" if os.environ.get("ANTHROPIC_API_KEY") else "none",
        "claude_code_version": __version__,
        "turnlog_version": __version__,
        "slash_commands": sorted(commands.available(state)),
        "output_style": "default",
        "agents": found.get("agents", []),
        "skills": found.get("skills", []),
        "plugins": [],
        "betas": config.settings.betas,
        "effort": config.settings.effort,
    }


def result(outcome: Result, state: State, turn: Turn | None) -> Json:
    """Makes the result line. `turn`, as it was just before its end, tells its subagents' usage from its own."""
    children = [usage for child in (turn.children if turn else ()) for usage in child.usage]
    failed = outcome.is_error and outcome.failure is None  # a failed request counts as a success with `is_error`
    line: Json = {
        "type": "result",
        "subtype": _SUBTYPES.get(outcome.reason, "error_during_execution") if failed else "success",
        "is_error": outcome.is_error,
        "result": outcome.text,
        "terminal_reason": outcome.reason,
        "stop_reason": outcome.stop_reason or None,
        "num_turns": outcome.steps,
        "duration_ms": round(outcome.duration_s * 1000),
        "duration_api_ms": round(outcome.model_s * 1000),
        "total_cost_usd": state.cost_usd,
        "usage": api_usage(since(outcome.by_model, tuple(children))),
        "modelUsage": {usage.model: _model_usage(usage, state) for usage in state.ledger},
        "permission_denials": [
            {
                "tool_name": _FORMER_NAMES.get(call["name"], call["name"]),
                "tool_use_id": call["id"],
                "tool_input": call["input"],
            }
            for call in outcome.denials
        ],
    }
    if failed:
        line["errors"] = [outcome.text]
    if outcome.failure:
        line["api_error_status"] = outcome.status if outcome.status >= 400 else None
    if outcome.output is not None:
        line["structured_output"] = outcome.output
    if outcome.parked_for:
        line["parked_for"] = outcome.parked_for
    if waiting := [{"id": call.id, "name": call.tool, "input": call.input} for call in outcome.pending]:
        deferred = {"stop_reason": "tool_deferred", "terminal_reason": "tool_deferred"}
        line |= deferred | {"deferred_tool_use": waiting[0], "pending": waiting}
    return line


def api_usage(ledger: Ledger) -> Json:
    usage = total(ledger)
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write_5m_tokens,
            "ephemeral_1h_input_tokens": usage.cache_write_1h_tokens,
        },
        "server_tool_use": {"web_search_requests": usage.web_searches},
    }


def _model_usage(usage: Usage, state: State) -> Json:
    limits = state.limits_of(usage.model)
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cacheReadInputTokens": usage.cache_read_tokens,
        "cacheCreationInputTokens": usage.cache_write_tokens,
        "cacheCreationEphemeral5mInputTokens": usage.cache_write_5m_tokens,
        "cacheCreationEphemeral1hInputTokens": usage.cache_write_1h_tokens,
        "canonicalModel": canonical(usage.model),
        "webSearchRequests": usage.web_searches,
        "costUSD": usage.cost_usd,
        "contextWindow": state.window if usage.model == state.model else limits.window,
        "maxOutputTokens": limits.max_output,
    }
