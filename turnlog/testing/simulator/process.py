"""A simulated process: the real host, under a driver that lets each read, commit and job take as long as the seed says.

It checks every effect against what the host promises: nothing acts, is published or is acknowledged before its commit;
each caller gets one answer; a failure stays with its session; and all that is taken is given back.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Protocol

from turnlog.actors.handle import Receipt
from turnlog.actors.resources import SessionResources
from turnlog.actors.runtime import effects as fx
from turnlog.actors.runtime import messages as msg
from turnlog.actors.runtime.host import Host
from turnlog.events import types as ev
from turnlog.events.invariants import Violation
from turnlog.events.machine import Entry
from turnlog.events.permissions import policy_of
from turnlog.events.settings import Config
from turnlog.events.state import State
from turnlog.store import Head, SessionBusy, StoreError
from turnlog.testing.simulator.store import Store
from turnlog.testing.simulator.workers import Outcome, Steps

Answered = Callable[[Receipt | BaseException], None]
_INTERIM = (
    ev.BlocksReceived,
    ev.SideRequested,
    ev.ProcessStarted,
    ev.SubagentSpent,
    ev.DoubtsShared,
    ev.ApprovalRequested,
    ev.TurnParked,
    ev.TurnTraced,
)


class World(Protocol):
    random: Random
    store: Store
    now: float
    commit_fault_rate: float

    def config_for(self, state: State) -> Config: ...

    def start(self, entry: Entry) -> Steps: ...

    def cancelled(self, entry: Entry) -> Outcome: ...


@dataclass(eq=False)
class _Job:
    id: int
    entry: Entry
    steps: Steps
    cancelled: bool = False


class Process:
    def __init__(self, world: World) -> None:
        self.loaded: set[str] = set()
        self.io: list[Callable[[], None]] = []  # reads and the commit that are under way
        self.jobs: list[_Job] = []
        self.alarms: dict[tuple[str, str], tuple[float, msg.Alarm]] = {}
        self.closing = False
        self._world, self._store, self._random = world, world.store, world.random
        self._host = Host(self._store.machine, lambda: "nonce")
        self._tickets: set[Answered] = set()
        self._commit: fx.Commit | None = None
        self._failed: set[str] = set()  # the sessions whose commit was made to fail
        self._resources = 0

    def submit(self, session: str, *events: ev.Event, answered: Answered | None = None, **options: object) -> None:
        if answered:
            self._tickets.add(answered)
        self.tell(msg.Submit(session, events, answered, **options))  # type: ignore[arg-type]

    def tell(self, message: msg.Message) -> None:
        for effect in self._host.step(message) + self._host.step(msg.Flush()):
            self._perform(effect)

    def _perform(self, effect: fx.Effect) -> None:
        match effect:
            case fx.Commit():
                _require(self._commit is None, "two commits are under way")
                self._commit = effect
                self.io.append(self._finish_commit)
            case fx.Dispatch(job, entry):
                if not isinstance(entry.event, ev.CheckRequested):  # which only looks
                    self._require_committed(entry.state.session, entry.event, "dispatched")
                self.jobs.append(_Job(job, entry, self._world.start(entry)))
            case fx.Publish(session, items):
                for event in items:
                    if isinstance(event, ev.Event):
                        self._require_committed(session, event, "published")
            case fx.Reply(ticket, result):
                _require(ticket in self._tickets and callable(ticket), "a caller was answered twice")
                self._reply(ticket, result)  # type: ignore[arg-type]
            case fx.Cancel(job):
                for running in self.jobs:
                    running.cancelled |= running.id == job
            case fx.Load():
                self.io.append(partial(self._load, effect))
            case fx.Refresh():
                self.io.append(partial(self._refresh, effect))
            case fx.Opened(state):
                self.loaded.add(state.session)
            case fx.SetAlarm(alarm, delay_s):
                self.alarms[alarm.session, alarm.kind] = (self._world.now + delay_s, alarm)
            case fx.Dispose():
                self._resources -= 1
            case fx.Release(root):
                _require(self._store.logs[root].owner is self, "a lock was released that was not held")
                self._store.logs[root].owner = None
            case fx.Unloaded(state, error):
                self._unloaded(state.session, error)

    def _require_committed(self, session: str, event: ev.Event, how: str) -> None:
        if not self._store.logs[session].holds(event):
            raise Violation(event.seq, f"it was {how} before its commit")

    def _reply(self, answered: Answered, result: Receipt | BaseException) -> None:
        self._tickets.remove(answered)
        if isinstance(result, Receipt):
            for event in result.events:
                self._require_committed(result.state.session, event, "acknowledged")
        answered(result)

    def _unloaded(self, session: str, error: BaseException | None) -> None:
        if error and not isinstance(error, StoreError):
            raise error
        _require(bool(error) == (session in self._failed), f"a failed commit and the fate of {session} do not match")
        self._failed.discard(session)
        self.loaded.remove(session)
        self.jobs = [job for job in self.jobs if job.entry.state.session != session]
        self.alarms = {key: alarm for key, alarm in self.alarms.items() if key[0] != session}

    # What takes time

    def finish_io(self) -> None:
        self.io.pop(self._random.randrange(len(self.io)))()

    def _load(self, load: fx.Load) -> None:
        log = self._store.log(load.request.session)
        if load.acquire and log.owner:
            self.tell(msg.ReadFailed(log.id, SessionBusy(log.id, "another"), locked=False))
            return
        _require(load.acquire or log.owner is self, "a session was loaded without its lock")
        log.owner, head = self, log.head
        cached = load.cached and head and load.cached[0] == head.hash
        state = load.cached[1] if load.cached and cached else log.read(self._random)
        takeover = state.in_flight and self._random.random() < 0.25
        loaded = msg.Loaded(log.id, head, state, list(log.inbox.items()), self._resolve(state), takeover)
        self.io.append(partial(self.tell, loaded))

    def _refresh(self, refresh: fx.Refresh) -> None:
        log = self._store.logs[refresh.request.session]
        resources = None if refresh.request.overrides is None else self._resolve(refresh.state)
        self.io.append(partial(self.tell, msg.Refreshed(log.id, list(log.inbox.items()), resources)))

    def _resolve(self, state: State) -> SessionResources:
        self._resources += 1
        config = self._world.config_for(state)
        return SessionResources(config=config, policy=policy_of(config.policy), tools={}, environment=lambda _: {})

    def _finish_commit(self) -> None:
        assert self._commit
        batches, self._commit = self._commit.batches, None
        results: list[Head | Exception] = []
        for batch in batches:
            fails = self._random.random() < self._world.commit_fault_rate
            if fails:
                self._failed.add(batch.state.session)
            # A database may store a commit and then lose the connection.
            head = self._store.commit(self, batch) if not fails or self._random.random() < 0.3 else None
            results.append(head if head and not fails else StoreError("the disk is full"))
        self.tell(msg.Committed(results))

    def step_a_job(self) -> None:
        job = self._random.choice(self.jobs)
        session = job.entry.state.session
        outcome: Outcome
        if job.cancelled and self._random.random() < 0.8:  # otherwise its own outcome wins the race
            outcome = self._world.cancelled(job.entry) or ()
        else:
            outcome = next(job.steps, ())
        if isinstance(outcome, _INTERIM):
            self.tell(msg.Reported(session, outcome))
        elif outcome is not None:
            self.jobs.remove(job)
            self.tell(msg.Finished(session, job.id, outcome if isinstance(outcome, tuple) else (outcome,)))

    def ring(self) -> None:
        at, alarm = self.alarms.pop(min(self.alarms, key=lambda key: self.alarms[key][0]))
        self._world.now = max(self._world.now, at)
        self.tell(alarm)

    # Endings

    def die(self) -> None:
        """The commit that is under way may reach the disk, or not."""
        if self._commit and self._random.random() < 0.7:
            for batch in self._commit.batches:
                self._store.commit(self, batch)
        for log in self._store.logs.values():
            log.owner = None if log.owner is self else log.owner

    def check_at_rest(self) -> None:
        _require(not self._tickets, "a caller was never answered")
        _require(not self._resources, "a session's resources were not released exactly once")
        _require(all(log.owner is not self for log in self._store.logs.values()), "a lock was never released")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise Violation(0, problem)
