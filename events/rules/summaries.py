"""Summaries: what to summarise, whether a summary will do, and swapping it in.

Every summary covers a prefix of the view and is *staged* when it arrives. Collapse asks for one ahead of need and
lets the turn go on; autocompact asks when room is needed and waits. A history too long for one request is
summarised a piece at a time, each piece starting with the summary of those before it.
"""

from itertools import accumulate

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import text_block, text_of
from turnlog.events.content import Content, Json
from turnlog.events.failures import TRANSIENT
from turnlog.events.rules import history, hooks, media, requests, responses
from turnlog.events.rules.decision import Decision
from turnlog.events.state import Attempt, State
from turnlog.events.view import Splice

KEPT_SHARE_OF_WINDOW = 0.2  # the newest steps, which stay as they are
KEPT_SHARE_OF_VIEW = 0.3
NEWEST_STEP_SHARE_MAX = 0.5
PIECE_SHARE_OF_WINDOW = 0.85
BREAKER_RESET_S = 1800.0
_OUTAGES = frozenset(
    {"connection", "rate_limit", "overloaded", "spend_limit", "authentication", "billing", "label_budget"}
)
_COMPLETE = ("end_turn", "stop_sequence")
_LAYERS: dict[str, ev.Rewrite] = {"collapse": "collapse", "reactive": "reactive", "manual": "manual"}


def in_flight(state: State) -> bool:
    return any(attempt.request.purpose == "summary" for attempt in state.background)


def switched_off(state: State) -> bool:
    """The circuit breaker. It lets one more try through now and then, since sessions run for weeks."""
    compaction = state.compaction
    tripped = compaction.failures >= state.settings.summary_failures_max
    return not state.settings.autocompact or bool(
        tripped and compaction.failed and state.at < compaction.failed.at + BREAKER_RESET_S
    )


def cut(state: State) -> int:
    """How many blocks could give way to an account of them; 0 if none but those that are pinned."""
    blocks, window = list(state.view), state.window / state.density
    before = [0, *accumulate(block.tokens for block in blocks)]
    pins = history.pinned(state, blocks)
    spare = (i for i, block in enumerate(blocks) if not pins[i] and block.origin not in ("summary", "notice"))
    first_spare = next(spare, None)
    if first_spare is None:
        return 0
    starts = [start for start in history.step_starts(blocks) if start > first_spare]
    kept = min(KEPT_SHARE_OF_WINDOW * window, KEPT_SHARE_OF_VIEW * before[-1])
    for start in starts:
        if before[-1] - before[start] <= kept:
            return start
    if starts and before[-1] - before[starts[-1]] <= NEWEST_STEP_SHARE_MAX * min(window, before[-1] * 1.5):
        return starts[-1]
    return len(blocks)


def piece(state: State, upto: int) -> int:
    """Counts how many of the first `upto` blocks one summary request can hold; 0 if not even one step fits."""
    blocks = list(state.view)[:upto]
    before = [0, *accumulate(100 if block.media else block.tokens for block in blocks)]
    room = PIECE_SHARE_OF_WINDOW * state.window / state.density - state.config.tokens
    if halvings := state.compaction.halvings:
        room = min(room, before[-1]) / 2**halvings
    ends = history.step_starts(blocks)[1:]  # a piece holds at least one whole step
    return max((end for end in (*ends, upto) if before[end] <= room), default=0)


