"""`decide`: what should happen next, as events. It reads the state and nothing else.

A rule returns the events to log, or `WAIT` if nothing after it may act until some outcome arrives, or None to
pass. The first rule that does not pass decides, so the order below is the order of a turn.
"""

from turnlog.events.rules import (
    approvals,
    calls,
    commands,
    compaction,
    deferrals,
    endings,
    hooks,
    inputs,
    repeats,
    requests,
    responses,
    results,
    side_work,
    summaries,
    tasks,
    timers,
)
from turnlog.events.rules.decision import WAIT, Rule
from turnlog.events.state import State
from turnlog.events.types import Event

# Work that goes on beside a turn, or between turns.
_ALWAYS: tuple[Rule, ...] = (
    tasks.reap_orphans,
    hooks.recover_lost,
    summaries.take_in,
    side_work.advance,
    deferrals.pass_on_late_results,
    timers.fire,
)

_IDLE: tuple[Rule, ...] = (
    *_ALWAYS,
    tasks.advance,
    inputs.start_turn,
)

_TURN: tuple[Rule, ...] = (
    *_ALWAYS,
    hooks.announce_response,
    endings.stop_if_told,
    endings.wind_down,
    endings.park_crash_loop,
    requests.wait_for_budget,
    tasks.advance,
    approvals.ask_or_expire,
    responses.handle,  # a request is open
    calls.advance,  # its calls are
    results.replace,
    endings.finish,  # the model has stopped
    requests.wait,  # from here on, the next request is being made ready
    deferrals.wait_for_late_results,
    commands.run,
    repeats.check,
    inputs.deliver,
    requests.check_limits,
    compaction.fit,
    requests.send,
)


def decide(state: State) -> tuple[Event, ...]:
    if state.logged_config is None:
        return WAIT
    for rule in _TURN if state.turn else _IDLE:
        decision = rule(state)
        if decision is not None:
            return decision
    return WAIT
