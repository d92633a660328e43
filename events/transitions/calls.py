"""Tool calls, with their approvals, their processes and the tasks that outlive them.

new ──► checking ──► new ──► running ──► done
                      ▲         │          ▲
                      └─────── lost ──► reconciling

A running call can also be deferred, which `waits` deals with.
"""

from msgspec.structs import replace

from turnlog.events import types as ev
from turnlog.events.errors import IllegalEvent
from turnlog.events.state import Approval, Call, State, Step, Task
from turnlog.events.transitions.doubts import track_doubt
from turnlog.events.transitions.table import on
from turnlog.events.usage import add, since

FILES_REMEMBERED = 512
OWED_MAX = 256
DENIALS_LISTED = 1000


def open_call(state: State, number: int, *phases: str) -> Call:
    call = state.call(number)
    if call is None or call.phase not in phases:
        raise IllegalEvent(f"call {number} is {call.phase if call else 'not open'}")
    return call


def update_call(state: State, old: Call, new: Call) -> State:
    turn = state.open_turn
    calls = (new,) if len(turn.calls) == 1 else tuple(new if call is old else call for call in turn.calls)
    return replace(state, turn=replace(turn, calls=calls))


def _release(state: State, call: int) -> State:
    """Drops the processes and open questions of a call or a task that has ended."""
    state = wake(state)
    if not (state.processes or state.approvals):
        return state
    return replace(
        state,
        processes=tuple(process for process in state.processes if process.call != call),
        approvals=tuple(approval for approval in state.approvals if approval.request.call != call),
    )


def wake(state: State) -> State:
    """Something has moved, so a turn that was parked for an answer is not. It parks again if it must."""
    turn = state.turn
    if turn and turn.parked and turn.parked.reason in ev.ANSWERABLE:
        return replace(state, turn=replace(turn, parked=None))
    return state


@on(ev.CheckRequested)
def _check_requested(state: State, event: ev.CheckRequested) -> State:
    call = open_call(state, event.call, "new")
    return update_call(
        state, call, replace(call, phase="checking", check=None, given_input=event.input or call.given_input)
    )


@on(ev.CallChecked)
def _checked(state: State, event: ev.CallChecked) -> State:
    call = open_call(state, event.call, "checking")
    return update_call(state, call, replace(call, phase="new", check=event))


@on(ev.ToolStarted)
def _tool_started(state: State, event: ev.ToolStarted) -> State:
    call = open_call(state, event.call, "new")
    if state.approvals:  # a change of rules can overtake the call's own question
        approvals = (a for a in state.approvals if a.answer or a.request.source or a.request.call != event.call)
        state = replace(wake(state), approvals=tuple(approvals))
    return update_call(state, call, replace(call, phase="running", started=event, plan=None, loss=None))


@on(ev.WritePlanned)
def _write_planned(state: State, event: ev.WritePlanned) -> State:
    call = open_call(state, event.call, "running")
    return update_call(state, call, replace(call, plan=event.plan))


@on(ev.ReconcileRequested)
def _reconciling(state: State, event: ev.ReconcileRequested) -> State:
    call = open_call(state, event.call, "lost")
    return update_call(state, call, replace(call, phase="reconciling"))


@on(ev.CallReopened)
def _reopened(state: State, event: ev.CallReopened) -> State:
    call = open_call(state, event.call, "new", "checking", "lost", "reconciling")
    loss = None if event.why == "not_applied" else call.loss
    return update_call(state, call, replace(call, phase="new", check=None, loss=loss))


@on(ev.ToolFinished)
def _tool_finished(state: State, event: ev.ToolFinished) -> State:
    call = open_call(state, event.call, "new", "checking", "running", "deferred", "lost", "reconciling")
    done = replace(call, phase="done", finished=event)
    state = _release(update_call(state, call, done), event.call)
    turn = state.open_turn
    if event.outcome == "denied":
        state = replace(state, turn=replace(turn, denials=(*turn.denials[1 - DENIALS_LISTED :], call.block)))
    elif turn.crashes and call.phase == "running" and turn.attempt is None:
        state = replace(state, turn=replace(turn, crashes=0))
    if call.started and not call.started.read_only:
        state = track_doubt(state, call, call.started.key, event)
    if call.started and (event.outcome == "unknown" or (call.phase == "deferred" and event.outcome == "timeout")):
        owed = Call(call.number, call.block, "done", call.started, given_input=call.given_input)
        state = replace(state, owed=(*state.owed[1 - OWED_MAX :], owed))
    if event.detached:
        spec = state.spec(call)
        state = replace(state, tasks=(*state.tasks, Task(done, delegates=bool(spec and spec.delegates))))
    return state if turn.attempt else settle(state, done)


