"""What follows from a request that did not simply succeed: every retry, repair and second chance."""

from turnlog.events import features, prompts
from turnlog.events import types as ev
from turnlog.events.blocks import notice
from turnlog.events.content import Content
from turnlog.events.failures import TRANSIENT
from turnlog.events.rules import calls, media, refusals, repair, requests
from turnlog.events.rules.decision import WAIT, Decision, Events, stop
from turnlog.events.state import Attempt, State

OVERFLOWS_MAX = 3  # one for a staged summary, one for clearing results, one for a fresh summary
RETRIES_WITH_CONTAINER = 2  # the API answers a container that it has lost with a plain 500


def handle(state: State) -> Decision:
    attempt = state.open_turn.attempt
    if attempt is None:
        return None
    if attempt.lost:
        events: Events = (discard(state, attempt, "lost"),)
    elif attempt.outcome is None:
        return calls.start_early(state) or WAIT
    elif isinstance(attempt.outcome, ev.ModelFailed):
        events = (discard(state, attempt, attempt.outcome.failure), *_recover(state, attempt, attempt.outcome))
    else:
        events = _stopped_short(state, attempt, attempt.outcome)
    first, *rest = events
    return (first, *_remote_calls(state, attempt), *rest) if isinstance(first, ev.ResponseDiscarded) else events


def _remote_calls(state: State, attempt: Attempt) -> Events:
    """Tells the model of the MCP calls that the API made for a discarded response. They have run all the same."""
    made = [block for block in attempt.blocks if block.kind == "mcp_tool_use"]
    if not made or state.config.rules_version < 2:
        return ()
    listed = [prompts.retold_call(block.name, block.content.value["input"]) for block in made]
    return (ev.NoticesQueued(blocks=(notice(prompts.response_discarded(listed)),)),)


def discard(state: State, attempt: Attempt, reason: str) -> ev.ResponseDiscarded:
    working = tuple(call.number for call in state.open_turn.calls if call.phase in ("checking", "running"))
    return ev.ResponseDiscarded(request=attempt.request.request, reason=reason, calls=working)


def _stopped_short(state: State, attempt: Attempt, reply: ev.ModelResponded) -> Events:
    reason = reply.stop_reason
    discarded = discard(state, attempt, reason)
    match reason:
        case "max_tokens" | "server_timeout":
            return _cut_off(state, attempt, discarded)
        case "model_context_window_exceeded" if _can_shrink(state):
            return (discarded,)
        case "model_context_window_exceeded":
            return (discarded, stop("prompt_too_long", "The response ran past the end of the context window.", reason))
        case "schema_enforcement_failed" if state.open_turn.tries.discards < state.settings.output_retries_max:
            return (discarded,)
        case "refusal" if state.config.rules_version >= 2 and (model := _next_model(state)):
            return (discarded, ev.ModelSwitched(model=model, reason="refusal"))
        case "refusal":
            return (discarded, *refusals.end_turn(state, reply))
    return (discarded, stop("model_error", f"The model stopped with the reason {reason!r}.", reason))


def _cut_off(state: State, attempt: Attempt, discarded: ev.ResponseDiscarded) -> Events:
    turn, settings, request = state.open_turn, state.settings, attempt.request
    shares_window = (request.model, "overcommit") in state.rejected
    ceiling = requests.output_ceiling(state) if shares_window else state.limits_of(request.model).max_output
    if discarded.reason == "max_tokens" and settings.max_tokens is None and request.max_tokens < ceiling:
        return (discarded, ev.OutputLimitRaised(max_tokens=ceiling))
    events: list[ev.Event] = [ev.ResponseKept(request=request.request)]
    last = turn.calls[-1] if turn.calls else None
    if last and last.block == attempt.blocks[-1] and last.started is None:  # even if its input happens to parse
        events.append(calls.finish(last, "cut", prompts.CALL_CUT_OFF))
    if turn.counters.continuations >= settings.continuations_max:
        detail = f"The response was cut off at {request.max_tokens} tokens, {settings.continuations_max + 1} times."
        events.append(stop("max_output_tokens", detail, discarded.reason))
    elif last is None:
        events.append(ev.ModelPrompted(reason="cut_off", block=notice(prompts.CONTINUE)))
    return tuple(events)


