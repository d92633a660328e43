"""A job's port to its own session: the committed state, and the ways to add to the log."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec.structs import replace

from turnlog.actors.feeds import Feeds, Item
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.labels import Labels
from turnlog.events.state import State
from turnlog.store.log import SUBAGENT_MARK, root_of

# Each is an event, or a function that makes some from the state that they will meet.
Events = Sequence[ev.Event | Callable[[State], Sequence[ev.Event]]]


@dataclass(frozen=True, slots=True)
class Receipt:
    """Proof of a commit."""

    events: Sequence[ev.Event]  # those submitted that were logged
    state: State


class HostPort(Protocol):
    async def submit(
        self, session: str, events: Events, *, overrides: Json | None = None, create: bool = False,
        labels: Labels | None = None,
    ) -> Receipt: ...  # fmt: skip

    async def record(self, session: str, event: ev.Event) -> Receipt: ...

    def report(self, session: str, event: ev.Event) -> None: ...

    def report_late(self, session: str, event: ev.Event) -> None: ...

    async def start_session(self, like: State, session: str, input: ev.InputReceived) -> None: ...

    def finish(self, session: str, job: int, outcome: Sequence[ev.Event], error: BaseException | None) -> None: ...


class Tree:
    """The committed states of a root session and of the subagents of its turn, for the limits that they share."""

    def __init__(self) -> None:
        self.states: dict[str, State] = {}
        self._watchers: list[asyncio.Future[None]] = []

    def advance(self, state: State) -> None:
        earlier = self.states.get(state.session)
        if earlier and earlier.turns != state.turns and SUBAGENT_MARK not in state.session:
            self.states = {}
        self.states[state.session] = state
        self.notify()

    def notify(self) -> None:
        while self._watchers:
            if not (watcher := self._watchers.pop()).done():
                watcher.set_result(None)

    async def changed(self) -> None:
        """Wait for the next commit of any of them."""
        self._watchers.append(watcher := asyncio.get_running_loop().create_future())
        await watcher


class SessionHandle:
    def __init__(self, host: HostPort, feeds: Feeds, state: State, tree: Tree) -> None:
        self.id = state.session
        self.state = state  # as last committed. The machine may be ahead of it, and a job's state behind
        self.tree, self.feeds = tree, feeds
        self.leaving = False  # it has been told to unload
        self.left: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.held: dict[tuple[str, int], Any] = {}  # unlogged output on its way to the hook runner
        self._host = host
        tree.advance(state)

    @property
    def root_state(self) -> State:
        return self.tree.states.get(root_of(self.id), self.state)

    @property
    def asked_by(self) -> str:
        """Who began the turn. For a subagent, that is whoever began its root's."""
        turn = self.root_state.turn
        return turn.by if turn else ""

    def advance(self, state: State) -> None:
        self.state = state
        self.tree.advance(state)

    def close(self) -> None:
        if SUBAGENT_MARK in self.id and self.state.turn:  # nobody is to wait for a request that it left open
            self.tree.advance(replace(self.state, turn=replace(self.state.turn, attempt=None)))
        self.left.set_result(None)
        self.tree.notify()

    async def changed(self) -> None:
        """Wait for a commit that may have changed `state`, or for the session to leave."""
        await self.tree.changed()

    def publish(self, items: Sequence[Item]) -> None:
        self.feeds.publish(self.id, items)

    async def record(self, event: ev.Event) -> bool:
        """Log an event and wait until it is on disk. False if it was stale, so nothing should follow from it."""
        return not self.left.done() and bool((await self._host.record(self.id, event)).events)

    def report(self, event: ev.Event) -> None:
        """Log an event, without waiting."""
        if not self.left.done():
            self._host.report(self.id, event)

    def report_late(self, event: ev.Event) -> None:
        """Log an event that may come after its job has ended and the session has unloaded."""
        self._host.report_late(self.id, event)

    def finish(self, job: int, outcome: Sequence[ev.Event], error: BaseException | None = None) -> None:
        self._host.finish(self.id, job, outcome, error)

    def subagent_id(self, call: int) -> str:
        return f"{self.id}{SUBAGENT_MARK}{call}"

    async def submit_to_subagent(self, call: int, events: Events, overrides: Json | None = None) -> Receipt:
        id, create = self.subagent_id(call), bool(overrides)
        return await self._host.submit(id, events, overrides=overrides, create=create, labels=self.state.labels)

    async def start_session(self, session: str, input: ev.InputReceived) -> None:
        """Give input to a new session that has this one's options."""
        await self._host.start_session(self.state, session, input)
