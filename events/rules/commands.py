"""Local slash commands. Each takes its place in the queue and has a result, but the model never sees it."""

import re
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from turnlog.events import types as ev
from turnlog.events.content import Content
from turnlog.events.models import MODEL_NAME, model_id
from turnlog.events.permissions import policy_of
from turnlog.events.rules import clearing, history, hooks, summaries
from turnlog.events.rules.decision import WAIT, Decision, stop
from turnlog.events.rules.turn_end import end_turn
from turnlog.events.state import State
from turnlog.events.usage import total
from turnlog.events.view import Splice

HELP = {
    "clear": "Start afresh. The log keeps everything",
    "compact": "Summarise the conversation; words after it steer the summary",
    "context": "Show what fills the context window",
    "cost": "Show tokens and cost by model",
    "help": "List the commands",
    "model": "Show the model, or switch to the one named",
}
_COMMAND = re.compile(rf"\s*/({'|'.join(HELP)})(?:\s+(.*))?", re.DOTALL)


def parse(received: ev.InputReceived) -> tuple[str, str]:
    """The command and the words after it; empty if the input is not one."""
    found = _COMMAND.fullmatch("\n\n".join(block.text for block in received.blocks)) if received.typed else None
    return (found[1], (found[2] or "").strip()) if found else ("", "")


def run(state: State) -> Decision:
    started = state.open_turn.started
    if not started.command:
        return None
    received = next(queued.received for queued in state.queue if queued.received.seq == started.input)
    return _RUN[started.command](state, parse(received)[1])


def _say(state: State, text: str) -> tuple[ev.Event, ...]:
    return (end_turn(state, "completed", Content.of(text)),)


def _clear(state: State, _words: str) -> Decision:
    if summaries.in_flight(state):
        return WAIT
    cleared = history.rewrite(state, "clear", [Splice(0, state.view.length)])
    opening = hooks.fire(state, "SessionStart", "clear", lambda: {"source": "clear"})
    return (cleared, *_say(state, "Cleared the conversation."), *opening)


def _compact(state: State, instructions: str) -> Decision:
    turn, compaction = state.open_turn, state.compaction
    if summaries.in_flight(state):
        return WAIT
    if compaction.staged and compaction.staged.layer == "manual":
        return summaries.swap_in(state, compaction.staged)
    if state.prompt_changed:
        return (history.rewrite(state, "reconfigured", []),)
    if not any(block.origin in ("model", "result") for block in state.view):
        done = f"Compacted the conversation to about {state.context_tokens:,} tokens."
        return _say(state, done if turn.tries.summaries else "There is nothing to compact.")
    failed = compaction.failed
    if failed and not (failed.too_long and compaction.failures < state.settings.summary_failures_max):
        return (stop("compaction_failed", f"The summary failed, and replaced nothing: {failed.why.value}"),)
    if piece := summaries.piece(state, state.view.length):
        asked = summaries.request(state, "manual", piece, instructions)
        return asked if asked is not None else (stop("compaction_failed", "A PreCompact hook blocked the summary."),)
    cleared = clearing.snip_or_clear(state, keep=0)
    return (cleared or stop("compaction_failed", "The oldest step alone is too long to summarise."),)


def _context(state: State, _words: str) -> Decision:
    tokens = Counter({"system prompt and tools": state.config.tokens})
    names = {"input": "your messages", "model": "responses", "result": "tool results", "notice": "notices"}
    for block in state.view:
        tokens[names.get(block.origin, block.origin)] += block.tokens
    size, window = state.context_tokens, state.window
    scale = size / max(state.estimate, 1)
    rows = (f"  {name}: about {round(count * scale):,}" for name, count in tokens.most_common() if count)
    return _say(state, "\n".join([f"Context: {size:,} of {window:,} tokens ({size / window:.0%})", *rows]))


def _cost(state: State, _words: str) -> Decision:
    def dollars(cost: float | None) -> str:
        return "unknown" if cost is None else f"${cost:.4f}"

    rows = (
        f"  {usage.model}: {dollars(usage.cost_usd)} ({usage.input_tokens:,} in, {usage.output_tokens:,} out, "
        f"{usage.cache_read_tokens:,} cache read, {usage.cache_write_tokens:,} cache write)"
        for usage in state.ledger
    )
    incomplete = total(state.ledger).incomplete
    caveat = f", and {incomplete} responses that ended before reporting their usage" if incomplete else ""
    return _say(state, "\n".join([f"Total cost: {dollars(state.cost_usd)}{caveat}", *rows]))


def available(state: State) -> dict[str, str]:
    """The built-in commands and the session's own, each with what it does."""
    return HELP | (state.config.commands.value if state.config.commands else {})


def _help(state: State, _words: str) -> Decision:
    return _say(state, "\n".join(f"/{name}  {text}" for name, text in sorted(available(state).items())))


def _model(state: State, name: str) -> Decision:
    if not name:
        return _say(state, f"Model: {state.model}")
    if not MODEL_NAME.fullmatch(name):
        return (stop("prompt_blocked", "/model takes the name of one model."),)
    config, written = state.config, name
    name = model_id(written, dict(config.settings.model_aliases), planning=policy_of(config.policy).mode == "plan")
    lasting = written if written.lower() == "opusplan" else name  # that one goes on following the mode
    overrides = Content.of((config.overrides.value if config.overrides else {}) | {"model": lasting})
    config = replace(config, settings=replace(config.settings, model=name), overrides=overrides)
    return (ev.Configured(config=config, by="/model"), *_say(state, f"Model: {name}"))


_RUN: dict[str, Callable[[State, str], Decision]] = {
    "clear": _clear,
    "compact": _compact,
    "context": _context,
    "cost": _cost,
    "help": _help,
    "model": _model,
}
