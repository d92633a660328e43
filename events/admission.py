"""What may enter the log from outside. Users and actors race with the session, so their events can be stale."""

from collections.abc import Sequence

from msgspec.structs import replace

from turnlog.events import types as ev
from turnlog.events.errors import Refused
from turnlog.events.rules import deferrals, doubts, timers
from turnlog.events.settings import Settings
from turnlog.events.state import State

RESPONSES = (ev.BlocksReceived, ev.ModelResponded, ev.ModelFailed)
BLOCK_BYTES = 256  # what a block counts for in a queue besides its content, since small ones cost memory too
_UNFINISHED = ("running", "reconciling")


def admit(state: State, event: ev.Event) -> ev.Event | None:
    """The event to log, or None if it no longer means anything. Raises `Refused` where a user must be told."""
    if isinstance(event, RESPONSES):
        attempt = state.attempt(event.request)
        return event if attempt and attempt.in_flight else None
    turn = state.turn
    match event:
        case ev.ToolFinished():
            if _phase(state, event.call) in _UNFINISHED:
                return event
            late = ev.LateResult(call=event.call, tool=event.tool, outcome=event.outcome, result=event.result)
            return doubts.with_notice(state, late)
        case ev.LateResult():
            return doubts.as_early_result(state, event) or doubts.with_notice(state, event)
        case ev.CallChecked():
            wanted = _phase(state, event.call) == "checking"
        case ev.SideRequested():
            wanted = _phase(state, event.call) == "running" and not state.open_turn.stopping
            event = replace(event, request=state.requests + 1)
        case ev.CallDeferred():
            wanted = _phase(state, event.call) in ("running", "reconciling")
        case ev.CallResolved():
            return deferrals.admit_result(state, event)
        case ev.ScheduleSet():
            wanted = timers.admit_schedule(state, event)
        case ev.ScheduleCancelled():
            wanted = state.schedule(event.name) is not None
        case ev.RunStarted():
            wanted = (schedule := state.schedule(event.name)) is not None and schedule.starting == "requested"
        case ev.WritePlanned():
            wanted = _phase(state, event.call) == "running"
        case ev.CallReopened():
            wanted = _phase(state, event.call) == "reconciling"
        case ev.ProcessStarted():
            wanted = event.owner in state.process_owners if event.owner else _is_working(state, event.call)
        case ev.HookRequested(held=ev.ToolFinished() as held) if _phase(state, held.call) not in _UNFINISHED:
            return event if state.result_for(held.result.id) else admit(state, held)  # a late result is wanted still
        case ev.ApprovalRequested():
            wanted = _is_working(state, event.call) and state.approval_for(event.call, event.source) is None
            event = replace(event, id=state.unused_approval_id(event.id, event.kind))
        case ev.TaskFinished() | ev.TaskStopRequested():
            wanted = (task := state.task(event.call)) is not None and task.phase == "running"
        case ev.HookFinished():
            wanted = any(run.request.seq == event.request and not run.result for run in state.hooks)
        case ev.InputReturned():  # its sender may take it back until a turn has taken it up
            waiting = (queued.received.seq for queued in state.queue if queued.received.when == "next")
            wanted = event.input in waiting and not (turn and turn.started.input == event.input)
        case ev.InputPrepared():
            wanted = any(queued.received.seq == event.input and queued.preparing for queued in state.queue)
        case ev.InputReceived():
            wanted = not state.keys.input_of(event.key)
            if wanted and state.queue:
                inputs = [queued.received for queued in state.queue]
                check_room(state.settings, inputs, event, counts_bytes=state.config.rules_version >= 2)
        case ev.ApprovalAnswered():
            _check_waiting(state, event)
            wanted = True
        case ev.MessagesSeeded():
            if state.view.length or state.turns or state.queue:
                raise Refused(f"session {state.session} has begun, so it cannot start from given messages")
            wanted = True
        case ev.InterruptRequested():
            wanted = turn is not None and event.turn in (0, turn.started.turn) and not turn.interrupted
        case ev.TurnStopping():
            wanted = turn is not None and turn.stopping is None
        case ev.TurnTraced():
            wanted = turn is not None and turn.started.turn == event.turn
        case ev.TurnParked():  # a subagent has met a budget
            stays = turn and turn.parked and turn.parked.reason in ("budget", "crash_loop")
            wanted = turn is not None and not (stays or turn.stopping or turn.interrupted)
        case ev.TurnUnparked():
            wanted = turn is not None and turn.parked is not None and turn.parked.reason not in ev.ANSWERABLE
        case ev.TimePassed():
            wanted = state.deadline is not None
        case ev.SubagentSpent():
            wanted = turn is not None
        case ev.WorkLost():
            wanted = state.in_flight or (event.cause == "takeover" and _has_lost_work(state))
        case ev.Configured():
            wanted = event.config != state.logged_config
        case _:
            wanted = True
    return event if wanted else None


def check_room(
    settings: Settings, waiting: Sequence[ev.InputReceived], new: ev.InputReceived, *, counts_bytes: bool = True
) -> None:
    """Raises `Refused` if the queue is full. An empty one takes any input, so that none waits for room for ever."""
    if len(waiting) >= settings.queued_inputs_max:
        raise Refused(f"{len(waiting)} inputs are waiting already, which is the limit (queued_inputs_max)")
    if waiting and counts_bytes:
        size = sum(block.content.size + BLOCK_BYTES for received in (*waiting, new) for block in received.blocks)
        if size > (limit := settings.queued_bytes_max):
            raise Refused(f"{size:,} bytes of input would be waiting, and the limit is {limit:,} (queued_bytes_max)")


def _check_waiting(state: State, answer: ev.ApprovalAnswered) -> None:
    request = next((request for request in state.pending if request.id == answer.id), None)
    if request is None:
        raise Refused(f"session {state.session} has no call {answer.id} that is waiting for an answer")
    if request.kind == "result" and answer.behavior == "allow" and answer.result is None:
        raise Refused(f"call {answer.id} waits for its result, not for approval: resolve it")
    if 0 < state.expiry(request) <= (answer.at or state.at):
        raise Refused(f"the time for answering {answer.id} has run out")


def _phase(state: State, number: int) -> str:
    call = state.call(number)
    return call.phase if call else ""


def _is_working(state: State, number: int) -> bool:
    task = state.task(number)
    return (task.phase if task else _phase(state, number)) == "running"


def _has_lost_work(state: State) -> bool:
    return any(call.phase == "lost" for call in (state.turn.calls if state.turn else ()))
