"""`Runtime` puts the host, its driver and recovery together, and is how an engine speaks to them.

Everything here runs on the actors' loop.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import copy_context

from msgspec.structs import replace

from turnlog.actors.feeds import Feeds
from turnlog.actors.handle import Events, Receipt, SessionHandle, Tree
from turnlog.actors.model.client import ModelClient
from turnlog.actors.resources import Resolve
from turnlog.actors.runtime.driver import Driver
from turnlog.actors.runtime.host import Host
from turnlog.actors.runtime.loader import Loader
from turnlog.actors.runtime.messages import Finished, Reported, Shutdown, Submit
from turnlog.actors.runtime.recovery import Recovery
from turnlog.actors.runtime.session import CANCEL_WAIT_S
from turnlog.actors.services import Services
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.errors import EngineClosed, TurnlogError
from turnlog.events.labels import Labels
from turnlog.events.machine import Machine
from turnlog.events.rules import doubts
from turnlog.events.state import State
from turnlog.store.log import root_of


class Runtime:
    def __init__(
        self,
        services: Services,
        resolve: Resolve,
        model: ModelClient,
        ids: Callable[[], str],
        overrides_of: Callable[[State], Json],
    ) -> None:
        """`overrides_of` gives the options that make a new session like a given one."""
        self._overrides_of = overrides_of
        self.services, self.model = services, model
        self.feeds = Feeds()
        self.closed = False
        # Gives a session that another has started its input, and sees that it runs. A cluster has its own way.
        self.hand_over: Callable[[str, str, ev.InputReceived], Awaitable[None]] = self._run_here
        self._replies: set[asyncio.Future[Receipt]] = set()
        host, loader = Host(self._make_machine, lambda: ids()[-17:]), Loader(services, resolve, model)
        self._driver = Driver.started(
            host, loader, services, model, self.feeds, self._make_handle, lambda left: self.recovery.unloaded(left)
        )
        self.live, self.observers = self._driver.live, self._driver.observers
        self.recovery: Recovery = Recovery(services, self.live, self._ask)

    async def check_writes(self) -> None:
        """Raises `StoreError` for as long as writes fail."""
        await self._driver.check_writes()

    async def submit(
        self, session: str, events: Events = (), *, overrides: Json | None = None, create: bool = False,
        load: bool = True, labels: Labels | None = None,
    ) -> Receipt:  # fmt: skip
        """Log events for the caller, loading the session if need be, and return once they are on disk."""
        return await self._ask(Submit(session, events, None, overrides, copy_context(), create, load, labels=labels))

    async def record(self, session: str, event: ev.Event) -> Receipt:
        return await self._ask(Reported(session, event))

    def report(self, session: str, event: ev.Event) -> None:
        self._driver.tell(Reported(session, event))

    def finish(self, session: str, job: int, outcome: Sequence[ev.Event], error: BaseException | None) -> None:
        self._driver.tell(Finished(session, job, outcome, error))

    def report_late(self, session: str, event: ev.Event) -> None:
        if not self.closed:
            self.services.spawn(self._log_late(session, event))

    async def _log_late(self, session: str, event: ev.Event) -> None:
        if session != root_of(session) and isinstance(event, ev.LateResult):
            with suppress(TurnlogError):
                state = await self.services.threads.run(self.services.log.state, session)
                if state.status == "idle":  # a subagent has one turn, so it will never be loaded again
                    session, event = root_of(session), doubts.for_root(state, event)
        await self.recovery.log_late(session, event)

    async def start_session(self, like: State, session: str, input: ev.InputReceived) -> None:
        """The input goes through the inbox, so that in a cluster the session runs wherever it is placed."""
        if await self.services.threads.run(self.services.log.backend.head, session) is None:
            overrides = await self.services.threads.run(self._overrides_of, like)
            await self.submit(session, overrides=overrides, create=True, labels=like.labels)
        await self.hand_over(like.session, session, input)

    async def _run_here(self, starter: str, session: str, input: ev.InputReceived) -> None:
        await self.services.threads.run(self.services.post, session, input)
        self.recovery.wake(session)

    async def _ask(self, message: Submit | Reported) -> Receipt:
        if self._driver.actor_stopped.is_set():
            raise EngineClosed
        reply: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self._replies.add(reply)
        self._driver.tell(replace(message, ticket=reply))
        try:
            return await reply
        finally:
            self._replies.discard(reply)

    def _make_machine(self, state: State, head: bytes) -> Machine:
        return Machine(state, head, self.services.clock, self.services.secrets.sealer(state.session))

    def _make_handle(self, state: State) -> SessionHandle:
        self.recovery.loaded(state.session)
        root = self.live.get(root_of(state.session))
        return SessionHandle(self, self.feeds, state, root.tree if root else Tree())

    async def suspend(self, sessions: Sequence[str] | None, grace_s: float) -> None:
        """Unload these sessions, or else all, leaving their turns resumable."""
        self._driver.tell(Shutdown(sessions, grace_s))
        await asyncio.sleep(0)  # the host may open sessions for the messages that are ahead of this one
        leaving = [handle for id, handle in self.live.items() if sessions is None or id in sessions]
        for handle in leaving:
            handle.leaving = True
        if leaving:
            await asyncio.wait([handle.left for handle in leaving], timeout=grace_s + 2 * CANCEL_WAIT_S)

    async def close(self, grace_s: float) -> None:
        self.closed = True
        self.recovery.close()
        await self.suspend(None, grace_s)
        self.feeds.fail_all(EngineClosed())
        await self.services.close()
        await self.model.close()
        await asyncio.sleep(0)  # the host hears of the loads that were cancelled, and gives back their locks
        self._driver.stop_now()
        for reply in self._replies:
            if not reply.done():
                reply.set_exception(EngineClosed())
        await asyncio.sleep(0)
