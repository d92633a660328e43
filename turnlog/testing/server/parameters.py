"""The rules on a request's settings: which exist, which need a beta, and which each model takes."""

from collections.abc import Collection

from turnlog.testing.server.errors import Refused
from turnlog.testing.server.models import EFFORTS, THINKING_TYPES, Model
from turnlog.testing.server.prompt import Prompt
from turnlog.testing.server.schemas import check_strict_schemas, read_strict_schema
from turnlog.testing.server.shapes import JSON, Kinds, expect, expect_one_of, extra

THINKING_BUDGET_MIN = 1024
TASK_BUDGET_MIN = 20_000

_COUNTING: dict[str, Kinds] = {
    **dict.fromkeys(("cache_control", "output_config", "thinking", "tool_choice", "context_management"), dict),
    "speed": str,
    "mcp_servers": list,
}
_CREATING: dict[str, Kinds] = {
    **_COUNTING,
    **dict.fromkeys(("diagnostics", "metadata", "billing_policy", "compaction", "resumption", "thread"), dict),
    **dict.fromkeys(("container", "fallback_credit_token"), (str, dict)),
    **dict.fromkeys(("inference_geo", "service_tier"), str),
    "fallbacks": (str, list),
    "server_timeout_minutes": int,
    "stop_sequences": list,
    "stream": bool,
}
_THINKING_OPTIONS: dict[str, Kinds] = {"display": str, "block_binding": dict}

_UPDATES_BETA = "thinking-display-updates-2026-08-18"
_COMPACTION = ("compact-2026-01-12", "compact-2026-09-04")
_TOOL_CHANGES = ("mid-conversation-tool-changes-2026-07-01", "inline-tools-2026-09-15")
# Any one of the listed betas unlocks the field.
_FIELD_BETAS = {
    "billing_policy": ("user-profiles-billing-2026-10-01",),
    "compaction": ("compact-2026-09-04",),
    "context_management": ("context-management-2025-06-27", "compact-2026-01-12"),
    "fallback_credit_token": ("fallback-credit-2026-06-01", "fallback-credit-2026-07-01"),
    "fallbacks": ("server-side-fallback-2026-06-01", "server-side-fallback-2026-07-01"),
    "mcp_servers": ("mcp-client-2025-04-04", "mcp-client-2025-11-20", "mcp-client-2026-09-15", "mcp-client-2026-11-21"),
    "resumption": ("resumption-2026-10-08",),
    "server_timeout_minutes": ("resumption-2026-10-08",),
    "thread": ("message-threads-2026-08-12",),
    "output_config.task_budget": ("task-budgets-2026-03-13",),
    "thinking.block_binding": ("thinking-binding-controls-2026-08-01",),
}
_MESSAGE_BETAS = {
    "compaction": _COMPACTION,
    "tool_addition": _TOOL_CHANGES,
    "tool_removal": _TOOL_CHANGES,
    "message.clear_at": ("mid-conversation-system-clear-at-2026-08-21",),
    "message.output_config": ("mid-conversation-output-config-2026-07-01", "per-turn-control-2026-07-01"),
}


def check_parameters(prompt: Prompt, betas: Collection[str], counting: bool) -> None:
    parameters = prompt.parameters
    if counting:
        expect(parameters, "", {"model": str}, _COUNTING)
    else:
        expect(parameters, "", {"model": str, "max_tokens": int}, _CREATING)
        _check_max_tokens(parameters, prompt.model)
    _check_betas(prompt, betas)
    expect_one_of(parameters.get("speed"), "speed", ("standard", "fast"))
    if parameters.get("speed") == "fast" and not prompt.model.fast:
        raise Refused(f"speed: fast mode is not supported on {prompt.model.id}")
    expect_one_of(parameters.get("service_tier"), "service_tier", ("auto", "standard_only"))
    _check_output(prompt)
    if parameters.get("thinking") is not None:
        _check_thinking(parameters, prompt.model, betas)
    if parameters.get("tool_choice") is not None:
        _check_tool_choice(prompt)


def _check_max_tokens(parameters: JSON, model: Model) -> None:
    max_tokens, least = parameters["max_tokens"], 1 if parameters.get("stream") else 0
    if max_tokens < least:
        raise Refused(f"max_tokens: Input should be greater than or equal to {least}")
    if max_tokens > model.output_tokens_max:
        raise Refused(
            f"max_tokens: {max_tokens} > {model.output_tokens_max}, "
            f"which is the maximum allowed number of output tokens for {model.id}"
        )


