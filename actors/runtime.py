"""The runtime: it loads a session when something arrives for it, supervises it, and lets it go when it is idle.

Everything here runs on the actors' loop.
"""

import asyncio
import importlib
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import pykka

from turnlog.actors import dispatch, logs
from turnlog.actors.committer import GroupCommitter
from turnlog.actors.feeds import Feeds, Item
from turnlog.actors.handle import Events, Receipt, SessionHandle, Shutdown, Submit
from turnlog.actors.model.client import ModelClient
from turnlog.actors.resources import Equip, SessionResources
from turnlog.actors.scheduler import Scheduler
from turnlog.actors.secrets import Secrets
from turnlog.actors.session import CANCEL_WAIT_S, SessionActor
from turnlog.actors.threads import Threads, UserCode
from turnlog.events import types as ev
from turnlog.events.chain import GENESIS
from turnlog.events.content import Content, Json
from turnlog.events.errors import ConfigError, EngineClosed, TurnlogError
from turnlog.events.machine import Machine
from turnlog.events.rules import commands
from turnlog.events.state import State
from turnlog.store import Head, Log, StoreError
from turnlog.store.log import root_of
from turnlog.store.reader import Reader

T = TypeVar("T")
RECENT_SESSIONS_MAX = 32  # unloaded, but kept for a moment in case their next turn follows at once
RECENT_SESSION_S = 5.0
FAULTS_IN_A_ROW_MAX = 2


