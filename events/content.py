"""Content: whatever a user, model, tool or file said, kept apart from the envelope so that it can be erased."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from turnlog.events.errors import ContentUnavailable

T = TypeVar("T")
Json = dict[str, Any]
SCALARS = frozenset({str, int, float, bool, type(None)})  # most fields are, so walks of an event check this first


class Content:
    """One immutable JSON value.

    Once logged it is known by its place (`seq`, `slot`), and later events and snapshots refer to that place
    instead of copying it. `reduce` moves content about but never looks inside, so a log whose content has been
    erased, or was never loaded, folds to an equal state.
    """

    __slots__ = ("_data", "_seq", "_size", "_slot")

    def __init__(self, data: bytes | None, seq: int, slot: int, size: int) -> None:
        self._data = data
        self._seq = seq
        self._slot = slot
        self._size = size

    @classmethod
    def of(cls, value: object) -> "Content":
        return cls.encoded(encode(value))

    @classmethod
    def encoded(cls, data: bytes) -> "Content":
        return cls(data, 0, 0, len(data))

    @property
    def seq(self) -> int:
        """The event that holds the bytes; 0 until one does."""
        return self._seq

    @property
    def slot(self) -> int:
        return self._slot

    @property
    def size(self) -> int:
        return self._size

    @property
    def available(self) -> bool:
        return self._data is not None

    @property
    def data(self) -> bytes:
        if self._data is None:
            raise ContentUnavailable(f"the content of event {self._seq} was erased or has not been loaded")
        return self._data

    @property
    def value(self) -> Any:
        return msgspec.json.decode(self.data)

    def reference(self) -> tuple[int, int, int]:
        return self._seq, self._slot, self._size

    def _identity(self) -> object:
        return (self._seq, self._slot) if self._seq else self._data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Content) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        shown = "unavailable" if self._data is None else self._data[:200].decode(errors="replace")
        return f"Content({self._seq}.{self._slot}: {shown})"


def clean(text: str) -> str:
    """Replace lone surrogates, which no encoder and no API accepts."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        loose = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
        return msgspec.json.encode(json.loads(clean(loose)))  # once more, for the one spelling of NaN and of spaces


def map_content(value: T, change: Callable[[Content], Content]) -> T:
    """A copy of an event or a state with `change` applied to each content in it, however deep."""
    return map_contents(value, lambda found: [change(content) for content in found])


def map_contents(value: T, change: Callable[[list[Content]], list[Content]]) -> T:
    """Works like `map_content`, but gives `change` all the contents at once."""
    found: list[Content] = []

    def number(content: Content) -> int:
        found.append(content)
        return len(found) - 1

    packed = msgspec.msgpack.encode(value, enc_hook=number)
    if not found:
        return value
    changed = change(found)
    return msgspec.msgpack.decode(packed, type=type(value), dec_hook=lambda _type, index: changed[index])


def copied(value: T) -> T:
    """A copy for another session's log, where a reference to this one's content would mean nothing."""
    return map_content(value, lambda content: Content.encoded(content.data))


def contents_of(value: object) -> list[Content]:
    found: list[Content] = []
    msgspec.msgpack.encode(value, enc_hook=found.append)
    return found


def describe(value: object) -> Any:
    """An event or a state as plain JSON data, with fields by name and content in place (None if unavailable)."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, Content):
        return value.value if value.available else None
    if isinstance(value, msgspec.Struct):
        tag = value.__struct_config__.tag
        fields = {name: describe(getattr(value, name)) for name in value.__struct_fields__}
        return {"type": tag, **fields} if tag else fields
    if isinstance(value, tuple):
        return [describe(item) for item in value]
    return value.hex() if isinstance(value, bytes) else value
