"""Reads a session as each turn's timeline."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from turnlog.events.types import Event
from turnlog.views.reading import Reading
from turnlog.views.records import Approval, Call, Record, Request, Turn, Wait

Kind = Literal["model", "tool", "hook", "approval", "result", "retry", "parked", "preparation"]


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


def profiles(events: Iterable[Event]) -> Iterator[Profile]:
    """Yields each turn's profile as it ends, and last that of a turn that is open."""
    reading, begun, at = Reading(), list[Record](), 0.0
    for event in events:
        at = event.at
        for record in reading.take(event):
            if isinstance(record, Turn) and record.ended:
                yield _profile(record, begun, at)
                begun = []
            elif record.seq == event.seq and record.turn:
                begun.append(record)
    if reading.turn:
        yield _profile(reading.turn, begun, at)


def _profile(turn: Turn, records: Iterable[Record], until: float) -> Profile:
    spans = [
        Span(kind, name, seq, start - turn.at, max(0.0, (end or until) - start))
        for record in records
        for kind, name, seq, start, end in _intervals(record)
    ]
    spans.sort(key=lambda span: span.seq)
    kinds, duration_s = dict.fromkeys(span.kind for span in spans), max(0.0, until - turn.at)
    by_kind: dict[str, float] = {kind: _covered(span for span in spans if span.kind == kind) for kind in kinds}
    reason = turn.ended.reason if turn.ended else ""
    return Profile(turn.turn, reason, duration_s, tuple(spans), by_kind, max(0.0, duration_s - _covered(spans)))


def _intervals(record: Record) -> list[tuple[Kind, str, int, float, float]]:
    whole = (record.seq, record.at, record.end_at)
    match record:
        case Request():
            purpose = "" if record.purpose == "main" else f" ({record.purpose})"
            return [("model", f"request {record.number}, {record.model}{purpose}", *whole)]
        case Call():
            return [("tool", record.tool, run.seq, run.at, run.end_at) for run in record.runs]
        case Approval():
            return [("result" if record.question.kind == "result" else "approval", record.question.tool, *whole)]
        case Wait():
            return [(record.kind, record.name, *whole)]
    return []


def _covered(spans: Iterable[Span]) -> float:
    total_s = reached_s = 0.0
    for span in sorted(spans, key=lambda span: span.start_s):
        end_s = span.start_s + span.duration_s
        total_s += max(0.0, end_s - max(reached_s, span.start_s))
        reached_s = max(reached_s, end_s)
    return total_s
