"""A subscription gives a session's events once each and in order, whoever runs it, with the signals between them.

The log is the source: a subscriber's place is a sequence number, and all that lies beyond it can be read from there,
with replacements for erased content. A feed only saves that reading, and brings the signals, while this process runs
the session. So the feed may overflow, or stay silent while another process writes, and no event is lost.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Container, Iterator
from contextlib import suppress
from typing import Self

from turnlog.actors.feeds import ITEMS_MAX, Feed, Feeds, Quiescent
from turnlog.actors.feeds import Lagged as Lagged
from turnlog.audit.history import History
from turnlog.events.content import contents_of
from turnlog.events.signals import Signal, SubagentEvent, TextDelta
from turnlog.events.types import Event
from turnlog.store import Damaged, Log, StoreError

POLL_S = 0.1
PAGE_BYTES = 256 << 10
_ENVELOPE_BYTES = 256  # what an event counts for in a page, besides its content
_IDLE_PER_BUSY = 10  # however many subscribers wait, polling takes a small share of the time
_CLOSE_WAIT_S = 1.0

Update = Event | Signal | Quiescent | Lagged


class Subscription:
    """Iterate with `for` or `async for`, or take batches. Closing it, from any thread, ends the iteration."""

    def __init__(self, hub: "Subscriptions", session: str, after: int | None, feed: Feed, poll_s: float | None) -> None:
        self.session, self.feed, self.poll_s = session, feed, poll_s
        self.seen = after or 0  # the last event that was given out
        self.behind = after is not None  # the next `take` reads the log, and so blocks
        self.waiting = self.closed = False
        self._hub = hub
        self._placed = after is not None  # if not, it starts at the first event that the feed brings
        self._held: list[Update | Exception] = []  # taken from the feed, and not yet given out
        self._lagged = False
        self._history: History | None = None  # while it catches up

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Event | Signal]:
        while not self.closed:
            yield from (item for item in self.take() if not isinstance(item, Quiescent | Lagged))

    async def __aiter__(self) -> AsyncIterator[Event | Signal]:
        while not self.closed:
            for item in await self.atake():
                if not isinstance(item, Quiescent | Lagged):
                    yield item

    def close(self) -> None:
        self.closed = True
        self._hub.remove(self)
        self.feed.wake()

    def fail(self, error: Exception) -> None:
        """Raise this to the subscriber, once it has had what came before."""
        self.feed.push([error])

    def seek(self, after: int) -> None:
        """Give out the events after this one, from the log if they are past."""
        self.seen, self.behind, self._placed = after, True, True

    @property
    def ready(self) -> bool:
        """Whether an earlier `take` has left more to give."""
        return self.behind or bool(self._held)

    def take(self, timeout_s: float | None = None) -> list[Update]:
        """The next batch, which may be empty. `Lagged` in it means that signals were lost."""
        if not self._held:
            self.waiting = not self.behind
            self._held = self.feed.take(0 if self.behind else timeout_s)
            self.waiting = False
        return self._read_page() if self.behind else self._pass_held()

    async def atake(self) -> list[Update]:
        await self.wait()
        return await asyncio.to_thread(self.take) if self.behind else self.take(0)

    async def wait(self, timeout_s: float | None = None) -> None:
        """Wait until there may be something to take."""
        if not self.ready:
            self.waiting = True
            await self.feed.wait(timeout_s)

    def _pass_held(self) -> list[Update]:
        held, self._held = self._held, []
        passed: list[Update] = []
        for at, item in enumerate(held):
            if type(item) is TextDelta:  # most items are, and this test is the quickest
                pass
            elif isinstance(item, Event):
                if not self._placed:
                    self.seen, self._placed = item.seq - 1, True
                if item.seq <= self.seen:  # it came from the log, so the deltas that led up to it are stale
                    passed = [kept for kept in passed if isinstance(kept, Event | SubagentEvent)]
                    continue
                if item.seq > self.seen + 1 and not self.feed.only:
                    self.behind, self._held = True, held[at:]
                    break
                self.seen = item.seq
            elif isinstance(item, Lagged):
                self.behind, self._placed, self._lagged, self._held = True, True, True, held[at + 1 :]
                break
            elif isinstance(item, Exception):
                self._held = held[at:] if passed else held[at + 1 :]
                if passed:
                    break
                raise item
            passed.append(item)
        return passed

    def _read_page(self) -> list[Update]:
        """Reads up to where the feed takes over, so that its signals keep their places."""
        log, history, page, size = self._hub.log, self._history, list[Update](), 0
        upto = next((item.seq - 1 for item in self._held if isinstance(item, Event)), None)
        self.behind, self._history = False, None  # so that after an error it waits for news before it tries again
        if not self.seen and log.backend.head(self.session) is None:
            return page
        history = history.refreshed() if history else History(log, self.session)
        try:
            for event in history.events(self.seen, upto):
                page.append(event)
                self.seen = event.seq
                size += _ENVELOPE_BYTES + sum(content.size for content in contents_of(event))
                if size >= PAGE_BYTES:
                    break
            else:
                lagged, self._lagged = self._lagged, False
                return [*page, Lagged()] if lagged else page
        except Damaged:
            # What is sound goes first. And an erasure that lands meanwhile only looks like damage.
            if not page and log.head(self.session) == history.head:
                raise
        self.behind, self._history = True, history
        return page


class Subscriptions:
    """Opens subscriptions to one log. One thread polls for them all, to notice what other processes commit."""

    def __init__(self, log: Log, feeds: Feeds | None = None, loaded: Container[str] = ()) -> None:
        """`feeds` brings the news of the sessions that are in `loaded`."""
        self.log, self._feeds, self._loaded = log, feeds or Feeds(), loaded
        self._polled: dict[Subscription, float] = {}
        self._poller: threading.Thread | None = None
        self._lock, self._closed = threading.Lock(), threading.Event()

    def open(
        self, session: str, after: int | None, *, only: tuple[type, ...] = (), raw: bool = False,
        backlog_max: int | None = None, poll_s: float | None = POLL_S,
    ) -> Subscription:  # fmt: skip
        """Subscribes. With no `after`, it starts at the next commit. With `only`, it may skip all other items."""
        feed = Feed(only=only, raw=raw, items_max=ITEMS_MAX if backlog_max is None else backlog_max)
        subscription = Subscription(self, session, after, feed, poll_s)
        self._feeds.add(session, feed, catch_up=after is not None and not raw)
        if poll_s is not None:
            with self._lock:
                self._polled[subscription] = poll_s
                if self._poller is None:
                    self._poller = threading.Thread(target=self._poll, name="turnlog-poller", daemon=True)
                    self._poller.start()
        return subscription

    def remove(self, subscription: Subscription) -> None:
        self._feeds.remove(subscription.session, subscription.feed)
        with self._lock:
            self._polled.pop(subscription, None)

    def close(self) -> None:
        """Stop polling, so that the log can be closed."""
        self._closed.set()
        if poller := self._poller:
            poller.join(_CLOSE_WAIT_S)

    def _poll(self) -> None:
        pause_s = 0.0
        while not self._closed.wait(pause_s):
            with self._lock:
                if not (polled := dict(self._polled)):
                    self._poller = None
                    return
            began = time.thread_time()
            with suppress(StoreError):
                self._tell_of_news([one for one in polled if one.waiting and one.session not in self._loaded])
            pause_s = max(min(polled.values()), _IDLE_PER_BUSY * (time.thread_time() - began))

    def _tell_of_news(self, waiting: list[Subscription]) -> None:
        heads = {session: self.log.backend.head(session) for session in {one.session for one in waiting}}
        for subscription in waiting:
            if (head := heads[subscription.session]) and (head.deleted_by or head.seq > subscription.seen):
                subscription.waiting = False
                subscription.feed.push([Lagged()])
