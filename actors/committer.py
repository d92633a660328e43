"""Grouped commits: whatever all sessions have ready while one commit syncs goes into the next."""

import asyncio
import queue
from collections.abc import Callable, Sequence
from typing import Any

import pykka

from turnlog.store import Batch, Head, Log, StoreError

Done = Callable[[Head | Exception], None]


class _Committer(pykka.ThreadingActor):
    """The one actor with a thread of its own, since a commit blocks until the disk has it."""

    use_daemon_thread = True

    def __init__(self, log: Log, report: Callable[[Sequence[Head | Exception]], object]) -> None:
        super().__init__()
        self._log = log
        self._report = report

    @staticmethod
    def _create_actor_inbox() -> Any:
        return queue.SimpleQueue()

    def on_receive(self, message: list[Batch]) -> None:
        results: Sequence[Head | Exception]
        try:
            results = self._log.commit(message)
        except BaseException as error:
            failure = error if isinstance(error, StoreError) else StoreError(f"the commit failed: {error!r}")
            results = [failure] * len(message)
        self._report(results)


class GroupCommitter:
    def __init__(self, log: Log) -> None:
        loop = asyncio.get_running_loop()
        self._committer = _Committer.start(log, lambda results: loop.call_soon_threadsafe(self._committed, results))
        self._ready: list[tuple[Batch, Done]] = []
        self._syncing: list[tuple[Batch, Done]] = []

    def commit(self, batch: Batch, done: Done) -> None:
        self._ready.append((batch, done))
        if not self._syncing:
            self._send()

    def _send(self) -> None:
        self._syncing, self._ready = self._ready, []
        if self._syncing:
            self._committer.tell([batch for batch, _ in self._syncing])

    def _committed(self, results: Sequence[Head | Exception]) -> None:
        finished = self._syncing
        self._send()
        for (_, done), result in zip(finished, results, strict=True):
            done(result)

    def close(self) -> None:
        self._committer.stop(block=False)
