"""JSON in and out, and the check that an object has the right fields."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from turnlog.testing.server.errors import Refused

JSON = dict[str, Any]
Kinds = type | tuple[type, ...]

_KIND_NAMES = {str: "string", int: "integer", bool: "boolean", list: "list", dict: "dictionary"}
_LONE_HIGH_SURROGATE = re.compile(rb"\\ud[89ab]..(?!\\ud[c-f])", re.IGNORECASE)
_in_order = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_sorted = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


def utf8(text: str) -> bytes:
    """Encodes text. Half a surrogate pair, which a script may hold on purpose, goes out as a JSON escape."""
    return text.encode("utf-8", "backslashreplace")


def encode(value: object) -> bytes:
    return utf8(_in_order(value))


def canonical(value: object) -> bytes:
    """The same bytes whatever the order of keys."""
    return utf8(_sorted(value))


def decode(data: bytes | msgspec.Raw, shape: Any = Any, path: str = "body") -> Any:
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        raise Refused(f"{path}: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        reason = "no low surrogate in string" if _LONE_HIGH_SURROGATE.search(data) else str(error)
        raise Refused(f"The request body is not valid JSON: {reason}") from None


def extra(path: str) -> Refused:
    return Refused(f"{path}: Extra inputs are not permitted")


def expect(
    value: object, path: str, required: Mapping[str, Kinds], optional: Mapping[str, Kinds] | None = None
) -> JSON:
    """Return `value` if it is an object with these fields. Without `optional`, any other field may be there too."""
    if not isinstance(value, dict):
        raise Refused(f"{path}: Input should be a valid dictionary")
    prefix = f"{path}." if path else ""
    for name in required:
        if name not in value:
            raise Refused(f"{prefix}{name}: Field required")
    for name, field in value.items():
        kinds = required.get(name)
        if kinds is None:
            if optional is None:
                continue
            if name not in optional:
                raise extra(prefix + name)
            if field is None:
                continue
            kinds = optional[name]
        kinds = kinds if isinstance(kinds, tuple) else (kinds,)
        if type(field) not in kinds:
            raise Refused(f"{prefix}{name}: Input should be a valid {' or '.join(_KIND_NAMES[k] for k in kinds)}")
    return value


def expect_one_of(value: str | None, path: str, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise Refused(f"{path}: Input should be {' or '.join(map(repr, choices))}")
