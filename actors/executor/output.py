"""From whatever a tool returned or raised, to the result that the model reads."""

from turnlog.actors.executor.schema import to_json
from turnlog.actors.executor.tool import OutcomeUnknown, ToolError
from turnlog.actors.masking import NO_SECRETS, Masker
from turnlog.events.blocks import Block, result_block
from turnlog.events.content import Json, encode

LOGGED_CHARS_MAX = 32_000_000  # the model sees far less; this bounds what the log keeps for Recall
BLOCKS_MAX = 10_000
_BLOCK_FIELDS = {"text": ("text", str), "image": ("source", dict), "document": ("source", dict)}


def as_result(call_id: str, output: object, masker: Masker = NO_SECRETS) -> Block:
    if output is None:
        output = ""
    elif isinstance(output, bytes):
        output = output.decode(errors="replace")
    if isinstance(output, list) and output and all(map(_is_block, output[:BLOCKS_MAX])):
        return result_block(call_id, _within_limits(output, masker))
    text = output if isinstance(output, str) else encode(to_json(output)).decode()
    return result_block(call_id, masker.shortened(text, LOGGED_CHARS_MAX, "were not kept"))


def _within_limits(blocks: list[Json], masker: Masker) -> list[Json]:
    """The tool has run, so what does not fit is left out with a note, and the call still succeeds."""
    kept, room = list[Json](), LOGGED_CHARS_MAX
    for block in blocks[:BLOCKS_MAX]:
        if room <= 0:
            break
        body = block["text"] if block["type"] == "text" else block["source"].get("data")
        size = len(body) if isinstance(body, str) else len(encode(block))
        if block["type"] == "text":
            kept.append(_text(masker.shortened(body, room, "were not kept")))
        elif size > room:
            kept.append(_text(f"[Left out: this {block['type']} of {size:,} characters is over the result's limit.]"))
            continue
        else:
            kept.append(block)
        room -= size
    if dropped := len(blocks) - len(kept):
        limits = f"{BLOCKS_MAX:,} blocks and {LOGGED_CHARS_MAX:,} characters"
        kept.append(_text(f"[{dropped:,} more blocks were not kept: a result holds at most {limits}.]"))
    return kept


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def explain(error: BaseException) -> str:
    try:
        return str(error) if isinstance(error, ToolError | OutcomeUnknown) else f"{type(error).__name__}: {error}"
    except Exception:  # its own __str__ failed
        return type(error).__name__


def _is_block(item: object) -> bool:
    """Says whether the API would take this as a block. A record that merely has a "type" field is data."""
    if not isinstance(item, dict) or not isinstance(item.get("type"), str) or item["type"] not in _BLOCK_FIELDS:
        return False
    field, kind = _BLOCK_FIELDS[item["type"]]
    optional = {"title", "context", "citations"} if item["type"] == "document" else set()
    return isinstance(item.get(field), kind) and item.keys() <= {"type", field, *optional}
