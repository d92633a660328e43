"""Recovery moves the sessions that no caller is asking for: it finds messages in the inbox, deadlines that have come,
and turns whose owner has died. Whether a session has a live owner is the store's to say, when we try to load it.

An engine always watches the inboxes of its loaded sessions, and the deadlines of those that it has run. Once `sweep`
has been called, it does so for the whole store. Everything here runs on the actors' loop.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from turnlog.actors import logs
from turnlog.actors.handle import Receipt
from turnlog.actors.resources import MissingTools
from turnlog.actors.runtime.effects import Unloaded
from turnlog.actors.runtime.messages import Submit
from turnlog.actors.services import Services
from turnlog.events import types as ev
from turnlog.events.errors import EngineClosed, TurnlogError
from turnlog.store import Head, SessionBusy, StoreError
from turnlog.store.log import SUBAGENT_MARK, root_of

T = TypeVar("T")
INBOX_POLL_S = 0.1
SWEEP_S = 2.0
LOADS_AT_ONCE = 16
RETRY_S = 30.0  # for a session that could not be loaded: its folder or its settings may have been mended
STORE_RETRY_MAX_S = 600.0  # each try may pay for a response that cannot be stored
_IDLE_PER_BUSY = 100  # however many sessions wait, looking through them takes a small share of the time
_IDLE_PER_RECHECK = 1000  # for sessions that could not go on here, which seldom changes

_Position = tuple[int, tuple[int, ...]]  # how far a session's log and its inbox have got


@dataclass(slots=True)
class _Setback:
    """A session that could not go on. It is left alone until `retry_at`, or until it has news."""

    retry_at: float
    wait_s: float
    position: _Position | None = None


class Recovery:
    def __init__(
        self, services: Services, live: Mapping[str, object], submit: Callable[[Submit], Awaitable[Receipt]]
    ) -> None:
        self.runs_here: Callable[[str], bool] = lambda root: True  # whether it may carry on with a session unasked
        self.keeps_alarms = True  # False where something else wakes sessions at their deadlines
        self._services, self._log, self._live, self._submit = services, services.log, live, submit
        self._alarms: dict[str, asyncio.TimerHandle] = {}
        self._setbacks: dict[str, _Setback] = {}
        self._waking: dict[str, None] = {}  # those that wait their turn, in order
        self._busy: set[str] = set()
        self._poller: asyncio.Task[None] | None = None
        self._sweepers: list[asyncio.Task[None]] = []
        self._sweep_s = SWEEP_S
        self._closed = False

    # News from the host

    def loaded(self, session: str) -> None:
        self._clear_alarm(session)
        self._watch_inbox()

    def unloaded(self, left: Unloaded) -> None:
        state, error = left.state, left.error
        session = state.session
        if error:
            stored = isinstance(error, StoreError)
            logs.logger().error("session failed", session=session, error=str(error), exc_info=None if stored else error)
            self._set_back(session, error)
        elif left.at_rest and not self._closed:
            self._setbacks.pop(session, None)
            if state.deadline and self.keeps_alarms:
                self._set_alarm(session, state.deadline)
            self._services.spawn(self._look_again(session))

    async def _look_again(self, session: str) -> None:
        """A message may have come while the session was being let go."""
        with suppress(StoreError):
            if await self._services.threads.run(self._log.backend.inbox, session) and session not in self._live:
                self.wake(session)

    # Waking

    def wake(self, session: str) -> None:
        """Take in the session's inbox and carry on with its turn, unless that has just been tried in vain."""
        setback = self._setbacks.get(session)
        if self._closed or session in self._busy or (setback and time.monotonic() < setback.retry_at):
            return
        self._waking[session] = None
        self._wake_more()

    def _wake_more(self) -> None:
        while self._waking and len(self._busy) < LOADS_AT_ONCE and not self._closed:
            del self._waking[session := next(iter(self._waking))]
            self._busy.add(session)
            self._services.spawn(self._carry_on(session))

    async def _carry_on(self, session: str) -> None:
        try:
            await self._submit(Submit(session, load=self.runs_here(root_of(session))))
        except (SessionBusy, EngineClosed):
            pass
        except Exception as error:
            if session not in self._setbacks:
                logs.logger().warning("cannot carry on", session=session, error=str(error))
            self._set_back(session, error)
            await self._note_position(session)
        finally:
            self._busy.remove(session)
            self._wake_more()

    def _set_back(self, session: str, error: BaseException) -> None:
        if not self._sweepers:  # nothing would try it again
            return
        earlier, wait_s = self._setbacks.get(session), math.inf if isinstance(error, MissingTools) else RETRY_S
        if earlier and earlier.retry_at > time.monotonic():
            return
        if isinstance(error, StoreError):
            wait_s = min(2 * earlier.wait_s, STORE_RETRY_MAX_S) if earlier else self._sweep_s / 2
        self._setbacks[session] = _Setback(time.monotonic() + wait_s, wait_s)

    async def _note_position(self, session: str) -> None:
        """Without this, news that came before the next look would not be seen as news."""
        if setback := self._setbacks.get(session):
            with suppress(StoreError):
                setback.position = (await self._services.threads.run(self._positions, [session]))[session]

    async def log_late(self, session: str, event: ev.Event) -> None:
        """Log something that nothing waits for. It is no reason to carry on a turn that was left open."""
        in_thread = self._services.threads.run
        with suppress(TurnlogError):
            if (await self._submit(Submit(session, [event], load=False))).state.seq:
                return
            with suppress(SessionBusy, MissingTools):
                if (await in_thread(self._log.head, session)).status != "running":
                    await self._submit(Submit(session, [event]))
                    return
            await in_thread(self._services.post, session, event)

    # Deadlines

    def _set_alarm(self, session: str, deadline: float) -> None:
        def ring() -> None:
            del self._alarms[session]
            if self._services.clock() < deadline:  # timers count the machine's uptime, and round
                self._set_alarm(session, deadline)
            else:
                self.wake(session)

        self._clear_alarm(session)
        delay_s = deadline - self._services.clock()
        if not self._sweepers or delay_s <= 2 * self._sweep_s:  # a later sweep finds the rest in the store
            self._alarms[session] = asyncio.get_running_loop().call_later(max(delay_s, 0.001), ring)

    def _clear_alarm(self, session: str) -> None:
        if alarm := self._alarms.pop(session, None):
            alarm.cancel()

    # Looking through the store

    def _watch_inbox(self) -> None:
        if self._poller is None and not self._closed:
            self._poller = self._services.spawn(self._poll_inbox())

    async def _poll_inbox(self) -> None:
        pause_s = 0.0
        while self._live or self._sweepers:
            await asyncio.sleep(max(INBOX_POLL_S, pause_s))
            with suppress(StoreError):  # the next commit reports it
                sessions, took_s = await self._timed(self._log.backend.sessions_with_inbox)
                pause_s = _IDLE_PER_BUSY * took_s
                if sessions and not self._live and all(session in self._setbacks for session in sessions):
                    pause_s = max(pause_s, min(_IDLE_PER_RECHECK * took_s, self._sweep_s))
                for session in sessions:
                    if session in self._live:
                        self._setbacks.pop(session, None)
                    if self._sweepers or session in self._live:
                        self.wake(session)
        self._poller = None

    def sweep(self, every_s: float = SWEEP_S) -> None:
        """From now on, carry on every session in the store that has work and no owner."""
        self._sweep_s = every_s
        # Each look has its own pace, so that however many sessions cannot go on, no timer is late.
        looks = ((self._set_alarms, 0), (self._wake_unfinished, _IDLE_PER_BUSY), (self._recheck, _IDLE_PER_RECHECK))
        self._sweepers = self._sweepers or [self._services.spawn(self._keep_looking(*look)) for look in looks]
        self._watch_inbox()

    def stop_sweeping(self) -> None:
        for sweeper in self._sweepers:
            sweeper.cancel()
        self._sweepers, self._waking = [], {}

    async def _keep_looking(self, look: Callable[[], Awaitable[float]], idle_per_busy: int) -> None:
        """`look` returns the processor time that it took."""
        while True:
            try:
                pause_s = max(self._sweep_s, idle_per_busy * await look())
            except Exception as error:
                logs.logger().error("cannot look for unfinished turns", error=str(error))
                pause_s = RETRY_S
            await asyncio.sleep(pause_s)

    async def _set_alarms(self) -> float:
        """Reads only the deadlines that are near, so sessions that wait for a later time cost nothing."""
        now, near_s = self._services.clock(), 2 * self._sweep_s
        heads, took_s = await self._timed(lambda: list(self._due(now - near_s, now + near_s)))
        for head in heads:
            if head.session not in self._live:
                self._set_alarm(head.session, head.wake_at)
        return took_s

    async def _wake_unfinished(self) -> float:
        """Wakes turns that are open and deadlines that have passed, the oldest first."""
        now = self._services.clock()
        running = self._log.backend.all_roots("running")
        heads, took_s = await self._timed(lambda: [*reversed(list(running)), *self._due(0.0, now)])
        for head in heads:
            if head.session not in self._live:
                self.wake(head.session)
        return took_s

    async def _recheck(self) -> float:
        """Forgets the setback of each session that has had news since."""
        if not (troubled := list(self._setbacks)):
            return 0.0
        positions, took_s = await self._timed(lambda: self._positions(troubled))
        for session, position in positions.items():
            if setback := self._setbacks.get(session):
                if setback.position not in (None, position) and setback.wait_s >= RETRY_S:
                    del self._setbacks[session]
                setback.position = position
        return took_s

    def _due(self, since: float, until: float) -> Iterator[Head]:
        after = (max(since, 0.0), "")
        while heads := self._log.backend.due(until, after, 1000):
            yield from (head for head in heads if SUBAGENT_MARK not in head.session)
            after = heads[-1].wake_at, heads[-1].session

    def _positions(self, sessions: Iterable[str]) -> dict[str, _Position]:
        backend = self._log.backend
        return {
            session: (head.seq if (head := backend.head(session)) else 0, tuple(dict(backend.inbox(session))))
            for session in sessions
        }

    async def _timed(self, read: Callable[[], T]) -> tuple[T, float]:
        def timed() -> tuple[T, float]:
            began = time.thread_time()
            return read(), time.thread_time() - began

        return await self._services.threads.run(timed)

    def close(self) -> None:
        self._closed = True
        self.stop_sweeping()
        for session in list(self._alarms):
            self._clear_alarm(session)
