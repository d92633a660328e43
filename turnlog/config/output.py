"""Structured output: the schema that the model is given, and the check of its answer."""

import re
from collections.abc import Callable
from hashlib import sha256
from itertools import islice
from typing import Any

import msgspec

from turnlog.actors.executor.schema import from_json, schema_of
from turnlog.events.content import Json, encode
from turnlog.events.errors import ConfigError

_FENCED = re.compile(r"```(?:json)?\s*\n(.*)\n\s*```", re.DOTALL)
TYPES_MAX = 10_000  # past it the oldest is forgotten, and its sessions are refused until it is given again


class OutputTypes:
    """The output types that a program has given its engine, under the names that the log knows them by."""

    def __init__(self) -> None:
        self._types: dict[str, Any] = {}

    def add(self, kind: Any, schema: Json, *, shared: bool) -> str:
        """Returns the name, which is the same in every process unless it could mean two types."""
        name = f"{kind.__module__}.{kind.__qualname__}" if isinstance(kind, type) else repr(kind)
        name += "#" + sha256(encode(schema)).hexdigest()[:8]
        if self._types.get(name, kind) != kind or ("<locals>" in name and not shared):
            name += f"-{id(kind):x}"
        self._types[name] = kind
        if len(self._types) > TYPES_MAX:
            self._types.pop(next(islice(self._types, 1, None)), None)  # the first may be the engine's own
        return name

    def get(self, name: str) -> Any:
        return self._types.get(name)


def schema_for(given: Any) -> Json:
    """Returns the JSON Schema for `output_schema`, which is a schema or a Python type."""
    if isinstance(given, dict):
        _validator(given)
        return given
    try:
        return schema_of(given)
    except TypeError as error:
        raise ConfigError(f"output_schema must be a JSON Schema or a type that JSON can carry: {error}") from None


def checker(schema: Json, kind: Any = None) -> Callable[[str], object]:
    """A function from the answer's text to its JSON value, which raises `ValueError` if it does not fit."""
    validator = None if kind else _validator(schema)

    def check(text: str) -> object:
        fenced = _FENCED.fullmatch(text.strip())
        try:
            value = _parsed(fenced[1] if fenced else text)
            if validator is None:
                from_json(value, kind)
            elif error := next(validator.iter_errors(value), None):
                raise ValueError(f"{error.message} (at {error.json_path})")
        except Exception as error:  # a type's own validation may raise anything
            raise ValueError(str(error)) from None
        return value

    return check


def _parsed(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise ValueError(f"it is not one JSON value ({error})") from None


def _validator(schema: Json) -> Any:
    import jsonschema
    import referencing

    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ConfigError(f"output_schema is not a valid JSON Schema: {error.message}") from None
    return kind(schema, registry=referencing.Registry())  # an empty registry: a $ref is never fetched
