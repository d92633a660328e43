"""What is known of each model before its server has been asked."""

import re
from functools import lru_cache

from turnlog.events.value import Value

FIRST_MAX_TOKENS = 32_000


class ModelLimits(Value, frozen=True):
    model: str
    window: int
    max_output: int
    known: bool = True


_ALIASES = {"sonnet": "claude-sonnet-5-6", "opus": "claude-opus-5-6", "haiku": "claude-haiku-5-5"}
_SMALL = re.compile(r"claude-(haiku|opus|sonnet)-4-5")
_LARGE = re.compile(r"claude-((opus|sonnet)-4-[6-9]|(opus|sonnet|haiku|fable|mythos)-5)")


def model_id(name: str) -> str:
    return _ALIASES.get(name.lower(), name)


@lru_cache(maxsize=64)
def assumed_limits(model: str) -> ModelLimits:
    if _SMALL.search(model):
        return ModelLimits(model, 200_000, 64_000)
    if _LARGE.search(model):
        return ModelLimits(model, 1_000_000, 128_000)
    return ModelLimits(model, 200_000, FIRST_MAX_TOKENS, known=False)
