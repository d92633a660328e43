"""Input, from its receipt to its delivery, and the turn that it starts."""

from msgspec.structs import replace

from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.errors import IllegalEvent
from turnlog.events.state import Queued, State, Turn
from turnlog.events.transitions.doubts import end_doubts
from turnlog.events.transitions.table import on


def _queued(state: State, input: int) -> Queued:
    for queued in state.queue:
        if queued.received.seq == input:
            return queued
    raise IllegalEvent(f"input {input} is not waiting")


def _requeue(state: State, old: Queued, new: Queued | None) -> State:
    queue = (new if queued is old else queued for queued in state.queue)
    return replace(state, queue=tuple(queued for queued in queue if queued))


def _append(state: State, blocks: tuple[Block, ...]) -> State:
    """User-side blocks join the view, and the model owes them an answer."""
    workspace = state.workspace
    if newer := {block.id: block for block in blocks if block.origin == "instructions"}:
        instructions = {block.id: block for block in workspace.instructions} | newer
        workspace = replace(workspace, instructions=tuple(instructions.values()))
    turn = replace(state.open_turn, answered=False)
    return replace(state, view=state.view.extended(blocks), workspace=workspace, turn=turn)


@on(ev.InputReceived)
def _received(state: State, event: ev.InputReceived) -> State:
    if event.key:
        state = replace(state, keys=state.keys.adding(event.key, event.seq))
    return replace(state, queue=(*state.queue, Queued(event)))


@on(ev.PreparationRequested)
def _preparing(state: State, event: ev.PreparationRequested) -> State:
    queued = _queued(state, event.input)
    return _requeue(state, queued, replace(queued, preparing=True, preparations=queued.preparations + 1))


@on(ev.InputPrepared)
def _prepared(state: State, event: ev.InputPrepared) -> State:
    queued = _queued(state, event.input)
    return release_processes(_requeue(state, queued, Queued(queued.received, prepared=event)))


@on(ev.InputDelivered)
def _delivered(state: State, event: ev.InputDelivered) -> State:
    queued = _queued(state, event.input)
    blocks = (replace(block, id=str(event.input)) for block in queued.blocks)
    state = _append(_requeue(state, queued, None), (*event.lead, *blocks))
    turn = state.open_turn
    if prepared := queued.prepared:
        turn = replace(turn, model=prepared.model or turn.model, allow=prepared.allow or turn.allow)
        turn = replace(turn, deny=(*turn.deny, prepared.deny)) if prepared.deny else turn
    return replace(state, turn=replace(turn, inputs=(*turn.inputs, event.input), recent=()))


@on(ev.InputReturned)
def _returned(state: State, event: ev.InputReturned) -> State:
    return _requeue(state, _queued(state, event.input), None)


@on(ev.NoticesQueued)
def _notices_queued(state: State, event: ev.NoticesQueued) -> State:
    return replace(state, notices=state.notices + event.blocks)


@on(ev.NoticesDelivered)
def _notices_delivered(state: State, event: ev.NoticesDelivered) -> State:
    # Calls that ran side by side may each have found the same instruction file.
    once = {block.id if block.origin == "instructions" else index: block for index, block in enumerate(state.notices)}
    state = end_doubts(state, [doubt.key for doubt in state.doubts if doubt.settled])
    return replace(_append(state, tuple(once.values())), notices=())


@on(ev.TurnStarted)
def _turn_started(state: State, event: ev.TurnStarted) -> State:
    if state.turn:
        raise IllegalEvent(f"turn {state.turn.started.turn} is still open")
    compaction = replace(state.compaction, failed=None) if event.command else state.compaction
    turn = Turn(event, state.ledger, input=replace(_queued(state, event.input).received, blocks=()))
    return replace(state, turn=turn, turns=event.turn, forked=False, compaction=compaction)


@on(ev.TurnTraced)
def _traced(state: State, event: ev.TurnTraced) -> State:
    return replace(state, turn=replace(state.open_turn, traceparent=event.traceparent))


@on(ev.InterruptRequested)
def _interrupted(state: State, event: ev.InterruptRequested) -> State:
    return replace(state, turn=replace(state.open_turn, interrupted=True, parked=None))


@on(ev.TurnStopping)
def _stopping(state: State, event: ev.TurnStopping) -> State:
    return replace(state, turn=replace(state.open_turn, stopping=event, parked=None, wait_until=0.0))


@on(ev.TurnParked)
def _parked(state: State, event: ev.TurnParked) -> State:
    turn = state.open_turn
    return replace(state, turn=replace(turn, parked=event, wait_until=event.until or turn.wait_until))


@on(ev.TurnUnparked)
def _unparked(state: State, event: ev.TurnUnparked) -> State:
    return replace(state, turn=replace(state.open_turn, parked=None, crashes=0, wait_until=0.0))


@on(ev.TurnEnded)
def _turn_ended(state: State, event: ev.TurnEnded) -> State:
    turn = state.open_turn
    if turn.attempt or turn.has_open_calls:
        raise IllegalEvent("the turn has a request or a call without an outcome")
    queue = (queued for queued in state.queue if queued.received.seq != turn.started.input)
    state = replace(
        state,
        turn=None,
        last=event,
        queue=tuple(replace(queued, preparing=False) for queued in queue),
        approvals=(),
        hooks=tuple(run for run in state.hooks if not run.request.awaited),
    )
    return release_processes(state)


def release_processes(state: State) -> State:
    """Forget the processes of hooks and inline commands that have ended."""
    if not state.processes:
        return state
    owners = state.process_owners
    return replace(state, processes=tuple(p for p in state.processes if not p.owner or p.owner in owners))
