"""The daemon's `Runner` for a cluster: a change goes into the session's inbox, and then Temporal is told."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from temporalio.client import Client
from temporalio.worker import Worker

from turnlog import control
from turnlog.actors import logs
from turnlog.actors.runtime.session import CANCEL_WAIT_S
from turnlog.cluster.calls import Calls
from turnlog.cluster.control_requests import ControlRequests
from turnlog.cluster.node import Node
from turnlog.cluster.temporal import Temporal
from turnlog.engine import Engine
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.labels import Labels, require_labels
from turnlog.store import Head, SessionBusy
from turnlog.store.postgres.backend import PostgresBackend
from turnlog.store.postgres.leases import LEASE_S
from turnlog.store.postgres.placements import DEFAULT_QUEUE, Placements

WORKER_RETRY_S = 2.0
REPORT_WAIT_S = 2.0  # for Temporal to hear that this node has let go. If it does not, its timeouts tell it
_HEAD_POLL_S = 0.03


class ClusterRunner:
    """The public methods move to the actors' loop, where everything else runs."""

    def __init__(
        self, engine: Engine, client: Client, queue: str | None, grace_s: float, sessions_max: int, heartbeat_s: float
    ) -> None:
        backend = engine.log.backend
        assert isinstance(backend, PostgresBackend)
        self._engine, self._runtime, self._in_thread = engine, engine.runtime, engine.runtime.services.threads.run
        self._queue, self._grace_s, self._sessions_max = queue or DEFAULT_QUEUE, grace_s, sessions_max
        self._temporal, self._placements = Temporal(client, backend.id, heartbeat_s), Placements(backend)
        self._calls = Calls(engine.runtime, self._placements, self._temporal, self._queue)
        self._requests = ControlRequests(engine, self._placements, self._calls.call)
        self._node = Node(engine, backend.leases, self._requests)
        self._stopping = asyncio.Event()
        self._working: asyncio.Task[None] | None = None
        self._runtime.recovery.runs_here = self._node.has
        self._runtime.recovery.keeps_alarms = False  # each is a timer in its session's workflow
        self._runtime.hand_over = self._hand_over

    async def start(self) -> None:
        await self._engine.acall(self._start())

    async def stop(self) -> None:
        await self._engine.acall(self._stop())

    async def deliver(self, session: str, event: ev.Event, labels: Labels | None = None) -> bool:
        return await self._engine.acall(self._deliver(session, event, labels))

    async def interrupt(self, session: str, by: str) -> bool:
        return await self._engine.acall(self._interrupt(session, by))

    async def configure(self, session: str, options: Json, labels: Labels | None = None) -> None:
        await self._engine.acall(self._configure(session, options, labels))

    async def close(self, session: str) -> None:
        await self._engine.acall(self._close(session))

    async def _start(self) -> None:
        runtime = self._runtime
        runtime.services.spawn(self._node.watch())
        runtime.services.spawn(self._requests.watch())
        runtime.services.spawn(self._calls.sweep())
        runtime.services.on_close.append(self._stop)
        self._working = asyncio.create_task(self._work())

    async def _work(self) -> None:
        while not self._stopping.is_set():
            worker = self._temporal.worker(self._queue, self._node.run, self._sessions_max)
            stopper = asyncio.create_task(self._stop_in_time(worker))
            try:
                await worker.run()
            except Exception as error:
                logs.logger().error("the Temporal worker failed, and will be started again", error=str(error))
                await asyncio.sleep(WORKER_RETRY_S)
            finally:
                stopper.cancel()

    async def _stop_in_time(self, worker: Worker) -> None:
        await self._stopping.wait()
        await worker.shutdown()

    async def _stop(self) -> None:
        """Hand this node's sessions to the others, without their having to wait for a timeout."""
        if self._working and not self._stopping.is_set():
            self._stopping.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._node.stop(self._grace_s), self._grace_s + CANCEL_WAIT_S)
            await asyncio.wait([self._working], timeout=REPORT_WAIT_S)

    async def _deliver(self, session: str, event: ev.Event, labels: Labels | None = None) -> bool:
        if isinstance(event, ev.InputReceived | ev.ScheduleSet) and not await self._head(session):
            try:
                await self._create(session, {}, labels)
            except SessionBusy:  # another node is making it just now
                if not await self._wait_for(session, lambda _: True, LEASE_S):
                    raise
        await self._place(session)
        posted = await self._in_thread(control.post, self._runtime, session, event, None, labels)
        # Whoever runs it takes in its inbox, and looks once more after the commit that ends the turn.
        if posted and (head := await self._head(session)) and head.status != "running":
            self._calls.call(session)
        return posted

    async def _hand_over(self, starter: str, session: str, input: ev.InputReceived) -> None:
        """A schedule's new session goes on the task queue of the session that has the schedule."""
        queue = await self._in_thread(self._placements.queue_of, starter, self._queue)
        await self._in_thread(self._placements.queue_of, session, queue)
        await self._in_thread(self._runtime.services.post, session, input)
        self._calls.call(session)

    async def _interrupt(self, session: str, by: str) -> bool:
        wait_s = control.INTERRUPT_WAIT_S
        inbox, before = await self._in_thread(self._engine.log.inbox, session), await self._head(session)
        if before and before.status == "idle" and any(isinstance(event, ev.InputReceived) for _, event in inbox):
            seq = before.seq  # the input's sender takes the turn to have begun
            before = await self._wait_for(session, lambda head: head.seq > seq, wait_s)
        if not (before and await self._deliver(session, ev.InterruptRequested(by=by))):
            return False
        turn = before.turns
        await self._wait_for(session, lambda head: head.status == "idle" or head.turns > turn, wait_s)
        return True

    async def _configure(self, session: str, options: Json, labels: Labels | None) -> None:
        if await self._head(session):
            require_labels(session, await self._in_thread(self._engine.log.backend.labels, session), labels)
            await self._requests.ask(session, options)
        else:
            await self._create(session, options, labels)
            await self._place(session)

    async def _close(self, session: str) -> None:
        state = await self._in_thread(lambda: self._engine.log.state(session, content=False))
        if any(hook.point == "SessionEnd" for hook in state.config.hooks):
            await self._requests.ask(session, None)
        for release in self._runtime.services.on_session_end:
            await release(session)

    async def _create(self, session: str, options: Json, labels: Labels | None) -> None:
        """Creates the session on this node, so that its caller hears of any error. No turn begins."""
        overrides = self._engine.resolver.own_options(options) if options else None
        await self._runtime.submit(session, overrides=overrides, create=True, labels=labels)

    async def _place(self, session: str) -> None:
        """Call it before posting a message, since to a sweep a session with no queue is the default queue's."""
        await self._in_thread(self._placements.queue_of, session, self._queue)

    async def _head(self, session: str) -> Head | None:
        return await self._in_thread(self._engine.log.backend.head, session)

    async def _wait_for(self, session: str, reached: Callable[[Head], bool], wait_s: float) -> Head | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                while not ((head := await self._head(session)) and reached(head)):
                    await asyncio.sleep(_HEAD_POLL_S)
                return head
        return None