def request(state: State, layer: ev.Rewrite, upto: int, instructions: str = "") -> Decision:
    """Ask for a summary, once the PreCompact hooks allow it. None if they do not."""
    trigger = "manual" if layer == "manual" else "auto"
    payload = {"trigger": trigger, "custom_instructions": instructions}
    verdict = hooks.gate(state, "PreCompact", trigger, state.requests + 1, lambda: payload)
    if isinstance(verdict, tuple):
        return verdict
    if verdict.decision == "block":
        return None
    splices = media.splices(state, lambda index, _: index < upto, prompts.MEDIA_NOT_SUMMARISED)
    unanswered = state.view.unanswered_server_calls() if upto == state.view.length else []
    splices += [Splice(index, index + 1) for index in unanswered]
    splices.sort(key=lambda splice: splice.start)
    kept = len(list(state.view.rewritten([*splices, Splice(upto, state.view.length)]))) if splices else upto
    thinking, effort = requests.reasoning(state)
    return (
        ev.CompactionRequested(
            request=state.requests + 1,
            model=state.model,
            max_tokens=requests.max_tokens(state),
            thinking=thinking,
            effort=effort,
            features=requests.features(state, summary=True),
            upto=kept,
            covers=upto,
            cached=0 if splices else min(upto, state.cached),
            reason=layer,
            splices=tuple(splices),
            extra=(text_block(prompts.summarise(instructions, state.window), "notice"),),
            # Forbidding tools costs the cached prefix, so it waits until a try has failed.
            no_tools=state.compaction.failures > 0 and state.config.definitions is not None,
        ),
    )


def take_in(state: State) -> Decision:
    for attempt in state.background:
        if attempt.request.purpose == "summary" and not attempt.in_flight:
            return _judge(state, attempt)
    return None


def _judge(state: State, attempt: Attempt) -> Decision:
    request, outcome = attempt.request, attempt.outcome
    cancelled = isinstance(outcome, ev.ModelFailed) and outcome.failure == "cancelled"
    if outcome is None or cancelled or attempt.stale:
        reason = "lost" if outcome is None else "cancelled" if cancelled else "stale"
        return (ev.ResponseDiscarded(request=request.request, reason=reason),)
    if isinstance(outcome, ev.ModelFailed):
        return _failed(state, request, outcome)
    text = text_of(attempt.blocks).strip()
    if outcome.stop_reason not in _COMPLETE or not text:
        why = f"it stopped with {outcome.stop_reason}" if outcome.stop_reason not in _COMPLETE else "it was empty"
        too_long = outcome.stop_reason == "model_context_window_exceeded"
        return (ev.SummaryFailed(request=request.request, why=Content.of(why), too_long=too_long),)
    block = text_block(prompts.summary(text, history.can_recall(state)), "summary")
    layer = _LAYERS.get(request.reason, "autocompact")
    return (ev.SummaryStaged(request=request.request, layer=layer, upto=request.covers, block=block),)


def _failed(state: State, request: ev.ModelRequested, outcome: ev.ModelFailed) -> Decision:
    """Handles a failed summary. In an outage the turn waits or ends as for any request, and keeps its history."""
    too_long = outcome.failure in ("too_long", "too_large")
    outage = outcome.failure in _OUTAGES or (state.config.rules_version >= 2 and outcome.failure in TRANSIENT)
    failed = ev.SummaryFailed(request=request.request, why=outcome.message, too_long=too_long, outage=outage)
    if request.reason not in ("autocompact", "reactive") or state.turn is None or state.turn.stopping:
        return (failed,)
    if outage:
        return (
            failed,
            *(responses.retry(state, outcome) if responses.may_pass(outcome) else [responses.give_up(outcome)]),
        )
    return (failed, responses.schedule_retry(state, outcome)) if responses.may_pass(outcome) else (failed,)


def swap_in(state: State, staged: ev.SummaryStaged) -> tuple[ev.Event, ...]:
    trigger = "manual" if staged.layer == "manual" else "auto"

    def payload() -> Json:
        return {"trigger": trigger, "compact_summary": staged.block.text}

    rewritten = history.rewrite(state, staged.layer, [history.replace_head(state, staged.upto, staged.block)])
    restart = hooks.fire(state, "SessionStart", "compact", lambda: {"source": "compact"})
    return (rewritten, *hooks.fire(state, "PostCompact", trigger, payload), *restart)
