"""Between Python types and JSON Schema. msgspec does the work, and pydantic models speak for themselves."""

import re
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import msgspec

from turnlog.events.content import Json

PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")  # all that the API accepts


def schema_of(kind: Any) -> Json:
    """With the root's definition in place, since the API wants an object there. Shared, so never change it."""
    return _schema_of(kind)


@lru_cache(maxsize=1024)
def _schema_of(kind: Any) -> Json:
    definitions: Json = {}

    def foreign(model: Any) -> Json:
        if issubclass(model, PurePath):
            return {"type": "string"}
        if not hasattr(model, "model_json_schema"):
            raise NotImplementedError
        schema: Json = model.model_json_schema()
        definitions.update(schema.pop("$defs", {}))
        return schema

    schema: Json = msgspec.json.schema(kind, schema_hook=foreign)
    definitions |= schema.pop("$defs", {})
    if reference := schema.pop("$ref", None):
        name = reference.rpartition("/")[2]
        schema |= {key: value for key, value in definitions[name].items() if key != "title"}
        if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
            del definitions[name]
    return schema | {"$defs": definitions} if definitions else schema


def from_json(value: object, kind: Any) -> Any:
    """Raises `msgspec.ValidationError`."""
    return msgspec.convert(value, kind, dec_hook=_build_foreign, str_keys=True)


def to_json(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=_flatten_foreign, str_keys=True)


def _build_foreign(kind: Any, value: Any) -> Any:
    if issubclass(kind, PurePath):
        return kind(value)
    return kind.model_validate_json(msgspec.json.encode(value))


def _flatten_foreign(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
