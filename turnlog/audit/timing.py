"""Where each turn's time went."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from turnlog.events import types as ev
from turnlog.store import Log

Kind = Literal["model", "tool", "hook", "approval", "retry", "parked", "preparation"]
Key = tuple[Kind, int | str]


class Span(msgspec.Struct, frozen=True):
    kind: Kind
    name: str
    seq: int  # of the event that began it
    start_s: float  # from the start of the turn
    duration_s: float


class Profile(msgspec.Struct, frozen=True):
    turn: int
    reason: str  # empty while it is open
    duration_s: float
    spans: tuple[Span, ...]
    by_kind: dict[str, float]  # work that ran side by side counts once
    other_s: float  # under no span: the engine, the disk, and any time with no process running


def profile(log: Log, session: str, turn: int | None = None) -> Iterator[Profile]:
    """Of one turn, or of each."""
    clock: _Stopwatch | None = None
    at = 0.0
    for event in log.events(session, content=False):
        at = event.at
        if isinstance(event, ev.TurnStarted):
            clock = _Stopwatch(event) if turn in (None, event.turn) else None
        elif clock and isinstance(event, ev.TurnEnded):
            yield clock.finish(at, event.reason)
            clock = None
        elif clock:
            clock.observe(event)
    if clock:
        yield clock.finish(at, "")


class _Stopwatch:
    def __init__(self, started: ev.TurnStarted) -> None:
        self._started, self._latest = started, started.at
        self._open: dict[Key, tuple[str, ev.Event]] = {}
        self._spans: list[Span] = []

    def observe(self, event: ev.Event) -> None:
        match event:
            case ev.ModelRequested():
                if event.purpose != "side":
                    self._end_all(event.at, "retry", "parked")
                purpose = "" if event.purpose == "main" else f" ({event.purpose})"
                self._open["model", event.request] = (f"request {event.request}, {event.model}{purpose}", event)
            case ev.ModelResponded() | ev.ModelFailed():
                self._end(("model", event.request), event.at)
            case ev.ToolStarted():
                self._end_all(event.at, "parked")
                self._open["tool", event.call] = (event.tool, event)
            case ev.ToolFinished():
                self._end(("tool", event.call), event.at)
            case ev.HookRequested():
                self._open["hook", event.seq] = (event.point, event)
            case ev.HookFinished():
                self._end(("hook", event.request), event.at)
            case ev.ApprovalRequested():
                self._open["approval", event.id] = (event.tool, event)
            case ev.ApprovalAnswered() if event.behavior != "defer":
                self._end(("approval", event.id), event.at)
            case ev.PreparationRequested():
                self._open["preparation", event.input] = (f"input {event.input}", event)
            case ev.InputPrepared():
                self._end(("preparation", event.input), event.at)
            case ev.RetryScheduled():
                self._open["retry", event.seq] = (event.failure, event)
            case ev.TurnParked() if event.reason != "approval":
                self._open["parked", event.seq] = (event.reason, event)
            case ev.WorkLost() | ev.SessionForked():  # it ran at least until the last event before this one
                self._end_all(self._latest, "model", "tool", "hook", "preparation", "retry")
        self._latest = event.at

    def finish(self, at: float, reason: str) -> Profile:
        for key in list(self._open):
            self._end(key, at)
        spans, duration_s = sorted(self._spans, key=lambda span: span.seq), max(0.0, at - self._started.at)
        kinds = dict.fromkeys(span.kind for span in spans)
        by_kind: dict[str, float] = {kind: _covered(span for span in spans if span.kind == kind) for kind in kinds}
        other_s = max(0.0, duration_s - _covered(spans))
        return Profile(self._started.turn, reason, duration_s, tuple(spans), by_kind, other_s)

    def _end_all(self, at: float, *kinds: Kind) -> None:
        for key in [key for key in self._open if key[0] in kinds]:
            self._end(key, at)

    def _end(self, key: Key, at: float) -> None:
        if opened := self._open.pop(key, None):
            name, event = opened
            self._spans.append(Span(key[0], name, event.seq, event.at - self._started.at, max(0.0, at - event.at)))


def _covered(spans: Iterable[Span]) -> float:
    total_s = reached_s = 0.0
    for span in sorted(spans, key=lambda span: span.start_s):
        end_s = span.start_s + span.duration_s
        total_s += max(0.0, end_s - max(reached_s, span.start_s))
        reached_s = max(reached_s, end_s)
    return total_s
