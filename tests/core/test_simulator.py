"""A seeded slice of the simulation, and proof that it would notice a bug."""

import importlib
import inspect
import textwrap
from operator import attrgetter

import pytest

from turnlog import events as ev
from turnlog.events.transitions import TRANSITIONS
from turnlog.testing.invariants import check_invariants
from turnlog.testing.simulator import SimulationFailed, simulate

SESSIONS = 400
# What the store, the audit commands and the built-in tools log; no rule's choice depends on when they come.
NOT_SIMULATED = {
    "messages_seeded", "model_described", "write_planned", "task_stop_requested",
}  # fmt: skip


@pytest.fixture(autouse=True)
def less_patience(monkeypatch):
    """A planted bug may never come to rest. The first test shows that these seeds do, within this bound."""
    monkeypatch.setattr("turnlog.testing.simulator.simulation.CALM_MOVES_MAX", 600)


def test_simulated_sessions_hold_every_invariant_and_reach_every_rule():
    histories = [simulate(seed) for seed in range(SESSIONS)]
    events = [event for history in histories for log in (history.events, *history.forks) for event in log]
    assert set(ev.EVENT_TYPES) - {event.type for event in events} == NOT_SIMULATED
    boundaries = {event.reason for event in events if isinstance(event, ev.HistoryRewritten)}
    assert boundaries == set(ev.Rewrite.__args__)
    requests = {event.request for event in events if isinstance(event, ev.CompactionRequested)}
    assert any(isinstance(e, ev.ResponseDiscarded) and e.reason == "lost" and e.request in requests for e in events)


def test_a_seed_gives_the_same_session_and_it_passes_the_public_checks():
    for seed in range(10):
        history = simulate(seed)
        assert ev.describe(simulate(seed).events) == ev.describe(history.events)
        check_invariants(history.events)


BUGS = {
    "a respelled command runs": ("permissions.judge", "_weigh", "if not spelled_out and", "if False and"),
    "a lost change runs again": ("rules.calls", "_may_repeat", "started.read_only and spec.read_only", "True"),
    "a change starts mid-stream": ("rules.calls", "start_early", "not spec.read_only or ", ""),
    "thinking survives a boundary": ("view", "_without_thinking", " if block.kind not in THINKING", ""),
    "blank text is sent": ("render", "sendable", 'block.kind == "text"', "False"),
    "a cut parts a call from its result": ("rules.history", "step_starts", '[index].origin == "model"', "[index]"),
    "a failed attempt is free": ("transitions.responses", "_failed", "add(state.ledger, event.usage)", "state.ledger"),
    "a turn's end drops the queue": ("transitions.turns", "_turn_ended", "!= turn.started.input", "< 0"),
    "a new prompt needs no boundary": ("transitions.session", "_configured", "state.view.length > 0", "False"),
    "a lost hook is waited for": ("rules.hooks", "gate", "run is None or run.lost", "run is None"),
    "a lost hook runs on": ("rules.tasks", "reap_orphans", "return WAIT if", "return None if"),
    "a hook's process is kept": ("transitions.turns", "release_processes", "p.owner in owners", "True"),
    "an approval outlives its tool": ("rules.calls", "_outdated", "old.version)", "new.version)"),
    "a subagent is billed twice": ("transitions.calls", "_subagent_spent", "since(event.usage, before)", "event.usage"),
}


HOST_BUGS = {
    "work starts before its commit": (
        "session",
        "LoadedSession.take_batch",
        "return Batch",
        "list(map(self._act_on, self._syncing.entries)); return Batch",
    ),
    "input is acknowledged before its commit": (
        "session",
        "LoadedSession.wrap_up",
        " or self._pending.entries",
        " or self._reply(self._pending)",
    ),
    "submissions overlap": ("host", "Host._admit_next", "session.takes_submissions", "not session.leaving"),
    "a message stays in the inbox": ("session", "LoadedSession._take_inbox", "append(number)", "extend(())"),
    "a failed commit fails its group": ("host", "Host.step", "committed, result)", "committed, message.results[0])"),
    "a lock is kept": ("host", "Host._disown", "* locked", "* 0"),
    "a lock that was never had is released": ("host", "Host._read_failed", "failed.locked", "True"),
    "a stale machine is used": ("host", "Host._loaded", " or machine.state is not state", ""),
    "callers are forgotten in a failure": ("session", "LoadedSession.committed", "in done.replies", "in ()"),
}
PLANTED = {name: (f"events.{module}", *rest) for name, (module, *rest) in BUGS.items()}
PLANTED |= {name: (f"actors.runtime.{module}", *rest) for name, (module, *rest) in HOST_BUGS.items()}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    module_name, path, sound, broken = PLANTED[bug]
    module = importlib.import_module(f"turnlog.{module_name}")
    function, name = attrgetter(path)(module), path.rpartition(".")[2]
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(sound) == 1
    scope = {}
    exec(source[source.index("def ") :].replace(sound, broken), vars(module), scope)
    monkeypatch.setattr(function, "__code__", scope[name].__code__)
    with pytest.raises(SimulationFailed, match=r"Violation|waiting, but for nothing"):
        for seed in range(SESSIONS):
            simulate(seed)


def test_every_event_has_a_transition():
    assert set(TRANSITIONS) == set(ev.EVENT_TYPES.values())
