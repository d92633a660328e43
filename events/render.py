"""A request is a function of the log: a join of stored fragments, which this module never rewords.

What is stable comes first and what varies last, so the digest of one request is a step from that of the last.
Any change to the bytes that come out needs a new `VERSION`, with the old behaviour kept for old logs.

Version 2 sends the optional features that the request lists, where version 1 sent whatever the settings named. It
also gives a new id to a call whose id an earlier call has.
"""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from turnlog.events import deferred
from turnlog.events.blocks import Block
from turnlog.events.content import Content, Json
from turnlog.events.errors import TurnlogError
from turnlog.events.features import Feature
from turnlog.events.settings import Settings
from turnlog.events.state import State
from turnlog.events.types import ModelRequested

VERSION = 2

_BETAS: dict[Feature, str] = {
    "task_budget": "task-budgets-2026-03-13",
    "speed": "fast-mode-2026-02-01",
    "updates": "thinking-display-updates-2026-08-18",
}
_SHAPE_TOOLS = frozenset({"eager", "defer"})
_SLAB_BYTES = 64 << 10
_SHORT_CHARS_MAX = 1000
_SHORT_TYPES = ("integer", "number", "boolean", "null")
_MARKERS = {
    "5m": b',"cache_control":{"type":"ephemeral"}}',
    "1h": b',"cache_control":{"type":"ephemeral","ttl":"1h"}}',
}
_OPEN = {role: b'{"role":"%b","content":[' % role.encode() for role in ("user", "assistant")}
_MARKABLE = frozenset({"text", "image", "document", "tool_use", "tool_result", "server_tool_use", "search_result"})
_VISIBLE = re.compile(r"\S")


class _Words(msgspec.Struct, gc=False):
    text: Any = ""
    signature: Any = None


_decode_words = msgspec.json.Decoder(_Words).decode


def sendable(block: Block) -> bool:
    """The API streams blank text and unsigned thinking, but refuses to take either back."""
    if block.kind == "text":
        return _VISIBLE.search(str(_decode_words(block.content.data).text)) is not None
    return block.kind != "thinking" or (
        isinstance(mark := _decode_words(block.content.data).signature, str) and mark != ""
    )


def positions(blocks: Iterable[Block]) -> dict[tuple[int, int], int]:
    """Maps the message and block numbers that the API would name to indexes in `blocks`."""
    found, role, message, position = {}, "", -1, 0
    for index, block in enumerate(blocks):
        if sendable(block):
            message, position = (message, position + 1) if block.role == role else (message + 1, 0)
            found[message, position], role = index, block.role
    return found


def betas(state: State, request: ModelRequested) -> tuple[str, ...]:
    settings = state.settings
    if request.purpose == "side":
        return ()
    features = _features(settings, request)
    return tuple(dict.fromkeys((*settings.betas, *(beta for name, beta in _BETAS.items() if name in features))))


def _features(settings: Settings, request: ModelRequested) -> tuple[Feature, ...]:
    if request.renderer > 1:
        return request.features
    named: dict[Feature, object] = {"task_budget": settings.task_budget, "speed": settings.fast}
    return tuple(feature for feature, value in named.items() if value)


def render(state: State, request: ModelRequested) -> bytes:
    """The body of `request`, given the state just before it."""
    return Renderer().render(state, request)[0]


