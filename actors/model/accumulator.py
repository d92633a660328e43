"""Gathers a stream's events into a message. Blocks are kept whole, with any kinds and fields that we do not know.

A break in the protocol's order is ignored where its meaning is clear, as with a block that is closed twice. Where
two responses may have been joined, the stream is malformed: a call that is in both would otherwise run twice.
"""

import json
from collections.abc import Callable
from typing import Any

import msgspec

from turnlog.actors.model.sse import Frames
from turnlog.events.blocks import THINKING, Block
from turnlog.events.content import Json, clean
from turnlog.events.signals import RawStreamEvent, Signal, TextDelta, ThinkingDelta

_EVENTS = frozenset(
    {b"message_start", b"content_block_start", b"content_block_delta", b"content_block_stop", b"message_delta"}
    | {b"message_stop", b"error"}
)
_GENERATED = frozenset({"text", "thinking", "tool_use", "server_tool_use", "mcp_tool_use", "compaction"})
_JOINED = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class StreamError(Exception):
    """An error event."""

    def __init__(self, body: Json) -> None:
        self.body = body


class MalformedStream(Exception):
    """The bytes are not one response."""


_BAD_DATA = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def _malformed(error: Exception) -> MalformedStream:
    return MalformedStream(f"the response is malformed ({error!r:.200})")


def parse_json(data: bytes | str) -> Any:
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeEncodeError):  # msgspec refuses half a surrogate pair, which a delta may end in
        return json.loads(data)


def same_call(one: Block, other: Block) -> bool:
    if (one.kind, one.id, one.name, one.malformed) != (other.kind, other.id, other.name, other.malformed):
        return False
    return bool(one.content.value["input"] == other.content.value["input"])


def _name_in(data: bytes) -> bytes:
    """The type of a frame that has no `event:` line, as some gateways send them."""
    try:
        return str(parse_json(data)["type"]).encode()
    except (ValueError, LookupError, TypeError):
        return b""


class _Open:
    __slots__ = ("block", "field", "pieces")

    def __init__(self, block: Json) -> None:
        self.block = block
        self.field = ""
        self.pieces: list[str] = []

    def close(self) -> tuple[Json, bool]:
        """The block, and whether it is a call whose input cannot be used."""
        block, joined = self.block, "".join(self.pieces)
        if self.field in ("text", "thinking"):
            block[self.field] = (block.get(self.field) or "") + joined
        if not block["type"].endswith("tool_use"):
            return block, False
        try:
            given = parse_json(joined) if joined.strip() else block.get("input", {})
        except (ValueError, RecursionError):
            given = None
        block["input"] = given if isinstance(given, dict) else {}
        return block, not isinstance(given, dict)


