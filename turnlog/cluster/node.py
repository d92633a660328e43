"""Running the sessions that Temporal places on this node, for only as long as both it and the store agree.

Everything here runs on the actors' loop.
"""

import asyncio
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from temporalio import activity

from turnlog.actors import logs
from turnlog.actors.handle import SessionHandle
from turnlog.cluster.control_requests import ControlRequests
from turnlog.cluster.workflow import ACTIVITY
from turnlog.engine import Engine
from turnlog.events.errors import TurnlogError
from turnlog.store import Damaged, Head, SessionBusy, StoreError
from turnlog.store.log import root_of
from turnlog.store.postgres.leases import Leases

# For changing calls that have begun, when only Temporal is lost. The lease keeps the next node waiting meanwhile.
LOST_GRACE_S = 8.0
BUSY_POLL_S = 0.5
STORE_RETRY_S = 2.0
RETRY_S = 30.0  # for a session that could not be loaded: another node may manage, or its folder may be mended
_BEAT_S = 0.5  # the worker passes on only one in each `heartbeat_s`
_LEASE_POLL_S = 0.25


@dataclass(eq=False)
class _Attempt:
    """One attempt of a session's activity."""

    changed: asyncio.Event = field(default_factory=asyncio.Event)
    grace_s: float | None = None  # set once it must leave

    def end(self, grace_s: float) -> None:
        if self.grace_s is None:
            self.grace_s = grace_s
            self.changed.set()


class Node:
    def __init__(self, engine: Engine, leases: Leases, requests: ControlRequests) -> None:
        self._engine, self._runtime, self._leases, self._requests = engine, engine.runtime, leases, requests
        self._attempts: dict[str, _Attempt] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # a retry can come back here
        self._stopping = False

    def has(self, session: str) -> bool:
        return (attempt := self._attempts.get(session)) is not None and attempt.grace_s is None

    async def stop(self, grace_s: float) -> None:
        self._stopping = True
        for attempt in self._attempts.values():
            attempt.end(grace_s)
        for turn in list(self._turns.values()):
            async with turn:  # free once its attempt has ended
                pass

    @activity.defn(name=ACTIVITY)
    async def run(self, session: str) -> float | None:
        """Runs a session until it is idle or parked. It raises nothing, since Temporal would record the text."""
        attempt = _Attempt()
        work = asyncio.create_task(self._host(session, attempt))
        while not work.done():
            try:
                await asyncio.wait([work], timeout=_BEAT_S)
                activity.heartbeat()
            except asyncio.CancelledError:
                if attempt.grace_s is None and not self._stopping:
                    logs.logger().warning("Temporal has given up on this node, so it lets go", session=session)
                attempt.end(LOST_GRACE_S)
        return work.result()

    async def _host(self, session: str, attempt: _Attempt) -> float | None:
        async with self._turns.setdefault(session, asyncio.Lock()):
            self._attempts[session] = attempt
            try:
                return await self._see_through(session, attempt)
            except Exception as error:
                unexpected = None if isinstance(error, TurnlogError) else error
                logs.logger().warning("cannot carry on", session=session, error=str(error), exc_info=unexpected)
                return STORE_RETRY_S if isinstance(error, StoreError) and not isinstance(error, Damaged) else RETRY_S
            finally:
                del self._attempts[session]

    async def _see_through(self, session: str, attempt: _Attempt) -> float | None:
        runtime, tried = self._runtime, None
        while attempt.grace_s is None and not self._stopping:
            if handles := self._handles(session):
                attempt.changed.clear()
                handles[0].left.add_done_callback(lambda _: attempt.changed.set())
                await attempt.changed.wait()
                continue
            try:
                if await self._requests.run_for(session):
                    continue
                head, inbox = await runtime.services.threads.run(self._look, session)
                if head is None:
                    return None
                wait_s = head.wake_at - runtime.services.clock() if head.wake_at else None
                due = head.status == "running" or (wait_s is not None and wait_s <= 0)
                # A message can remain in the inbox, when the session's queue is full.
                if session not in runtime.live and (not (due or inbox) or tried == (head.seq, inbox)):
                    return RETRY_S if due else wait_s
                if attempt.grace_s is None:
                    await runtime.submit(session, [self._engine.lifecycle.start])
                    tried = (head.seq, inbox)
            except SessionBusy:  # its last node still has its lease, or a command has it
                await asyncio.sleep(BUSY_POLL_S)
        await self._let_go(session, attempt.grace_s or 0.0)
        return 0.0

    def _look(self, session: str) -> tuple[Head | None, list[int]]:
        backend = self._runtime.services.log.backend
        inbox = [number for number, _ in backend.inbox(session)]  # first: whoever takes it moves the head
        head = backend.head(session)
        return None if head and head.deleted_by else head, inbox

    def _handles(self, root: str) -> list[SessionHandle]:
        return [handle for session, handle in self._runtime.live.items() if root_of(session) == root]

    async def _let_go(self, root: str, grace_s: float) -> None:
        """Unloads a session and forfeits its lease, since a tool's thread that outlasts the grace may still act."""
        while handles := self._handles(root):
            self._leases.forfeit(root)
            await self._runtime.suspend([handle.state.session for handle in handles], grace_s)
            grace_s = 0.0

    async def watch(self) -> None:
        """Stop what has lost its lease, even while the store cannot be reached."""
        leaving: dict[str, asyncio.Task[None]] = {}
        while True:
            await asyncio.sleep(_LEASE_POLL_S)
            leaving = {root: task for root, task in leaving.items() if not task.done()}
            for root in {root_of(session) for session in self._runtime.live} - leaving.keys():
                if not self._leases.holds(root):
                    logs.logger().warning("this node's lease has lapsed, so it lets go", session=root)
                    leaving[root] = self._runtime.services.spawn(self._let_go(root, 0.0))
