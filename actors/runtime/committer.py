"""The committer: the one actor with a thread of its own, since a commit blocks until the disk has it."""

import queue
from collections.abc import Callable, Sequence
from typing import Any

import pykka

from turnlog.actors.runtime.effects import Commit
from turnlog.actors.runtime.messages import Committed
from turnlog.store import Head, Log, StoreError


class Committer(pykka.ThreadingActor):
    use_daemon_thread = True

    def __init__(self, log: Log, tell: Callable[[Committed], None]) -> None:
        super().__init__()
        self._log, self._tell = log, tell

    @staticmethod
    def _create_actor_inbox() -> Any:
        return queue.SimpleQueue()

    def on_receive(self, message: Commit) -> None:
        results: Sequence[Head | Exception]
        try:
            results = self._log.commit(message.batches)
        except BaseException as error:
            failure = error if isinstance(error, StoreError) else StoreError(f"the commit failed: {error!r}")
            results = [failure] * len(message.batches)
        self._tell(Committed(results))
