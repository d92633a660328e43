"""Telling Temporal that a session has work. The store is the truth, so a sweep of it makes up for any lost call.

One is lost if its sender died after the commit, or if Temporal was down or has lost its own data. The command line
makes none.
"""

import asyncio
import random
import time
from contextlib import suppress

from turnlog.actors.runtime import Runtime
from turnlog.cluster.temporal import Temporal
from turnlog.store import StoreError
from turnlog.store.postgres.placements import Placements, Unattended

CALLS_AT_ONCE = 8
SWEEP_S = 1.0
INBOX_PATIENCE_S = 2.0  # time for its sender to call
TURN_PATIENCE_S = 10.0  # time for Temporal to move a dead node's sessions by itself
REPEAT_S = 30.0  # a call that Temporal has taken may be waiting for a free node


class Calls:
    def __init__(self, runtime: Runtime, placements: Placements, temporal: Temporal, queue: str) -> None:
        self._runtime, self._placements, self._temporal, self._queue = runtime, placements, temporal, queue
        self._places = asyncio.Semaphore(CALLS_AT_ONCE)
        self._waiting: set[str] = set()

    def call(self, session: str) -> None:
        """Nobody waits for it."""
        if session not in self._waiting:
            self._waiting.add(session)
            self._runtime.services.spawn(self._call(session))

    async def _call(self, session: str) -> None:
        in_thread, placements = self._runtime.services.threads.run, self._placements
        async with self._places:
            self._waiting.remove(session)
            with suppress(StoreError):
                if await self._temporal.call(session, await in_thread(placements.queue_of, session, self._queue)):
                    await in_thread(placements.called, session)

    async def sweep(self) -> None:
        runtime, call_at = self._runtime, dict[Unattended, float]()
        while True:
            await asyncio.sleep(SWEEP_S)
            with suppress(StoreError):  # the routes and the sessions report it
                found = await runtime.services.threads.run(
                    self._placements.unattended, self._queue, runtime.services.clock(), REPEAT_S
                )
                call_at = {one: call_at.get(one) or _time_to_call(one) for one in found}
                for one in [one for one in found if call_at[one] <= time.monotonic()]:
                    del call_at[one]
                    self.call(one.session)


def _time_to_call(one: Unattended) -> float:
    """Returns when to signal a session. It is random, so that mostly only one node does."""
    return time.monotonic() + random.uniform(1, 1.5) * (INBOX_PATIENCE_S if one.newest_message else TURN_PATIENCE_S)
