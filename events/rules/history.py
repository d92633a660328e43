"""Ways to cut the view that leave it valid. The layers of compaction are built from these."""

from collections.abc import Container, Iterable, Sequence

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import Block, notice
from turnlog.events.state import State
from turnlog.events.view import Splice


def rewrite(state: State, reason: ev.Rewrite, splices: Iterable[Splice]) -> ev.HistoryRewritten:
    ordered = tuple(sorted(splices, key=lambda splice: splice.start))
    return ev.HistoryRewritten(reason=reason, splices=ordered, tokens_before=state.context_tokens)


def can_recall(state: State) -> bool:
    return state.config.recall is not None or state.config.tool("Recall") is not None


def recall_from(state: State, block: Block) -> int | None:
    """The event that the model can ask Recall for, to read this block again."""
    return block.content.seq if can_recall(state) else None


def step_starts(blocks: Sequence[Block]) -> list[int]:
    """Lists the indexes at which assistant messages begin. A cut there parts no call from its result."""
    return [
        index
        for index in range(1, len(blocks))
        if blocks[index].origin == "model"
        and blocks[index - 1].origin != "model"
        and not _answers_server_call(blocks, index)
    ]


def _answers_server_call(blocks: Sequence[Block], start: int) -> bool:
    called = set()
    for index in range(start, len(blocks)):
        block = blocks[index]
        if block.origin != "model":
            break
        if block.kind.endswith("_tool_result") and block.id not in called:
            return True
        called.add(block.id)
    return False


def latest_input(blocks: Sequence[Block]) -> str | None:
    return next((block.id for block in reversed(blocks) if block.origin == "input"), None)


def pinned(state: State, blocks: Sequence[Block]) -> list[bool]:
    """Which blocks the model must keep word for word: its standing instructions and the user's latest message."""
    current = {block.content for block in state.workspace.instructions}
    latest = latest_input(blocks)
    return [
        block.content in current if block.origin == "instructions" else block.origin == "input" and block.id == latest
        for block in blocks
    ]


def replace_head(state: State, upto: int, *account: Block, keep: Container[int] = ()) -> Splice:
    """Put an account of the first `upto` blocks in their place, after those that are pinned or listed in `keep`."""
    blocks = list(state.view)
    pins = pinned(state, blocks)
    kept = [block for index, block in enumerate(blocks[:upto]) if pins[index] or index in keep]
    kept.sort(key=lambda block: block.origin == "input")
    todos = state.workspace.todos
    reminder = [notice(prompts.todo_list(todos.data.decode()), "todos")] if todos and todos.value else []
    return Splice(0, upto, (*kept, *account, *reminder))