class Accumulator:
    def __init__(self, request: int = 0, is_read_only: Callable[[str], bool] = lambda tool: False) -> None:
        self.message: Json = {}  # all but the content
        self.blocks: list[Block] = []  # finished, and with no gap before them
        self.stopped = False
        self.progress = 0  # counts events other than pings
        self._request = request
        self._frames = Frames()
        self._open: dict[int, _Open] = {}
        self._closed: dict[int, Block] = {}  # finished, but behind a block that is not
        self._next = 0  # the index of the first block that has not been passed on
        self._calls: dict[str, list[Block]] = {}  # by id
        self._is_read_only = is_read_only
        self._dropped_bytes = 0
        self._concluded = False  # a `message_delta` has given the stop reason

    @property
    def in_block(self) -> bool:
        return bool(self._open)

    @property
    def output_bytes(self) -> int:
        """The size of the finished blocks, and of any input that was cut short."""
        return self._dropped_bytes + sum(block.content.size for block in self.blocks if block.kind in _GENERATED)

    @property
    def stop_reason(self) -> str:
        return str(self.message.get("stop_reason") or "")

    @property
    def usage(self) -> Json:
        usage: Json = self.message.setdefault("usage", {})
        return usage

    def feed(self, chunk: bytes, signals: list[Signal] | None = None, raw: bool = False) -> None:
        """Take in some bytes. Deltas are added to `signals`, if given."""
        try:
            for name, data in self._frames.feed(chunk):
                name = name or _name_in(data)
                if name not in _EVENTS or self.stopped:
                    continue
                self.progress += 1
                event = parse_json(data)
                if raw and signals is not None:
                    signals.append(RawStreamEvent(parse_json(data), self._request))
                if name == b"content_block_delta":
                    self._delta(self._open[event["index"]], event["delta"], signals)
                else:
                    self._event(name, event)
        except _BAD_DATA as error:
            raise _malformed(error) from None

    def deltas_from(self, first: int) -> list[Signal]:
        """Gives the text and thinking so far, from block `first` on, as one delta for each block."""
        finished = [block.content.value for block in self.blocks[first:]]
        parts = [(block["type"], block.get(block["type"])) for block in finished]
        parts += [(open.field, clean("".join(open.pieces))) for open in self._open.values()]
        kinds: dict[str, type[TextDelta | ThinkingDelta]] = {"text": TextDelta, "thinking": ThinkingDelta}
        return [kinds[kind](text, self._request) for kind, text in parts if kind in kinds and text]

    def take_whole(self, body: bytes) -> None:
        """Take in a response that was not streamed."""
        try:
            message = parse_json(body)
            if message.get("type") == "error":
                raise StreamError(message)
            self._start(message)
        except _BAD_DATA as error:
            raise _malformed(error) from None

    def _start(self, message: Json) -> None:
        if self._concluded:  # the first message is whole, and lacks only its `message_stop`
            self.stopped = True
            return
        if self._next or self._open or self._closed:
            raise self._out_of_order("a second message began inside the first")
        self.message = {**message, "usage": dict(message.get("usage") or {}), "stop_reason": None}
        for index, block in enumerate(self.message.pop("content", None) or ()):
            self._begin(index, block)
            self._end(index)
        self.message["stop_reason"] = message.get("stop_reason")

    def _out_of_order(self, what: str) -> MalformedStream:
        self.message["stop_reason"] = None
        return MalformedStream(f"the response is out of order: {what}")

    def _begin(self, index: int, block: Json) -> None:
        if not isinstance(block["type"], str) or not isinstance(index, int):
            raise TypeError("a block needs a type and an index")
        if block["type"] == "text" and not isinstance(block.setdefault("text", ""), str):
            raise TypeError("a text block needs text")
        earlier = self._open.get(index)
        if index < self._next or index in self._closed or (earlier and (earlier.pieces or earlier.block != block)):
            raise self._out_of_order(f"block {index} began twice")
        if self._concluded:
            raise self._out_of_order(f"block {index} began after the stop reason")
        self.message["stop_reason"] = None  # one that came in `message_start` did not cover this block
        self._open[index] = _Open(block)

    def _delta(self, open: _Open, delta: Json, signals: list[Signal] | None) -> None:
        kind = delta["type"]
        if field := _JOINED.get(kind):
            piece = delta.get(field) or ""
            if not isinstance(piece, str):
                raise TypeError(f"{kind} without text")
            open.field = field
            open.pieces.append(piece)
            if signals is not None and piece and field != "partial_json":
                shown = piece if piece.isascii() else clean(piece)
                signals.append((TextDelta if field == "text" else ThinkingDelta)(shown, self._request))
        elif kind == "citations_delta":
            open.block["citations"] = [*(open.block.get("citations") or ()), delta["citation"]]
        elif kind in ("signature_delta", "compaction_delta"):
            open.block.update({key: value for key, value in delta.items() if key != "type"})

    def _event(self, name: bytes, event: Json) -> None:
        if name == b"content_block_start":
            self._begin(event["index"], event["content_block"])
            if event["content_block"]["type"] == "fallback":
                self.message["model"] = event["content_block"]["to"]["model"]
        elif name == b"content_block_stop":
            if event["index"] < self._next or event["index"] in self._closed:
                return
            if event.get("incomplete"):  # withdrawn: the next block takes its index
                del self._open[event["index"]]
            else:
                self._end(event["index"])
        elif name == b"message_start":
            self._start(event["message"])
        elif name == b"message_delta":
            # Usage is cumulative: a figure replaces the last, and an absent one leaves it be.
            self.usage.update({key: value for key, value in (event.get("usage") or {}).items() if value is not None})
            others = {key: value for key, value in event.items() if key not in ("type", "usage", "delta")}
            self.message.update({key: value for key, value in (event["delta"] | others).items() if value is not None})
            self._concluded = bool(self.stop_reason)
        elif name == b"message_stop":
            self.stopped = True
        else:
            raise StreamError(event)

    def _end(self, index: int, cut: bool = False) -> None:
        open = self._open.pop(index)
        block, malformed = open.close()
        if malformed:
            self._dropped_bytes += sum(map(len, open.pieces))
        self._closed[index] = Block.of(block, "model", malformed=malformed or (cut and block["type"] == "tool_use"))
        while self._next in self._closed:
            self._next += 1
            self._pass_on(self._closed.pop(self._next - 1))

    def _pass_on(self, block: Block) -> None:
        """Add a finished block to the message, unless it is a second copy of a call."""
        if block.kind == "fallback":  # it voids the calls before it
            self._calls.clear()
        elif block.kind == "tool_use":
            namesakes = self._calls.setdefault(block.id, [])
            if any(same_call(block, earlier) for earlier in namesakes):
                return
            if namesakes and block.id and not all(self._is_read_only(call.name) for call in (*namesakes, block)):
                raise self._out_of_order(f"two different calls have the id {block.id}")
            namesakes.append(block)
        self.blocks.append(block)

    def finish(self) -> None:
        """Close what the stream left open. A call without its stop event is taken as cut off."""
        try:
            for index in sorted(self._open):
                self._end(index, cut=True)
        except _BAD_DATA as error:
            raise _malformed(error) from None
        for index in sorted(self._closed):
            self._pass_on(self._closed.pop(index))

    def withdrawn(self) -> tuple[int, ...]:
        """Ahead of a server-side fallback, only text and finished server calls may be sent back."""
        last = max((index for index, block in enumerate(self.blocks) if block.kind == "fallback"), default=0)
        answered = {block.id for block in self.blocks[:last] if block.kind.endswith("_tool_result")}
        return tuple(
            index
            for index, block in enumerate(self.blocks[:last])
            if block.kind in THINKING or (block.kind.endswith("tool_use") and block.id not in answered)
        )
