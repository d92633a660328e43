"""What an engine lends to all that works for it. None of it can move a session."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar

from msgspec.structs import replace

from turnlog.actors.secrets import Secrets
from turnlog.actors.threads import Threads, UserCode
from turnlog.actors.tracer import Tracer
from turnlog.events.types import Event
from turnlog.store import Log

T = TypeVar("T")


class Services:
    def __init__(self, log: Log, clock: Callable[[], float], tracer: Tracer | None = None) -> None:
        self.log, self.clock, self.tracer = log, clock, tracer or Tracer()
        self.threads = Threads()
        self.user_code = UserCode(self.threads)
        self.secrets = Secrets(log.backend)
        self.on_session_end: list[Callable[[str], Awaitable[None]]] = []  # when a user is done with a session
        self.on_close: list[Callable[[], Awaitable[object]]] = []
        self._tasks: set[asyncio.Task[Any]] = set()

    def before_closing(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        """Starts blocking work that must end before the engine closes, whether or not anybody else waits for it."""
        future = self.threads.run(work)
        self.on_close.append(wait := lambda: future)
        future.add_done_callback(lambda _: self.on_close.remove(wait))
        return future

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run a task of the engine's own until it ends or the engine closes. It has no caller's context variables."""
        self._tasks.add(task := asyncio.get_running_loop().create_task(work, context=Context()))
        task.add_done_callback(self._tasks.discard)
        return task

    def post(self, session: str, event: Event) -> None:
        """Mask an event, and leave it in the session's inbox. It blocks."""
        self.log.post(session, self.secrets.masked(session, replace(event, at=event.at or self.clock())))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, *(close() for close in self.on_close), return_exceptions=True)
