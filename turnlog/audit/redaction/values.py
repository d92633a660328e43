"""Rewrites a JSON value without what a finder finds, keeping it valid for the API and the rules."""

import base64
import binascii
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import msgspec

from turnlog.audit.redaction.finder import Finder, Span, merged
from turnlog.config.options import Options
from turnlog.events.content import Json
from turnlog.events.labels import REDACTED
from turnlog.events.permissions import Policy, Reach
from turnlog.events.settings import Settings

MARK = REDACTED
_GREY_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
_STAND_INS: dict[str, Json] = {
    "image": {"type": "base64", "media_type": "image/png", "data": _GREY_PIXEL},
    "document": {"type": "text", "media_type": "text/plain", "data": MARK},
}
_NAMES = ("id", "tool_use_id", "name")
# In a session's policy, options and settings, these restrict it. With a word replaced, one would stop matching.
_RESTRICTIONS = frozenset(
    {"deny", "ask", "hidden", "links", "hooks", "sandbox", "disallowedTools", "deniedMcpServers", "settings"}
)
_RAW_MATCH_CHARS = 16  # a shorter text turns up in a large file's base64 by chance
_WORDS = """
    type text thinking redacted_thinking signature tool_use server_tool_use tool_result tool_use_id id name input
    content is_error image document source base64 url media_type data citations title context search_result
    image/png image/jpeg image/gif image/webp application/pdf text/plain
    description input_schema properties required additionalProperties items enum anyOf default
    object array string number integer boolean null
    path before after status pending in_progress completed activeForm stop_details category
    tool_name tool_input tool_response prompt error
"""


@cache
def _vocabulary() -> frozenset[str]:
    """The keys and fixed values that give content its shape."""
    found = set(_WORDS.split())

    def collect(schema: Any) -> None:
        if isinstance(schema, dict):
            found.update(schema.get("properties", ()), map(str, schema.get("enum", ())))
        for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
            collect(inner)

    collect(msgspec.json.schema(tuple[Policy, Reach, Options]))
    return frozenset(found)


def _is_fixed(owner: Json, key: str) -> bool:
    """Says whether this is a call's id or a tool's name, which must go on matching the envelope."""
    is_call = str(owner.get("type")).endswith(("tool_use", "tool_result")) or "input_schema" in owner
    return key in _NAMES and is_call and isinstance(owner[key], str)


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _media_kind(value: Json) -> str:
    kind = value.get("type")
    return kind if kind in ("image", "document") and isinstance(value.get("source"), dict) else ""


class Rewriter:
    def __init__(self, finder: Finder, pieces: Finder | None = None) -> None:
        """`pieces` finds what is only counted, in what `finder` leaves."""
        self._finder, self._pieces = finder, pieces
        self.spared = 0  # copies that give content its shape, and so must stay
        self.in_rules = 0  # copies that are part of a restriction, and so must stay
        self.pieces_left = 0

    def config(self, value: Any) -> Any:
        """Rewrites a policy or a layer of options, but for its restrictions."""
        if not isinstance(value, dict):
            return self.value(value)
        new: Json = {}
        for key, item in value.items():
            if key in _RESTRICTIONS and not (key == "settings" and isinstance(item, dict)):
                self.in_rules += Rewriter(self._finder).value(item) != item
                new[key] = item
            elif isinstance(item, dict) and key not in ("context", "env", "extra_body"):
                new[self.value(key)] = self.config(item)
            else:
                new |= self._object({key: item})
        return new

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            if value in _vocabulary():
                return self._spare(value)
            new = _without(value, self._finder.spans(value))
            self.pieces_left += bool(self._pieces and self._pieces.spans(new))
            return new
        if isinstance(value, dict):
            return self._object(value)
        if isinstance(value, list):
            return [self.value(item) for item in self.adjacent(value)]
        return MARK if type(value) in (int, float) and self._finder.spans(str(value)) else value

    def adjacent(self, parts: Sequence[Any]) -> list[Any]:
        """Erases the matches that appear only once these blocks' texts are joined."""
        changed, texts = list(parts), [at for at, part in enumerate(parts) if _is_text(part)]
        if len(texts) > 1 and (spans := self._finder.spans("".join(parts[at]["text"] for at in texts))):
            starts = accumulate((len(parts[at]["text"]) for at in texts), initial=0)
            for at, start in zip(texts, starts, strict=False):
                text = parts[at]["text"]
                own = [(max(0, a - start), b - start) for a, b in spans if a < start + len(text) and b > start]
                changed[at] = parts[at] | {"text": _without(text, merged(own + self._finder.spans(text)))}
        return changed

    def _object(self, old: Json) -> Json:
        new: Json = {}
        for key, item in old.items():
            if _is_fixed(old, key) or (key in Settings.__struct_fields__ and type(item) in (int, float)):
                self._spare(str(item))
            elif key == "source" and (kind := _media_kind(old)) and item.get("type") not in ("text", "content"):
                item = _STAND_INS[kind] if self._in_media(item) else item
            elif key == "base64" and "before" in old and (data := _decoded(item)) is not None:  # a file, before a write
                item = base64.b64encode(self.value(data).encode("latin-1")).decode()
            else:
                item = self.value(item)
            name = self.value(key)
            while name != key and (name in new or name in old):
                name += "_"
            new[name] = item
        if new != old and old.get("type") == "thinking" and "signature" in old:
            new["signature"] = ""  # it may hold the thinking, encrypted
        return new

    def _in_media(self, source: Json) -> bool:
        if (data := _decoded(source.get("data"))) is None:
            return bool(self.value(source) != source)
        in_base64 = any(stop - start >= _RAW_MATCH_CHARS for start, stop in self._finder.spans(source["data"]))
        return in_base64 or bool(self._finder.spans(data))

    def _spare(self, word: str) -> str:
        self.spared += bool(self._finder.spans(word))
        return word


def _decoded(data: Any) -> str | None:
    """Decodes base64 to one character for each byte, or gives None."""
    try:
        return base64.b64decode(data, validate=True).decode("latin-1")
    except (binascii.Error, ValueError, TypeError):
        return None


def _without(string: str, spans: Sequence[Span]) -> str:
    stops = [0, *(stop for _, stop in spans)]
    starts = [*(start for start, _ in spans), len(string)]
    return MARK.join(string[stop:start] for stop, start in zip(stops, starts, strict=True))


def strings_in(value: Any) -> Iterator[str]:
    """Returns the strings in it that say something."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if not _is_fixed(value, key)]
    if isinstance(value, list):
        for item in value:
            yield from strings_in(item)
    elif isinstance(value, str) and value not in _vocabulary() and value != MARK:
        yield value


def blank(value: Any) -> Any:
    return MARK if isinstance(value, str) else type(value)()


def blank_block(block: Json) -> Json:
    """Returns an empty block of the same kind, for the same call."""
    kind = block["type"]
    if _media_kind(block):
        return {"type": kind, "source": _STAND_INS[kind]}
    if kind == "text":
        return {"type": kind, "text": MARK}
    if kind == "thinking":
        return {"type": kind, "thinking": MARK, "signature": ""}
    kept = {key: item for key, item in block.items() if key in ("type", "is_error") or _is_fixed(block, key)}
    return (
        {key: blank(item) for key, item in block.items()} | kept | ({"content": MARK} if kind == "tool_result" else {})
    )
