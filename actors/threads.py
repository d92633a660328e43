"""Where blocking code and users' code run: beside the actors' loop, never on it."""

import asyncio
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from turnlog.actors.loop import LoopThread
from turnlog.actors.relay import call_on

T = TypeVar("T")
Abandoned = Callable[["asyncio.Future[Any]"], None]
_Queue = queue.SimpleQueue[Callable[[], None] | None]
IDLE_THREAD_S = 5.0


class UserCodeExited(Exception):
    """User code raised something that would otherwise end a loop or look like a cancellation."""


def _settle(future: "asyncio.Future[Any]", value: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(value)
    elif isinstance(error, Exception) and not isinstance(error, StopIteration):
        future.set_exception(error)
    else:
        future.set_exception(UserCodeExited(repr(error)))


def _report(future: "asyncio.Future[Any]", value: Any, error: BaseException | None) -> None:
    call_on(future.get_loop(), partial(_settle, future, value, error))


class Threads:
    """Daemon threads, made as needed. A standard pool would let one stuck tool keep the process from exiting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Queue] = []  # the last to rest is the first to work, so that the others time out

    def run(self, function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
        """Runs the function on a thread. A thread cannot be stopped, so it runs on if the future is cancelled."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._lock:
            rested = self._idle.pop() if self._idle else None
        context = copy_context()
        own: _Queue = rested or queue.SimpleQueue()

        def work() -> None:
            try:
                value, error = context.run(function, *args), None
            except BaseException as raised:
                value, error = None, raised
            with self._lock:
                self._idle.append(own)
            _report(future, value, error)

        own.put(work)
        if rested is None:
            threading.Thread(target=self._serve, args=(own,), name="turnlog-worker", daemon=True).start()
        return future

    def _serve(self, own: _Queue) -> None:
        while True:
            try:
                work = own.get(timeout=IDLE_THREAD_S)
            except queue.Empty:
                with self._lock:
                    if own in self._idle:
                        self._idle.remove(own)
                        return
                continue  # work is on its way
            if work is None:
                return
            work()
            del work

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().put(None)


class UserCode:
    """Calls the application's functions: plain ones on a thread, async ones on its loop or on one kept for them."""

    def __init__(self, threads: Threads) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self._threads = threads
        self._own: LoopThread | None = None

    def is_current_loop(self) -> bool:
        """Whether the caller is on the loop that runs async tools."""
        running = asyncio._get_running_loop()
        return running is not None and running is (self.loop or (self._own and self._own.loop))

    async def call(self, function: Callable[..., Any], *args: Any, abandoned: Abandoned | None = None) -> Any:
        """Calls a plain or async function. If the caller is cancelled, `abandoned` gets a future for the outcome."""
        if inspect.iscoroutinefunction(function):
            return await self._on_loop(partial(function, *args), abandoned)
        value = await _outcome(self._threads.run(function, *args), abandoned)
        return await self._on_loop(lambda: value, abandoned) if inspect.isawaitable(value) else value

    async def _on_loop(self, start: Callable[[], Awaitable[Any]], abandoned: Abandoned | None) -> Any:
        loop = self.loop
        if loop is None:
            self._own = self._own or LoopThread("turnlog-tools")
            loop = self._own.loop
        future = asyncio.get_running_loop().create_future()
        tasks: list[asyncio.Task[None]] = []

        async def guarded() -> None:
            try:
                value, error = await start(), None
            except BaseException as raised:
                value, error = None, raised
            _report(future, value, error)

        if loop.is_closed():
            raise RuntimeError("the event loop that runs async tools has closed")
        context = copy_context()
        call_on(loop, lambda: tasks.append(loop.create_task(guarded(), context=context)))
        try:
            return await _outcome(future, abandoned)
        except asyncio.CancelledError:
            call_on(loop, lambda: loop.call_soon(tasks[0].cancel))
            raise

    def close(self) -> None:
        if self._own:
            self._own.stop()


async def _outcome(running: "asyncio.Future[Any]", abandoned: Abandoned | None) -> Any:
    if abandoned is None:
        return await running
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        abandoned(running)
        raise
