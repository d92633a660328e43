"""The layers that need no model: snipping dead weight, clearing old results, and dropping the oldest steps."""

from collections.abc import Sequence
from itertools import accumulate

import msgspec

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import Block, notice, result_block
from turnlog.events.rules import history, media
from turnlog.events.state import State
from turnlog.events.view import STUB_TOKENS, Splice

# A boundary makes the server cache everything after it again, which pays only if this much of the view goes.
WORTHWHILE_SHARE = 0.3
GIANT_SHARE_OF_WINDOW = 0.8
MESSAGES_SHARE_OF_ROOM = 0.5


def snip_or_clear(state: State, keep: int) -> ev.HistoryRewritten | None:
    worthwhile = WORTHWHILE_SHARE * state.estimate
    if state.view.bulk_tokens < worthwhile:
        return None
    blocks = list(state.view)
    old = _old_results(blocks, keep)
    dead = _dead_weight(blocks)
    for reason, chosen in (("snip", dead), ("microcompact", dead | old)):
        if sum(blocks[index].tokens for index in chosen) >= worthwhile:
            splices = (Splice(index, index + 1, _stub(state, blocks[index])) for index in chosen)
            return history.rewrite(state, "snip" if reason == "snip" else "microcompact", splices)
    return None


def _seen(blocks: Sequence[Block]) -> int:
    """How many blocks come before the model's last words. What it has not read yet is never cleared."""
    return next((index for index in range(len(blocks) - 1, -1, -1) if blocks[index].origin == "model"), 0)


def _old_results(blocks: Sequence[Block], keep: int) -> set[int]:
    bulky = [index for index, block in enumerate(blocks) if block.origin == "result" or block.media]
    latest_input = history.latest_input(blocks)
    seen = _seen(blocks)
    return {
        index
        for index in bulky[: max(0, len(bulky) - keep)]
        if index < seen and blocks[index].tokens > STUB_TOKENS and blocks[index].id != latest_input
    }


def _dead_weight(blocks: Sequence[Block]) -> set[int]:
    """Reads that a later read of the same lines has superseded, and notices from before the user's last message."""
    last_input = max((index for index, block in enumerate(blocks) if block.origin == "input"), default=0)
    dead = {
        index
        for index, block in enumerate(blocks[:last_input])
        if block.origin == "notice" and not block.id and blocks[index - 1].origin != "model" and index
    }
    reads: dict[str, bytes] = {}
    newest: dict[bytes, int] = {}
    for index, block in enumerate(blocks):
        if block.kind == "tool_use" and block.name == "Read":
            reads[block.id] = msgspec.json.encode(block.content.value["input"], order="sorted")
        elif block.kind == "tool_result" and block.id in reads and block.tokens > STUB_TOKENS:
            if reads[block.id] in newest:
                dead.add(newest[reads[block.id]])
            newest[reads[block.id]] = index
    return dead


def _stub(state: State, block: Block) -> tuple[Block, ...]:
    if block.kind == "tool_result":
        failed = bool(block.content.value.get("is_error"))
        return (result_block(block.id, prompts.result_cleared(history.recall_from(state, block)), is_error=failed),)
    return (media.without_media(block, prompts.MEDIA_OLD),) if block.media else ()


def drop_giants(state: State) -> ev.HistoryRewritten | None:
    """Drops each earlier input that fills the window alone. It cannot be summarised, and would block the rest."""
    blocks, room = list(state.view), GIANT_SHARE_OF_WINDOW * state.window / state.density
    giants = [
        Splice(index, index + 1, (notice(prompts.result_cleared(history.recall_from(state, block)), "dropped"),))
        for index, (block, pinned) in enumerate(zip(blocks, history.pinned(state, blocks), strict=True))
        if block.origin == "input" and not pinned and block.tokens > room
    ]
    return history.rewrite(state, "truncate", giants) if giants else None


def truncate(state: State, upto: int) -> ev.HistoryRewritten | None:
    """Drops the oldest steps, as a last resort. The user's messages stay, and the latest summary if it fits."""
    blocks = list(state.view)
    summaries = [block for block in blocks[:upto] if block.origin == "summary"][-1:]
    gap = notice(prompts.steps_dropped(history.can_recall(state)), "dropped")
    messages = _messages_to_keep(state, blocks, upto) if state.config.rules_version >= 2 else set()
    for account in ((*summaries, gap), (gap,)):
        splice = history.replace_head(state, upto, *account, keep=messages)
        if state.view.rewritten([splice]).tokens < state.view.tokens:
            return history.rewrite(state, "truncate", [splice])
    return None


def _messages_to_keep(state: State, blocks: Sequence[Block], upto: int) -> set[int]:
    """Picks the user's earlier messages. If they crowd out the work, the largest go: those are data, not orders."""
    pins = history.pinned(state, blocks)
    fixed = state.config.tokens + sum(block.tokens for block, pin in zip(blocks, pins, strict=True) if pin)
    room = MESSAGES_SHARE_OF_ROOM * (state.window / state.density - fixed)
    said = [index for index in range(upto) if blocks[index].origin == "input" and not pins[index]]
    said.sort(key=lambda index: blocks[index].tokens)
    totals = accumulate(blocks[index].tokens for index in said)
    return {index for index, total in zip(said, totals, strict=True) if total <= room}
