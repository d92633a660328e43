"""What a rule returns."""

from collections.abc import Callable

from turnlog.events.content import Content
from turnlog.events.state import State
from turnlog.events.types import Event, Reason, TurnStopping

Events = tuple[Event, ...]
Decision = Events | None
Rule = Callable[[State], Decision]

WAIT: Events = ()


def stop(reason: Reason, detail: str, stop_reason: str = "") -> TurnStopping:
    return TurnStopping(reason=reason, detail=Content.of(detail), stop_reason=stop_reason)
