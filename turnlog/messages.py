"""From what a caller gives as input, to blocks that the API will accept."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

from turnlog.events.blocks import THINKING, Block, Origin, result_block, text_block
from turnlog.events.content import Json, clean, encode
from turnlog.events.errors import Refused
from turnlog.events.rules.repair import paired
from turnlog.events.types import InputReceived, MessagesSeeded
from turnlog.propagation import current_traceparent

Input = str | Sequence[Mapping[str, Any]]
When = Literal["now", "next"]
INPUT_BYTES_MAX = 32_000_000
INPUT_BLOCKS_MAX = 10_000  # in one message, those inside other blocks included
LABEL_CHARS_MAX = 256
_COMMAND = re.compile(r"\s*/[\w:-]+(\s|$)")
_INPUT_KINDS = ("text", "image", "document", "search_result")


class TypedWithData(list[Json]):
    """Text blocks. The first is what a person typed. The rest are data, in which a slash or an @path means nothing."""


class _Shape(msgspec.Struct):
    """The fields of a block that the engine relies on."""

    type: str
    text: str | None = None
    source: Json | str | None = None
    id: str = ""
    name: str = ""
    input: Json | None = None
    tool_use_id: str = ""
    content: str | list["_Shape"] | Json | None = None

    def __post_init__(self) -> None:
        needs = {
            "text": self.text is not None,
            "image": isinstance(self.source, dict),
            "document": isinstance(self.source, dict),
            "tool_use": self.id and self.name and self.input is not None,
            "tool_result": self.tool_use_id and not isinstance(self.content, dict),
        }
        if not needs.get(self.type, True):
            raise ValueError(f"a {self.type} block lacks a field that it needs")


def received(content: Input, when: When = "next", key: str = "", by: str = "") -> InputReceived:
    if when not in ("now", "next"):
        raise Refused(f'when must be "now" or "next", not {when!r:.40}')
    blocks = _blocks(content, "input")
    if kinds := [block.kind for block in blocks if block.kind not in _INPUT_KINDS]:
        raise Refused(f"input cannot hold a {kinds[0]:.40} block")
    if not blocks:
        raise Refused("the input is empty")
    typed = isinstance(content, str | TypedWithData)
    if typed and _COMMAND.match(blocks[0].text):
        when = "next"
    key, by = label(key, "key"), label(by, "by")
    return InputReceived(blocks=blocks, when=when, typed=typed, key=key, by=by, traceparent=current_traceparent())


def seeded(messages: Sequence[Mapping[str, Any]]) -> MessagesSeeded:
    """Thinking is left out, since it is bound to the system prompt and tools of another conversation."""
    blocks: list[Block] = []
    for number, message in enumerate(messages):
        role = message.get("role") if isinstance(message, Mapping) else None
        if role not in ("user", "assistant"):
            raise Refused(f'message {number} needs the role "user" or "assistant"')
        found = _blocks(message.get("content") or "", "model" if role == "assistant" else "input", f"given-{number}")
        blocks += [block for block in found if block.kind not in THINKING]
    blocks = paired(blocks)
    if blocks and blocks[0].origin == "model":
        raise Refused("the first message must be the user's")
    return MessagesSeeded(blocks=tuple(blocks))


def label(text: str, name: str) -> str:
    if not isinstance(text, str) or len(text) > LABEL_CHARS_MAX:
        raise Refused(f"{name} must be a string of at most {LABEL_CHARS_MAX} characters")
    return clean(text)


def _blocks(content: Input, origin: Origin, input_id: str = "") -> tuple[Block, ...]:
    try:
        if (count := _count_blocks(content)) > INPUT_BLOCKS_MAX:
            raise Refused(f"the input has {count:,} blocks, and the limit is {INPUT_BLOCKS_MAX:,}")
        data = encode(content)
        if len(data) > INPUT_BYTES_MAX:
            raise Refused(f"the input is {len(data):,} bytes, and the limit is {INPUT_BYTES_MAX:,}")
        if isinstance(content, str):
            return (text_block(content, origin, input_id if origin == "input" else ""),) if content.strip() else ()
        msgspec.json.decode(data, type=list[_Shape])
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused(f"input must be text or a list of content blocks: {error}") from None
    parts = (part for part in msgspec.json.decode(data) if part["type"] != "text" or part["text"].strip())
    return tuple(_block(part, origin, input_id) for part in parts)


def _count_blocks(content: object) -> int:
    """Counts nested blocks. It looks no deeper into a list that is over the limit already."""
    if isinstance(content, Mapping):
        return _count_blocks(content.get("content")) + _count_blocks(content.get("source"))
    if not isinstance(content, list | tuple):
        return 0
    return len(content) + (sum(map(_count_blocks, content)) if len(content) <= INPUT_BLOCKS_MAX else 0)


def _block(part: Json, origin: Origin, input_id: str) -> Block:
    part = {name: value for name, value in part.items() if value is not None}  # as a dumped model has them
    if part["type"] == "text" and (odd := part.keys() - {"type", "text", "citations", "cache_control"}):
        raise Refused(f"a text block cannot have the field {min(odd):.40}")
    if part["type"] == "tool_result":
        return result_block(part["tool_use_id"], part.get("content") or "", is_error=bool(part.get("is_error")))
    return Block.of(part, origin, id=input_id if origin == "input" else "")
