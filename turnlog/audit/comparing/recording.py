"""Reads a session as the turns that a comparison works with: what was said, what was called, and how it ended."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

from turnlog.audit.history import History
from turnlog.events import types as ev
from turnlog.events.content import Json, contents_of
from turnlog.events.errors import Refused
from turnlog.events.labels import Labels
from turnlog.store import Log
from turnlog.views import Approval, Call, Input, Record, Request, Turn, read
from turnlog.views.records import value_of

# These only read or write the session's own log. They really run, and are no part of what is compared.
LOG_TOOLS = frozenset({"Recall", "ToolSearch", "TodoWrite"})


@dataclass
class Exchange:
    """A turn with its records, each list in the log's order."""

    turn: Turn
    inputs: list[Input] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    approvals: dict[int, Approval] = field(default_factory=dict)  # by call

    @property
    def ending(self) -> str:
        return self.turn.ended.reason if self.turn.ended else "open"

    @property
    def steps(self) -> int:
        return sum(request.kept for request in self.requests)


def exchanges(records: Iterable[Record]) -> list[Exchange]:
    """Groups records by turn. It leaves out side work, subagents' questions and calls that were discarded."""
    ordered = sorted(records, key=lambda record: record.seq)
    turns = {record.turn: Exchange(record) for record in ordered if isinstance(record, Turn)}
    for record in ordered:
        if (exchange := turns.get(record.turn)) is None:
            continue
        match record:
            case Input(status="delivered"):
                exchange.inputs.append(record)
            case Request(purpose="main" | "summary"):
                exchange.requests.append(record)
            case Call(discarded=False) if record.tool not in LOG_TOOLS:
                exchange.calls.append(record)
            case Approval(relayed=False) if not record.question.source:
                exchange.approvals[record.question.call] = record
    return list(turns.values())


@dataclass
class Recording:
    log: Log
    session: str
    labels: Labels
    exchanges: list[Exchange] = field(default_factory=list)  # those whose input reached the agent
    seed: list[ev.Event] = field(default_factory=list)
    received: dict[int, ev.InputReceived] = field(default_factory=dict)  # by its number in the log
    overrides: dict[int, Json] = field(default_factory=dict)  # by turn: the session's own options when it began

    @classmethod
    def of(cls, log: Log, session: str) -> Self:
        recording = cls(log, session, log.backend.labels(session))
        found = exchanges(read(recording._noting(History(log, session).events())))
        recording.exchanges = [exchange for exchange in found if exchange.inputs]
        if not recording.exchanges:
            raise Refused("it has no turn to run again")
        for exchange in recording.exchanges:
            needed = [input.blocks for input in exchange.inputs], [(call.block, call.result) for call in exchange.calls]
            if not all(content.available for content in contents_of([recording.seed, needed])):
                raise Refused(f"part of turn {exchange.turn.turn} has been erased")
        return recording

    def _noting(self, events: Iterable[ev.Event]) -> Iterator[ev.Event]:
        """Keeps the events that are to be submitted again, as they pass on their way to the views."""
        overrides: Json = {}
        for event in events:
            match event:
                case ev.MessagesSeeded():
                    self.seed.append(event)
                case ev.InputReceived():
                    self.received[event.seq] = event
                case ev.Configured():
                    overrides = value_of(event.config.overrides) or {}
                case ev.TurnStarted():
                    self.overrides[event.turn] = overrides
            yield event
