"""The host decides what a process does with its sessions: which to load, what to commit, and when to let go.

It does no I/O. `step` takes one message and returns the effects that follow, and their results come back as more
messages. So the same code runs under `driver` in production and under the simulator, from a seed.

    Submit ─► Load ─► Loaded ─► Commit ─► Committed ─► Dispatch ─► Finished ─► Commit ─► … ─► Unloaded

Commits are grouped: whatever all sessions have ready while one commit syncs goes into the next.
"""

from collections import Counter, deque
from collections.abc import Callable
from itertools import count

from msgspec.structs import replace

from turnlog.actors.handle import Receipt
from turnlog.actors.model.estimates import work_lost
from turnlog.actors.resources import MissingTools, SessionResources
from turnlog.actors.runtime import effects as fx
from turnlog.actors.runtime import messages as msg
from turnlog.actors.runtime.session import LoadedSession
from turnlog.events import types as ev
from turnlog.events.chain import GENESIS
from turnlog.events.content import Content
from turnlog.events.errors import EngineClosed, TurnlogError
from turnlog.events.labels import as_content
from turnlog.events.machine import Machine
from turnlog.events.state import State
from turnlog.store import StoreError
from turnlog.store.log import SUBAGENT_MARK, root_of

CACHED_SESSIONS_MAX = 32  # unloaded, but kept for a moment in case their next turn follows at once
CACHED_SESSION_S = 5.0
FAULTS_IN_A_ROW_MAX = 2


