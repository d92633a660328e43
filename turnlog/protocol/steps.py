"""Folds the events of a session and its subagents, so that each can be read beside the state that it changed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from turnlog.audit.history import History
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


class Fold:
    def __init__(self, log: Log, state: State) -> None:
        self.state = state
        self._log = log
        self._children: dict[str, State] = {}

    def steps(self, items: Iterable[object]) -> Iterator[Step]:
        """Folds the items of a subscription that starts at `state` into steps."""
        for item in items:
            if isinstance(item, ev.Event):
                before, self.state = self.state, reduce(self.state, item)
                if isinstance(item, ev.TurnEnded):
                    self._children.clear()
                yield Step(before, item, self.state)
            elif isinstance(item, RawStreamEvent):
                yield Step(self.state, item, self.state)
            elif isinstance(item, SubagentEvent):
                yield from self._in_subagent(item)

    def _in_subagent(self, heard: SubagentEvent) -> Iterator[Step]:
        """Folds a subagent's event. These come as signals, so any that were lost are read from its log."""
        child, seq = heard.session, heard.event.seq
        state = self._children.get(child) or (History(self._log, child).state(seq - 1) if seq > 1 else State())
        for event in [heard.event] if seq == state.seq + 1 else History(self._log, child).events(state.seq, seq):
            before, state = state, reduce(state, event)
            self._children[child] = state
            yield Step(before, event, state, heard.parent_id)
