"""What a session waits for besides approvals: the results of deferred calls, and its timers."""

from msgspec.structs import replace

from turnlog.events import types as ev
from turnlog.events.errors import IllegalEvent
from turnlog.events.state import Schedule, State, WaitingResult
from turnlog.events.transitions.calls import open_call, update_call, wake
from turnlog.events.transitions.table import on


@on(ev.CallDeferred)
def _deferred(state: State, event: ev.CallDeferred) -> State:
    call = open_call(state, event.call, "running", "reconciling")
    return update_call(state, call, replace(call, phase="deferred", deferred=event, loss=None))


@on(ev.CallResolved)
def _resolved(state: State, event: ev.CallResolved) -> State:
    call = None if event.origin else state.resolvable(event.id)
    return replace(
        wake(state),
        results=(*state.results, WaitingResult(event, call)),
        owed=tuple(owed for owed in state.owed if owed is not call),
        keys=state.keys.adding(event.once, event.seq) if event.once else state.keys,
    )


@on(ev.ResultAccepted)
def _accepted(state: State, event: ev.ResultAccepted) -> State:
    call = state.call(event.call)
    if call and not call.finished:
        state = update_call(state, open_call(state, event.call, "deferred", "lost"), replace(call, phase="running"))
        return replace(state, results=tuple(w for w in state.results if w.resolved.id != call.block.id))
    late = (replace(w, accepted=True) if w.call and w.call.number == event.call else w for w in state.results)
    return replace(state, results=tuple(late))


@on(ev.ScheduleSet)
def _schedule_set(state: State, event: ev.ScheduleSet) -> State:
    name = event.name or f"at-{event.seq}"
    old = state.schedule(name)  # its last run still counts
    new = replace(old, terms=event, due=event.due) if old else Schedule(name, event, event.due)
    keys = state.keys.adding(event.key, event.seq) if event.key else state.keys
    return replace(_with_schedule(state, name, new), keys=keys)


@on(ev.ScheduleCancelled)
def _schedule_cancelled(state: State, event: ev.ScheduleCancelled) -> State:
    return _with_schedule(state, event.name, None)


@on(ev.ScheduleFired)
def _fired(state: State, event: ev.ScheduleFired) -> State:
    schedule = replace(_schedule(state, event.name), due=event.next_due, fired_for=event.due)
    if schedule.terms.fresh:
        return _with_schedule(state, event.name, replace(schedule, starting="due"))
    # Its input is the next event.
    return _with_schedule(state, event.name, replace(schedule, input=event.seq + 1) if event.next_due else None)


@on(ev.RunRequested)
def _run_requested(state: State, event: ev.RunRequested) -> State:
    return _with_schedule(state, event.name, replace(_schedule(state, event.name), starting="requested"))


@on(ev.RunStarted)
def _run_started(state: State, event: ev.RunStarted) -> State:
    schedule = _schedule(state, event.name)
    started = replace(schedule, starting="", session=event.session or schedule.session)
    return _with_schedule(state, event.name, started if schedule.due else None)


def _schedule(state: State, name: str) -> Schedule:
    if schedule := state.schedule(name):
        return schedule
    raise IllegalEvent(f"there is no schedule {name}")


def _with_schedule(state: State, name: str, new: Schedule | None) -> State:
    others = [schedule for schedule in state.schedules if schedule.name != name]
    return replace(state, schedules=tuple(sorted([*others, new] if new else others, key=lambda one: one.due)))
