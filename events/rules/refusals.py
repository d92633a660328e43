"""What a refusal leaves behind. A declined turn that stayed in view would get every later turn declined too."""

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import Block, notice
from turnlog.events.rules import history
from turnlog.events.rules.decision import Events, stop
from turnlog.events.state import State
from turnlog.events.view import Splice

_INPUT_CHARS_MAX = 500
_EXPLANATION_CHARS_MAX = 1000
_REMEDY = "Rephrase the request, or name another model in fallback_models."
_WITHDRAWN = "This turn is now out of the model's view. If later turns are declined too, start a new session."


def end_turn(state: State, reply: ev.ModelResponded) -> Events:
    """Take the turn out of the view, and stop it with the server's explanation."""
    details = reply.details.value.get("stop_details") if reply.details else None
    details = details if isinstance(details, dict) else {}
    category = f" (category: {details['category']})" if details.get("category") else ""
    sentences = [f"The model declined to answer{category}."]
    if state.config.rules_version < 2:
        return (stop("refusal", sentences[0], "refusal"),)
    if explanation := details.get("explanation"):
        sentences.append(str(explanation)[:_EXPLANATION_CHARS_MAX].rstrip(". ") + ".")
    withdrawal = _withdraw_turn(state)
    sentences += [_REMEDY, _WITHDRAWN] if withdrawal else [_REMEDY]
    return (*withdrawal, stop("refusal", " ".join(sentences), "refusal"))


def _withdraw_turn(state: State) -> Events:
    blocks, inputs = list(state.view), {str(seq) for seq in state.open_turn.inputs}
    start = next((at for at, block in enumerate(blocks) if block.origin == "input" and block.id in inputs), None)
    if start is None:
        return ()
    turn = blocks[start:]
    answered = next((at for at, block in enumerate(turn) if block.origin == "model"), len(turn))
    # Notices ahead of the first response tell of earlier work, such as a task whose outcome is unknown.
    kept = [
        block
        for at, block in enumerate(turn)
        if block.origin in ("instructions", "summary") or (block.origin == "notice" and at < answered)
    ]
    if changes := _changing_calls(state, turn):
        kept.append(notice(prompts.turn_withdrawn(changes)))
    return (history.rewrite(state, "refusal", [Splice(start, len(blocks), tuple(kept))]),)


def _changing_calls(state: State, blocks: list[Block]) -> list[str]:
    """Describes each call that may have changed something. A model that forgot a payment would make it again."""
    results = (block for block in blocks if block.kind in ("tool_result", "mcp_tool_result"))
    succeeded = {block.id for block in results if not block.content.value.get("is_error")}
    lines = []
    for block in blocks:
        spec = state.config.tool(block.name)
        if block.kind == "mcp_tool_use" or (block.kind == "tool_use" and not (spec and spec.read_only)):
            called = prompts.retold_call(block.name, block.content.value.get("input"))[:_INPUT_CHARS_MAX]
            lines.append(f"{called} {prompts.CALL_SUCCEEDED if block.id in succeeded else prompts.CALL_UNCONFIRMED}")
        elif block.origin == "model" and block.text.startswith(prompts.RETOLD_CALL):  # since a repair
            lines.append(block.text[:_INPUT_CHARS_MAX])
    return lines
