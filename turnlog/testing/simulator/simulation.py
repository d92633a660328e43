"""One simulated session, with its forks: a storm of shuffled completions, faults, users and crashes, and then a calm
in which everything must come to rest. Real hosts run them, in one process or two."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from turnlog.actors.handle import Receipt
from turnlog.actors.runtime import messages as msg
from turnlog.audit.formatting import format_event
from turnlog.events import types as ev
from turnlog.events.blocks import Block, result_block, text_block
from turnlog.events.content import Content, contents_of, map_content
from turnlog.events.errors import EngineClosed, Refused
from turnlog.events.invariants import Violation
from turnlog.events.machine import Entry
from turnlog.events.rules import hooks
from turnlog.events.settings import Config, HookPoint
from turnlog.events.state import State
from turnlog.store import SessionBusy, StoreError
from turnlog.testing.simulator.agent import Agent, draw, redeployed
from turnlog.testing.simulator.model import Model
from turnlog.testing.simulator.process import Process
from turnlog.testing.simulator.store import SessionLog, Store
from turnlog.testing.simulator.user_code import RealWorkers, UserCode
from turnlog.testing.simulator.workers import Outcome, Steps, Workers, image

SESSION = "simulated"
CALM_MOVES_MAX = 10_000
FORKS_MAX = 2
_COMMANDS = ("/compact", "/compact keep the names", "/clear", "/cost", "/context", "/help", "/model claude-opus-5-6")


class SimulationFailed(AssertionError):
    pass


@dataclass(frozen=True)
class History:
    seed: int
    events: tuple[ev.Event, ...]
    state: State
    effects: Counter[int]  # by call number: how often it changed the simulated world
    forks: tuple[tuple[ev.Event, ...], ...] = ()

    def __repr__(self) -> str:
        return f"<History of {len(self.events)} events from seed {self.seed}>"


def simulate(seed: int, agent: Agent | None = None, *, moves: int | None = None) -> History:
    """The same seed gives the same events. Without an agent, one is drawn, and may be another after a crash."""
    if agent:
        _ = agent.arguments  # a schema that nothing can be drawn from is no failure of the seed's
    simulation = _Simulation(seed, agent)
    try:
        return simulation.run(moves)
    except Exception as error:
        events = [entry.event for entry in simulation.store.log(SESSION).entries[-12:]]
        last = "\n".join(f"{event.seq:>5}  {event.type}  {format_event(event, 80)}" for event in events)
        raise SimulationFailed(f"seed {seed}: {type(error).__name__}: {error}\nThe last events:\n{last}") from error
    finally:
        simulation.close()


class _Simulation:
    def __init__(self, seed: int, agent: Agent | None) -> None:
        self.seed, self.random = seed, Random(seed)
        self.now = 1_800_000_000.0
        self.store = Store(lambda: self.now)
        self.commit_fault_rate = 0.0
        self._fixed_agent = agent is not None
        self._agent = agent or draw(self.random)
        self._config: tuple[Agent, Config] | None = None
        self._model = Model(self.random, self.random.choice((None, None, None, 2500)))
        self._workers: dict[str, Workers] = {}
        self._code = UserCode(self._agent, self.store, lambda: self.now) if self._agent.has_code else None
        self._processes = [Process(self) for _ in range(self.random.choice((1, 2)))]
        self._acknowledged: list[tuple[SessionLog, str]] = []  # inputs, each by its mark
        self._inputs = 0
        self._crash_rate = self._slowness = 0.0

    # What a process needs of its world

    def config_for(self, state: State) -> Config:
        if self._config is None or self._config[0] is not self._agent:
            self._config = (self._agent, self._agent.config())
        known = {content.data: content for content in contents_of(state.logged_config)}
        return map_content(self._config[1], lambda content: known.get(content.data, content))

    def start(self, entry: Entry) -> Steps:
        return self._workers_of(entry.state.session).start(entry, self._agent)

    def cancelled(self, entry: Entry) -> Outcome:
        return self._workers_of(entry.state.session).cancelled(entry)

    def _workers_of(self, session: str) -> Workers:
        if session not in self._workers:
            parts = (self.random, self._model, lambda: self.store.logs[session].state)
            self._workers[session] = RealWorkers(*parts, self._code) if self._code else Workers(*parts)
        return self._workers[session]

    def close(self) -> None:
        if self._code:
            self._code.close()

    # The run

    def run(self, moves: int | None) -> History:
        log = self.store.log(SESSION)
        self._processes[0].submit(SESSION, create=True, labels=dict(self._agent.labels))
        self._finish_io()
        self._fire("SessionStart", "source", "startup")
        self._storm(self.random.choice((20, 50, 120)) if moves is None else moves)
        self._crash_rate = self.commit_fault_rate = self._model.fault_rate = self._model.call_rate = 0.0
        self._calm()
        if self._fire("SessionEnd", "reason", "other"):
            self._calm()
        self._check_at_rest()
        events, *forks = (tuple(entry.event for entry in each.entries) for each in self.store.logs.values())
        return History(self.seed, events, log.state, self._workers_of(SESSION).effects, tuple(forks))

    def _fire(self, point: HookPoint, name: str, value: str) -> bool:
        """Asks for the real hooks that an engine fires when it begins or ends its use of a session, if it has any."""
        state = self.store.log(SESSION).state
        requests = hooks.fire(state, point, value, lambda: {name: value}) if self._agent.runs_hooks else ()
        if requests:
            self._processes[0].submit(SESSION, *requests)
            self._finish_io()
        return bool(requests)

    def _calm(self) -> None:
        for _ in range(CALM_MOVES_MAX):
            for each in self.store.logs.values():
                for schedule in () if each.inbox or self._processes_are_busy() else each.state.schedules:
                    self._deliver(each, ev.ScheduleCancelled(name=schedule.name))
            if self._is_at_rest():
                return
            self._move_on()
            self._finish_io()
        raise Violation(self.store.log(SESSION).state.seq, "the session never came to rest")

    def _storm(self, moves: int) -> None:
        random, model = self.random, self._model
        self._crash_rate, self._slowness = random.choice((0.0, 0.02, 0.1)), random.choice((0.0, 0.0, 0.3, 0.6))
        self.commit_fault_rate = random.choice((0.0, 0.0, 0.03))
        model.fault_rate, model.call_rate = random.choice((0.0, 0.1, 0.4)), random.choice((0.5, 0.9))
        meddling = random.choice((0.02, 0.1, 0.3))
        users = (self._give_input, self._give_input, self._answer, self._interrupt, self._reconfigure)
        meddlers = (
            *users,
            *users,
            self._resolve,
            self._schedule,
            self._report_late,
            self._shut_down,
            self._fork,
            self._erase,
        )
        for _ in range(moves):
            log = self._some_log()
            if log.state.status == "idle" and not log.owner and random.random() < 0.7:
                self._give_input(log)
            elif random.random() < meddling:
                random.choice(meddlers)(log)
            else:
                self._move_on()
            self._finish_io()

    def _some_log(self) -> SessionLog:
        logs = self.store.logs
        return logs[SESSION] if self.random.random() < 0.6 else self.random.choice(list(logs.values()))

    def _finish_io(self) -> None:
        """Reads and commits finish, though some are slow; and a process may die between any two of them."""
        for place, process in enumerate(self._processes):
            while process.io and self.random.random() >= self._slowness:
                if self.random.random() < self._crash_rate / 2:
                    process.die()
                    self._restart(place)
                    break
                process.finish_io()
            else:
                if process.closing and not (process.loaded or process.io):
                    process.check_at_rest()
                    self._restart(place)

    def _restart(self, place: int) -> None:
        self._processes[place] = Process(self)
        self.now += self.random.choice((1.0, 1.0, 90_000.0))
        if not self._fixed_agent and self.random.random() < 0.5:
            self._agent = draw(self.random) if self.random.random() < 0.3 else redeployed(self._agent, self.random)

    def _move_on(self) -> None:
        """Let one thing happen that a session could be waiting for."""
        random, log = self.random, self._some_log()
        self.now += random.choice((0.01, 0.01, 1.0))
        owner = log.owner if isinstance(log.owner, Process) else None
        process, state = owner or random.choice(self._processes), log.state
        parked = state.turn and state.turn.parked
        if log.inbox and random.random() < 0.5:
            process.submit(log.id)
        elif parked and parked.reason in ev.ANSWERABLE and random.random() < 0.7:
            random.choice((self._answer, self._resolve))(log)
        elif (parked and parked.reason == "crash_loop" and not process.jobs) or (
            parked and parked.reason == "budget" and random.random() < 0.3
        ):
            self._deliver(log, ev.TurnUnparked())
        elif not owner and not process.io and (state.status == "running" or state.in_flight or state.deadline):
            self.now = max(self.now, state.deadline or 0.0) if state.status != "running" else self.now
            process.submit(log.id)  # as recovery does
        elif not owner and not process.io and state.orphans:
            process.submit(log.id)  # a shutdown has ended an idle session's tasks, which its next load settles
        elif process.alarms and (not (process.jobs or process.io) or random.random() < 0.1):
            process.ring()
        elif process.jobs:
            process.step_a_job()

    def _processes_are_busy(self) -> bool:
        return any(process.io for process in self._processes)

    def _is_at_rest(self) -> bool:
        logs = self.store.logs.values()
        busy = (log.state.status != "idle" or log.state.in_flight or log.state.orphans or log.inbox for log in logs)
        return not (any(busy) or any(process.loaded or process.io for process in self._processes))

    def _check_at_rest(self) -> None:
        for process in self._processes:
            process.check_at_rest()
        received = Counter(
            (log, entry.event.by)
            for log in self.store.logs.values()
            for entry in log.entries
            if isinstance(entry.event, ev.InputReceived)
        )
        for log, mark in self._acknowledged:
            if received[log, mark] != 1:
                raise Violation(log.state.seq, f"{mark} was acknowledged, and is logged {received[log, mark]} times")
        for session, workers in self._workers.items():
            state = self.store.logs[session].state
            if state.processes or state.orphans:
                raise Violation(state.seq, "a process is still on record, though its work has ended")
            for call, times in workers.effects.items():
                if times > 1:
                    raise Violation(state.seq, f"call {call} took effect {times} times")

    # What users and operators do

    def _deliver(self, log: SessionLog, event: ev.Event) -> None:
        """Through any process. One that finds the session busy leaves the event in its inbox."""
        self.random.choice(self._processes).submit(log.id, event, answered=partial(self._delivered, log, event))

    def _delivered(self, log: SessionLog, event: ev.Event, result: Receipt | BaseException) -> None:
        if isinstance(result, SessionBusy):
            self.store.post(log.id, event)
        elif isinstance(result, StoreError | EngineClosed) or (
            isinstance(result, Refused) and "cannot be" not in str(result)
        ):
            return
        elif isinstance(result, BaseException):
            raise result
        if isinstance(event, ev.InputReceived) and not event.key:
            self._acknowledged.append((log, event.by))

    def _give_input(self, log: SessionLog) -> None:
        random = self.random
        self._inputs += 1
        mark = f"sender {self._inputs}"
        if random.random() < 0.1:
            command = text_block(random.choice(_COMMANDS), "input")
            self._deliver(log, ev.InputReceived(blocks=(command,), typed=True, by=mark))
            return
        text = random.choice(("Go on.",) * 8 + ("Read this. " * 200, "Read this. " * 2000))
        pictures = (Block.of(image(2500), "input"),) * random.choice((0,) * 20 + (1, 22))
        blocks, key = (text_block(text, "input"), *pictures), random.choice(("", "", "a", "b"))
        self._deliver(log, ev.InputReceived(blocks=blocks, when=random.choice(("now", "next")), key=key, by=mark))

    def _answer(self, log: SessionLog) -> None:
        random = self.random
        id = random.choice([request.id for request in log.state.pending] or ["stale"])
        asked = log.state.approval(id)
        inputs = self._agent.arguments.get(asked.request.tool) if asked else None
        changed = Content.of(random.choice(inputs) if inputs else {"n": 4}) if random.random() < 0.2 else None
        verdict = ev.ApprovalAnswered(
            id=id, behavior=random.choice(("allow", "allow", "deny")), by="user", input=changed
        )
        self._deliver(log, verdict)

    def _resolve(self, log: SessionLog) -> None:
        """Gives a call its result: in time, early or late."""
        state = log.state
        ids = [call.block.id for call in (*(state.turn.calls if state.turn else ()), *state.owed[-2:]) if call.started]
        id = self.random.choice(
            [request.id for request in state.pending if request.kind in ev.DEFERRALS] or ids or ["none"]
        )
        self._deliver(
            log, ev.CallResolved(id=id, result=result_block(id, "Done.", is_error=self.random.random() < 0.2))
        )

    def _schedule(self, log: SessionLog) -> None:
        random = self.random
        name, cron = random.choice((("", ""), ("often", "* * * * *"), ("nightly", "30 2 * * *")))
        due, fresh = self.now + random.choice((-1.0, 0.5, 5.0)), bool(cron) and random.random() < 0.3
        said = (text_block("It is time.", "input"),)
        self._deliver(log, ev.ScheduleSet(name=name, blocks=said, due=due, cron=cron, tz="Europe/Oslo", fresh=fresh))

    def _interrupt(self, log: SessionLog) -> None:
        self._deliver(log, ev.InterruptRequested())

    def _report_late(self, log: SessionLog) -> None:
        for doubt in log.state.doubts[-1:]:
            block = doubt.call.block
            late = ev.LateResult(
                call=doubt.call.number, tool=block.name, outcome="ok", result=result_block(block.id, "")
            )
            self._deliver(log, late)

    def _reconfigure(self, log: SessionLog) -> None:
        if not self._fixed_agent:
            other = draw(self.random)
            self._agent = replace(self._agent, permission_mode=other.permission_mode, system_prompt=other.system_prompt)
            self.random.choice(self._processes).submit(log.id, overrides={})

    def _shut_down(self, log: SessionLog) -> None:
        """Closes a process, or has it let go of one session as a node of a cluster does."""
        process, everything = self.random.choice(self._processes), self.random.random() < 0.5
        process.closing |= everything
        process.tell(msg.Shutdown(None if everything else [log.id], self.random.choice((0.0, 3.0))))

    def _fork(self, log: SessionLog) -> None:
        if len(self.store.logs) > FORKS_MAX or any(isinstance(e.event, ev.ContentErased) for e in log.entries):
            return
        fork, at = self.store.log(f"fork-{len(self.store.logs)}"), self.random.randint(2, len(log.entries))
        fork.extend(log.entries[:at])
        parent_hash = log.entries[at - 1].record.hash
        first = ev.SessionForked(session=fork.id, nonce=fork.id, parent=log.id, parent_seq=at, parent_hash=parent_hash)
        self.store.append(fork, first, settle=True)

    def _erase(self, log: SessionLog) -> None:
        """Erase an event that the state refers to, as a redaction does. The replacements say the same."""
        if log.owner:
            return
        held = list(dict.fromkeys(contents_of(log.state)))
        seq = self.random.choice(held).seq
        copies = (ev.Replacement(c.seq, c.slot, Content.encoded(c.data)) for c in held if c.seq == seq)
        self.store.append(log, ev.ContentErased(by="auditor", erased=(seq,), replacements=tuple(copies)))
        self.store.append(log, ev.SessionTrusted(by="operator"))