def _can_shrink(state: State) -> bool:
    tries = state.open_turn.tries
    return tries.overflows <= OVERFLOWS_MAX and not (tries.overflows > 1 and tries.summarised_afresh)


def _recover(state: State, attempt: Attempt, failed: ev.ModelFailed) -> Events:
    """What to log after the tombstone. Nothing at all means that the request is made again."""
    turn = state.open_turn
    if feature := _rejected_feature(state, attempt.request, failed):
        rejected = ev.FeatureRejected(model=attempt.request.model, feature=feature)
        stranded = feature == "container" and state.view.unanswered_server_calls()  # its code cannot be resumed
        return (rejected, repair.repair(state)) if stranded else (rejected,)
    if may_pass(failed):
        return retry(state, failed)
    match failed.failure:
        case "too_large" | "media" if eviction := media.after_refusal(state, failed):
            return (eviction,)
        case "too_long" | "too_large" | "no_room":
            return () if _can_shrink(state) else (give_up(failed, "prompt_too_long"),)
        case "history" | "media" if not turn.tries.repairs:
            return (repair.repair(state),)
        case "output_cap" if 0 < failed.allowed < attempt.request.max_tokens:
            return ()
    return (give_up(failed, "budget_exhausted" if failed.failure == "budget" else "api_error"),)


def _rejected_feature(state: State, request: ev.ModelRequested, failed: ev.ModelFailed) -> features.Feature | None:
    """The optional part of the request that this server will not take. Platforms and gateways differ in these."""
    if failed.failure in ("invalid", "forbidden", "not_found", "history", "media"):
        return features.rejected(request.features, failed.message.value)
    persists = failed.status == 500 and state.open_turn.tries.retries >= RETRIES_WITH_CONTAINER
    if persists and "container" in request.features and not state.view.unanswered_server_calls():
        return "container"
    return None


def may_pass(failed: ev.ModelFailed) -> bool:
    if failed.failure == "label_budget":
        return True
    return failed.failure in TRANSIENT if failed.should_retry is None else failed.should_retry


def retry(state: State, failed: ev.ModelFailed) -> Events:
    turn, settings = state.open_turn, state.settings
    if failed.failure == "label_budget":
        return (ev.TurnParked(reason="budget", until=failed.at + failed.retry_after_s),)
    if turn.tries.overloads >= settings.overloads_before_fallback and (model := _next_model(state)):
        return (ev.ModelSwitched(model=model),)
    if failed.retry_after_s > settings.retry_after_max_s:
        if settings.park_on_rate_limit:
            return (ev.TurnParked(reason="rate_limit", until=failed.at + failed.retry_after_s),)
        return (give_up(failed),)
    if turn.tries.retries >= settings.retries_max:
        return (give_up(failed, tried=turn.tries.retries + 1),)
    return (schedule_retry(state, failed),)


def schedule_retry(state: State, failed: ev.ModelFailed) -> ev.RetryScheduled:
    settings, retries = state.settings, state.open_turn.tries.retries
    backoff = min(settings.retry_base_s * 2 ** min(retries, 30), settings.retry_cap_s)
    asked = min(failed.retry_after_s, settings.retry_after_max_s)
    # Jitter only lengthens a wait that the server asked for, and by little.
    delay = asked + failed.jitter * min(asked / 4, 1.0) if asked else backoff * (1 - failed.jitter / 4)
    return ev.RetryScheduled(
        attempt=retries + 1,
        attempts_max=settings.retries_max,
        delay_s=delay,
        failure=failed.failure,
        status=failed.status,
    )


def _next_model(state: State) -> str:
    models = list(dict.fromkeys((state.settings.model, *state.settings.fallback_models)))
    later = models[models.index(state.model) + 1 :] if state.model in models else []
    return later[0] if later else ""


def give_up(failed: ev.ModelFailed, reason: ev.Reason = "api_error", tried: int = 1) -> ev.TurnStopping:
    retry_at = failed.at + failed.retry_after_s if failed.retry_after_s else 0.0
    detail = prompts.failure(failed.failure, failed.status, failed.message.value, tried, retry_at)
    return ev.TurnStopping(
        reason=reason, detail=Content.of(detail), failure=failed.failure, status=failed.status, retry_at=retry_at
    )