def settle(state: State, *finished: Call) -> State:
    """Applies finished calls' effects once their response is kept, and adds their results when all are done."""
    calls = state.open_turn.calls
    for call in finished:
        if call.finished and call.finished.traces:
            state = _leave_traces(state, call.finished.traces)
    for call in calls:
        if call.finished is None:
            return state
    turn, results = state.open_turn, tuple(call.result for call in calls)
    if steps := state.settings.repeats_max:
        turn = replace(turn, recent=(*turn.recent[1 - steps :], Step(tuple(call.block for call in calls), results)))
    return replace(state, turn=turn, view=state.view.extended(results))


def _leave_traces(state: State, traces: ev.ToolEffects) -> State:
    old = state.workspace
    workspace = replace(
        old,
        files=(old.files + traces.files)[-FILES_REMEMBERED:],
        shell_cwd=traces.shell_cwd or old.shell_cwd,
        todos=traces.todos or old.todos,
    )
    return replace(state, workspace=workspace, notices=state.notices + traces.notices)


@on(ev.ProcessStarted)
def _process_started(state: State, event: ev.ProcessStarted) -> State:
    return replace(state, processes=(*state.processes, event))


@on(ev.ReapRequested)
def _reaping(state: State, event: ev.ReapRequested) -> State:
    return replace(state, reaping=True)


@on(ev.OrphansReaped)
def _reaped(state: State, event: ev.OrphansReaped) -> State:
    return replace(state, reaping=False, orphans=(), notices=state.notices + event.notices)


@on(ev.TaskStarted)
def _task_started(state: State, event: ev.TaskStarted) -> State:
    tasks = (replace(task, phase="running") if task.call.number == event.call else task for task in state.tasks)
    return replace(state, tasks=tuple(tasks))


@on(ev.TaskFinished)
def _task_finished(state: State, event: ev.TaskFinished) -> State:
    task, turn = state.task(event.call), state.turn
    if task is None:
        raise IllegalEvent(f"call {event.call} has no task")
    if turn and task.delegates:  # the model was waiting for this
        turn = replace(turn, answered=False)
    tasks = tuple(other for other in state.tasks if other is not task)
    return replace(_release(state, event.call), tasks=tasks, turn=turn, notices=(*state.notices, event.notice))


@on(ev.SubagentSpent)
def _subagent_spent(state: State, event: ev.SubagentSpent) -> State:
    turn = state.open_turn
    last = next((child for child in turn.children if child.child == event.child), None)
    before, counted = (last.usage, last.subagents + 1) if last else ((), 0)
    children = (*(child for child in turn.children if child is not last), event)
    turn = replace(turn, children=children, crashes=0 if event.usage != before else turn.crashes)
    subagents = state.subagents + event.subagents + 1 - counted
    return replace(state, turn=turn, ledger=add(state.ledger, since(event.usage, before)), subagents=subagents)


@on(ev.ApprovalRequested)
def _approval_requested(state: State, event: ev.ApprovalRequested) -> State:
    return replace(state, approvals=(*state.approvals, Approval(event)))


def _update_approval(state: State, id: str, **changes: object) -> State:
    old = state.approval(id)
    if old is None or old.answer:
        raise IllegalEvent(f"{id} is not waiting for an answer")
    return replace(state, approvals=tuple(replace(a, **changes) if a is old else a for a in state.approvals))


@on(ev.ApproverAsked)
def _approver_asked(state: State, event: ev.ApproverAsked) -> State:
    return wake(_update_approval(state, event.id, approver="asked"))


@on(ev.ApprovalAnswered)
def _approval_answered(state: State, event: ev.ApprovalAnswered) -> State:
    if event.behavior == "defer":
        return _update_approval(state, event.id, approver="deferred")
    state = wake(_update_approval(state, event.id, answer=event))
    if event.result:
        state = replace(state, results=tuple(w for w in state.results if w.resolved.id != event.id))
    return replace(state, turn=replace(state.open_turn, interrupted=True)) if event.interrupt else state
