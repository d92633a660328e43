"""What each model accepts, and how the Models API describes it."""

from dataclasses import dataclass, replace

from turnlog.testing.server.errors import Refused
from turnlog.testing.server.shapes import JSON

EFFORTS = ("low", "medium", "high", "xhigh", "max")
THINKING_TYPES = ("adaptive", "enabled", "disabled", "between_tools")


@dataclass(frozen=True, slots=True)
class Model:
    """The defaults are those of the newest models."""

    id: str
    window: int = 1_000_000
    output_tokens_max: int = 128_000
    cached_tokens_min: int = 512
    thinking: tuple[str, ...] = ("adaptive",)
    efforts: tuple[str, ...] = EFFORTS
    top_efforts_need_thinking: bool = False
    binds_thinking: bool = True
    forced_tools: bool = False
    system_messages: bool = True
    prefill: bool = False
    standard_keywords_only: bool = False
    fast: bool = False
    task_budgets: bool = True
    progress_updates: bool = True


_OPTIONAL = ("adaptive", "disabled")
_FIVE = Model("", binds_thinking=False, forced_tools=True, progress_updates=False)
_FOUR = replace(_FIVE, thinking=_OPTIONAL, cached_tokens_min=1024, system_messages=False, task_budgets=False)
_FOUR_SIX = replace(_FOUR, thinking=(*_OPTIONAL, "enabled"), efforts=("low", "medium", "high", "max"))
_FOUR_FIVE = replace(
    _FOUR,
    window=200_000,
    output_tokens_max=64_000,
    cached_tokens_min=4096,
    thinking=("enabled", "disabled"),
    prefill=True,
)

MODELS = {
    model.id: model
    for model in (
        Model("claude-opus-5-6", fast=True, standard_keywords_only=True),
        Model("claude-sonnet-5-6", standard_keywords_only=True),
        Model("claude-fable-5-2", fast=True),
        Model("claude-mythos-5-2", fast=True),
        Model("claude-opus-5-5", fast=True),
        Model("claude-sonnet-5-5", thinking=("adaptive", "between_tools"), top_efforts_need_thinking=True),
        Model(
            "claude-haiku-5-5",
            thinking=_OPTIONAL,
            top_efforts_need_thinking=True,
            forced_tools=True,
            progress_updates=False,
        ),
        Model("claude-fable-5-1"),
        Model("claude-mythos-5-1"),
        replace(_FIVE, id="claude-fable-5", progress_updates=True),
        replace(_FIVE, id="claude-mythos-5"),
        replace(_FIVE, id="claude-opus-5", fast=True, thinking=_OPTIONAL, top_efforts_need_thinking=True),
        replace(_FOUR, id="claude-sonnet-5"),
        replace(_FOUR, id="claude-opus-4-8", task_budgets=True, system_messages=True),
        replace(_FOUR, id="claude-opus-4-7", task_budgets=True, cached_tokens_min=2048),
        replace(_FOUR_SIX, id="claude-opus-4-6", cached_tokens_min=4096),
        replace(_FOUR_SIX, id="claude-sonnet-4-6"),
        replace(_FOUR_FIVE, id="claude-haiku-4-5-20251001", efforts=()),
        replace(_FOUR_FIVE, id="claude-opus-4-5-20251101", efforts=("low", "medium", "high")),
    )
}
_ALIASES = {"claude-haiku-4-5": "claude-haiku-4-5-20251001", "claude-opus-4-5": "claude-opus-4-5-20251101"}


def find_model(name: str) -> Model:
    """Looks up a model. A name that is not Claude's stands for somebody else's, which takes any setting."""
    if model := MODELS.get(_ALIASES.get(name, name)):
        return model
    if name.startswith("claude-") or not name:
        raise Refused(f"model: {name}", status=404)
    return Model(name, thinking=THINKING_TYPES, forced_tools=True, fast=True)


def describe_model(model: Model, window: int | None) -> JSON:
    yes, no = {"supported": True}, {"supported": False}
    return {
        "type": "model",
        "id": model.id,
        "display_name": model.id,
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": window or model.window,
        "max_tokens": model.output_tokens_max,
        "capabilities": {
            "thinking": {**yes, "types": {kind: {"supported": kind in model.thinking} for kind in THINKING_TYPES}},
            "effort": {
                "supported": bool(model.efforts),
                **{effort: {"supported": effort in model.efforts} for effort in EFFORTS},
            },
            "server_tools": {**yes, "web_search": yes, "code_execution": yes},
            **dict.fromkeys(("async_tools", "citations", "code_execution", "image_input", "pdf_input"), yes),
            "structured_outputs": yes,
            "context_management": no,
            "batch": no,
        },
    }
