"""What a client may send."""

import json
from typing import Any, Literal, TypeVar

import msgspec

from turnlog.events.blocks import as_parts
from turnlog.events.content import Json, encode
from turnlog.events.errors import Refused
from turnlog.messages import Input, TypedWithData

T = TypeVar("T")


class Message(msgspec.Struct):
    content: str | list[Json]
    role: Literal["user"] = "user"


class Prompt(msgspec.Struct):
    message: Message
    uuid: str | None = None
    client_composed: bool = False  # it is to be taken as written: no slash command, no @path
    priority: Literal["now", "next", "later"] | None = None  # "now" interrupts the open turn
    origin: Json | None = None
    should_query: bool | None = msgspec.field(default=None, name="shouldQuery")
    pasted_content: list[str | list[Json]] = []

    def as_input(self) -> Input:
        """Converts the prompt. Only what a person typed can be a slash command or attach a file."""
        if self.should_query is False:
            raise Refused("turnlog does not support shouldQuery: false; send the text with the next prompt")
        pasted = [block for paste in self.pasted_content for block in as_parts(paste) if block.get("type") == "text"]
        blocks = as_parts(self.message.content) + pasted
        human = not self.client_composed and (self.origin is None or self.origin.get("kind") == "human")
        text = blocks[0].get("text") if blocks else None
        return TypedWithData(blocks) if human and isinstance(text, str) and text.strip() else blocks


class HookMatcher(msgspec.Struct, rename="camel"):
    hook_callback_ids: list[str]
    matcher: str | None = None
    timeout: float | None = None
    on_failure: Literal["continue", "block"] | None = None


class HostedServer(msgspec.Struct):
    timeout: int | None = None
    tools: list[Json] = []  # a permission policy for each


class Initialize(msgspec.Struct, rename="camel"):
    """Fields that are not named here only concern the client's screen, such as `title` and `promptSuggestions`."""

    hooks: dict[str, list[HookMatcher]] | None = None
    agents: dict[str, Json] | None = None
    skills: list[str] | None = None
    system_prompt: str | list[str] | None = None
    append_system_prompt: str | None = None
    json_schema: Json | None = None
    sdk_mcp_servers: list[str] = []
    forward_subagent_text: bool = False
    sdk_mcp_server_configs: dict[str, HostedServer] = {}
    mcp_servers: dict[str, Json] | None = None
    settings: Json | None = None
    # These are read only to be refused.
    exclude_dynamic_sections: bool = False
    plan_mode_instructions: str | None = None
    tool_aliases: Json | None = None
    plugins: list[Json] | None = None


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
