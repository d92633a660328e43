"""The last checks before a step, and its request."""

from turnlog.events import types as ev
from turnlog.events.features import Feature, takes
from turnlog.events.models import FIRST_MAX_TOKENS, nearest_reasoning
from turnlog.events.rules import side_work
from turnlog.events.rules.decision import WAIT, Decision, stop
from turnlog.events.rules.limits import over_budget
from turnlog.events.state import State

THINKING_TOKENS_MIN = 1024
THINKING_SHARE = 0.75  # of `max_tokens`, for a budget that would leave no room for the answer
ESTIMATE_MARGIN = 1.05
OUTPUT_SHARE_OF_WINDOW_MIN = 0.1


def wait(state: State) -> Decision:
    turn = state.open_turn
    if turn.wait_until > state.at:
        return WAIT
    return (ev.TurnUnparked(),) if turn.parked else None


def wait_for_budget(state: State) -> Decision:
    """Holds the whole turn, and not only its next request: a subagent can meet a budget while other calls wait."""
    parked = state.open_turn.parked
    return wait(state) if parked and parked.reason == "budget" else None


def check_limits(state: State) -> Decision:
    turn, settings = state.open_turn, state.settings
    if settings.max_turns and turn.steps >= settings.max_turns:
        return (stop("max_turns", f"The turn reached its limit of {settings.max_turns} steps (max_turns)."),)
    if turn.pauses > settings.pauses_max:
        return (stop("pause_limit", f"The server paused the response {turn.pauses} times in a row.", "pause_turn"),)
    stopping = over_budget(state)
    return (stopping,) if stopping else None


def max_tokens(state: State) -> int:
    """Chooses the output limit. The user's is sent as it is, until the server has said that it is too high."""
    settings, model = state.settings, state.model
    raised = state.turn.max_tokens if state.turn else 0
    if raised and state.config.rules_version >= 2:  # it may have been raised for another model
        return min(raised, output_ceiling(state))
    wanted = raised or settings.max_tokens
    if not wanted:
        wanted = FIRST_MAX_TOKENS + (settings.thinking if isinstance(settings.thinking, int) else 0)
    elif not any(limits.model == model for limits in state.limits):
        return wanted
    return min(wanted, output_ceiling(state))


def output_ceiling(state: State) -> int:
    """The highest `max_tokens` that the server takes now. Some count it against the context window."""
    limits = state.limits_of(state.model)
    if (state.model, "overcommit") not in state.rejected:
        return limits.max_output
    room = limits.window - state.context_tokens * ESTIMATE_MARGIN
    return min(limits.max_output, int(max(room, OUTPUT_SHARE_OF_WINDOW_MIN * limits.window, 1)))


def reasoning(state: State) -> tuple[str | int | None, str | None]:
    """The thinking and effort settings, as near as the model and `max_tokens` allow."""
    settings = state.settings
    shown = settings.thinking_display and (settings.thinking_display != "updates" or _may_send(state, "updates"))
    wanted = settings.thinking or ("adaptive" if shown else None)
    thinking, effort = nearest_reasoning(state.model_read_as(state.model), wanted, settings.effort)
    if isinstance(thinking, int) and state.config.rules_version >= 2 and thinking >= (limit := max_tokens(state)):
        thinking = max(int(limit * THINKING_SHARE), THINKING_TOKENS_MIN) if limit > THINKING_TOKENS_MIN else None
    return thinking, effort


def features(state: State, *, summary: bool = False) -> tuple[Feature, ...]:
    """The optional parts of the next request: those that are wanted, and that its model takes."""
    config, settings = state.config, state.settings
    if config.rules_version < 2:
        return ()
    wanted: dict[Feature, object] = {
        "eager": config.definitions,
        "defer": config.deferred,
        "speed": settings.fast,
        "task_budget": settings.task_budget,
        "updates": settings.thinking_display == "updates",
        "format": config.output_format and not summary,
        "container": state.container and not summary,
    }
    return tuple(feature for feature, value in wanted.items() if value and _may_send(state, feature))


def _may_send(state: State, feature: Feature) -> bool:
    if feature == "eager":  # it is part of the tools, which must stay the same when the model changes
        return all(rejected != feature for _, rejected in state.rejected)
    return takes(state.model_read_as(state.model), feature) and (state.model, feature) not in state.rejected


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
        features=features(state),
    )
    return (request, *side_work.after_batch(state)) if settings.side_work else (request,)
