"""Fitting the context: which layer runs before the next request, cheapest first."""

from turnlog.events import types as ev
from turnlog.events.rules import clearing, history, media, summaries
from turnlog.events.rules.decision import WAIT, Decision, stop
from turnlog.events.state import State

CLEAR_SHARE_OF_WINDOW = 0.6
CROWDED_STEPS_MAX = 3  # steps in a row that each needed a summary: it is gaining no room
SUMMARIES_A_STEP_MAX = 40


def fit(state: State) -> Decision:
    if state.prompt_changed:
        return (history.rewrite(state, "reconfigured", []),)
    if eviction := media.before_request(state):
        return (eviction,)
    settings, size, window = state.settings, state.context_tokens, state.window
    if state.open_turn.tries.must_shrink or size >= settings.compact_at * window:
        return _make_room(state)
    trigger = settings.clear_trigger_tokens
    if trigger and size >= min(trigger, CLEAR_SHARE_OF_WINDOW * window) and not summaries.in_flight(state):
        cleared = clearing.snip_or_clear(state, settings.clear_keep_results)
        if cleared:
            return (cleared,)
    if settings.collapse_at and size >= settings.collapse_at * window:
        return _collapse(state)
    return None


def _collapse(state: State) -> Decision:
    if state.compaction.staged or summaries.in_flight(state) or summaries.switched_off(state):
        return None
    if state.compaction.failed and state.compaction.failed.seq > (state.open_turn.reply or state.open_turn.started).seq:
        return None  # at most one try a step
    upto = summaries.cut(state)
    # Only what the server has cached: it is cheap to read, and no later rule will change it.
    if not 0 < upto <= state.cached or summaries.piece(state, upto) < upto or not _gains_room(state, upto):
        return None
    return summaries.request(state, "collapse", upto)


def _make_room(state: State) -> Decision:
    turn, settings = state.open_turn, state.settings
    if staged := state.compaction.staged:
        return summaries.swap_in(state, staged)
    if summaries.in_flight(state):
        return WAIT
    parts = _fixed_parts(state)
    if (sum(parts.values()) - parts["the summary"]) * state.density >= state.window:
        return _blocked(state)  # nothing that could be dropped would help
    if giants := clearing.drop_giants(state):
        return (giants,)
    if settings.clear_trigger_tokens and (cleared := clearing.snip_or_clear(state, settings.clear_keep_results)):
        return (cleared,)
    if turn.crowded_steps >= CROWDED_STEPS_MAX and not turn.tries.summaries and _fixed(state) > state.estimate / 2:
        return _blocked(state)
    upto = summaries.cut(state)
    desperate = turn.tries.must_shrink or state.context_tokens >= state.window
    if upto and (desperate or _gains_room(state, upto)):
        may_summarise = not summaries.switched_off(state) and turn.tries.summaries < SUMMARIES_A_STEP_MAX
        layer: ev.Rewrite = "reactive" if turn.tries.overflows else "autocompact"
        piece = summaries.piece(state, upto) if may_summarise else 0
        if piece and (asked := summaries.request(state, layer, piece)) is not None:
            return asked
        if desperate and settings.autocompact:
            first_step = next(iter(history.step_starts(list(state.view))[1:]), upto)
            # If only the first step stands in the way of a summary, only that step goes.
            lost = min(first_step, upto) if may_summarise and not piece else upto
            if truncated := clearing.truncate(state, lost) or clearing.truncate(state, upto):
                return (truncated,)
    return _blocked(state) if desperate else None


def _gains_room(state: State, upto: int) -> bool:
    blocks = list(state.view)
    pins = history.pinned(state, blocks)
    spare = (block for block, pin in zip(blocks[:upto], pins, strict=False) if not pin and block.origin != "summary")
    return sum(block.tokens for block in spare) >= 0.1 * state.estimate


def _fixed(state: State) -> int:
    return sum(_fixed_parts(state).values())


def _fixed_parts(state: State) -> dict[str, int]:
    blocks = list(state.view)
    kept = [block for block, pin in zip(blocks, history.pinned(state, blocks), strict=True) if pin]
    return {
        "the system prompt and tools": state.config.tokens,
        "instruction files": sum(block.tokens for block in kept if block.origin == "instructions"),
        "the latest message": sum(block.tokens for block in kept if block.origin == "input"),
        "the summary": sum(block.tokens for block in blocks if block.origin == "summary"),
    }


def _blocked(state: State) -> Decision:
    parts = _fixed_parts(state)
    parts["the conversation"] = state.estimate - sum(parts.values())
    largest = ", ".join(f"{name} {tokens:,}" for name, tokens in sorted(parts.items(), key=lambda p: -p[1]) if tokens)
    said = state.open_turn.tries.overflow
    cause = f"The server refused it ({said.value})" if said else f"It does not fit the {state.window:,}-token window"
    detail = f"The context cannot be made any smaller. {cause}. Estimated tokens: {largest}."
    return (stop("prompt_too_long" if state.open_turn.tries.overflows else "blocking_limit", detail),)
