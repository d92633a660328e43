"""What moves a session when no caller is asking for it: a deadline, mail from another process, a late report.

Everything here runs on the actors' loop.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from turnlog.actors import logs
from turnlog.actors.handle import Events, Submit
from turnlog.actors.resources import MissingTools
from turnlog.events import types as ev
from turnlog.events.errors import EngineClosed, TurnlogError
from turnlog.store import SessionBusy, StoreError
from turnlog.store.log import root_of

if TYPE_CHECKING:
    from turnlog.actors.runtime import Runtime

INBOX_POLL_S = 0.1
WAKE_RETRY_S = 5.0


class Scheduler:
    def __init__(self, runtime: "Runtime") -> None:
        self.runs_here: Callable[[str], bool] = lambda root: True  # whether it may carry on with a session unasked
        self._runtime = runtime
        self._alarms: dict[str, asyncio.TimerHandle] = {}
        self._unwakeable: set[str] = set()
        self._poller: asyncio.Task[None] | None = None
        self._serving = False

    def wake(self, session: str, *events: ev.Event) -> None:
        self._runtime.chore(self.reopen(session, events))

    async def reopen(self, session: str, events: Events = (), loss: ev.Loss = "crash") -> Exception | None:
        """Carry on with the session, or return what prevented it."""
        if not self.runs_here(root_of(session)):
            return None
        try:
            await self._runtime.submit(session, events, loss=loss)
        except (SessionBusy, EngineClosed) as error:
            return error
        except Exception as error:
            if not isinstance(error, MissingTools):
                logs.logger().warning("cannot carry on", session=session, error=str(error))
            self._unwakeable.add(session)
            asyncio.get_running_loop().call_later(WAKE_RETRY_S, self._unwakeable.discard, session)
            return error
        return None

    def audit(self, session: str, event: ev.LateResult) -> None:
        """Log something that nothing waits for. It is no reason to carry on a turn that was left open."""
        link = self._runtime.live.get(session)
        if link and link.accepting:
            link.tell(Submit([event]))
        elif not self._runtime.closed:
            self._runtime.chore(self._audit_if_idle(session, event))

    async def _audit_if_idle(self, session: str, event: ev.LateResult) -> None:
        runtime = self._runtime
        with suppress(TurnlogError):
            if (await runtime.threads.run(runtime.log.head, session)).status == "running":
                await runtime.threads.run(runtime.log.post, session, runtime.secrets.masked(session, event))
            else:
                await runtime.submit(session, [event])

    def at(self, deadline: float, tell: Callable[[ev.TimePassed], None]) -> asyncio.TimerHandle:
        clock = self._runtime.clock

        def ring() -> None:
            tell(ev.TimePassed(at=max(deadline, clock())))

        return asyncio.get_running_loop().call_later(max(0.0, deadline - clock()), ring)

    def wake_at(self, session: str, deadline: float) -> None:
        self._alarms[session] = self.at(deadline, lambda event: self.wake(session, event))

    def cancel_alarm(self, session: str) -> None:
        if alarm := self._alarms.pop(session, None):
            alarm.cancel()

    def serve(self) -> None:
        """From now on, also load any session that gets mail."""
        self._serving = True
        self.poll()

    def poll(self) -> None:
        """Watch the inbox for as long as any session is live."""
        if self._poller is None:
            self._poller = self._runtime.chore(self._watch_inbox())

    async def _watch_inbox(self) -> None:
        runtime = self._runtime
        collecting: dict[str, asyncio.Task[None]] = {}
        try:
            while runtime.live or self._serving:
                await asyncio.sleep(INBOX_POLL_S)
                collecting = {session: task for session, task in collecting.items() if not task.done()}
                with suppress(StoreError):  # the next commit reports it
                    for session in await runtime.threads.run(runtime.log.backend.sessions_with_inbox):
                        if (session in runtime.live or self._serving) and session not in collecting:
                            collecting[session] = runtime.chore(self.collect_mail(session))
        finally:
            self._poller = None

    async def collect_mail(self, session: str) -> None:
        runtime = self._runtime
        link = runtime.live.get(session)  # before the read: a later owner may have taken these messages already
        with suppress(StoreError):
            mail = await runtime.threads.run(runtime.log.inbox, session)
            if mail and link:
                link.tell(Submit((), mail=mail))
            elif mail and session not in self._unwakeable:
                await self.reopen(session)

    def close(self) -> None:
        for session in list(self._alarms):
            self.cancel_alarm(session)
