"""Following a session, whoever runs it.

The log is the source: a subscriber's place is a sequence number, and whatever lies beyond it can be read from there.
A feed only saves the reading, and brings the deltas, for a session that this process runs. So a feed may overflow,
or stay silent while another process writes, and still no event is missed or repeated.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol

from sse_starlette import EventSourceResponse, ServerSentEvent

from turnlog.actors.feeds import Feed, Item, Lagged, Quiescent
from turnlog.actors.runtime import Runtime
from turnlog.audit.history import History
from turnlog.daemon.limits import Limits
from turnlog.daemon.problems import Problem
from turnlog.daemon.reads import Reads
from turnlog.events.content import describe, encode
from turnlog.events.errors import TurnlogError
from turnlog.events.signals import Signal, SubagentEvent, TextDelta, ThinkingDelta, ToolProgress
from turnlog.events.types import Event
from turnlog.store import Damaged, StoreError

PAGE_BYTES = 256 << 10
_IDLE_PER_BUSY = 10
_SIGNALS = {
    TextDelta: "text_delta",
    ThinkingDelta: "thinking_delta",
    ToolProgress: "tool_progress",
    SubagentEvent: "subagent_event",
}


class Framer(Protocol):
    """Makes a stream's frame for each event, in order."""

    def __call__(self, event: Event) -> bytes: ...


def frame(kind: str, data: bytes, seq: int = 0) -> bytes:
    """`data` is JSON on one line."""
    return (b"id: %d\n" % seq if seq else b"") + b"event: %b\ndata: %b\n\n" % (kind.encode(), data)


def event_frame(event: Event) -> bytes:
    return frame(event.type, encode(describe(event)), event.seq)


class Streams:
    def __init__(self, runtime: Runtime, limits: Limits, read: Reads) -> None:
        self._runtime, self._limits, self._read = runtime, limits, read
        self._open: set[_Subscriber] = set()
        self._poller: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._open)

    def response(self, session: str, after: int, framer: Framer, *, follow: bool = True) -> EventSourceResponse:
        limits = self._limits
        if len(self) >= limits.subscribers_max:
            raise Problem(503, "too_many_subscribers", f"{len(self)} streams are open, which is the limit")
        subscriber = _Subscriber(self._runtime, self._read, session, after, framer, limits.backlog_items_max)
        return EventSourceResponse(
            self._chunks(subscriber, follow),
            ping=limits.heartbeat_s,
            ping_message_factory=lambda: ServerSentEvent(comment="alive", sep="\n"),
            send_timeout=limits.send_timeout_s,
        )

    def end_all(self, why: Exception) -> None:
        for subscriber in self._open:
            subscriber.feed.push([why])

    async def _chunks(self, subscriber: "_Subscriber", follow: bool) -> AsyncIterator[bytes]:
        with self._listening(subscriber):
            try:
                async for chunk in subscriber.chunks(follow):
                    yield chunk
            except TurnlogError as error:
                yield frame("error", encode({"type": "error", "error": Problem.of(error).body.error}))

    @contextmanager
    def _listening(self, subscriber: "_Subscriber") -> Iterator[None]:
        self._runtime.feeds.add(subscriber.session, subscriber.feed)
        self._open.add(subscriber)
        self._poller = self._poller or asyncio.create_task(self._poll())
        try:
            yield
        finally:
            self._open.remove(subscriber)
            self._runtime.feeds.remove(subscriber.session, subscriber.feed)
            if not self._open:
                self._poller.cancel()
                self._poller = None

    async def _poll(self) -> None:
        """One look at the store for all subscribers, on behalf of the processes that cannot tell them."""
        took_s = 0.0
        while True:
            await asyncio.sleep(max(self._limits.poll_s, _IDLE_PER_BUSY * took_s))
            waiting = [one for one in self._open if one.waiting and one.session not in self._runtime.live]
            with suppress(StoreError):
                ends, took_s = await self._read(self._ends, {one.session for one in waiting}) if waiting else ({}, 0.0)
                for subscriber in waiting:
                    if ends[subscriber.session] > subscriber.seen:
                        subscriber.feed.push([Lagged()])

    def _ends(self, sessions: set[str]) -> tuple[dict[str, float], float]:
        began = time.thread_time()
        heads = {session: self._runtime.log.backend.head(session) for session in sessions}
        ends = {session: head.seq if head and not head.deleted_by else float("inf") for session, head in heads.items()}
        return ends, time.thread_time() - began


class _Subscriber:
    def __init__(self, runtime: Runtime, read: Reads, session: str, seen: int, framer: Framer, items_max: int) -> None:
        self.session, self.seen = session, seen
        self.feed = Feed(items_max=items_max)
        self.waiting = False
        self._log, self._read, self._framer = runtime.log, read, framer
        self._mask: Callable[[bytes], bytes] = runtime.secrets.mask
        self._history: History | None = None  # while it catches up

    async def chunks(self, follow: bool) -> AsyncIterator[bytes]:
        async for page in self._catch_up():
            yield page
        if follow:
            yield b": live\n\n"
        while follow:
            self.waiting = True
            items = await self.feed.atake()
            self.waiting = False
            behind = False
            for chunk in self._from_feed(items):
                if chunk is None:
                    behind = True
                else:
                    yield chunk
            if behind:
                async for page in self._catch_up():
                    yield page
            for item in items:
                if isinstance(item, Exception):
                    raise item

    def _from_feed(self, items: Sequence[Item]) -> Iterator[bytes | None]:
        """Chunks, and then None if the rest must come from the log."""
        # A delta that came before an event which has been sent already belongs to text that the client has.
        stale = max(
            (at for at, item in enumerate(items) if isinstance(item, Event) and item.seq <= self.seen), default=-1
        )
        chunk, behind = bytearray(), False
        for item in items[stale + 1 :]:
            if isinstance(item, Lagged) or (isinstance(item, Event) and item.seq != self.seen + 1):
                behind = True
                break
            if isinstance(item, Event):
                chunk += self._next(item)
            elif not isinstance(item, Quiescent | Exception):
                chunk += self._signal(item)
            if len(chunk) >= PAGE_BYTES:
                yield bytes(chunk)
                chunk.clear()
        if chunk:
            yield bytes(chunk)
        if behind:
            yield None

    async def _catch_up(self) -> AsyncIterator[bytes]:
        while page := await self._read(self._page):
            yield page
        self._history = None

    def _page(self) -> bytes:
        page = bytearray()
        self._history = history = self._history.refreshed() if self._history else History(self._log, self.session)
        try:
            for event in history.events(self.seen):
                page += self._next(event)
                if len(page) >= PAGE_BYTES:
                    break
        except Damaged:
            # What is sound goes first. And an erasure that lands meanwhile only looks like damage.
            if not page:
                if self._log.head(self.session) == history.head:
                    raise
                return b":\n\n"
        return bytes(page)

    def _next(self, event: Event) -> bytes:
        framed = self._framer(event)
        self.seen = event.seq
        return framed

    def _signal(self, signal: Signal) -> bytes:
        kind = _SIGNALS.get(type(signal))
        return frame(kind, self._mask(encode({"type": kind, **describe(signal)}))) if kind else b""
