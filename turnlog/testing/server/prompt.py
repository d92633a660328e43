"""A request body, parsed into what the rules, the signatures and the cache work from.

An agent resends its whole history at every step. So the body is only split into its messages, and each is read
once and then recognised by a hash of its bytes.
"""

from dataclasses import dataclass
from functools import lru_cache

import msgspec

from turnlog.testing.server.blocks import Block, as_blocks, read_block
from turnlog.testing.server.errors import Refused
from turnlog.testing.server.media import Media
from turnlog.testing.server.models import Model, find_model
from turnlog.testing.server.shapes import JSON, Kinds, decode, encode, expect, expect_one_of
from turnlog.testing.server.tools import Tools, read_tools

MESSAGES_MAX = 100_000
REMEMBERED_MESSAGES_MIN = 8192  # all are forgotten at this many, or at four requests' worth if that is more

_SYSTEM_FIELDS: dict[str, Kinds] = {"content": (str, list), "clear_at": str, "output_config": dict}
_GATED_BLOCKS = ("tool_addition", "tool_removal", "compaction")


@dataclass(slots=True)
class Message:
    role: str
    blocks: list[Block]
    media: list[Media]
    cites: bool
    features: dict[str, str]  # the beta features that it uses, each with its path in the message
    effort: str | None


@dataclass(slots=True)
class Prompt:
    model: Model
    parameters: JSON  # every top-level field but the three below
    tools: Tools
    system: list[Block]
    messages: list[Message]
    blocks: list[Block]  # of all three, in that order
    media: dict[str, Media]  # by path
    tokens: int

    def path(self, index: int, block: Block) -> str:
        position = next(j for j, other in enumerate(self.messages[index].blocks) if other is block)
        return f"messages.{index}.content.{position}"


_remembered: dict[int, Message] = {}


def split_body(body: bytes) -> dict[str, msgspec.Raw]:
    fields: dict[str, msgspec.Raw] = decode(body, dict[str, msgspec.Raw])
    return fields


def split_messages(fields: dict[str, msgspec.Raw]) -> list[msgspec.Raw]:
    if "messages" not in fields:
        raise Refused("messages: Field required")
    messages: list[msgspec.Raw] = decode(fields["messages"], list[msgspec.Raw], "messages")
    return messages


def read_prompt(body: bytes | JSON) -> Prompt:
    fields = split_body(encode(body) if isinstance(body, dict) else body)
    parameters = {name: decode(raw) for name, raw in fields.items() if name not in ("messages", "system", "tools")}
    model = find_model(expect(parameters, "", {"model": str})["model"])
    tools = _read_tools(bytes(fields.get("tools", b"null")))
    system = _read_system(bytes(fields.get("system", b"null")))
    messages = _read_messages(split_messages(fields))
    blocks = tools.loaded + system + [block for message in messages for block in message.blocks]
    media = {f"messages.{index}.{item.path}": item for index, message in enumerate(messages) for item in message.media}
    return Prompt(model, parameters, tools, system, messages, blocks, media, sum([block.tokens for block in blocks]))


@lru_cache(maxsize=32)
def _read_tools(raw: bytes) -> Tools:
    return read_tools(decode(raw, list | None, "tools") or [])


@lru_cache(maxsize=32)
def _read_system(raw: bytes) -> list[Block]:
    content = as_blocks(decode(raw, str | list | None, "system"))
    blocks = [read_block(block, "system", f"system.{index}") for index, block in enumerate(content)]
    for index, block in enumerate(blocks):
        expect_one_of(block.kind, f"system.{index}.type", ("text",))
    return blocks


def _read_messages(raws: list[msgspec.Raw]) -> list[Message]:
    if not raws:
        raise Refused("messages: at least one message is required")
    if len(raws) > MESSAGES_MAX:
        raise Refused(f"messages: too many messages: {len(raws)} > {MESSAGES_MAX} maximum")
    if len(_remembered) > max(REMEMBERED_MESSAGES_MIN, 4 * len(raws)):
        _remembered.clear()
    messages: list[Message] = []
    for raw, key in zip(raws, map(hash, map(bytes, raws)), strict=True):
        message = _remembered.get(key)
        if message is None:
            value = expect(decode(raw), f"messages.{len(messages)}", {"role": str})
            try:
                message = _remembered[key] = _read_message(value)
            except Refused as refused:
                raise Refused(f"messages.{len(messages)}.{refused.message}") from None
        messages.append(message)
    return messages


def _read_message(message: JSON) -> Message:
    """Paths are relative here, as the same message may come back at another index."""
    role = message["role"]
    expect_one_of(role, "role", ("user", "assistant", "system"))
    if role == "system":
        expect(message, "", {"role": str}, _SYSTEM_FIELDS)
        expect_one_of(message.get("clear_at"), "clear_at", ("next_user_message", "never"))
    else:
        expect(message, "", {"role": str, "content": (str, list)}, {})
    content = as_blocks(message.get("content"))
    blocks = [read_block(block, role, f"content.{index}") for index, block in enumerate(content)]
    features = {block.kind: f"content.{index}" for index, block in enumerate(blocks) if block.kind in _GATED_BLOCKS}
    features |= {f"message.{name}": name for name in ("clear_at", "output_config") if message.get(name)}
    return Message(
        role,
        blocks,
        media=[item for block in blocks for item in block.media],
        cites=any(block.cites for block in blocks),
        features=features,
        effort=expect(message.get("output_config") or {}, "output_config", {}, {"effort": str}).get("effort"),
    )
