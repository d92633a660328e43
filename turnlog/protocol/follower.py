"""Keeps pace with a session and its subagents, so that each event can be read beside the state that it changed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from turnlog.actors.feeds import Item, Lagged
from turnlog.events import types as ev
from turnlog.events.reducer import reduce
from turnlog.events.signals import RawStreamEvent, SubagentEvent
from turnlog.events.state import State
from turnlog.store import Log


@dataclass(frozen=True, slots=True)
class Step:
    before: State
    event: ev.Event | RawStreamEvent
    after: State
    parent_id: str | None = None  # in a subagent: the call that started it


class Follower:
    """Each event comes out once and in order. What the feed missed is read from the log."""

    def __init__(self, log: Log, session: str, state: State) -> None:
        self.state = state
        self._log, self._session = log, session
        self._children: dict[str, State] = {}

    def follow(self, items: Iterable[Item]) -> Iterator[Step]:
        for item in items:
            if isinstance(item, ev.Event):
                yield from self._advance(self._up_to(self._session, self.state, item))
            elif isinstance(item, RawStreamEvent):
                yield Step(self.state, item, self.state)
            elif isinstance(item, SubagentEvent):
                yield from self._in_subagent(item)
            elif isinstance(item, Lagged):
                yield from self.catch_up()
            elif isinstance(item, Exception):
                raise item

    def catch_up(self) -> Iterator[Step]:
        yield from self._advance(self._log.events(self._session, self.state.seq))

    def _advance(self, events: Iterable[ev.Event]) -> Iterator[Step]:
        for event in events:
            before, self.state = self.state, reduce(self.state, event)
            if isinstance(event, ev.TurnEnded):
                self._children.clear()
            yield Step(before, event, self.state)

    def _in_subagent(self, heard: SubagentEvent) -> Iterator[Step]:
        child, seq = heard.session, heard.event.seq
        state = self._children.get(child) or (self._log.state(child, seq - 1) if seq > 1 else State())
        for event in self._up_to(child, state, heard.event):
            before, state = state, reduce(state, event)
            self._children[child] = state
            yield Step(before, event, state, heard.parent_id)

    def _up_to(self, session: str, state: State, event: ev.Event) -> Iterable[ev.Event]:
        if event.seq == state.seq + 1:
            return (event,)
        return self._log.events(session, state.seq, event.seq) if event.seq > state.seq else ()
