"""Timers: input that is due at a time, once or by a cron schedule.

A firing is one commit with the input that it brings, so it happens once. The next time is counted from now, so runs
that were missed collapse into one.
"""

from datetime import UTC, datetime
from hashlib import blake2b

from turnlog.events import cron
from turnlog.events import types as ev
from turnlog.events.errors import Refused
from turnlog.events.rules.decision import Decision, Events
from turnlog.events.state import Schedule, State


def admit_schedule(state: State, event: ev.ScheduleSet) -> bool:
    """Returns False if it changes nothing, so that a program can set its schedules at each start and miss no run."""
    if state.keys.input_of(event.key):
        return False
    if old := state.schedule(event.name):
        return not (event.cron and _terms(old.terms) == _terms(event))
    if len(state.schedules) >= state.settings.queued_inputs_max:
        raise Refused(f"{len(state.schedules)} timers are set already, which is the limit (queued_inputs_max)")
    return True


def _terms(event: ev.ScheduleSet) -> object:
    said = [block.content.value if block.content.available else None for block in event.blocks]
    return event.cron, event.tz, event.fresh, said


def is_due(event: ev.Event, now: float) -> bool:
    """Whether this is input that its own session must answer now."""
    if isinstance(event, ev.ScheduleSet):
        return event.due <= now and not event.fresh
    return isinstance(event, ev.InputReceived)


def fire(state: State) -> Decision:
    for schedule in state.schedules:
        if schedule.starting == "due":
            return (ev.RunRequested(name=schedule.name, session=_run_id(state, schedule)),)
        if schedule.due <= state.at and not state.is_running(schedule):
            return _firing(state, schedule)
    return None


def _firing(state: State, schedule: Schedule) -> Events:
    terms = schedule.terms
    following = cron.next_due(terms.cron, terms.tz, state.at) if terms.cron else 0.0
    fired = ev.ScheduleFired(name=schedule.name, due=schedule.due, next_due=following)
    if terms.fresh:
        return (fired,)
    return (fired, ev.InputReceived(blocks=terms.blocks, when=terms.when, typed=terms.typed, author=terms.author))


def _run_id(state: State, schedule: Schedule) -> str:
    """The same for every try of one firing, so that a crash cannot make two sessions of it."""
    owner = blake2b(f"{state.session} {state.nonce}".encode(), digest_size=4).hexdigest()
    return f"{schedule.name}.{datetime.fromtimestamp(schedule.fired_for, UTC):%Y%m%dT%H%M%SZ}.{owner}"
