"""What a client may send."""

import json
from typing import Any, Literal, TypeVar

import msgspec

from turnlog.events.content import Json, encode
from turnlog.events.errors import Refused

T = TypeVar("T")


class Message(msgspec.Struct):
    content: str | list[Json]
    role: Literal["user"] = "user"


class Prompt(msgspec.Struct):
    message: Message
    uuid: str | None = None
    client_composed: bool = False  # it is to be taken as written: no slash command, no @path


class HookMatcher(msgspec.Struct, rename="camel"):
    hook_callback_ids: list[str]
    matcher: str | None = None
    timeout: float | None = None
    on_failure: Literal["continue", "block"] | None = None


class Initialize(msgspec.Struct, rename="camel"):
    hooks: dict[str, list[HookMatcher]] | None = None
    agents: dict[str, Json] | None = None
    skills: list[str] | None = None
    system_prompt: str | None = None
    append_system_prompt: str | None = None
    json_schema: Json | None = None
    sdk_mcp_servers: list[str] = []
    forward_subagent_text: bool = False
    exclude_dynamic_sections: bool = False


def parse_line(line: bytes) -> Json:
    """The standard parser goes first, as it takes what clients' encoders write: lone surrogates, NaN, a BOM."""
    try:
        return msgspec.json.decode(encode(json.loads(line)), type=dict)
    except (ValueError, RecursionError, OverflowError) as error:
        raise Refused(f"it is not a JSON object ({error})") from None


def shaped(value: Any, kind: type[T], what: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise Refused(f"bad {what}: {error}") from None
