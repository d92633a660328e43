"""The last checks before a step, and its request."""

from turnlog.events import types as ev
from turnlog.events.models import FIRST_MAX_TOKENS, nearest_reasoning
from turnlog.events.rules import side_work
from turnlog.events.rules.decision import WAIT, Decision, stop
from turnlog.events.rules.limits import over_budget
from turnlog.events.state import State


def wait(state: State) -> Decision:
    turn = state.open_turn
    if turn.wait_until > state.at:
        return WAIT
    return (ev.TurnUnparked(),) if turn.parked else None


def check_limits(state: State) -> Decision:
    turn, settings = state.open_turn, state.settings
    if settings.max_turns and turn.steps >= settings.max_turns:
        return (stop("max_turns", f"The turn reached its limit of {settings.max_turns} steps (max_turns)."),)
    if turn.pauses > settings.pauses_max:
        return (stop("pause_limit", f"The server paused the response {turn.pauses} times in a row.", "pause_turn"),)
    stopping = over_budget(state)
    return (stopping,) if stopping else None


def max_tokens(state: State) -> int:
    """A limit that the user gave is sent as it is, until the server has said that it is too high."""
    settings, model = state.settings, state.model
    wanted = (state.turn and state.turn.max_tokens) or settings.max_tokens
    if not wanted:
        wanted = FIRST_MAX_TOKENS + (settings.thinking if isinstance(settings.thinking, int) else 0)
    elif not any(limits.model == model for limits in state.limits):
        return wanted
    return min(wanted, state.limits_of(model).max_output)


def reasoning(state: State) -> tuple[str | int | None, str | None]:
    settings = state.settings
    thinking = settings.thinking or ("adaptive" if settings.thinking_display else None)
    return nearest_reasoning(state.model, thinking, settings.effort)


def send(state: State) -> Decision:
    turn, settings = state.open_turn, state.settings
    tries, rewritten = turn.tries, turn.counters.tokens_rewritten
    last_try = tries.breaks > 1 and tries.retries >= settings.retries_max
    thinking, effort = reasoning(state)
    request = ev.ModelRequested(
        request=state.requests + 1,
        model=state.model,
        max_tokens=max_tokens(state),
        thinking=thinking,
        effort=effort,
        upto=state.view.length,
        cached=state.cached,
        stream=tries.unstreamed or not (last_try or tries.breaks >= settings.breaks_before_unstreamed),
        budget_left=max(0, settings.task_budget - rewritten) if settings.task_budget and rewritten else None,
    )
    return (request, *side_work.after_batch(state)) if settings.side_work else (request,)
