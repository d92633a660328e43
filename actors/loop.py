"""pykka actors whose inboxes share one event loop.

A thread for each actor would put a thread switch between every two events, and a thousand threads under a
thousand sessions. No handler blocks, so one loop serves them all; pykka's own extension point makes it so.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, cast

import pykka
import uvloop


class _ThreadEach(ThreadPoolExecutor):
    """For what libraries hand to the loop's executor. A pool's threads would stay for good after one burst."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        pool = ThreadPoolExecutor(1)
        future = pool.submit(function, *args, **kwargs)
        pool.shutdown(wait=False)
        return future


class LoopThread:
    """An event loop on a daemon thread."""

    def __init__(self, name: str) -> None:
        self.loop = uvloop.new_event_loop()
        self.loop.set_default_executor(_ThreadEach())
        self.thread = threading.Thread(target=self._run, name=name, daemon=True)
        self.thread.start()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.get_loop().run_forever()

    def stop(self, timeout_s: float = 2.0) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join(timeout_s)


class _Inbox:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._waiting = 0
        self.deliver: Callable[[Any], None] | None = None

    def put(self, envelope: Any, /) -> None:
        if threading.get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self.put, envelope)
            return
        self._waiting += 1
        self._loop.call_soon(self._take, envelope)

    def _take(self, envelope: Any) -> None:
        self._waiting -= 1
        if self.deliver:
            self.deliver(envelope)

    def get(self) -> Any:
        raise NotImplementedError("the loop pushes each message to its actor")

    def empty(self) -> bool:
        return not self._waiting


class LoopActor(pykka.Actor):
    """Start it on the loop that is to run it."""

    actor_inbox: _Inbox

    @classmethod
    def started(cls, *args: Any) -> Self:
        """As `start`, but it returns the actor itself, for an owner on the same loop."""
        return cast(Self, cls.start(*args)._actor_weakref())

    @staticmethod
    def _create_actor_inbox() -> _Inbox:
        return _Inbox()

    @staticmethod
    def _create_future() -> pykka.Future[Any]:
        return pykka.ThreadingFuture()

    def _start_actor_loop(self) -> None:
        self.actor_inbox.deliver = self._deliver
        self.on_start()

    def _deliver(self, envelope: Any) -> None:
        try:
            answer = self._handle_receive(envelope.message)
            if envelope.reply_to:
                envelope.reply_to.set(answer)
        except BaseException as error:  # pykka would answer a SystemExit by stopping every actor in the process
            self.supervise(envelope.message, error)

    def supervise(self, message: object, error: BaseException) -> None:
        """Deal with an error from the handler of `message`."""
        raise NotImplementedError

    def stop_now(self) -> None:
        """Stop without reading the rest of the inbox."""
        if not self.actor_stopped.is_set():
            self._stop()

    def _stop(self) -> None:
        self.actor_inbox.deliver = None
        super()._stop()
