"""Lines as bytes. The Agent SDK gives up on a line over 1 MiB, so a longer one is shortened; the log has it whole."""

from typing import Any

from turnlog.events.blocks import is_media
from turnlog.events.content import Json, encode

LINE_BYTES_MAX = 1_000_000
_KEEP_MIN = 64  # characters or items, so that ids and types come through


def encoded(line: Json, limit: int = LINE_BYTES_MAX) -> bytes:
    """Encodes a line with its line break. A long response becomes several lines, split between its blocks."""
    data = encode(line)
    if len(data) < limit:
        return data + b"\n"
    if line["type"] == "assistant" and len(blocks := line["message"]["content"]) > 1:
        return b"".join(encoded(line | {"message": line["message"] | {"content": [block]}}, limit) for block in blocks)
    if "tool_use_result" in line:  # it repeats the result, so it goes first
        return encoded({name: value for name, value in line.items() if name != "tool_use_result"}, limit)
    line, whole = dict(line), {}
    if "structured_output" in line:  # a program would act on a shortened one
        whole["structured_output"] = line.pop("structured_output")
        if len(encode(whole)) > limit * 0.9:
            why = "The structured output is too large for one line. Raise --max-line-bytes, or read it from the log."
            whole = {}
            line |= {"subtype": "error_during_execution", "is_error": True, "errors": [why], "result": why}
    return encode(shortened(line, limit - len(encode(whole)) - _KEEP_MIN) | whole | {"truncated": True}) + b"\n"


def shortened(value: Any, limit: int) -> Any:
    """Returns the line with its longest texts and lists cut, each as little as will do."""
    keep, cut = limit, value
    while keep > _KEEP_MIN and len(encode(cut)) > limit:
        keep = max(keep * 2 // 3, _KEEP_MIN)
        cut = _cut(value, keep)
    return cut


def without_media(value: Any) -> Any:
    """Returns the value with a note in the place of each image and document."""
    if isinstance(value, list):
        return [without_media(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("source"), dict) and is_media(value):
        return _cut(value, _KEEP_MIN)
    return {key: without_media(item) for key, item in value.items()}


def _cut(value: Any, keep: int) -> Any:
    if isinstance(value, str) and len(value) > keep:
        return f"{value[:keep]}\n[{len(value) - keep:,} more characters are in the log.]"
    if isinstance(value, list):
        return [_cut(item, keep) for item in value[:keep]]
    if not isinstance(value, dict):
        return value
    source = value.get("source")
    if isinstance(source, dict) and is_media(value) and len(str(source.get("data", ""))) > keep:
        return {"type": "text", "text": f"[This {value['type']} is in the log.]"}  # half of one would be no use
    return {key[:keep]: _cut(item, keep) for key, item in list(value.items())[:keep]}
