"""Reads a type with pydantic. What it states in msgspec's terms is translated, or handed back to msgspec."""

import dataclasses
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

import msgspec
import pydantic
import typing_extensions
from pydantic.json_schema import GenerateJsonSchema

from turnlog.actors.executor.annotations import constraints_of, is_model, parts_of
from turnlog.events.content import Json

Reader = tuple[Json, Callable[[Any], Any]]
PROBLEMS_SHOWN = 10
_PLAIN = "x-plain-type"  # holds the place of a schema from msgspec, whose references pydantic would refuse


class _Schema(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # it would only repeat the field's name


def pydantic_reader(kind: Any, plain_reader: Callable[[Any], Reader]) -> Reader:
    """Returns the type's schema and a function that builds it from JSON data. Raises `TypeError`."""
    translator = _Translator(plain_reader)
    try:
        adapter = pydantic.TypeAdapter[Any](translator.translate(kind))
        schema = translator.completed(adapter.json_schema(schema_generator=_Schema))
    except Exception as error:  # pydantic has no one class for a type that it cannot read
        raise TypeError(str(error).partition("\n")[0].partition(" Set `arbitrary")[0]) from None

    def convert(value: Any) -> Any:
        try:
            return adapter.validate_json(msgspec.json.encode(value))
        except pydantic.ValidationError as error:
            raise msgspec.ValidationError("; ".join(map(_describe, error.errors()[:PROBLEMS_SHOWN]))) from None

    return schema, convert


def _describe(problem: Any) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
    return f"{problem['msg']} - at `${path}`"


class _Translator:
    def __init__(self, plain_reader: Callable[[Any], Reader]) -> None:
        self._plain_reader = plain_reader
        self._plain: list[Json] = []
        self._definitions: Json = {}

    def translate(self, kind: Any, strict: bool = True) -> Any:
        """Numbers and booleans become strict, as they are in a plain signature: `true` is not an amount."""
        origin, args = get_origin(kind), get_args(kind)
        if origin is Annotated:
            notes = [new for note in args[1:] for new in _translated_note(note)]
            converts = any(isinstance(note, pydantic.BeforeValidator | pydantic.WrapValidator) for note in notes)
            return Annotated[self.translate(args[0], strict and not converts), *notes]
        if kind in (int, float, bool):
            return Annotated[kind, pydantic.Strict()] if strict else kind
        if hasattr(kind, "__supertype__"):
            return self.translate(kind.__supertype__, strict)
        if hasattr(origin or kind, "__struct_fields__") or hasattr(origin or kind, "__attrs_attrs__"):
            return self._through_msgspec(kind)
        if typing_extensions.is_typeddict(kind) and not _is_recursive(kind):
            return self._typed_dict(kind, strict)
        if origin and origin is not Literal and args:
            _refuse_meta(origin)
            inner = tuple(self.translate(arg, strict) for arg in args)
            return (Union if origin is types.UnionType else origin)[inner if len(inner) > 1 else inner[0]]
        if dataclasses.is_dataclass(kind) and _has_meta(kind):
            return self._through_msgspec(kind)
        _refuse_meta(kind)
        return kind

    def _typed_dict(self, kind: Any, strict: bool) -> Any:
        """Translates a TypedDict, `typing`'s too, which pydantic refuses before Python 3.12."""
        fields = {}
        for name, hint in typing.get_type_hints(kind, include_extras=True).items():
            marked = get_origin(hint) in (Required, NotRequired)
            required = get_origin(hint) is Required if marked else name in kind.__required_keys__
            inner = self.translate(get_args(hint)[0] if marked else hint, strict)
            fields[name] = inner if required else NotRequired[inner]
        extra = getattr(kind, "__extra_items__", typing_extensions.NoExtraItems)
        options: Json = {"closed": getattr(kind, "__closed__", None)}
        if extra is not typing_extensions.NoExtraItems:
            options = {"extra_items": self.translate(extra, strict)}
        new = typing.cast(Any, typing_extensions.TypedDict)(kind.__name__, fields, **options)
        for name, value in vars(kind).items():
            if name in ("__doc__", "__module__", "__pydantic_config__") or not name.startswith("__"):
                setattr(new, name, value)
        return new

    def _through_msgspec(self, kind: Any) -> Any:
        schema, convert = self._plain_reader(kind)
        number = len(self._plain)
        prefix = f"plain{number}."
        schema = msgspec.json.decode(msgspec.json.encode(schema).replace(b'"#/$defs/', f'"#/$defs/{prefix}'.encode()))
        self._definitions |= {prefix + name: found for name, found in schema.pop("$defs", {}).items()}
        self._plain.append(schema)
        return Annotated[Any, pydantic.PlainValidator(lambda v: convert(v)), pydantic.WithJsonSchema({_PLAIN: number})]

    def completed(self, schema: Json) -> Json:
        """Puts msgspec's schemas in their places, and the root's definition at the root."""

        def fill(node: Any) -> Any:
            if isinstance(node, list):
                return [fill(item) for item in node]
            if not isinstance(node, dict):
                return node
            rest = {key: fill(value) for key, value in node.items() if key != _PLAIN}
            return self._plain[node[_PLAIN]] | rest if _PLAIN in node else rest

        schema = {**fill(schema)}
        if definitions := schema.pop("$defs", {}) | self._definitions:
            schema["$defs"] = definitions
        if reference := schema.pop("$ref", None):
            schema |= definitions[reference.rpartition("/")[2]]
        schema.pop("title", None)
        return schema


def _translated_note(note: Any) -> list[Any]:
    if not isinstance(note, msgspec.Meta):
        return [note]
    said = {"title": note.title, "description": note.description, "examples": note.examples}
    options: Json = constraints_of(note) | {name: value for name, value in said.items() if value is not None}
    if note.extra_json_schema:
        options["json_schema_extra"] = note.extra_json_schema
    if (zoned := options.pop("tz", None)) is None:
        return [pydantic.Field(**options)]
    return [pydantic.Field(**options), pydantic.AwareDatetime if zoned else pydantic.NaiveDatetime]


def _has_meta(kind: Any) -> bool:
    return any(map(constraints_of, parts_of(kind, into_models=True)))


def _refuse_meta(kind: Any) -> None:
    if _has_meta(kind):
        which = "a pydantic model" if is_model(kind) else "read by pydantic here"
        raise TypeError(f"{getattr(kind, '__name__', kind)} is {which}, which ignores msgspec.Meta: use Field")


def _is_recursive(kind: Any) -> bool:
    hints = typing.get_type_hints(kind, include_extras=True).values()
    return any(part is kind for hint in hints for part in parts_of(hint))
