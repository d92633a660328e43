"""An MCP server's question, asked one field at a time."""

import json
import math
from typing import Any

from rich.text import Text

from turnlog.chat.paint import Lines, Painter, exact, styled
from turnlog.chat.questions import Answer, Question, Unclear, refusal
from turnlog.events.content import Json
from turnlog.events.types import ApprovalRequested

# Only these are checked. A server's pattern could run for ever, and its reference could name any address.
_LIMITS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_HINTS = {"boolean": "y or n", "integer": "a whole number", "number": "a number", "array": "several, with commas"}


class Form(Question):
    def __init__(self, request: ApprovalRequested, painter: Painter) -> None:
        super().__init__(request, painter)
        schema = _object(request.input.value["schema"])
        required = _list(schema.get("required"))
        self._fields = [
            _Field(name, _object(of), name in required) for name, of in _object(schema.get("properties")).items()
        ]
        self._values: Json = {}
        self._at = -1  # until the person agrees to answer

    def statement(self) -> Lines:
        title = Text(exact(f"The MCP server {self.request.origin} asks"), "bold")
        lines = self._painter.wrapped(title, Text("? ", "bold yellow"))
        lines += self._quoted(str(self.request.input.value["message"]))
        if self._fields:
            wanted = ", ".join(field.title for field in self._fields)
            lines += self._painter.wrapped(styled(f"It would be sent: {wanted}.", "dim"), "  ")
        return lines

    def choices(self) -> Lines:
        if self._at < 0:
            return self._options("Answer it?" if self._fields else "Agree?", {"y": "yes", "n": "no"})
        field = self._fields[self._at]
        options = {str(number): title for number, title in enumerate(field.options.values(), 1)}
        lines = self._options(f"{field.title} ({self._at + 1} of {len(self._fields)})", options)
        return lines + (self._painter.wrapped(styled(field.help, "dim"), "  ") if field.help else [])

    def take(self, line: str) -> Answer | None:
        if self._at >= 0:
            field = self._fields[self._at]
            if (value := field.read(line.strip())) is not None:
                self._values[field.name] = value
        elif refusal(line):
            return Answer(False)
        elif line.strip().lower() not in ("y", "yes"):
            raise Unclear("Type y or n, and then Enter.")
        self._at += 1
        return Answer(True, values=self._values) if self._at == len(self._fields) else None


class _Field:
    def __init__(self, name: str, schema: Json, required: bool) -> None:
        self.name, self.title = name, str(schema.get("title") or name)
        self._schema, self._required, self._default = schema, required, schema.get("default")
        self._kind = str(schema.get("type"))
        self.options = _options(_object(schema.get("items")) if self._kind == "array" else schema)

    @property
    def help(self) -> str:
        default = "" if self._default is None else f"Enter for {json.dumps(self._default, ensure_ascii=False)}"
        empty = default or ("" if self._required else "Enter to skip")
        parts = (self._schema.get("description"), _HINTS.get(self._kind) or self._schema.get("format"), empty)
        return " · ".join(str(part) for part in parts if part)

    def read(self, line: str) -> Any:
        if not line:
            if self._required and self._default is None:
                raise Unclear(f"{self.title} needs a value.")
            return self._default
        value = [self._one(word.strip()) for word in line.split(",")] if self._kind == "array" else self._one(line)
        from jsonschema import Draft202012Validator

        limits = {name: limit for name in _LIMITS if isinstance(limit := self._schema.get(name), int | float)}
        for problem in Draft202012Validator(limits).iter_errors(value):
            raise Unclear(f"{problem.message}.")
        return value

    def _one(self, word: str) -> Any:
        if self.options:
            named = {name.lower(): value for value, title in self.options.items() for name in (title, str(value))}
            known = named | {str(number): value for number, value in enumerate(self.options, 1)}
            if word.lower() not in known:
                raise Unclear("Type the number of a choice.")
            return known[word.lower()]
        try:
            if self._kind == "boolean":
                return _BOOLEANS[word.lower()]
            if self._kind == "number" and not math.isfinite(float(word)):
                raise ValueError(word)
            return int(word) if self._kind == "integer" else float(word) if self._kind == "number" else word
        except (KeyError, ValueError):
            raise Unclear(f"Type {_HINTS[self._kind]}.") from None


def _options(schema: Json) -> dict[Any, str]:
    """The values to choose from, with their titles."""
    titled = map(_object, _list(schema.get("oneOf") or schema.get("anyOf")))
    pairs = [(one.get("const"), one.get("title")) for one in titled]
    names = iter(_list(schema.get("enumNames")))
    pairs += [(value, next(names, None)) for value in _list(schema.get("enum"))]
    return {value: str(title or value) for value, title in pairs if isinstance(value, str | int | float)}


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
