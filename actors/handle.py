"""How the runtime and the workers reach a live session."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pykka

from turnlog.actors.resources import SessionResources
from turnlog.events import types as ev
from turnlog.events.state import State

if TYPE_CHECKING:
    from turnlog.actors.hooks.held import Held
    from turnlog.actors.runtime import Runtime

# Each is an event, or a function that makes some from the state that they will meet.
Events = Sequence[ev.Event | Callable[[State], Sequence[ev.Event]]]


@dataclass(frozen=True, slots=True)
class Receipt:
    """Proof of a commit."""

    events: Sequence[ev.Event]  # those submitted that were logged
    state: State


@dataclass(frozen=True, slots=True)
class Submit:
    events: Events
    reply: "asyncio.Future[Receipt] | None" = None
    resources: SessionResources | None = None
    mail: Sequence[tuple[int, ev.Event]] = ()
    prelude: Sequence[ev.Event] = ()  # what opening the session has to log first


@dataclass(frozen=True, slots=True)
class Shutdown:
    """Stop deciding. Until `grace_s` has passed, work that is worth finishing may finish."""

    grace_s: float


class SessionHandle:
    def __init__(self, runtime: "Runtime", state: State) -> None:
        self.runtime = runtime
        self.state = state  # as last committed. The machine may be ahead of it, and a job's state behind
        self.ref: pykka.ActorRef[Any] | None = None
        self.left: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.accepting = True
        self.suspended = False  # it was told to leave, so nothing but a caller may bring it back
        self.waiting: set[asyncio.Future[Receipt]] = set()
        self.held: dict[tuple[str, int], Held] = {}  # output on its way to hooks, by its event's type and its call
        self._watchers: list[asyncio.Future[None]] = []

    def tell(self, message: object) -> None:
        if self.ref:
            self.ref.tell(message)

    def submit(self, message: Submit) -> None:
        if message.reply:
            self.waiting.add(message.reply)
            message.reply.add_done_callback(self.waiting.discard)
        self.tell(message)

    async def record(self, event: ev.Event) -> bool:
        """Log an event and wait until it is on disk. False if it was stale, so nothing should follow from it."""
        if self.ref is None:
            return False
        reply: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self.submit(Submit([event], reply))
        return bool((await reply).events)

    async def changed(self) -> None:
        """Wait for the next commit."""
        self._watchers.append(watcher := asyncio.get_running_loop().create_future())
        await watcher

    def advance(self, state: State) -> None:
        self.state = state
        while self._watchers:
            if not (watcher := self._watchers.pop()).done():
                watcher.set_result(None)