class Renderer:
    """Renders a session's requests in order, keeping the work that each shares with the last."""

    def __init__(self) -> None:
        self._basis: object = None
        self._body = _Body(b"")

    def render(self, state: State, request: ModelRequested) -> tuple[bytes, str]:
        """The body and its SHA-256."""
        pieces, digest = self.pieces(state, request)
        return b"".join(pieces), digest

    def pieces(self, state: State, request: ModelRequested) -> tuple[tuple[bytes, ...], str]:
        """The same, with the body in a few pieces. Only the last ones are new, so a long history is not copied."""
        body, rest, digest = self._lay_out(state, request)
        return (*body.slabs(), rest), digest

    def digest(self, state: State, request: ModelRequested) -> str:
        """Returns the request's digest, hashing only what is new since the last request."""
        return self._lay_out(state, request)[2]

    def _lay_out(self, state: State, request: ModelRequested) -> tuple["_Body", bytes, str]:
        if request.renderer > VERSION:
            raise TurnlogError(f"request {request.request} was rendered by a newer release of turnlog")
        settings, purpose = state.settings, request.purpose
        ending = _parameters(state, request)
        if purpose == "side":
            body = _Body(b'{"tools":%b,' % request.tools.data if request.tools else b"{")
            body.extend(request.extra)
            return body, *body.finish((), None, ending)
        if purpose == "summary":
            blocks = list(state.view.rewritten(request.splices)) if request.splices else list(state.view)
            body = _new_body(state, request, blocks[: request.upto])
            body.extend(request.extra)
            return body, *body.finish((request.cached,), settings.cache_ttl, ending)
        basis = (state.logged_config, state.epoch, state.recall_offered, _SHAPE_TOOLS.intersection(request.features))
        extends = basis == self._basis and self._body.can_reach(request.cached)
        new = list(state.view.since(self._body.blocks if extends else 0))
        if extends and not (state.config.deferred and any(block.name == deferred.SEARCH for block in new)):
            self._body.extend(new)
        else:
            self._basis, self._body = basis, _new_body(state, request, list(state.view) if extends else new)
        # The first marker finds the last request's cache entry, however many blocks have come since.
        return self._body, *self._body.finish((request.cached, request.upto), settings.cache_ttl, ending)


class _Body:
    """A growing list of byte strings, with a digest of those that no later cache marker can touch."""

    def __init__(self, opening: bytes, version: int = 1) -> None:
        self._ids = _CallIds() if version > 1 else None
        self._pieces = [opening + b'"messages":[']
        self._markable = [0]  # by number of blocks: the last piece among them that can take a marker
        self._role = ""
        self._digest = hashlib.sha256()
        self._digested = self._in_slabs = 0
        self._slabs: list[bytes] = []

    @property
    def blocks(self) -> int:
        return len(self._markable) - 1

    def can_reach(self, blocks: int) -> bool:
        return blocks > self.blocks or self._markable[blocks] >= self._digested

    def extend(self, blocks: Iterable[Block]) -> None:
        pieces, markable = self._pieces, self._markable
        for block in blocks:
            mark = markable[-1]
            if sendable(block):
                role = block.role
                pieces.append(b"," if role == self._role else b"]}," + _OPEN[role] if self._role else _OPEN[role])
                self._role = role
                if block.kind in _MARKABLE:
                    mark = len(pieces)
                pieces.append(self._ids.fragment(block) if self._ids and block.id else block.content.data)
            markable.append(mark)

    def finish(self, marked_blocks: Sequence[int], ttl: str | None, ending: bytes) -> tuple[bytes, str]:
        """The bytes that follow the digested pieces, and the digest of the whole."""
        marks = [self._markable[blocks] for blocks in marked_blocks]
        stable = min(marks, default=0)
        self._digest.update(b"".join(self._pieces[self._digested : stable]))
        self._digested = stable
        rest = self._pieces[stable:]
        for mark in set(marks):
            if mark and ttl:
                rest[mark - stable] = _marked(self._pieces[mark], ttl)
        rest += (b"]}]," if self._role else b"],", ending)
        digest = self._digest.copy()
        digest.update(unstable := b"".join(rest))
        return unstable, digest.hexdigest()

    def slabs(self) -> list[bytes]:
        """The digested pieces, joined into a few."""
        slabs = self._slabs
        short = [slabs.pop()] if slabs and len(slabs[-1]) < _SLAB_BYTES else []
        slabs.append(b"".join(short + self._pieces[self._in_slabs : self._digested]))
        self._in_slabs = self._digested
        return slabs


class _CallIds:
    """Keeps call ids unique. Some servers number their calls anew in each response, and the API refuses a repeat."""

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._awaited: defaultdict[str, deque[str]] = defaultdict(deque)  # by logged id: the ids that were sent

    def fragment(self, block: Block) -> bytes:
        if block.kind == "tool_use":
            field, id = "id", block.id
            while id in self._used:
                id = f"{id}_{len(self._used)}"
            self._used.add(id)
            self._awaited[block.id].append(id)
        elif block.kind == "tool_result" and (awaited := self._awaited.get(block.id)):
            field, id = "tool_use_id", awaited.popleft()
            if not awaited:
                del self._awaited[block.id]
        else:
            return block.content.data
        return block.content.data if id == block.id else msgspec.json.encode(block.content.value | {field: id})


