"""Last changes to a step's results before the model first sees them: a hook's rewrite, and the result budget."""

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import BYTES_PER_TOKEN, Block, is_media, parts_of, result_block
from turnlog.events.rules import history, hooks
from turnlog.events.rules.decision import Decision
from turnlog.events.state import Call, State

_RESULT_SHARE_OF_WINDOW = 0.2
_BATCH_SHARE_OF_WINDOW = 0.35
_PREVIEW_CHARS_MIN = 200


def replace(state: State) -> Decision:
    step = state.open_turn.calls
    if not step:
        return None
    if (state.hooks or state.config.hooks) and (rewritten := tuple(_rewrites(state, step))):
        return (ev.ResultsReplaced(reason="hook", results=rewritten),)
    if previews := _over_budget(state, step):
        return (ev.ResultsReplaced(reason="budget", results=previews),)
    return None


def result_chars_max(state: State, tool: str) -> int:
    spec = state.config.tool(tool)
    limit = (spec and spec.result_chars_max) or state.settings.result_chars_max
    return min(limit, int(state.window * BYTES_PER_TOKEN * _RESULT_SHARE_OF_WINDOW))


def _rewrites(state: State, step: tuple[Call, ...]) -> list[tuple[int, Block]]:
    found = []
    for call in step:
        if call.finished is None or call.finished.outcome != "ok" or call.replaced_by:
            continue
        run = hooks.run_of(state, "PostToolUse", call.number)
        if run and run.request.held:  # its hooks ran before the result was logged
            continue
        verdict = run.result if run else None
        if _unvetted(state, call, verdict):
            found.append((call.number, _like(call.result, prompts.RESULT_WITHHELD)))
        elif verdict and verdict.updated:
            found.append((call.number, _like(call.result, verdict.updated.value)))
    return found


def _unvetted(state: State, call: Call, verdict: ev.HookFinished | None) -> bool:
    """Whether a hook failed or was cut short, which may have been about to take a secret out of the result."""
    if verdict is None:
        return bool(hooks.matching(state, "PostToolUse", call.block.name))
    return verdict.decision == "block" or (verdict.failed and state.open_turn.stopping is not None)


def _over_budget(state: State, step: tuple[Call, ...]) -> tuple[tuple[int, Block], ...]:
    batch_max = min(state.settings.batch_chars_max, int(state.window * BYTES_PER_TOKEN * _BATCH_SHARE_OF_WINDOW))
    total, fits = 0, True
    for call in step:
        if call.replaced_by == "budget":
            return ()
        size = call.result.content.size  # bytes, so never fewer than its characters
        total, fits = total + size, fits and size <= result_chars_max(state, call.block.name)
    if fits and total <= batch_max:
        return ()
    texts = {call.number: call.result.text for call in step}
    previews, room = [], batch_max
    # Smallest first, so that what the short ones leave unused goes to the long ones.
    for done, call in enumerate(sorted(step, key=lambda call: len(texts[call.number]))):
        text = texts[call.number]
        limit = max(_PREVIEW_CHARS_MIN, min(result_chars_max(state, call.block.name), room // (len(step) - done)))
        room -= min(len(text), limit)
        if len(text) > limit:
            previews.append((call.number, _preview(state, call.result, text, limit)))
    return tuple(previews)


def _preview(state: State, result: Block, text: str, limit: int) -> Block:
    gap = prompts.result_cut(len(text), history.recall_from(state, result))
    keep = max(limit - len(gap), _PREVIEW_CHARS_MIN // 2)
    preview = text[: keep - keep // 4] + gap + text[len(text) - keep // 4 :]
    others = [part for part in parts_of(result.content.value) if is_media(part)]
    return _like(result, [{"type": "text", "text": preview}, *others] if others else preview)


def _like(result: Block, output: str | list[dict[str, object]]) -> Block:
    return result_block(result.id, output, is_error=bool(result.content.value.get("is_error")))
