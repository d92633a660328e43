"""Looks through a type for the constraints that it states, without importing pydantic."""

import dataclasses
import sys
import typing
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from turnlog.events.content import Json

_CONSTRAINTS = ("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length", "tz")
_LIBRARIES = ("pydantic", "pydantic_core", "annotated_types")


def parts_of(kind: Any, *, into_models: bool = False) -> Iterator[Any]:
    """Yields every type, `Annotated` note and field default within a type."""
    seen: dict[int, Any] = {}  # it holds each one, so that no id is reused
    waiting = [kind]
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen[id(part)] = part
        yield part
        if get_origin(part) is Annotated:
            waiting.append(part.__origin__)
            yield from part.__metadata__
        elif origin := get_origin(part):
            waiting += [] if origin is Literal else [origin, *get_args(part)]
        elif not isinstance(part, type):  # a NewType, a `type` alias or a TypeVar
            waiting += [getattr(part, name, None) for name in ("__supertype__", "__value__", "__bound__")]
        elif is_model(part):
            for field in typing.cast(Any, part).model_fields.values() if into_models else ():
                waiting.append(field.annotation)
                yield from field.metadata
        elif part.__module__ != "builtins":
            with suppress(NameError):  # whichever library reads the class reports this
                waiting += typing.get_type_hints(part, include_extras=True).values()
            yield from (value for base in part.__mro__[:-1] for value in vars(base).values() if is_pydantic(value))
            yield from getattr(part, "__struct_defaults__", ())
            yield from getattr(part, "_field_defaults", {}).values()
            for field in getattr(part, "__dataclass_fields__", {}).values():
                yield from (field, field.default)


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_json_schema")


def is_pydantic(part: Any) -> bool:
    """Tells whether only pydantic knows what this means. A model does not count, since it validates itself."""
    if isinstance(part, type):
        return not is_model(part) and (
            hasattr(part, "__get_pydantic_core_schema__") or hasattr(part, "__pydantic_config__")
        )
    if isinstance(part, dataclasses.Field):
        return not part.metadata.keys().isdisjoint(_CONSTRAINTS)
    kind = type(part)
    if is_model(kind):
        return False
    return hasattr(kind, "__get_pydantic_core_schema__") or any(
        base.__module__.partition(".")[0] in _LIBRARIES for base in kind.__mro__
    )


def may_run_user_code(kind: Any) -> bool:
    """Tells whether building this type can call a validator, a constructor or a factory that is not Python's own."""
    return any(is_pydantic(part) or (isinstance(part, type) and not _is_standard(part)) for part in parts_of(kind))


def _is_standard(kind: type) -> bool:
    """Says whether a class is in the standard library. One made at run time can merely claim to be from `abc`."""
    module = sys.modules.get(kind.__module__)
    is_there = kind.__module__ == "builtins" or getattr(module, kind.__name__, None) is kind
    return is_there and kind.__module__.partition(".")[0] in sys.stdlib_module_names


def constraints_of(part: Any) -> Json:
    """Returns what a `msgspec.Meta` demands, and nothing for anything else."""
    if not isinstance(part, msgspec.Meta):
        return {}
    return {name: value for name in _CONSTRAINTS if (value := getattr(part, name)) is not None}