def _marked(fragment: bytes, ttl: str) -> bytes:
    return fragment[:-1] + _MARKERS[ttl]


@lru_cache(maxsize=16)
def _eagerly_streamed(definitions: bytes) -> bytes:
    """Flags the tools whose input can be long. The API otherwise holds a value back until it is whole."""
    tools = msgspec.json.decode(definitions)
    for tool in tools:
        if tool.get("type", "custom") == "custom" and isinstance(schema := tool.get("input_schema"), dict):
            properties = schema.get("properties")
            if schema.get("additionalProperties") or not (
                isinstance(properties, dict) and all(map(_is_short, properties.values()))
            ):
                tool.setdefault("eager_input_streaming", True)
    return msgspec.json.encode(tools)


def _is_short(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    if isinstance(options := schema.get("anyOf"), list):
        return all(map(_is_short, options))
    bounded = isinstance(length := schema.get("maxLength"), int) and length <= _SHORT_CHARS_MAX
    return bounded or schema.get("type") in _SHORT_TYPES or "enum" in schema or "const" in schema


def _new_body(state: State, request: ModelRequested, blocks: list[Block]) -> _Body:
    loaded: list[Json] = []
    if state.config.deferred:
        loaded, blocks = deferred.with_loaded_tools(state.config.deferred, blocks, "defer" in request.features)
    body = _Body(_opening(state, request, loaded), request.renderer)
    body.extend(blocks)
    return body


def _opening(state: State, request: ModelRequested, loaded: list[Json]) -> bytes:
    config, opening = state.config, b"{"
    tools = []
    if config.definitions:
        definitions = config.definitions.data
        tools.append((_eagerly_streamed(definitions) if "eager" in request.features else definitions)[1:-1])
    if state.recall_offered and config.recall:
        tools.append(config.recall.data)
    if loaded:
        definitions = msgspec.json.encode(loaded)
        tools.append((_eagerly_streamed(definitions) if "eager" in request.features else definitions)[1:-1])
    if tools:
        opening += b'"tools":[%b],' % b",".join(tools)
    if system := [block.data for block in config.system]:
        if ttl := config.settings.cache_ttl:  # this entry outlives boundaries
            system[-1] = _marked(system[-1], ttl)
        opening += b'"system":[%b],' % b",".join(system)
    return opening


def _parameters(state: State, request: ModelRequested) -> bytes:
    fields: Json = {"model": request.model, "max_tokens": request.max_tokens}
    if request.purpose != "side":
        _add_settings(fields, state.settings, request)
        if "format" in request.features and (schema := state.config.output_format):
            fields.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema.value}
        _add_extra(fields, state.config.extra_body)
        if "container" in request.features and state.container:
            given, id = fields.get("container"), state.container.value
            fields["container"] = {"id": id} | given if isinstance(given, dict) else given or id
    if request.no_tools:
        fields["tool_choice"] = {"type": "none"}
    fields["stream"] = request.stream
    return msgspec.json.encode(fields)[1:]


def _add_settings(fields: Json, settings: Settings, request: ModelRequested) -> None:
    thinking, features = request.thinking, _features(settings, request)
    if isinstance(thinking, int):
        fields["thinking"] = {"type": "enabled", "budget_tokens": thinking}
    elif thinking:
        fields["thinking"] = {"type": thinking}
    display = settings.thinking_display
    shown = display and (display != "updates" or display in features)
    if shown and thinking not in (None, "disabled", "between_tools"):
        fields["thinking"]["display"] = display
    if request.effort:
        fields["output_config"] = {"effort": request.effort}
    if "task_budget" in features:
        budget = {"type": "tokens", "total": settings.task_budget}
        if request.budget_left is not None:
            budget["remaining"] = request.budget_left
        fields.setdefault("output_config", {})["task_budget"] = budget
    if "speed" in features:
        fields["speed"] = "fast"


def _add_extra(fields: Json, extra: Content | None) -> None:
    for name, value in (extra.value if extra else {}).items():
        mergeable = isinstance(value, dict) and isinstance(fields.get(name), dict)
        fields[name] = fields[name] | value if mergeable else value
