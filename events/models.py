"""What is known of each model before its server has been asked."""

import re
from collections.abc import Mapping
from functools import lru_cache

from turnlog.events.value import Value

FIRST_MAX_TOKENS = 32_000
MODEL_NAME = re.compile(r"[\w.:/@\[\]-]{1,200}")


class ModelLimits(Value, frozen=True):
    model: str
    window: int
    max_output: int
    known: bool = True


NEWEST = {
    "sonnet": "claude-sonnet-5-6",
    "opus": "claude-opus-5-6",
    "haiku": "claude-haiku-5-5",
    "fable": "claude-fable-5-2",
}
_SYNONYMS = {"default": "sonnet", "best": "fable", "opusplan": "sonnet"}
# What the aliases meant in the logs that do not list their own.
_FIRST_ALIASES = {"sonnet": "claude-sonnet-5-6", "opus": "claude-opus-5-6", "haiku": "claude-haiku-5-5"}
_CLAUDE = re.compile(r"claude-[a-z0-9]+(?:[-.][a-z0-9]+)*")
_RELEASE = re.compile(r"(-\d{8})?(-v\d+)?$")
_SMALL = re.compile(r"claude-(haiku|opus|sonnet)-4-5")
_LARGE = re.compile(r"claude-((opus|sonnet)-4-[6-9]|(opus|sonnet|haiku|fable|mythos)-5)")


def model_id(name: str, aliases: Mapping[str, str] | None = None, *, planning: bool = False) -> str:
    """Resolves a name, as a person writes it, to the id that is sent. `aliases` are a session's `model_aliases`."""
    if not aliases:
        return _FIRST_ALIASES.get(name.lower(), name)
    name = _without_window(name)
    alias = name.lower()
    if alias not in aliases:
        alias = "opus" if planning and alias == "opusplan" else _SYNONYMS.get(alias, alias)
    return aliases.get(alias, name)


def is_known(name: str) -> bool:
    """Says whether a name is a built-in alias, or any platform's id for a Claude model."""
    name = _without_window(name).lower()
    return name in NEWEST or name in _SYNONYMS or name.startswith("arn:") or bool(_CLAUDE.search(name))


@lru_cache(maxsize=256)
def canonical(model: str) -> str:
    """Returns Anthropic's undated id for a platform's or a gateway's id. Any other name stays as it is."""
    found = _CLAUDE.search(model.rpartition("/")[2].lower())
    return _RELEASE.sub("", found[0].replace(".", "-"), count=1) if found else model


def _without_window(name: str) -> str:
    """Drops "[1m]", since the models that have that window have it without being asked."""
    name = name.strip()
    return name[:-4] if name[1:].lower().endswith("[1m]") else name


@lru_cache(maxsize=64)
def assumed_limits(model: str) -> ModelLimits:
    if _SMALL.search(model):
        return ModelLimits(model, 200_000, 64_000)
    if _LARGE.search(model):
        return ModelLimits(model, 1_000_000, 128_000)
    return ModelLimits(model, 200_000, FIRST_MAX_TOKENS, known=False)


EFFORTS = ("low", "medium", "high", "xhigh", "max")
# The first that matches: the kinds of thinking that a model takes, and its efforts.
_REASONING: tuple[tuple[str, tuple[str, ...], tuple[str, ...]], ...] = (
    (r"haiku-4-5", ("enabled", "disabled"), ()),
    (r"(opus|sonnet)-4-5", ("enabled", "disabled"), EFFORTS[:3]),
    (r"(opus|sonnet)-4-6", ("adaptive", "enabled", "disabled"), ("low", "medium", "high", "max")),
    (r"opus-4-[78]|(opus|sonnet)-5(?!-\d\b)|haiku-5-5", ("adaptive", "disabled"), EFFORTS),
    (r"sonnet-5-5", ("adaptive", "between_tools"), EFFORTS),
    (r"(opus|sonnet)-5-[56]|(fable|mythos)-5(?!-[3-9]\b)", ("adaptive",), EFFORTS),
)


@lru_cache(maxsize=256)
def nearest_reasoning(
    model: str, thinking: str | int | None, effort: str | None
) -> tuple[str | int | None, str | None]:
    """The settings, as near as the model takes them: a fallback or a subagent may be of another generation."""
    for pattern, kinds, efforts in _REASONING:
        if re.search(f"claude-({pattern})", model):
            kind = "enabled" if isinstance(thinking, int) else thinking
            if kind and kind not in kinds:
                thinking = "adaptive" if kind != "disabled" and "adaptive" in kinds else None
            usable = [e for e in efforts if e in EFFORTS[:3] or thinking not in ("disabled", "between_tools")]
            effort = next((e for e in reversed(usable) if effort and EFFORTS.index(e) <= EFFORTS.index(effort)), None)
            break
    return thinking, effort
