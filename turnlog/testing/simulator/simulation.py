"""One simulated session: a storm of shuffled completions, faults, users and crashes, and then a calm in which
everything must come to rest. The invariants are checked at every commit."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random

from turnlog.actors.runtime import dispatch
from turnlog.events import types as ev
from turnlog.events.blocks import Block, text_block
from turnlog.events.chain import GENESIS, Sealer, decode_envelope
from turnlog.events.content import Content, contents_of, map_content
from turnlog.events.errors import Refused
from turnlog.events.invariants import Checker, Violation
from turnlog.events.machine import Entry, Machine
from turnlog.events.reducer import fold
from turnlog.events.state import State
from turnlog.store import snapshots
from turnlog.testing.simulator.agent import Agent, draw
from turnlog.testing.simulator.model import Model
from turnlog.testing.simulator.workers import Steps, Workers, image

CALM_MOVES_MAX = 5000
_COMMANDS = ("/compact", "/compact keep the names", "/clear", "/cost", "/context", "/help", "/model claude-opus-5-6")


class SimulationFailed(AssertionError):
    pass


@dataclass(frozen=True)
class History:
    seed: int
    events: tuple[ev.Event, ...]
    state: State
    effects: Counter[int]  # by call number: how often it changed the simulated world

    def __repr__(self) -> str:
        return f"<History of {len(self.events)} events from seed {self.seed}>"


@dataclass(eq=False)
class _Job:
    entry: Entry
    steps: Steps
    cancelled: bool = False


def simulate(seed: int, agent: Agent | None = None, *, moves: int | None = None) -> History:
    """The same seed gives the same events. Without an agent, one is drawn, and may be another after a crash."""
    simulation = _Simulation(seed, agent)
    try:
        return simulation.run(moves)
    except Exception as error:
        last = "\n".join(f"  {entry.event!r:.300}" for entry in simulation.log[-12:])
        raise SimulationFailed(f"seed {seed}: {type(error).__name__}: {error}\nThe last events:\n{last}") from error


class _Simulation:
    def __init__(self, seed: int, agent: Agent | None) -> None:
        self.seed, self.random = seed, Random(seed)
        self.fixed_agent = agent is not None
        self.agent = agent or draw(self.random)
        self.now = 1_800_000_000.0
        self.log: list[Entry] = []
        self.jobs: list[_Job] = []
        self.checker = Checker()
        self.model = Model(self.random, self.random.choice((None, None, None, 2500)))
        self.workers = Workers(self.random, self.model, lambda: self.state)
        self.machine = self._machine(State(), GENESIS)
        self.crash_rate = 0.0

    @property
    def state(self) -> State:
        return self.log[-1].state if self.log else State()

    def run(self, moves: int | None) -> History:
        random, model = self.random, self.model
        self._commit(ev.SessionStarted(session="simulated", nonce="nonce"), self._configured())
        self.crash_rate = random.choice((0.0, 0.02, 0.1))
        model.fault_rate, model.call_rate = random.choice((0.0, 0.1, 0.4)), random.choice((0.5, 0.9))
        meddling = random.choice((0.02, 0.1, 0.3))
        for _ in range(random.choice((20, 50, 120)) if moves is None else moves):
            if self.state.status == "idle" and random.random() < 0.7:
                self._give_input()
            elif random.random() < meddling:
                random.choice((self._give_input, self._give_input, self._answer, self._interrupt, self._reconfigure))()
            else:
                self._move_on()
        self.crash_rate = model.fault_rate = model.call_rate = 0.0
        for _ in range(CALM_MOVES_MAX):
            if self.state.status == "idle" and not self.jobs:
                break
            self._move_on()
        else:
            raise Violation(self.state.seq, "the session never came to rest")
        if self.state.in_flight:
            raise Violation(self.state.seq, "the state expects an outcome from work that nobody is doing")
        if self.state.processes or self.state.orphans:
            raise Violation(self.state.seq, "a process is still on record, though its work has ended")
        for call, times in self.workers.effects.items():
            if times > 1:
                raise Violation(self.state.seq, f"call {call} took effect {times} times")
        return History(self.seed, tuple(entry.event for entry in self.log), self.state, self.workers.effects)

    def _move_on(self) -> None:
        """Let one thing happen that the session could be waiting for."""
        state, random = self.state, self.random
        self.now += random.choice((0.01, 0.01, 1.0))
        parked = state.turn and state.turn.parked
        if parked and parked.reason == "approval" and random.random() < 0.7:
            self._answer()
        elif parked and parked.reason == "crash_loop" and not self.jobs:
            self._commit(ev.TurnUnparked())
        elif state.deadline and (not self.jobs or random.random() < 0.2):
            self.now = max(self.now, state.deadline)
            self._commit(ev.TimePassed())
        elif self.jobs:
            self._step(random.choice(self.jobs))
        elif state.status == "running":
            raise Violation(state.seq, "the turn is waiting, but for nothing")

    def _step(self, job: _Job) -> None:
        if job.cancelled and self.random.random() < 0.8:  # otherwise its own outcome wins the race
            self.jobs.remove(job)
            outcome = self.workers.cancelled(job.entry)
        else:
            try:
                outcome = next(job.steps)
            except StopIteration:
                self.jobs.remove(job)
                return
        if outcome:
            self._commit(*(outcome if isinstance(outcome, tuple) else (outcome,)))

    def _give_input(self) -> None:
        random = self.random
        if random.random() < 0.1:
            self._commit(ev.InputReceived(blocks=(text_block(random.choice(_COMMANDS), "input"),), typed=True))
            return
        text = random.choice(("Go on.",) * 8 + ("Read this. " * 200, "Read this. " * 2000))
        pictures = (Block.of(image(2500), "input"),) * random.choice((0,) * 20 + (1, 22))
        key = random.choice(("", "", "a", "b"))
        self._commit(
            ev.InputReceived(
                blocks=(text_block(text, "input"), *pictures), when=random.choice(("now", "next")), key=key
            )
        )

    def _answer(self) -> None:
        random = self.random
        id = random.choice([request.id for request in self.state.pending] or ["stale"])
        changed = Content.of({"n": 4}) if random.random() < 0.2 else None
        self._commit(
            ev.ApprovalAnswered(id=id, behavior=random.choice(("allow", "allow", "deny")), by="user", input=changed)
        )

    def _interrupt(self) -> None:
        self._commit(ev.InterruptRequested())

    def _reconfigure(self) -> None:
        if not self.fixed_agent:
            other = draw(self.random)
            self.agent = replace(self.agent, permission_mode=other.permission_mode, system_prompt=other.system_prompt)
            self._commit(self._configured())

    def _configured(self) -> ev.Configured:
        known = {content.data: content for content in contents_of(self.state.logged_config)}
        return ev.Configured(config=map_content(self.agent.config(), lambda content: known.get(content.data, content)))

    def _commit(self, *events: ev.Event) -> None:
        entries: list[Entry] = []
        for event in events:
            with suppress(Refused):
                entries += filter(None, [self.machine.offer(event)])
        entries += self.machine.settle()
        crash = self.random.random() < self.crash_rate
        if not (crash and self.random.random() < 0.3):  # it may come just before the commit, or just after
            for entry in entries:
                self.log.append(entry)
                self.checker.observe(self.log[-2].state if len(self.log) > 1 else State(), entry.event, entry.state)
                self._act_on(entry)
        if crash:
            self._crash()

    def _act_on(self, entry: Entry) -> None:
        for job in self.jobs:
            job.cancelled = job.cancelled or dispatch.cancels(entry.event, entry.state, job.entry.event)
        if type(entry.event) in dispatch.WORKER_OF:
            self.jobs.append(_Job(entry, self.workers.start(entry, self.agent)))

    def _crash(self) -> None:
        """Come back from a snapshot and a tail of stored envelopes, as the store does."""
        random = self.random
        self.jobs.clear()
        self.now += random.choice((1.0, 1.0, 90_000.0))
        cut = random.randrange(len(self.log))
        decoded = snapshots.decode(snapshots.encode(self.log[cut].state, b""))
        assert decoded is not None
        state = fold((decode_envelope(entry.record.envelope)[2] for entry in self.log[cut + 1 :]), decoded[1])
        if state != self.state:
            raise Violation(cut + 1, "a snapshot taken here, with the tail, differs from the live state")
        state = map_content(state, lambda c: Content(self.log[c.seq - 1].record.parts[c.slot], *c.reference()))
        self.machine = self._machine(state, self.log[-1].record.hash)
        if not self.fixed_agent and random.random() < 0.15:
            self.agent = draw(random)
        cause: ev.Loss = random.choice(("crash", "crash", "shutdown", "takeover"))
        restored = [ev.SessionTrusted(by="operator")] if cause == "shutdown" else []  # as from a backup
        self._commit(*restored, ev.WorkLost(cause=cause), self._configured())

    def _machine(self, state: State, head: bytes) -> Machine:
        return Machine(state, head, lambda: self.now, Sealer(bytes))