class Runtime:
    def __init__(
        self,
        log: Log,
        equip: Equip,
        *,
        client: Any,
        clock: Callable[[], float],
        ids: Callable[[], str],
        secrets: Secrets,
        requests_max: int,
    ) -> None:
        self.log, self.clock, self.secrets = log, clock, secrets
        self.feeds = Feeds()
        self.threads = Threads()
        self.user_code = UserCode(self.threads)
        self.model = ModelClient(client, self.threads, secrets, requests_max)
        self.journal = GroupCommitter(log)
        self.scheduler = Scheduler(self)
        self.live: dict[str, SessionHandle] = {}
        self.observers: list[Callable[[str, Sequence[Item]], None]] = []  # see every commit; they must not block
        self.on_part: list[Callable[[str], Awaitable[None]]] = []  # when a user is done with a session
        self.on_close: list[Callable[[], Awaitable[None]]] = []
        self.closed = False
        for value in log.backend.credentials:
            secrets.add(value)
        secrets.variables.update(log.backend.credential_variables)
        self._equip, self._ids = equip, ids
        self._workers: dict[str, pykka.ActorRef[Any]] = {}
        self._owned: Counter[str] = Counter()
        self._admitting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._recent: dict[str, tuple[Machine, asyncio.TimerHandle]] = {}
        self._faults: Counter[str] = Counter()
        self._chores: set[asyncio.Task[Any]] = set()

    async def submit(
        self, session: str, events: Events = (), *, overrides: Json | None = None, create: bool = False,
        loss: ev.Loss = "crash",
    ) -> Receipt:  # fmt: skip
        """Log events, loading the session if need be, and return once they are on disk."""
        reply: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        # As a task of its own, so that a caller who gives up leaves nothing half open.
        self.chore(self._admit(session, Submit(events, reply), overrides, create, loss)).add_done_callback(
            lambda task: _fail(reply, EngineClosed() if task.cancelled() else task.exception())
        )
        return await asyncio.shield(reply)

    async def equip_again(self, session: str) -> None:
        """Only while it is loaded, since it is equipped anyway when it next loads."""
        reply: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        async with self._admitting.setdefault(session, asyncio.Lock()):
            if (link := self.live.get(session)) and await self._tell_live(link, Submit((), reply), {}):
                await reply

    async def _admit(self, session: str, first: Submit, overrides: Json | None, create: bool, loss: ev.Loss) -> None:
        """One caller at a time, and until its commit, so that each is equipped from what the last one logged."""
        async with self._admitting.setdefault(session, asyncio.Lock()):
            link = self.live.get(session)
            if not (link and await self._tell_live(link, first, overrides)):
                if link:
                    await asyncio.shield(link.left)
                await self._open(session, first, overrides or {}, create, loss)
            if first.reply:
                await asyncio.wait([first.reply])

    async def _tell_live(self, link: SessionHandle, first: Submit, overrides: Json | None) -> bool:
        """False if the session is leaving."""
        mail = await self.threads.run(self.log.inbox, link.state.session)  # it was acknowledged first
        resources = await self._equip(link.state, overrides) if link.accepting and overrides is not None else None
        if link.accepting:
            prelude = [ev.Configured(config=resources.config)] if resources else []
            link.submit(Submit(first.events, first.reply, resources, mail, prelude))
        elif resources:
            resources.release()
        return link.accepting

    async def _open(self, session: str, first: Submit, overrides: Json, create: bool, loss: ev.Loss) -> None:
        if self.closed:
            raise EngineClosed
        await self._own(session)
        try:
            head, machine, mail = await self.threads.run(self._load, session, self._forget(session), create)
            resources = await self._equip(machine.state, overrides)
            try:
                if _will_call_model(machine.state, [*(event for _, event in mail), *first.events]):
                    # Or each waiting turn would be spent on the same error.
                    await self.model.check_credentials(has_key_helper=bool(resources.key_helper))
                if self.closed:
                    raise EngineClosed
            except BaseException:
                resources.release()
                raise
        except BaseException:
            self._disown(session)
            raise
        if head and self.log.backend.last_writer_may_live(head):
            loss = "takeover"
        opening = ev.WorkLost(cause=loss) if head else ev.SessionStarted(session=session, nonce=self._ids()[-17:])
        prelude: list[ev.Event] = [opening, ev.Configured(config=resources.config)]
        if (deadline := machine.state.deadline) and deadline <= self.clock():
            prelude.append(ev.TimePassed())
        self.live[session] = link = SessionHandle(self, machine.state)
        link.ref = SessionActor.start(link, machine, head, resources)
        link.submit(Submit(first.events, first.reply, mail=mail, prelude=prelude))
        self.scheduler.poll()

    def _load(
        self, session: str, recent: Machine | None, create: bool
    ) -> tuple[Head | None, Machine, list[tuple[int, ev.Event]]]:
        head = None if create and self.log.backend.head(session) is None else self.log.head(session)
        if head and head.untrusted:
            raise ConfigError(
                f"session {session} was imported or restored from a backup, with options or unfinished work that "
                f"could act here. If you trust its source, and that work has not been done elsewhere, run "
                f"`turnlog trust --session {session}`, or `turnlog trust --all-sessions`"
            )
        if not (head and recent and recent.head == head.hash):
            state = self.log.fold(Reader(self.log.backend, head)) if head else State(session=session)
            recent = Machine(state, head.hash if head else GENESIS, self.clock, self.secrets.sealer(session))
        return head, recent, self.log.inbox(session)

    async def _own(self, session: str) -> None:
        """A subagent loads only while its root is loaded, so no two of one tree can be acquiring at once."""
        if root_of(session) not in self._owned:
            await self.threads.run(self.log.acquire, session)
        self._owned[root_of(session)] += 1

    def _disown(self, session: str) -> None:
        root = root_of(session)
        self._owned[root] -= 1
        if not self._owned[root]:
            del self._owned[root]
            self.log.release(root)

    def _forget(self, session: str) -> Machine | None:
        self.scheduler.cancel_alarm(session)
        machine, expiry = self._recent.pop(session, (None, None))
        if expiry:
            expiry.cancel()
        return machine

    def unloaded(
        self,
        link: SessionHandle,
        machine: Machine,
        head: Head | None,
        resources: Sequence[SessionResources],
        error: BaseException | None,
        news: Sequence[Item],
    ) -> None:
        session = link.state.session
        del self.live[session]
        self._disown(session)
        self.feeds.publish(session, news)  # only now, so that whoever hears the result finds the session free
        for kit in resources:
            kit.release()
        failure = _as_failure(error) if error else EngineClosed()
        for reply in list(link.waiting):
            _fail(reply, failure)
        link.left.set_result(None)
        if error:
            self._recover(link.state, error, failure)
        elif not self.closed:
            self._faults.pop(session, None)
            expiry = asyncio.get_running_loop().call_later(RECENT_SESSION_S, self._recent.pop, session, None)
            self._recent[session] = (machine, expiry)
            if len(self._recent) > RECENT_SESSIONS_MAX:
                self._recent.pop(next(iter(self._recent)))[1].cancel()
            if head and head.wake_at and not link.suspended:
                self.scheduler.wake_at(session, head.wake_at)
            if len(link.state.queue) < link.state.settings.queued_inputs_max and not link.suspended:
                self.chore(self.scheduler.collect_mail(session))  # it may have come while we were letting go

    def _recover(self, state: State, error: BaseException, failure: Exception) -> None:
        """A fault in the engine costs the turn. A failing store costs nothing: the turn waits to be resumed."""
        session = state.session
        stored = isinstance(error, StoreError)
        logs.logger().error("session failed", session=session, error=str(failure), exc_info=None if stored else error)
        self._faults[session] += 1
        if stored or self.closed or state.status == "idle" or self._faults[session] > FAULTS_IN_A_ROW_MAX:
            del self._faults[session]
            self.feeds.publish(session, [failure])
        else:
            self.chore(self._end_turn(session, failure))

    async def _end_turn(self, session: str, failure: Exception) -> None:
        stopping = ev.TurnStopping(reason="engine_error", detail=Content.of(str(failure)))
        if obstacle := await self.scheduler.reopen(session, [stopping], loss="fault"):
            self.feeds.publish(session, [_as_failure(obstacle)])

    def worker(self, name: str) -> pykka.ActorRef[Any]:
        if name not in self._workers:
            module, _, actor = dispatch.WORKERS[name].partition(":")
            self._workers[name] = getattr(importlib.import_module(module), actor).start()
        return self._workers[name]

    def chore(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._chores.add(task := asyncio.get_running_loop().create_task(work))
        task.add_done_callback(self._chores.discard)
        return task

    async def suspend(self, sessions: Sequence[str], grace_s: float) -> None:
        """Unload these sessions, leaving their turns resumable."""
        links = [self.live[session] for session in sessions if session in self.live]
        for link in links:
            link.accepting, link.suspended = False, True
            link.tell(Shutdown(grace_s))
        if links:
            await asyncio.wait([link.left for link in links], timeout=grace_s + 2 * CANCEL_WAIT_S)

    async def close(self, grace_s: float) -> None:
        self.closed = True
        await self.suspend(list(self.live), grace_s)
        self.feeds.fail_all(EngineClosed())
        for task in self._chores:
            task.cancel()
        self.scheduler.close()
        for session in list(self._recent):
            self._forget(session)
        await asyncio.gather(*self._chores, *(close() for close in self.on_close), return_exceptions=True)
        await self.model.close()
        for worker in self._workers.values():
            worker.stop(block=False)
        self.journal.close()
        await asyncio.sleep(0)


def _will_call_model(state: State, events: Events) -> bool:
    inputs = [queued.received for queued in state.queue] + [e for e in events if isinstance(e, ev.InputReceived)]
    ending = any(isinstance(event, ev.InterruptRequested) for event in events)
    carries_on = state.turn is not None and not (state.turn.stopping or ending)
    return carries_on or any(commands.parse(received)[0] in ("", "compact") for received in inputs)


def _fail(reply: "asyncio.Future[Receipt]", error: BaseException | None) -> None:
    if error and not reply.done():
        reply.set_exception(error)
        reply.exception()  # its caller may have given up, which is nothing to warn of


def _as_failure(error: BaseException) -> Exception:
    if isinstance(error, TurnlogError):
        return error
    failure = TurnlogError(f"internal error: {error!r}")
    failure.__cause__ = error
    return failure
