"""Model requests and what becomes of them."""

from msgspec.structs import replace

from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.errors import IllegalEvent
from turnlog.events.failures import BROKEN_STREAM
from turnlog.events.features import Feature
from turnlog.events.models import ModelLimits
from turnlog.events.state import Attempt, Call, State, Tries, Turn
from turnlog.events.transitions.calls import settle
from turnlog.events.transitions.table import on
from turnlog.events.usage import add

_NO_TRIES = Tries()


def _attempt(state: State, request: int) -> Attempt:
    if attempt := state.attempt(request):
        return attempt
    raise IllegalEvent(f"request {request} is not open")


def _with_blocks(state: State, turn: Turn, blocks: tuple[Block, ...]) -> tuple[tuple[Call, ...], int]:
    calls, count = turn.calls, state.calls
    for block in blocks:
        if block.kind == "tool_use":
            count += 1
            calls = (*calls, Call(count, block))
    return calls, count


def _in_background(state: State, old: Attempt, new: Attempt | None) -> State:
    attempts = (new if attempt is old else attempt for attempt in state.background)
    return replace(state, background=tuple(attempt for attempt in attempts if attempt))


def forget_request(state: State, request: int) -> State:
    return _in_background(state, _attempt(state, request), None)


@on(ev.ModelRequested)
def _requested(state: State, event: ev.ModelRequested) -> State:
    turn = state.open_turn
    if turn.attempt:
        raise IllegalEvent(f"request {turn.attempt.request.request} is still open")
    tries = turn.tries if event.stream else replace(turn.tries, unstreamed=True)
    turn = replace(turn, attempt=Attempt(event), calls=(), tries=tries, wait_until=0.0)
    if state.hooks or state.approvals:  # the last step's verdicts have been used, unless a task still needs them
        hooks = tuple(run for run in state.hooks if run.result is None)
        approvals = tuple(approval for approval in state.approvals if state.task(approval.request.call))
        state = replace(state, hooks=hooks, approvals=approvals)
    return replace(state, turn=turn, requests=event.request)


@on(ev.CompactionRequested, ev.SideRequested)
def _requested_in_background(state: State, event: ev.ModelRequested) -> State:
    material = tuple(found for found in state.material if found.kind != event.reason)
    return replace(state, background=(*state.background, Attempt(event)), material=material, requests=event.request)


@on(ev.BlocksReceived)
def _blocks_received(state: State, event: ev.BlocksReceived) -> State:
    attempt = _attempt(state, event.request)
    grown = replace(attempt, blocks=attempt.blocks + event.blocks)
    turn = state.turn
    if turn is None or turn.attempt is not attempt:
        return _in_background(state, attempt, grown)
    calls, count = _with_blocks(state, turn, event.blocks)
    return replace(state, turn=replace(turn, attempt=grown, calls=calls), calls=count)


@on(ev.ModelResponded)
def _responded(state: State, event: ev.ModelResponded) -> State:
    attempt = _attempt(state, event.request)
    blocks, ledger, turn = attempt.blocks + event.blocks, add(state.ledger, event.usage), state.turn
    if turn is None or turn.attempt is not attempt:
        return _in_background(replace(state, ledger=ledger), attempt, replace(attempt, blocks=blocks, outcome=event))
    calls, count = _with_blocks(state, turn, event.blocks)
    if event.withdrawn:
        blocks = tuple(block for index, block in enumerate(blocks) if index not in event.withdrawn)
        calls = tuple(call for call in calls if call.block in blocks)
    output_tokens = turn.output_tokens
    for usage in event.usage:
        output_tokens += usage.output_tokens
    turn = replace(
        turn,
        attempt=Attempt(attempt.request, blocks, event),
        calls=calls,
        output_tokens=output_tokens,
        model_s=turn.model_s + event.at - attempt.request.at,
    )
    state = replace(state, turn=turn, ledger=ledger, calls=count)
    if event.stop_reason in ev.ORDINARY_STOPS and not turn.stopping:
        return _keep(state, turn, event, blocks)
    return _overflowed(state, 0, 0) if event.stop_reason == "model_context_window_exceeded" else state


def _keep(state: State, turn: Turn, reply: ev.ModelResponded, blocks: tuple[Block, ...]) -> State:
    view, paused = state.view.extended(blocks), reply.stop_reason in ev.PAUSES
    turn = replace(
        turn,
        attempt=None,
        reply=reply,
        answer=turn.answer + blocks if turn.continuing else blocks,
        answered=not (turn.calls or paused),
        continuing=paused,
        steps=turn.steps + 1,
        pauses=turn.pauses + 1 if paused else 0,
        crowded_steps=turn.crowded_steps + 1 if turn.tries.summaries else 0,
        tries=_NO_TRIES,
        crashes=0,
    )
    measured = reply.context_tokens
    estimated = state.config.tokens + view.tokens
    state = replace(state, turn=turn, view=view, cached=state.view.length, measured=measured, estimated=estimated)
    if reply.container:
        state = replace(state, container=reply.container)
    if state.repairs:
        state = replace(state, repairs=0)
    for call in turn.calls:
        if call.finished:  # it started early
            return settle(state, *turn.calls)
    return state


