"""Gathers a stream's events into a message. Blocks are kept whole, with any kinds and fields that we do not know."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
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
_JOINED = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class StreamError(Exception):
    """An error event."""

    def __init__(self, body: Json) -> None:
        self.body = body


class MalformedStream(Exception):
    pass


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise MalformedStream(f"the response is malformed ({error!r:.200})") from None


def parse_json(data: bytes | str) -> Any:
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeEncodeError):  # msgspec refuses half a surrogate pair, which a delta may end in
        return json.loads(data)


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
    def __init__(self, request: int = 0) -> None:
        self.message: Json = {}  # all but the content
        self.blocks: list[Block] = []  # finished, and with no gap before them
        self.stopped = False
        self.progress = 0  # counts events other than pings
        self._request = request
        self._frames = Frames()
        self._open: dict[int, _Open] = {}
        self._closed: dict[int, Block] = {}

    @property
    def stop_reason(self) -> str:
        return str(self.message.get("stop_reason") or "")

    @property
    def usage(self) -> Json:
        usage: Json = self.message.setdefault("usage", {})
        return usage

    def feed(self, chunk: bytes, signals: list[Signal] | None = None, raw: bool = False) -> None:
        """Take in some bytes. Deltas are added to `signals`, if given."""
        with _well_formed():
            for name, data in self._frames.feed(chunk):
                if name not in _EVENTS:
                    continue
                self.progress += 1
                event = parse_json(data)
                if raw and signals is not None:
                    signals.append(RawStreamEvent(parse_json(data), self._request))
                if name == b"content_block_delta":
                    self._delta(self._open[event["index"]], event["delta"], signals)
                else:
                    self._event(name, event)

    def take_whole(self, body: bytes) -> None:
        """Take in a response that was not streamed."""
        with _well_formed():
            message = parse_json(body)
            if message.get("type") == "error":
                raise StreamError(message)
            self._start(message)

    def _start(self, message: Json) -> None:
        self.message = {**message, "usage": dict(message.get("usage") or {})}
        for index, block in enumerate(self.message.pop("content", None) or ()):
            self._begin(index, block)
            self._end(index)

    def _begin(self, index: int, block: Json) -> None:
        if not isinstance(block["type"], str) or not isinstance(index, int):
            raise TypeError("a block needs a type and an index")
        if block["type"] == "text" and not isinstance(block.setdefault("text", ""), str):
            raise TypeError("a text block needs text")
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
        elif name == b"message_stop":
            self.stopped = True
        else:
            raise StreamError(event)

    def _end(self, index: int, cut: bool = False) -> None:
        block, malformed = self._open.pop(index).close()
        self._closed[index] = Block.of(block, "model", malformed=malformed or (cut and block["type"] == "tool_use"))
        while len(self.blocks) in self._closed:
            self.blocks.append(self._closed.pop(len(self.blocks)))

    def finish(self) -> None:
        """Close what the stream left open. A call without its stop event is taken as cut off."""
        with _well_formed():
            for index in sorted(self._open):
                self._end(index, cut=True)
        self.blocks += [self._closed.pop(index) for index in sorted(self._closed)]

    def withdrawn(self) -> tuple[int, ...]:
        """Ahead of a server-side fallback, only text and finished server calls may be sent back."""
        last = max((index for index, block in enumerate(self.blocks) if block.kind == "fallback"), default=0)
        answered = {block.id for block in self.blocks[:last] if block.kind.endswith("_tool_result")}
        return tuple(
            index
            for index, block in enumerate(self.blocks[:last])
            if block.kind in THINKING or (block.kind.endswith("tool_use") and block.id not in answered)
        )
