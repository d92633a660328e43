"""How events and signals get from the actors' loop to a subscriber on any thread or loop."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from turnlog.actors.relay import call_on
from turnlog.events.signals import Signal, TextDelta, ThinkingDelta
from turnlog.events.state import State
from turnlog.events.types import Event

ITEMS_MAX = 100_000
DELTA_INTERVAL_S = 0.02  # subscribers are woken for deltas at most this often, and all together
CROWD_INTERVAL_S = 0.05  # the same, in a crowd: waking a subscriber costs more than several deltas do
CROWD = 25


@dataclass(frozen=True, slots=True)
class Quiescent:
    """The session is idle or parked."""

    state: State


@dataclass(frozen=True, slots=True)
class Lagged:
    """The subscriber fell behind. Signals are gone for good, and events can be read from the log."""


Item = Event | Signal | Quiescent | Lagged | Exception


class Feed:
    """A bounded queue for one subscriber. With `only`, it takes just those events, and no signals."""

    def __init__(self, *, only: tuple[type, ...] = (), raw: bool = False, items_max: int = ITEMS_MAX) -> None:
        self.only = only
        self.raw = raw
        self.joining = False  # it came in the middle of a response, and takes no deltas until it has the start
        self._items_max = items_max
        self._items: list[Item] = []
        self._lock = threading.Lock()
        self._wake: Callable[[], None] | None = None

    def push(self, items: Sequence[Item], wake_now: bool = True) -> None:
        if self.only:
            kinds = (*self.only, Quiescent, Exception)
            if not (items := [item for item in items if isinstance(item, kinds)]):
                return
        if self.joining:
            items = [item for item in items if not isinstance(item, TextDelta | ThinkingDelta)]
        with self._lock:
            if len(self._items) > self._items_max:
                notes = [item for item in self._items if isinstance(item, Quiescent | Exception)]
                self._items = [Lagged(), *notes[-1:]]
            self._items += items
        if wake_now:
            self.notify()

    def notify(self) -> None:
        with self._lock:
            wake, self._wake = self._wake, None
        if wake:
            wake()

    def wake(self) -> None:
        """End the subscriber's wait, or its next one, with an item that says nothing."""
        self.push([Quiescent(State())])

    def take(self, timeout_s: float | None = None) -> list[Item]:
        """All that is waiting; empty if nothing came in time."""
        if timeout_s != 0:
            ready = threading.Lock()
            ready.acquire()
            if not self._has_items(else_wake=ready.release):
                ready.acquire(timeout=-1 if timeout_s is None else timeout_s)
        with self._lock:
            items, self._items = self._items, []
        return items

    async def atake(self, timeout_s: float | None = None) -> list[Item]:
        await self.wait(timeout_s)
        return self.take(0)

    async def wait(self, timeout_s: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        ready = loop.create_future()

        def resolve() -> None:
            if not ready.done():
                ready.set_result(None)

        if not self._has_items(else_wake=partial(call_on, loop, resolve)):
            timer = None if timeout_s is None else loop.call_later(timeout_s, resolve)
            try:
                await ready
            finally:
                if timer:
                    timer.cancel()

    def _has_items(self, else_wake: Callable[[], None]) -> bool:
        with self._lock:
            self._wake = None if self._items else else_wake
            return bool(self._items)


class Feeds:
    """The subscribers of each session. They come and go on any thread."""

    def __init__(self) -> None:
        self._by_session: dict[str, tuple[Feed, ...]] = {}
        self._unwoken: set[Feed] | None = None  # None while no deltas are flowing
        self._responses: dict[str, tuple[asyncio.AbstractEventLoop, Callable[[], Sequence[Signal]]]] = {}
        self._lock = threading.Lock()

    def add(self, session: str, feed: Feed, *, catch_up: bool = False) -> None:
        """With `catch_up`, a feed that joins during a response first gets the part of it that is not in the log."""
        with self._lock:
            if catch_up and (response := self._responses.get(session)):
                feed.joining = True
                response[0].call_soon_threadsafe(self._catch_up, session, feed)
            self._by_session[session] = (*self.of(session), feed)

    @contextmanager
    def responding(self, session: str, unlogged: Callable[[], Sequence[Signal]]) -> Iterator[None]:
        """Marks a response as streaming. `unlogged` is called on this loop, and only if a subscriber joins."""
        self._responses[session] = response = asyncio.get_running_loop(), unlogged
        try:
            yield
        finally:
            with self._lock:
                if self._responses.get(session) is response:
                    del self._responses[session]

    def _catch_up(self, session: str, feed: Feed) -> None:
        feed.joining = False
        if response := self._responses.get(session):
            feed.push(response[1]())

    def remove(self, session: str, feed: Feed) -> None:
        with self._lock:
            if others := tuple(other for other in self.of(session) if other is not feed):
                self._by_session[session] = others
            else:
                self._by_session.pop(session, None)

    def of(self, session: str) -> tuple[Feed, ...]:
        return self._by_session.get(session, ())

    def publish(self, session: str, items: Sequence[Item]) -> None:
        for feed in self.of(session) if items else ():
            feed.push(items)

    def publish_deltas(self, session: str, signals: Sequence[Signal]) -> None:
        """On the actors' loop. A lone delta goes at once; in a crowd, each waits a moment for the others."""
        feeds, unwoken = self.of(session), self._unwoken
        for feed in feeds:
            feed.push(signals, unwoken is None)
        if unwoken is None:
            self._start_interval(DELTA_INTERVAL_S)
        else:
            unwoken.update(feeds)

    def _start_interval(self, length_s: float) -> None:
        self._unwoken = set()
        asyncio.get_running_loop().call_later(length_s, self._end_interval)

    def _end_interval(self) -> None:
        feeds, self._unwoken = self._unwoken, None
        if feeds:
            self._start_interval(CROWD_INTERVAL_S if len(feeds) >= CROWD else DELTA_INTERVAL_S)
            for feed in feeds:
                if not feed.only:
                    feed.notify()

    def fail_all(self, error: Exception) -> None:
        for session in list(self._by_session):
            self.publish(session, [error])
