"""What a server offers, less whatever would make the API refuse every request."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mcp.shared.inbound import find_invalid_x_mcp_header

from turnlog.actors.masking import NO_SECRETS, Masker
from turnlog.events.content import Json, encode
from turnlog.tools.mcp import schemas
from turnlog.tools.mcp.names import tool_names

TEXT_CHARS_MAX = 10_000  # of a description, or of a server's instructions


@dataclass(frozen=True, slots=True)
class Offer:
    """One tool."""

    description: str
    schema: Json
    hinted: bool = field(compare=False)  # the server says that it only reads
    # The log does not have the rest.
    remote: str = field(default="", compare=False)  # the server's name for it
    original: Json | None = field(default=None, compare=False)  # the server's schema, which input must fit
    dialect: Any = field(default=None, compare=False)  # the validator class for that


@dataclass(frozen=True, slots=True)
class Catalog:
    tools: dict[str, Offer] = field(default_factory=dict)  # by the name that the model sees
    instructions: str = ""
    has_resources: bool = False
    dropped: tuple[str, ...] = ()  # which tools, and why


def screen(listed: Sequence[Any], masker: Masker = NO_SECRETS) -> tuple[list[Offer], list[str]]:
    """The usable tools of a `tools/list` result, and what is wrong with each of the rest."""
    offers, dropped = list[Offer](), list[str]()
    for tool in listed:
        if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
            dropped.append("a tool was dropped: it has no name")
            continue
        schema, hints, said = tool.get("inputSchema"), tool.get("annotations"), tool.get("description")
        if isinstance(schema, dict) and "type" not in schema:
            schema = {"type": "object"} | schema
        if reason := find_invalid_x_mcp_header(schema):
            dropped.append(f"the tool {tool['name']!r:.200} was dropped: {reason:.300}")
            continue
        try:
            offered, dialect = schemas.prepared(encode(schema))
        except schemas.Unusable as problem:
            dropped.append(f"the tool {tool['name']!r:.200} was dropped: its input schema {problem}")
            continue
        # idempotentHint is ignored: a write that is harmless at once can undo later work when a resume repeats it.
        hinted = isinstance(hints, dict) and hints.get("readOnlyHint") is True
        description = masker.text(said)[:TEXT_CHARS_MAX] if isinstance(said, str) else ""
        offers.append(Offer(description, offered, hinted, tool["name"], schema, dialect))
    return offers, dropped


def named(prefix: str, offers: Sequence[Offer]) -> dict[str, Offer]:
    names = tool_names(prefix, (offer.remote for offer in offers))
    return {names[offer.remote]: offer for offer in offers}
