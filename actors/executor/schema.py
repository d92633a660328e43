"""Converts between Python types, JSON Schema and JSON values.

msgspec reads plain types, which is quick and needs no further import. A type that states anything in pydantic's terms,
or that msgspec cannot read, goes to `pydantic_types`, so that no constraint is dropped.
"""

import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec

from turnlog.actors.executor.annotations import constraints_of, is_pydantic, parts_of
from turnlog.events.content import Json

PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")  # all that the API accepts


class Reader(NamedTuple):
    schema: Json
    convert: Callable[[Any], Any]


def schema_of(kind: Any) -> Json:
    """Returns the type's schema, which is shared and must not be changed. Raises `TypeError` if it has none."""
    return _reader(kind).schema


def from_json(value: object, kind: Any) -> Any:
    """Builds a `kind` from JSON data. Raises `msgspec.ValidationError`."""
    return _reader(kind).convert(value)


def to_json(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=_flatten_foreign, str_keys=True)


def _reader(kind: Any) -> Reader:
    try:
        hash(kind)
    except TypeError:  # an annotation may hold a list
        return _new_reader(kind)
    return _cached_reader(kind)


def _new_reader(kind: Any) -> Reader:
    with suppress(TypeError):
        return plain_reader(kind)
    from turnlog.actors.executor.pydantic_types import pydantic_reader

    return Reader(*pydantic_reader(kind, plain_reader))


_cached_reader: Callable[[Hashable], Reader] = lru_cache(maxsize=1024)(_new_reader)


def plain_reader(kind: Any) -> Reader:
    """Reads a type with msgspec. Raises `TypeError` if msgspec cannot, or would ignore a constraint."""
    definitions: Json = {}

    def define(more: Json) -> None:
        for name, schema in more.items():
            if definitions.setdefault(name, schema) != schema:
                raise TypeError(f"two types are named {name}")

    def foreign(model: Any) -> Json:
        if issubclass(model, PurePath):
            return {"type": "string"}
        if not hasattr(model, "model_json_schema"):
            raise NotImplementedError
        if any(map(constraints_of, parts_of(model, into_models=True))):
            raise TypeError(f"{model.__name__} is a pydantic model, which ignores msgspec.Meta: use Field")
        try:
            schema: Json = model.model_json_schema()
        except RuntimeError as error:
            raise TypeError(str(error)) from None
        define(schema.pop("$defs", {}))
        return schema

    for part in filter(is_pydantic, parts_of(kind)):
        raise TypeError(f"msgspec would ignore {part!r:.200}: in a Struct or an attrs class, use msgspec.Meta")
    schema: Json = msgspec.json.schema(kind, schema_hook=foreign)
    define(schema.pop("$defs", {}))
    if reference := schema.pop("$ref", None):  # the API wants the root's definition in place
        name = reference.rpartition("/")[2]
        schema |= {key: value for key, value in definitions[name].items() if key != "title"}
        if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
            del definitions[name]
    convert = partial(msgspec.convert, type=kind, dec_hook=_build_foreign, str_keys=True)
    return Reader(schema | {"$defs": definitions} if definitions else schema, convert)


def _build_foreign(kind: Any, value: Any) -> Any:
    if issubclass(kind, PurePath):
        return kind(value)
    return kind.model_validate_json(msgspec.json.encode(value))


def _flatten_foreign(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