class Host:
    def __init__(self, make_machine: Callable[[State, bytes], Machine], nonce: Callable[[], str]) -> None:
        """`make_machine` supplies the clock and the salts, and `nonce` the one other random value."""
        self._make_machine, self._nonce = make_machine, nonce
        self._effects: list[fx.Effect] = []
        self._job_ids = count(1)
        self._closed = False
        self._sessions: dict[str, LoadedSession] = {}
        self._requests: dict[str, deque[msg.Submit]] = {}
        self._reading: dict[str, fx.Load | fx.Refresh] = {}  # under way, each for its session's next request
        self._owned: Counter[str] = Counter()  # by root: its sessions that are loaded or loading
        self._touched: dict[str, None] = {}  # since the last flush
        self._ready: dict[str, LoadedSession] = {}  # for the next commit
        self._syncing: list[str] = []
        self._cache: dict[str, Machine] = {}
        self._faults: Counter[str] = Counter()  # in a row. What such a session lost was not lost to a crash

    def step(self, message: msg.Message) -> list[fx.Effect]:
        match message:
            case msg.Flush():
                self._flush()
            case msg.Committed():
                group, self._syncing = self._syncing, []
                for id, result in zip(group, message.results, strict=True):
                    self._in_session(id, LoadedSession.committed, result)
                self._flush()
            case msg.Finished():
                self._in_session(message.session, LoadedSession.finished, message)
            case msg.Reported():
                if not self._in_session(message.session, LoadedSession.report, message.event, message.ticket):
                    self._reply(message.ticket, Receipt((), State()))
            case msg.Submit():
                self._requests.setdefault(message.session, deque()).append(message)
                self._admit_next(message.session)
            case msg.Loaded():
                self._loaded(message)
            case msg.Refreshed():
                self._refreshed(message)
            case msg.ReadFailed():
                self._read_failed(message)
            case msg.Alarm(kind="evict"):
                self._cache.pop(message.session, None)
            case msg.Alarm():
                self._in_session(message.session, LoadedSession.ring, message)
            case msg.Shutdown():
                self._closed |= message.sessions is None
                for id in self._sessions if message.sessions is None else message.sessions:
                    self._in_session(id, LoadedSession.shut_down, message.grace_s)
        effects = self._effects.copy()
        self._effects.clear()
        return effects

    def _in_session(self, id: str, handler: Callable[..., None], *args: object) -> bool:
        """Run a handler of a session, if it is loaded. A fault in it costs no other session anything."""
        if (session := self._sessions.get(id)) is None:
            return False
        self._touched[id] = None
        try:
            handler(session, *args)
        except BaseException as error:
            session.fail(error)
        return True

    def _reply(self, ticket: object, result: Receipt | BaseException) -> None:
        if ticket is not None:
            self._effects.append(fx.Reply(ticket, result))

    # Loading

    def _admit_next(self, id: str) -> None:
        session = self._sessions.get(id)
        while id in self._requests and id not in self._reading and (session is None or session.takes_submissions):
            request = self._requests[id].popleft()
            if not self._requests[id]:
                del self._requests[id]
            if parent := self._sessions.get(id.rpartition(SUBAGENT_MARK)[0]):
                request = replace(request, parent=(parent.resources[-1], parent.state))
            if session:
                self._read(fx.Refresh(request, session.state))
            elif not request.load:
                self._reply(request.ticket, Receipt((), State()))
            elif self._closed:
                self._refuse(request, EngineClosed())
            elif SUBAGENT_MARK in id and not parent:
                self._refuse(request, MissingTools(f"session {id} is a subagent's, and runs only with its parent"))
            else:
                root, cached = root_of(id), self._cache.get(id)
                self._read(fx.Load(request, not self._owned[root], (cached.head, cached.state) if cached else None))
                self._owned[root] += 1

    def _read(self, effect: fx.Load | fx.Refresh) -> None:
        self._reading[effect.request.session] = effect
        self._effects.append(effect)

    def _admit_first(self, request: msg.Submit) -> None:
        self._requests.setdefault(request.session, deque()).appendleft(request)
        self._admit_next(request.session)

    def _refuse(self, request: msg.Submit, error: BaseException) -> None:
        self._reply(request.ticket, error)
        if request.after_fault:  # whoever waits for the turn's end will hear of none
            self._effects.append(fx.Publish(request.session, [_as_failure(error)]))

    def _loaded(self, loaded: msg.Loaded) -> None:
        id, head, state = loaded.session, loaded.head, loaded.state
        request = self._reading.pop(id).request
        if self._closed:
            self._dispose(loaded.resources)
            self._disown(id)
            self._admit_first(request)
            return
        machine = self._cache.pop(id, None)
        if machine is None or machine.state is not state:
            machine = self._make_machine(state, head.hash if head else GENESIS)
        loss: ev.Loss = "takeover" if loaded.takeover else "fault" if id in self._faults else "crash"
        opening = work_lost(state, loss, loaded.resources.prices) if head else self._started(request)
        overdue = [ev.TimePassed()] if (deadline := state.deadline) and deadline <= machine.clock() else []
        self._sessions[id] = LoadedSession(machine, head, self._effects.append, self._job_ids)
        self._effects.append(fx.Opened(state))
        self._submit(
            request, [opening, ev.Configured(config=loaded.resources.config), *loaded.doubts, *overdue], loaded
        )

    def _started(self, request: msg.Submit) -> ev.SessionStarted:
        return ev.SessionStarted(session=request.session, nonce=self._nonce(), labels=as_content(request.labels))

    def _refreshed(self, refreshed: msg.Refreshed) -> None:
        request, resources = self._reading.pop(refreshed.session).request, refreshed.resources
        if (session := self._sessions.get(request.session)) and not session.leaving:
            self._submit(request, [ev.Configured(config=resources.config)] if resources else [], refreshed)
        else:  # the session has left meanwhile, so the request starts over
            self._dispose(resources)
            self._admit_first(request)

    def _submit(self, request: msg.Submit, prelude: list[ev.Event], read: msg.Loaded | msg.Refreshed) -> None:
        self._sessions[request.session].resources += [read.resources] if read.resources else []
        self._in_session(request.session, LoadedSession.submit, request, prelude, read.inbox)

    def _read_failed(self, failed: msg.ReadFailed) -> None:
        id, read = failed.session, self._reading.pop(failed.session)
        if isinstance(read, fx.Load):
            self._disown(id, locked=failed.locked)
        elif id not in self._sessions:
            self._admit_first(read.request)
            return
        self._refuse(read.request, failed.error)
        self._admit_next(id)

    def _dispose(self, resources: SessionResources | None) -> None:
        if resources:
            self._effects.append(fx.Dispose(resources))

    # Committing and unloading

    def _flush(self) -> None:
        for id in list(self._touched):
            self._commit_or_unload(id)
        self._touched.clear()
        if self._ready and not self._syncing:
            group = {id: session for id, session in self._ready.items() if session.has_batch}
            self._ready, self._syncing = {}, list(group)
            if group:
                self._effects.append(fx.Commit([session.take_batch() for session in group.values()]))

    def _commit_or_unload(self, id: str) -> None:
        session = self._sessions[id]
        self._in_session(id, LoadedSession.wrap_up)
        if session.wants_commit():
            self._ready[id] = session
        if session.can_unload:
            self._unload(id, session)
        elif session.news:
            self._effects.append(fx.Publish(id, session.news))
            session.news = []
        self._admit_next(id)

    def _unload(self, id: str, session: LoadedSession) -> None:
        del self._sessions[id]
        error, emit = session.error, self._effects.append
        self._disown(id)
        emit(fx.Unloaded(session.state, error, at_rest=not (error or session.shut)))
        emit(fx.Publish(id, session.news))  # only now, so that whoever hears the result finds the session free
        for resources in session.resources:
            self._dispose(resources)
        if error:
            self._recover(session, _as_failure(error))
            return
        self._faults.pop(id, None)
        self._cache[id] = session.machine
        emit(fx.SetAlarm(msg.Alarm(id, "evict"), CACHED_SESSION_S))
        if len(self._cache) > CACHED_SESSIONS_MAX:
            del self._cache[next(iter(self._cache))]

    def _disown(self, id: str, locked: bool = True) -> None:
        root = root_of(id)
        self._owned[root] -= 1
        if not self._owned[root]:
            del self._owned[root]
            self._effects += [fx.Release(root)] * locked

    def _recover(self, session: LoadedSession, failure: TurnlogError) -> None:
        """A fault in the engine costs the turn. A failing store costs nothing: the turn waits to be resumed."""
        id = session.state.session
        for ticket in session.tickets_owed:
            self._reply(ticket, failure)
        idle, stored = session.state.status == "idle", isinstance(failure, StoreError)
        self._faults[id] = 0 if stored else self._faults[id] + 1
        if idle:
            del self._faults[id]
        if idle or stored or session.shut or self._faults[id] > FAULTS_IN_A_ROW_MAX:
            self._effects.append(fx.Publish(id, [failure]))
        else:
            stopping = ev.TurnStopping(reason="engine_error", detail=Content.of(str(failure)))
            self._admit_first(msg.Submit(id, [stopping], after_fault=True))


def _as_failure(error: BaseException) -> TurnlogError:
    if isinstance(error, TurnlogError):
        return error
    failure = TurnlogError(f"internal error: {error!r}")
    failure.__cause__ = error
    return failure
