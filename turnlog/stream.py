"""One turn, as its caller hears it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from turnlog.actors.feeds import Feed
from turnlog.actors.handle import Receipt
from turnlog.events import types as ev
from turnlog.events.signals import Signal
from turnlog.results import Result, Watch

if TYPE_CHECKING:
    from turnlog.session import Session


class Stream:
    """A turn's events as they are committed, and its signals as they come. Iterate with `for` or `async for`.

    The turn starts when iteration does, and goes on if iteration stops. Afterwards `result` is set.
    """

    def __init__(self, session: "Session", submit: Callable[[], Awaitable[Receipt]], feed: Feed, key: str) -> None:
        self._session, self._submit = session, submit
        self._engine = session.engine
        self._watch = Watch(self._engine.log, session.id, feed, key)
        self._closed = False
        self._iterator: Iterator[ev.Event | Signal] | None = None
        self._aiterator: AsyncIterator[ev.Event | Signal] | None = None

    @property
    def result(self) -> Result:
        if self._watch.result is None:
            raise RuntimeError("the stream has not ended")
        return self._watch.result

    def __iter__(self) -> Iterator[ev.Event | Signal]:
        self._iterator = self._iterator or self._items()
        return self._iterator

    def __next__(self) -> ev.Event | Signal:
        return next(iter(self))

    def __aiter__(self) -> AsyncIterator[ev.Event | Signal]:
        self._aiterator = self._aiterator or self._aitems()
        return self._aiterator

    async def __anext__(self) -> ev.Event | Signal:
        return await anext(aiter(self))

    def finish(self) -> Result:
        for _ in self:
            pass
        return self.result

    async def afinish(self) -> Result:
        async for _ in self:
            pass
        return self.result

    def close(self) -> None:
        """Stop listening. Whoever is iterating gets no more."""
        self._closed = True
        self._watch.feed.wake()
        self._engine.runtime.feeds.remove(self._session.id, self._watch.feed)

    async def aclose(self) -> None:
        self.close()

    def _items(self) -> Iterator[ev.Event | Signal]:
        self._engine.check_may_block()
        with self._listening():
            try:
                self._engine.call(self._begin())
                while self._watch.result is None and not self._closed:
                    yield from self._watch.absorb(self._watch.feed.take())
            except KeyboardInterrupt:
                self._session.interrupt()
                raise

    async def _aitems(self) -> AsyncIterator[ev.Event | Signal]:
        with self._listening():
            await self._engine.acall(self._begin())
            while self._watch.result is None and not self._closed:
                for item in self._watch.absorb(await self._watch.feed.atake()):
                    yield item

    @contextmanager
    def _listening(self) -> Iterator[None]:
        feeds = self._engine.runtime.feeds
        feeds.add(self._session.id, self._watch.feed)
        try:
            yield
        finally:
            feeds.remove(self._session.id, self._watch.feed)

    async def _begin(self) -> None:
        receipt = await self._submit()
        self._watch.begin(receipt, self._engine.resolver.output_type(self._session.id, receipt.state))
