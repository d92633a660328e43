"""JSON that people edit. Nothing in it is dropped unseen, since it may be a deny rule."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from turnlog.events.content import Json
from turnlog.project.context.files import BadFile, read_text, update_text

T = TypeVar("T")
JSON_BYTES_MAX = 4 << 20


def read_json(path: str) -> Json | None:
    text = read_text(path, JSON_BYTES_MAX)
    return None if text is None else parse_json(path, text)


def update_json(path: str, change: Callable[[Json], object]) -> None:
    """Rewrites a file after `change` has edited its object in place. An unchanged file keeps its layout."""

    def changed(text: str | None) -> str:
        value = {} if text is None else parse_json(path, text)
        change(value)
        unchanged = text is not None and value == parse_json(path, text)
        return (text or "") if unchanged else json.dumps(value, indent=2, ensure_ascii=False) + "\n"

    update_text(path, changed, JSON_BYTES_MAX)


def parse_json(path: str, text: str) -> Json:
    def without_repeats(pairs: list[tuple[str, Any]]) -> Json:
        found: Json = {}
        for key, value in pairs:
            if key in found and found[key] != value:
                raise BadFile(path, f'"{key}" is given twice in one object; merge the two')
            found[key] = value
        return found

    if not text.strip():
        raise BadFile(path, "it is empty, as after an interrupted save; restore it, delete it, or write {} in it")
    try:
        value = json.loads(text, object_pairs_hook=without_repeats)
        msgspec.json.encode(value)
    except json.JSONDecodeError as error:
        raise BadFile(path, f"it is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None
    except BadFile:
        raise
    except UnicodeError:
        raise BadFile(path, "it holds half of a surrogate pair") from None
    except (RecursionError, ValueError):
        raise BadFile(path, "it nests too deeply, or has too long a number") from None
    if not isinstance(value, dict):
        raise BadFile(path, "it must hold one JSON object")
    return value


def convert(path: str, value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        raise BadFile(path, f"{place.strip('.`') or 'it'} is wrong: {problem}") from None
