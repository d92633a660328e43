"""The optional parts of a request: which ones a model takes, and which one a server's error rejects."""

import re
from functools import lru_cache
from typing import Literal

from turnlog.events.models import assumed_limits

Feature = Literal["speed", "task_budget", "updates", "format", "eager", "container", "defer", "overcommit"]
# speed, task_budget: the settings `fast` and `task_budget`
# updates: the display of thinking as progress updates
# format: the API's own enforcement of the output schema
# eager: tool input that streams as it is written
# container: the code execution container of an earlier response
# defer: tools that are loaded by reference, in the middle of the conversation
# overcommit: a `max_tokens` that exceeds the room left in the window

_KNOWN_MODELS_WITH: dict[Feature, str] = {
    "speed": r"opus-5|(fable|mythos)-5-[2-9]\b",
    "task_budget": r"opus-4-[78]|(opus|haiku|fable|mythos)-5|sonnet-5-[5-9]\b",
    "defer": r"(opus|sonnet|haiku|fable|mythos)-(4-[5-9]\b|[5-9])",
    "updates": r"fable-5|mythos-5-[1-9]\b|(opus|sonnet)-5-[5-9]\b",
}
_NAMED_IN_ERRORS: dict[Feature, re.Pattern[str]] = {
    "eager": re.compile(r"eager_input_streaming"),
    "defer": re.compile(r"defer_loading|tool.reference", re.I),
    "speed": re.compile(r"\bspeed\b|fast.mode", re.I),
    "task_budget": re.compile(r"task.budget", re.I),
    "updates": re.compile(r"thinking\S*display"),
    "format": re.compile(r"output.(config|format)(?!\.(effort|task))|structured.output|grammar|too complex", re.I),
    "container": re.compile(r"container", re.I),
}


@lru_cache(maxsize=256)
def takes(model: str, feature: Feature) -> bool:
    """Whether to send the feature. A model that is not in the table gets what the user asked for, and no more."""
    if not assumed_limits(model).known:
        return feature not in ("format", "defer")
    pattern = _KNOWN_MODELS_WITH.get(feature)
    return pattern is None or re.search(f"claude-({pattern})", model) is not None


def rejected(sent: tuple[Feature, ...], error: str) -> Feature | None:
    """The feature, among those sent, that an error message names."""
    return next((feature for feature in sent if _NAMED_IN_ERRORS[feature].search(error)), None)
