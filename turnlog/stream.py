"""`Stream` follows one turn for its caller, from the submission to the result."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from turnlog.actors.executor.schema import from_json
from turnlog.actors.feeds import Lagged, Quiescent
from turnlog.actors.handle import Receipt
from turnlog.audit.subscription import Subscription, Update
from turnlog.events import types as ev
from turnlog.events.signals import Signal, TextDelta
from turnlog.results import Result

T = TypeVar("T")


class Caller(Protocol):
    """Runs coroutines on the actors' loop, for a caller on any thread or loop."""

    def call(self, work: Coroutine[Any, Any, T]) -> T: ...

    async def acall(self, work: Coroutine[Any, Any, T]) -> T: ...

    def check_may_block(self) -> None: ...


class Stream:
    """A turn's events as they are committed, and its signals as they come. Iterate with `for` or `async for`.

    The turn starts when iteration does, and goes on if iteration stops. Afterwards `result` is set.
    """

    def __init__(
        self,
        engine: Caller,
        subscribe: Callable[[], Subscription],
        submit: Callable[[], Awaitable[tuple[Receipt, Any]]],
        interrupt: Callable[[], object],
        key: str,
    ) -> None:
        """`submit` returns the receipt, and the type of the turn's output."""
        self._engine, self._key = engine, key
        self._subscribe, self._submit, self._interrupt = subscribe, submit, interrupt
        self._subscription: Subscription | None = None
        self._result: Result | None = None
        self._input = self._submitted = 0  # the numbers of the input, and of the last event in its commit
        self._output_type: Any = None
        self._own_turn = self._closed = False
        self._iterator: Iterator[ev.Event | Signal] | None = None
        self._aiterator: AsyncIterator[ev.Event | Signal] | None = None

    @property
    def result(self) -> Result:
        if self._result is None:
            raise RuntimeError("the stream has not ended")
        return self._result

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
        if self._subscription:
            self._subscription.close()

    async def aclose(self) -> None:
        self.close()

    def _items(self) -> Iterator[ev.Event | Signal]:
        self._engine.check_may_block()
        self._subscription = self._subscribe()
        with self._subscription as subscription:
            try:
                self._engine.call(self._begin(subscription))
                while self._result is None and not self._closed:
                    items = self._until_result(subscription.session, subscription.take())
                    if self._result and self._output_type:
                        self._result = _typed(self._result, self._output_type)
                    yield from items
            except KeyboardInterrupt:
                self._interrupt()
                raise

    async def _aitems(self) -> AsyncIterator[ev.Event | Signal]:
        self._subscription = self._subscribe()
        with self._subscription as subscription:
            await self._engine.acall(self._begin(subscription))
            while self._result is None and not self._closed:
                items = self._until_result(subscription.session, await subscription.atake())
                if self._result and self._output_type:  # this loop may be running other sessions' tools
                    self._result = await asyncio.to_thread(_typed, self._result, self._output_type)
                for item in items:
                    yield item

    async def _begin(self, subscription: Subscription) -> None:
        receipt, self._output_type = await self._submit()
        state, self._submitted = receipt.state, receipt.state.seq
        self._input = next((event.seq for event in receipt.events if isinstance(event, ev.InputReceived)), 0)
        if self._key and not self._input:  # a repeat: its answer is that of the first, which may be long past
            self._input = state.keys.input_of(self._key)
            subscription.seek(self._input - 1)
        elif not subscription.behind:  # where to read from, should it lag before its first event
            subscription.seen = self._input - 1 if self._input else state.seq
        if state.status != "running":  # the commit may have logged nothing, and so told no feed
            subscription.feed.push([Quiescent(state)])

    def _until_result(self, session: str, items: list[Update]) -> list[ev.Event | Signal]:
        """Returns the items to pass on, and sets the result if they lead to it."""
        passed: list[ev.Event | Signal] = []
        for item in items:
            if type(item) is TextDelta:  # most items are, and this test is the quickest
                passed.append(item)
            elif isinstance(item, Quiescent):
                if item.state.seq >= self._submitted and not self._closed:
                    self._result = Result.at_rest(item.state)
            elif not isinstance(item, Lagged):
                passed.append(item)
                if isinstance(item, ev.Event):
                    self._consider(session, item)
            if self._result:
                break
        return passed

    def _consider(self, session: str, event: ev.Event) -> None:
        if isinstance(event, ev.TurnStarted) and event.input == self._input:
            self._own_turn = True
        elif isinstance(event, ev.TurnEnded) and self._input in event.inputs:
            self._result = Result.of(session, event)
        elif isinstance(event, ev.InputReturned) and event.input == self._input and not self._own_turn:
            self._result = Result(session_id=session, text=event.why.value, is_error=True, reason="prompt_blocked")


def _typed(result: Result, output_type: Any) -> Result:
    """Returns the result with its output as that type. The type's own validators run, and may be slow."""
    if result.output is not None:
        with suppress(ValueError):  # an earlier turn's answer may have had another schema
            return replace(result, output=from_json(result.output, output_type))
    return result
