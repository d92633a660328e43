"""The loop without its I/O: admit an event, seal it, reduce it, and decide until there is nothing to decide.

The host keeps one for each loaded session, and commits the entries that it returns.
"""

from collections.abc import Callable
from typing import cast

import msgspec
from msgspec.structs import replace

from turnlog.events import render
from turnlog.events.admission import admit
from turnlog.events.chain import Record, Sealer
from turnlog.events.content import Content
from turnlog.events.decider import decide
from turnlog.events.errors import IllegalEvent
from turnlog.events.reducer import reduce
from turnlog.events.state import State
from turnlog.events.types import Event, ModelRequested

DECISIONS_IN_A_ROW_MAX = 100_000


class Entry(msgspec.Struct, frozen=True, gc=False):
    """A record that is ready to commit, with what its actor will need once it has been."""

    record: Record
    event: Event
    state: State  # just after the event
    body: tuple[bytes, ...] = ()  # of a model request, in pieces


class Machine:
    def __init__(self, state: State, head: bytes, clock: Callable[[], float], sealer: Sealer) -> None:
        self.state = state
        self.head = head
        self.clock = clock
        self._sealer = sealer
        self._renderer = render.Renderer()

    def offer(self, event: Event) -> Entry | None:
        """Take an event from a user or an actor, unless it is stale. It keeps its own time if it has one."""
        admitted = admit(self.state, event)
        return self._append(admitted, at=admitted.at or self.clock(), decided=False) if admitted else None

    def settle(self) -> list[Entry]:
        """Everything that follows from the state without any further news."""
        entries: list[Entry] = []
        while events := decide(self.state):
            at = max(self.clock(), self.state.at)
            entries += [self._append(event, at=at, decided=True) for event in events]
            if len(entries) > DECISIONS_IN_A_ROW_MAX:
                raise IllegalEvent(f"the rules keep deciding {events[0].type} and never wait")
        return entries

    def _append(self, event: Event, *, at: float, decided: bool) -> Entry:
        body: tuple[bytes, ...] = ()
        if isinstance(event, ModelRequested):
            if event.extra or event.splices:  # what is sent must be what is logged
                event = cast(ModelRequested, self._sealer.masked(event))
            event = replace(event, renderer=render.VERSION if self.state.config.rules_version >= 2 else 1)
            body, digest = self._renderer.pieces(self.state, event)
            event = replace(event, digest=Content.of(digest))
        record, event = self._sealer.seal(replace(event, seq=self.state.seq + 1, at=at, decided=decided), self.head)
        self.state, self.head = reduce(self.state, event), record.hash
        return Entry(record, event, self.state, body)
