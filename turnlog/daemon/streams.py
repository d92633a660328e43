"""A subscription to a session, as server-sent events."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from sse_starlette import EventSourceResponse, ServerSentEvent

from turnlog.audit.subscription import PAGE_BYTES, Subscription, Update
from turnlog.daemon.access import Access
from turnlog.daemon.limits import Limits
from turnlog.daemon.problems import Problem
from turnlog.daemon.reads import Reads
from turnlog.engine import Engine
from turnlog.events.content import describe, encode
from turnlog.events.errors import TurnlogError
from turnlog.events.signals import SubagentEvent, TextDelta, ThinkingDelta, ToolProgress
from turnlog.events.types import Event
from turnlog.store import Damaged

_SIGNALS: dict[type, str] = {
    ThinkingDelta: "thinking_delta",
    ToolProgress: "tool_progress",
    SubagentEvent: "subagent_event",
}


class Framer(Protocol):
    """Makes a stream's frame for each event, in order."""

    def __call__(self, event: Event) -> bytes: ...


def frame(kind: str, data: bytes, seq: int = 0) -> bytes:
    """Makes a server-sent event. `data` is JSON on one line."""
    return (b"id: %d\n" % seq if seq else b"") + b"event: %b\ndata: %b\n\n" % (kind.encode(), data)


_TEXT_FRAME = frame("text_delta", b'{"type":"text_delta",%b')


def event_frame(event: Event) -> bytes:
    return frame(event.type, encode(describe(event)), event.seq)


class Streams:
    def __init__(self, engine: Engine, limits: Limits, read: Reads) -> None:
        self._engine, self._limits, self._read = engine, limits, read
        self._open: set[Subscription] = set()

    def __len__(self) -> int:
        return len(self._open)

    def response(
        self, access: Access, session: str, after: int, framer: Framer, *, follow: bool = True
    ) -> EventSourceResponse:
        return self.sending(self.chunks(access, session, after, framer, follow=follow))

    def sending(self, chunks: AsyncIterator[bytes]) -> EventSourceResponse:
        limits = self._limits
        if len(self) >= limits.subscribers_max:
            raise Problem(503, "too_many_subscribers", f"{len(self)} streams are open, which is the limit")
        return EventSourceResponse(
            chunks,
            ping=limits.heartbeat_s,
            ping_message_factory=lambda: ServerSentEvent(comment="alive", sep="\n"),
            send_timeout=limits.send_timeout_s,
        )

    @contextmanager
    def subscribed(self, session: str, after: int) -> Iterator[Subscription]:
        """Opens a subscription that counts against the limit, and that fails when the daemon stops."""
        backlog, poll_s = self._limits.backlog_items_max, self._limits.poll_s
        with self._engine.subscriptions.open(session, after, backlog_max=backlog, poll_s=poll_s) as subscription:
            self._open.add(subscription)
            try:
                yield subscription
            finally:
                self._open.remove(subscription)

    def end_all(self, why: Exception) -> None:
        for subscription in self._open:
            subscription.fail(why)

    async def chunks(
        self, access: Access, session: str, after: int, framer: Framer, *, follow: bool = True,
        on_damage: Callable[[Damaged], Awaitable[None]] | None = None,
    ) -> AsyncGenerator[bytes]:  # fmt: skip
        def take() -> Iterator[bytes]:
            return self._framed(subscription.take(0), framer, signals=follow)

        live = False
        try:
            with self.subscribed(session, after) as subscription:
                while follow or subscription.ready:
                    if not (live or subscription.ready):
                        live = True
                        yield b": live\n\n"
                    await subscription.wait()
                    for chunk in await self._read(lambda: list(take())) if subscription.behind else take():
                        yield chunk
        except TurnlogError as error:
            if on_damage and isinstance(error, Damaged):
                await on_damage(error)
            yield frame("error", encode({"type": "error", "error": access.problem(error).body.error}))

    def _framed(self, items: list[Update], framer: Framer, *, signals: bool) -> Iterator[bytes]:
        chunk, mask = bytearray(), self._engine.secrets.mask
        for item in items:
            if type(item) is TextDelta and signals:  # most items are, and a delta has nothing nested to describe
                chunk += _TEXT_FRAME % mask(encode(item))[1:]
            elif signals and (kind := _SIGNALS.get(type(item))):
                chunk += frame(kind, mask(encode({"type": kind, **describe(item)})))
            elif isinstance(item, Event):
                chunk += framer(item)
            if len(chunk) >= PAGE_BYTES:
                yield bytes(chunk)
                chunk.clear()
        if chunk:
            yield bytes(chunk)
