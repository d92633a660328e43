"""Blocks: the pieces of a conversation, each encoded once, exactly as the Messages API will receive it."""

import base64
import binascii
import io
from collections.abc import Iterable, Sequence
from typing import Literal

from turnlog.events.content import Content, Json
from turnlog.events.value import Value

Origin = Literal["input", "instructions", "notice", "summary", "model", "result"]

BYTES_PER_TOKEN = 3  # low on purpose: an estimate that is too small gets a request refused
UNREADABLE_EDGE_PX = 1 << 30
MEDIA = frozenset({"image", "document"})
THINKING = frozenset({"thinking", "redacted_thinking"})
NO_OUTPUT = "(no output)"
_NAME_CHARS_MAX = 256


class Block(Value, frozen=True):
    """A content block, with the facts about it that rules need and that survive its erasure."""

    origin: Origin
    kind: str
    content: Content
    tokens: int
    id: str = ""  # the call that it makes or answers, the input that it belongs to, or its source
    name: str = ""  # of the tool that it calls; or of the store's record that holds a result until hooks have seen it
    media: int = 0
    edge_px: int = 0
    malformed: bool = False  # a call whose input was not a complete JSON object

    @classmethod
    def of(cls, block: Json, origin: Origin, *, id: str = "", malformed: bool = False) -> "Block":
        if origin != "model":
            block = _unmarked(block)
        content = Content.of(block)
        text_bytes, media_tokens, media, edge_px = content.size, 0, 0, 0
        for item in _media_in(block):
            size, tokens, edge = _measure(item)
            text_bytes, media_tokens, media = text_bytes - size, media_tokens + tokens, media + 1
            edge_px = max(edge_px, edge)
        return cls(
            origin,
            _label(block["type"]),
            content,
            text_bytes // BYTES_PER_TOKEN + media_tokens,
            id or _label(block.get("id") or block.get("tool_use_id")),
            _label(block.get("name")),
            media,
            edge_px,
            malformed,
        )

    @property
    def role(self) -> str:
        return "assistant" if self.origin == "model" else "user"

    @property
    def text(self) -> str:
        """What it says in words, if it is text, a text document or a tool result."""
        if self.kind == "tool_result":
            return "\n".join(_words(part) for part in parts_of(self.content.value) if not is_media(part))
        return _words(self.content.value) if self.kind in ("text", "document", "search_result") else ""


def text_block(text: str, origin: Origin, id: str = "") -> Block:
    return Block.of({"type": "text", "text": text}, origin, id=id)


def notice(text: str, id: str = "") -> Block:
    """Words from the engine, set apart from the user's."""
    return text_block(f"<notice>\n{text}\n</notice>", "notice", id)


def result_block(call_id: str, output: str | Sequence[Json], *, is_error: bool = False) -> Block:
    """A tool result that the API accepts, whatever the tool returned."""
    content: str | list[Json]
    if isinstance(output, str):
        content = output if output and not output.isspace() else NO_OUTPUT
    else:
        content = [p for p in output if (p["text"].strip() if p["type"] == "text" else not is_error)] or NO_OUTPUT
    block: Json = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    if is_error:
        block["is_error"] = True
    return Block.of(block, "result")


def as_parts(content: str | list[Json]) -> list[Json]:
    """Spells out the API's short form of content, in which a string stands for one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def parts_of(result: Json) -> list[Json]:
    return as_parts(result.get("content") or [])


def text_of(blocks: Iterable[Block]) -> str:
    return "".join(block.text for block in blocks if block.kind == "text")


def answer_of(blocks: Sequence[Block]) -> str:
    """The text after the last server tool's result that has any. What comes before only announces that tool."""
    text = ""
    for block in reversed(blocks):
        if block.kind == "text":
            text = block.text + text
        elif block.kind.endswith("_tool_result") and text.strip():
            break
    return text


def is_media(block: Json) -> bool:
    return block.get("type") in MEDIA and block.get("source", {}).get("type") not in ("text", "content")


def _words(block: Json) -> str:
    if block.get("type") == "text":
        return str(block["text"])
    source = block["source"] if isinstance(block.get("source"), dict) else block
    if source.get("type") == "text":
        return str(source.get("data", ""))
    return "\n".join(_words(part) for part in parts_of(source) if isinstance(part, dict) and "text" in part)


def _unmarked(block: Json) -> Json:
    """The renderer places the cache markers, and the API allows only four."""
    if isinstance(inner := block.get("content"), list):
        block = block | {"content": [_unmarked(part) if isinstance(part, dict) else part for part in inner]}
    return {key: value for key, value in block.items() if key != "cache_control"} if "cache_control" in block else block


def _label(value: object) -> str:
    return value[:_NAME_CHARS_MAX].encode(errors="replace").decode() if isinstance(value, str) else ""


def _media_in(block: Json) -> list[Json]:
    if block["type"] == "tool_result" and isinstance(block.get("content"), list):
        return [part for part in block["content"] if is_media(part)]
    return [block] if is_media(block) else []


def _measure(media: Json) -> tuple[int, int, int]:
    """Encoded bytes, estimated tokens and longest side."""
    data = media.get("source", {}).get("data")
    if not isinstance(data, str):  # a URL or an uploaded file: only the API can see it
        return 0, 1600, 0
    if media["type"] == "document":
        return len(data), max(1600, len(data) // 60), 0
    import imagesize

    try:
        width, height = imagesize.get(io.BytesIO(base64.b64decode(data)))
    except (binascii.Error, ValueError):
        width = height = -1
    if not (
        isinstance(width, int) and isinstance(height, int) and 0 < min(width, height) <= max(width, height) < 1 << 24
    ):
        return len(data), 1600, UNREADABLE_EDGE_PX
    return len(data), min(4800, width * height // 750 + 1), max(width, height)
