"""Mending a history that the API refuses, so that no session is stuck for good.

The first repair drops all thinking and pairs calls with results again. If that changes nothing, or has been
tried since the last good response, the conversation is retold as plain text, which any server accepts.
"""

from collections.abc import Sequence
from itertools import groupby

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import THINKING, Block, notice, result_block, text_block
from turnlog.events.rules import history
from turnlog.events.state import State
from turnlog.events.view import Splice


def repair(state: State) -> ev.HistoryRewritten:
    blocks = list(state.view)
    answered = {block.id for block in blocks if block.kind.endswith("_tool_result")}
    dangling = {block.id for block in blocks if block.kind.endswith("_tool_use")} - answered
    mended = paired([block for block in blocks if block.kind not in THINKING and block.id not in dangling])
    if state.repairs or mended == blocks or (state.config.rules_version >= 2 and _has_lost_its_caller(mended)):
        mended = [plain for block in blocks if (plain := _as_text(block))]
    if mended[-1].origin == "model":
        mended.append(notice(prompts.CONTINUE))
    return history.rewrite(state, "repair", [Splice(0, len(blocks), tuple(mended))])


def _has_lost_its_caller(blocks: Sequence[Block]) -> bool:
    """Whether some call was made by server-side code whose own call is no longer among the blocks."""
    callers = (block.content.value.get("caller") for block in blocks if block.kind == "tool_use")
    named = {str(caller["tool_id"]) for caller in callers if isinstance(caller, dict) and "tool_id" in caller}
    return not named <= {block.id for block in blocks}


def paired(blocks: Sequence[Block]) -> list[Block]:
    """The same conversation, in which each call has one result that comes first in the next message."""
    mended: list[Block] = []
    owed: list[str] = []
    for role, message in groupby(blocks, key=lambda block: block.role):
        if role == "assistant":
            said = list(message)
            mended += said
            owed = [block.id for block in said if block.kind == "tool_use"]
            continue
        others, results = [], dict[str, Block]()
        for block in message:
            if block.kind == "tool_result":
                results.setdefault(block.id, block)
            else:
                others.append(block)
        mended += [results.get(id) or _missing(id) for id in owed] + others
        owed = []
    return mended + [_missing(id) for id in owed]


def _missing(call_id: str) -> Block:
    return result_block(call_id, prompts.RESULT_MISSING, is_error=True)


def _as_text(block: Block) -> Block | None:
    if block.kind in THINKING:
        return None
    if block.kind == "text":
        return text_block(block.text, block.origin, block.id) if len(block.content.value) > 2 else block
    if block.kind == "tool_result":
        return text_block(prompts.retold_result(block.text), "notice", block.id)
    if block.kind.endswith("tool_use"):
        return text_block(prompts.retold_call(block.name, block.content.value.get("input")), "model")
    return text_block(prompts.retold_other(block.kind), block.origin, block.id)
