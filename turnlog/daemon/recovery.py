"""Carrying on the turns that nobody runs: those found at start, and those whose owner dies later.

It runs on the actors' loop. Whether a session has a live owner is the store's to say, when we try to load it.
"""

import asyncio
import time
from collections.abc import Iterator
from itertools import chain

from turnlog.actors import logs
from turnlog.actors.resources import MissingTools
from turnlog.actors.runtime import Runtime
from turnlog.daemon.listing import roots
from turnlog.events.errors import EngineClosed
from turnlog.store import Head, SessionBusy, StoreError

LOADS_AT_ONCE = 16
RETRY_S = 30.0  # for a session that could not be loaded: its folder or its settings may have been mended
_WAITS_S: dict[type, float] = {MissingTools: float("inf"), StoreError: 0.0}  # never, or at each sweep
_IDLE_PER_BUSY = 50  # however many sessions are parked, looking through them takes a small share of the time


class Recovery:
    def __init__(self, runtime: Runtime, sweep_s: float) -> None:
        self._runtime, self._sweep_s = runtime, sweep_s
        self._task: asyncio.Task[None] | None = None
        self._failed: dict[str, tuple[int, float]] = {}  # at which event, and when to try again

    async def start(self) -> None:
        self._runtime.scheduler.serve()
        self._task = self._runtime.chore(self._keep_sweeping())

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def _keep_sweeping(self) -> None:
        while True:
            try:
                pause_s = await self._sweep()
            except Exception as error:
                logs.logger().error("cannot look for unfinished turns", error=str(error))
                pause_s = RETRY_S
            await asyncio.sleep(pause_s)

    async def _sweep(self) -> float:
        """Returns the time until the next."""
        runtime = self._runtime
        heads, took_s = await runtime.threads.run(self._unfinished)
        now, pause_s = runtime.clock(), max(self._sweep_s, _IDLE_PER_BUSY * took_s)
        self._failed = {head.session: self._failed[head.session] for head in heads if head.session in self._failed}
        unloaded = [head for head in heads if head.session not in runtime.live and self._worth_a_try(head)]
        for head in unloaded:
            if now < head.wake_at <= now + pause_s:
                runtime.scheduler.wake_at(head.session, head.wake_at)
        due = (head for head in unloaded if head.wake_at <= now)
        await asyncio.gather(*(self._load_each(due) for _ in range(min(LOADS_AT_ONCE, len(unloaded)))))
        return pause_s

    def _unfinished(self) -> tuple[list[Head], float]:
        """Oldest first. A turn that is parked with no deadline waits for a person."""
        began, log = time.thread_time(), self._runtime.log
        heads = chain((head for head in roots(log, "parked") if head.wake_at), roots(log, "running"))
        return list(heads)[::-1], time.thread_time() - began

    def _worth_a_try(self, head: Head) -> bool:
        seq, retry_at = self._failed.get(head.session, (0, 0.0))
        return seq != head.seq or time.monotonic() >= retry_at

    async def _load_each(self, heads: Iterator[Head]) -> None:
        for head in heads:
            try:
                await self._load(head)
            except (SessionBusy, EngineClosed):
                pass
            except Exception as error:
                if head.session not in self._failed:
                    logs.logger().warning("cannot carry on", session=head.session, error=str(error))
                self._failed[head.session] = (head.seq, time.monotonic() + _WAITS_S.get(type(error), RETRY_S))

    async def _load(self, head: Head) -> None:
        runtime = self._runtime
        # If it has moved since it was listed, then it has an owner, or is done.
        if await runtime.threads.run(runtime.log.backend.head, head.session) == head:
            await runtime.submit(head.session)
            logs.logger().info("carrying on", session=head.session, seq=head.seq)