@on(ev.ResponseKept)
def _kept(state: State, event: ev.ResponseKept) -> State:
    attempt, turn = _attempt(state, event.request), state.open_turn
    if event.text_only:
        text = tuple(block for block in attempt.blocks if block.kind == "text")
        return replace(state, view=state.view.extended(text), turn=replace(turn, attempt=None, calls=(), answer=text))
    if not isinstance(attempt.outcome, ev.ModelResponded):
        raise IllegalEvent(f"request {event.request} has no response")
    counters = replace(turn.counters, continuations=turn.counters.continuations + 1)
    return _keep(state, replace(turn, counters=counters), attempt.outcome, attempt.blocks)


@on(ev.ModelFailed)
def _failed(state: State, event: ev.ModelFailed) -> State:
    attempt = _attempt(state, event.request)
    ended = replace(attempt, blocks=attempt.blocks + event.blocks, outcome=event)
    state = replace(state, ledger=add(state.ledger, event.usage))
    limits = state.limits_of(attempt.request.model)
    if event.allowed and event.failure == "too_long":
        state = _learn(state, replace(limits, window=event.allowed))
    elif event.failure == "no_room":
        state = _without(_learn(state, replace(limits, window=event.allowed)), limits.model, "overcommit")
    elif event.allowed and event.failure == "output_cap":
        state = _learn(state, replace(limits, max_output=event.allowed))
    turn = state.turn
    if turn is None or turn.attempt is not attempt:
        return _in_background(state, attempt, ended)
    tries = replace(
        turn.tries,
        overloads=turn.tries.overloads + 1 if event.failure == "overloaded" else 0,
        overflow=event.message if event.failure in ("too_long", "too_large", "no_room") else turn.tries.overflow,
        breaks=turn.tries.breaks + 1 if event.failure in BROKEN_STREAM else 0,
    )
    model_s = turn.model_s + event.at - attempt.request.at
    state = replace(state, turn=replace(turn, attempt=ended, tries=tries, model_s=model_s))
    if event.failure == "too_long" or (event.failure == "too_large" and not state.view.media):
        return _overflowed(state, event.asked, event.allowed)
    if event.failure == "no_room":  # a lower `max_tokens` is tried first, and then a smaller context
        state = replace(state, measured=max(event.asked, state.context_tokens), estimated=state.estimate)
        return _overflowed(state, 0, 0) if turn.tries.overflow else state
    return state


def _overflowed(state: State, asked: int, allowed: int) -> State:
    turn = state.open_turn
    tries = replace(turn.tries, overflows=turn.tries.overflows + 1, must_shrink=True)
    state = replace(state, turn=replace(turn, tries=tries))
    return replace(state, measured=asked, estimated=state.estimate) if asked > allowed else state


def _learn(state: State, limits: ModelLimits) -> State:
    return replace(state, limits=(*(known for known in state.limits if known.model != limits.model), limits))


def _without(state: State, model: str, feature: Feature) -> State:
    return replace(state, rejected=tuple(dict.fromkeys((*state.rejected, (model, feature)))))


@on(ev.FeatureRejected)
def _feature_rejected(state: State, event: ev.FeatureRejected) -> State:
    if event.feature == "container":  # only this one: the next response may bring another
        return replace(state, container=None)
    state = _without(state, event.model, event.feature)
    return replace(state, prompt_changed=True) if event.feature == "eager" else state


@on(ev.ModelDescribed)
def _described(state: State, event: ev.ModelDescribed) -> State:
    return _learn(state, event.limits)


@on(ev.ResponseDiscarded)
def _discarded(state: State, event: ev.ResponseDiscarded) -> State:
    attempt, turn = _attempt(state, event.request), state.turn
    if turn is None or turn.attempt is not attempt:
        return _in_background(state, attempt, None)
    tries = turn.tries if attempt.lost else replace(turn.tries, discards=turn.tries.discards + 1)
    return replace(state, turn=replace(turn, attempt=None, calls=(), tries=tries))


@on(ev.RetryScheduled)
def _retry_scheduled(state: State, event: ev.RetryScheduled) -> State:
    turn = state.open_turn
    tries = replace(turn.tries, retries=turn.tries.retries + 1)
    return replace(state, turn=replace(turn, tries=tries, wait_until=event.at + event.delay_s))


@on(ev.ModelSwitched)
def _switched(state: State, event: ev.ModelSwitched) -> State:
    turn = state.open_turn
    return replace(state, turn=replace(turn, model=event.model, tries=replace(turn.tries, overloads=0)))


@on(ev.OutputLimitRaised)
def _limit_raised(state: State, event: ev.OutputLimitRaised) -> State:
    return replace(state, turn=replace(state.open_turn, max_tokens=event.max_tokens))


@on(ev.ModelPrompted)
def _prompted(state: State, event: ev.ModelPrompted) -> State:
    turn = state.open_turn
    counters = turn.counters
    match event.reason:
        case "invalid_output":
            counters = replace(counters, output_retries=counters.output_retries + 1)
        case "stop_hook":
            counters = replace(counters, stop_blocks=counters.stop_blocks + 1)
        case "token_budget":
            counters = replace(counters, nudged_at=(*counters.nudged_at[-2:], turn.output_tokens))
    turn = replace(turn, counters=counters, answered=False, continuing=event.reason == "cut_off")
    return replace(state, turn=turn, notices=(*state.notices, event.block))


@on(ev.SideFinished)
def _side_finished(state: State, event: ev.SideFinished) -> State:
    return forget_request(state, event.request)