def _check_betas(prompt: Prompt, betas: Collection[str]) -> None:
    for name, value in prompt.parameters.items():
        nested = [f"{name}.{key}" for key in value if value[key] is not None] if isinstance(value, dict) else []
        for path in (name, *nested):
            if value is not None and path in _FIELD_BETAS and not any(beta in betas for beta in _FIELD_BETAS[path]):
                raise extra(path)
    for index, message in enumerate(prompt.messages):
        if message.features:
            for feature, path in message.features.items():
                if not any(beta in betas for beta in _MESSAGE_BETAS[feature]):
                    raise extra(f"messages.{index}.{path}")
            _check_effort(message.effort, f"messages.{index}.output_config.effort", prompt.model)


def _check_effort(effort: str | None, path: str, model: Model) -> None:
    expect_one_of(effort, path, EFFORTS)
    if effort is not None and effort not in model.efforts:
        raise Refused(f"{path}: effort '{effort}' is not supported on this model")


def _check_output(prompt: Prompt) -> None:
    fields: dict[str, Kinds] = {"effort": str, "format": dict, "task_budget": dict}
    output = expect(prompt.parameters.get("output_config") or {}, "output_config", {}, fields)
    _check_effort(output.get("effort"), "output_config.effort", prompt.model)
    if (budget := output.get("task_budget")) is not None:
        if not prompt.model.task_budgets:
            raise Refused(f"output_config.task_budget: task budgets are not supported on {prompt.model.id}")
        expect(budget, "output_config.task_budget", {"type": str, "total": int}, {"remaining": int})
        expect_one_of(budget["type"], "output_config.task_budget.type", ("tokens",))
        for name, least in (("total", TASK_BUDGET_MIN), ("remaining", 0)):
            if budget.get(name) is not None and budget[name] < least:
                raise Refused(f"output_config.task_budget.{name}: Input should be greater than or equal to {least}")
    schemas = prompt.tools.strict
    if (form := output.get("format")) is not None:
        expect(form, "output_config.format", {"type": str, "schema": dict}, {})
        expect_one_of(form["type"], "output_config.format.type", ("json_schema",))
        schemas = [*schemas, read_strict_schema(form["schema"], "output_config.format.schema")]
    if schemas:
        check_strict_schemas(schemas, prompt.model.standard_keywords_only)


def _check_thinking(parameters: JSON, model: Model, betas: Collection[str]) -> None:
    thinking = parameters["thinking"]
    kind = expect(thinking, "thinking", {"type": str})["type"]
    expect_one_of(kind, "thinking.type", THINKING_TYPES)
    if kind not in model.thinking:
        if kind == "adaptive":
            raise Refused("adaptive thinking is not supported on this model")
        raise Refused(f'"thinking.type.{kind}" is not supported for this model.')
    if kind in ("disabled", "between_tools"):
        expect(thinking, f"thinking.{kind}", {"type": str}, {})
        effort = (parameters.get("output_config") or {}).get("effort")
        if model.top_efforts_need_thinking and effort in ("xhigh", "max"):
            raise Refused(f"output_config.effort: effort '{effort}' is not supported with \"thinking.type.{kind}\"")
        return
    required: dict[str, Kinds] = {"type": str, "budget_tokens": int} if kind == "enabled" else {"type": str}
    expect(thinking, f"thinking.{kind}", required, _THINKING_OPTIONS)
    updates = ("updates",) if model.progress_updates and _UPDATES_BETA in betas else ()
    expect_one_of(thinking.get("display"), "thinking.display", ("summarized", "omitted", "titles", *updates))
    path = "thinking.block_binding"
    controls = expect(thinking.get("block_binding") or {}, path, {}, {"prefix_mismatch_behavior": str})
    expect_one_of(controls.get("prefix_mismatch_behavior"), f"{path}.prefix_mismatch_behavior", ("error", "drop_block"))
    if kind == "enabled":
        if thinking["budget_tokens"] < THINKING_BUDGET_MIN:
            raise Refused(
                f"thinking.enabled.budget_tokens: Input should be greater than or equal to {THINKING_BUDGET_MIN}"
            )
        if "max_tokens" in parameters and thinking["budget_tokens"] >= parameters["max_tokens"]:
            raise Refused("`max_tokens` must be greater than `thinking.budget_tokens`.")


def _check_tool_choice(prompt: Prompt) -> None:
    choice = prompt.parameters["tool_choice"]
    kind = expect(choice, "tool_choice", {"type": str})["type"]
    expect_one_of(kind, "tool_choice.type", ("auto", "any", "tool", "none"))
    required: dict[str, Kinds] = {"type": str, "name": str} if kind == "tool" else {"type": str}
    expect(choice, f"tool_choice.{kind}", required, {} if kind == "none" else {"disable_parallel_tool_use": bool})
    if kind in ("any", "tool") and not prompt.model.forced_tools:
        raise Refused('tool_choice: type "tool" and "any" are not supported for this model.')
    if kind == "tool" and choice["name"] not in prompt.tools.names:
        raise Refused(f"tool_choice: Tool '{choice['name']}' not found in provided tools")
