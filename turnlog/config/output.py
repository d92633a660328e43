"""Structured output: the schema that the model is given, and the check of its answer."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from turnlog.actors.executor.schema import from_json, schema_of
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError

_FENCED = re.compile(r"```(?:json)?\s*\n(.*)\n\s*```", re.DOTALL)


def schema_for(given: Any) -> Json:
    """From a JSON Schema or a Python type."""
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
