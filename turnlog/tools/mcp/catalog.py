"""What a server offers, less whatever would make the API refuse every request."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, FormatChecker, SchemaError

from turnlog.actors.executor.schema import PROPERTY_NAME
from turnlog.events.content import Json, encode
from turnlog.tools.mcp.names import tool_names

TEXT_CHARS_MAX = 10_000  # of a description, or of a server's instructions


@dataclass(frozen=True, slots=True)
class Offer:
    """One tool."""

    description: str
    schema: Json
    read_only: bool
    idempotent: bool
    remote: str = field(default="", compare=False)  # the server's name for it; the log does not have this


@dataclass(frozen=True, slots=True)
class Catalog:
    tools: dict[str, Offer] = field(default_factory=dict)  # by the name that the model sees
    instructions: str = ""
    has_resources: bool = False
    dropped: tuple[str, ...] = ()  # which tools, and why


def screen(listed: Sequence[Any]) -> tuple[list[Offer], list[str]]:
    """The usable tools of a `tools/list` result, and what is wrong with each of the rest."""
    offers, dropped = list[Offer](), list[str]()
    for tool in listed:
        if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
            dropped.append("a tool was dropped: it has no name")
            continue
        schema, hints, said = tool.get("inputSchema"), tool.get("annotations"), tool.get("description")
        if isinstance(schema, dict) and "type" not in schema:
            schema = {"type": "object"} | schema
        if problem := _problem(encode(schema)):
            dropped.append(f"the tool {tool['name']!r:.200} was dropped: its input schema {problem}")
            continue
        hints = hints if isinstance(hints, dict) else {}
        read_only, idempotent = hints.get("readOnlyHint") is True, hints.get("idempotentHint") is True
        description = said[:TEXT_CHARS_MAX] if isinstance(said, str) else ""
        offers.append(Offer(description, schema or {}, read_only, idempotent, tool["name"]))
    return offers, dropped


def named(prefix: str, offers: Sequence[Offer]) -> dict[str, Offer]:
    names = tool_names(prefix, (offer.remote for offer in offers))
    return {names[offer.remote]: offer for offer in offers}


@lru_cache(maxsize=4096)  # checking takes milliseconds, and every session's copy of a server lists the same tools
def _problem(encoded: bytes) -> str:
    schema = msgspec.json.decode(encoded)
    if not isinstance(schema, dict) or schema["type"] != "object":
        return "is not that of an object"
    if combinators := sorted(schema.keys() & {"oneOf", "allOf", "anyOf"}):
        return f"has {combinators[0]} at the top level, which the API refuses"
    try:
        # Without formats: a pattern may be sound although Python cannot compile it.
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(formats=()))
    except SchemaError as error:
        return f"is not valid JSON Schema 2020-12 ({error.message:.200})"
    except RecursionError:
        return "is nested too deeply"
    refused = [name for name in schema.get("properties", ()) if not PROPERTY_NAME.fullmatch(name)]
    return f"has a property named {refused[0]!r:.80}, which the API refuses" if refused else ""
