"""What a script is made of: blocks, replies and faults."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol, TypeAlias

from turnlog.testing.server.errors import Refused
from turnlog.testing.server.shapes import JSON, decode, utf8

Content: TypeAlias = "str | JSON | Sequence[str | JSON]"
Answer: TypeAlias = "Content | Reply | HTTPError | StreamError | Cut | Spliced | Stall | Disconnect | RawStream"


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


class Call(dict[str, Any]):
    """A `tool_use` block. It is first served under the id that it holds, and after that under new ones."""

    raw_input: str | None = None
    _served = False

    def serve(self) -> Call:
        served = Call(self, id=new_id("toolu")) if self._served else Call(self)
        served.raw_input = self.raw_input
        self._served = True
        return served


def call(name: str, /, **arguments: Any) -> Call:
    """A call of the tool `name`."""
    return Call(type="tool_use", id=new_id("toolu"), name=name, input=arguments)


def raw_call(name: str, json_text: str, /) -> Call:
    """A call whose input is streamed as exactly this text, which may be cut short or malformed."""
    block = call(name)
    block.raw_input = json_text
    try:
        block["input"] = decode(utf8(json_text), dict)
    except Refused:
        block["input"] = {}
    return block


def twice(block: JSON, /) -> list[JSON]:
    """The same call twice under one id, as a faulty proxy repeats it."""
    return [dict(block), dict(block)]


def thinking(text: str = "", *, signed: bool = True, redacted: bool = False) -> JSON:
    """A thinking block, which the server signs for the conversation that it is sent in."""
    block, field = (
        ({"type": "redacted_thinking"}, "data") if redacted else ({"type": "thinking", "thinking": text}, "signature")
    )
    return block if signed else {**block, field: ""}


class Reply:
    """A whole response. `usage` replaces the simulated figures; `delay` is the seconds between frames."""

    def __init__(
        self,
        *blocks: Content,
        stop_reason: str | None = None,
        usage: Mapping[str, Any] | None = None,
        stop_details: JSON | None = None,
        delay: float = 0.0,
    ) -> None:
        self.blocks = [block for content in blocks for block in _blocks(content)]
        self.stop_reason = stop_reason
        self.usage = usage
        self.stop_details = stop_details
        self.delay = delay

    def __repr__(self) -> str:
        return f"Reply({', '.join(map(repr, self.blocks))}, stop_reason={self.stop_reason!r})"


def _blocks(content: object) -> list[JSON]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if isinstance(content, dict) and isinstance(content.get("type"), str):
        return [content]
    if isinstance(content, list | tuple):
        return [block for item in content for block in _blocks(item)]
    raise TypeError(f"a reply is made of strings and blocks (dicts with a 'type'), not {content!r}")


class Flag(Protocol):
    def is_set(self) -> bool: ...


@dataclass(frozen=True)
class HTTPError:
    """An error response. The type defaults to the one that the API pairs with the status."""

    status: int
    type: str | None = None
    message: str | None = None
    headers: Mapping[str, str | float] | None = None
    details: JSON | None = None


@dataclass(frozen=True)
class StreamError:
    """The blocks of `after`, then an `error` event, all under status 200."""

    type: str = "overloaded_error"
    after: Content | Reply | None = None
    _: KW_ONLY
    message: str | None = None
    mid_block: bool = False


@dataclass(frozen=True)
class Cut:
    """The blocks of `after`, then the end of the stream with no stop reason: an orderly end, or a broken connection."""

    after: Content | Reply | None = None
    clean: bool = True
    _: KW_ONLY
    mid_block: bool = False


@dataclass(frozen=True)
class Spliced:
    """The blocks of `after`, then all of `then` from its `message_start` on, as when a proxy retries a cut stream."""

    after: Content | Reply
    then: Content | Reply


@dataclass(frozen=True)
class Stall:
    """The blocks of `after`, then nothing, or only pings, until `until` is set; then `then`, in the same message.

    `pings` may be the seconds between them.
    """

    after: Content | Reply | None = None
    pings: bool | float = False
    until: Flag | None = None
    then: Answer | None = None
    _: KW_ONLY
    mid_block: bool = False


@dataclass(frozen=True)
class Disconnect:
    """The connection closes with no response at all."""


@dataclass(frozen=True)
class RawStream:
    """These bytes as the body of a 200, in pieces of the given sizes, which repeat as needed."""

    data: bytes
    chunk_sizes: int | Sequence[int] | None = None
