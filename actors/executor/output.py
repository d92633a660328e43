"""From whatever a tool returned or raised, to the result that the model reads."""

from turnlog.actors.executor.schema import to_json
from turnlog.actors.executor.tool import OutcomeUnknown, ToolError
from turnlog.events.blocks import Block, result_block
from turnlog.events.content import encode

LOGGED_CHARS_MAX = 32_000_000  # the model sees far less; this bounds what the log keeps for Recall
_BLOCK_FIELDS = {"text": ("text", str), "image": ("source", dict), "document": ("source", dict)}


def as_result(call_id: str, output: object) -> Block:
    if output is None:
        output = ""
    elif isinstance(output, bytes):
        output = output.decode(errors="replace")
    if isinstance(output, list) and output and all(map(_is_block, output)):
        return result_block(call_id, output)
    text = output if isinstance(output, str) else encode(to_json(output)).decode()
    if len(text) > LOGGED_CHARS_MAX:
        half, dropped = LOGGED_CHARS_MAX // 2, len(text) - LOGGED_CHARS_MAX
        text = f"{text[:half]}\n[{dropped:,} characters were not kept.]\n{text[-half:]}"
    return result_block(call_id, text)


def explain(error: BaseException) -> str:
    try:
        return str(error) if isinstance(error, ToolError | OutcomeUnknown) else f"{type(error).__name__}: {error}"
    except Exception:  # its own __str__ failed
        return type(error).__name__


def _is_block(item: object) -> bool:
    """A record that merely has a "type" field is data, and the API would refuse it as a block."""
    if not isinstance(item, dict) or not isinstance(item.get("type"), str) or item["type"] not in _BLOCK_FIELDS:
        return False
    field, kind = _BLOCK_FIELDS[item["type"]]
    optional = {"title", "context", "citations"} if item["type"] == "document" else set()
    return isinstance(item.get(field), kind) and item.keys() <= {"type", field, *optional}
