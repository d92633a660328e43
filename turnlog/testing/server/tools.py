"""Tool definitions: the rules on them, and their part of the prompt."""

import re
from dataclasses import dataclass, field

from turnlog.testing.server.blocks import Block, essence, read_marker, summarise
from turnlog.testing.server.errors import Refused
from turnlog.testing.server.schemas import STRICT_TOOLS_MAX, StrictSchema, read_strict_schema
from turnlog.testing.server.shapes import JSON, Kinds, expect

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_OPTIONAL: dict[str, Kinds] = {
    "type": str,
    "description": str,
    "allowed_callers": list,
    "cache_control": dict,
    "defer_loading": bool,
    "eager_input_streaming": bool,
    "input_examples": list,
    "strict": bool,
}


@dataclass(slots=True)
class Tools:
    names: set[str] = field(default_factory=set)
    loaded: list[Block] = field(default_factory=list)
    deferred: dict[str, Block] = field(default_factory=dict)
    strict: list[StrictSchema] = field(default_factory=list)


def read_tools(definitions: list[object]) -> Tools:
    tools = Tools()
    for index, value in enumerate(definitions):
        path = f"tools.{index}"
        tool = expect(value, path, {})
        if tool.get("type") in (None, "custom"):
            _check_custom(tool, f"{path}.custom")
            if tool.get("strict"):
                tools.strict.append(read_strict_schema(tool["input_schema"], f"{path}.custom.input_schema"))
        else:
            expect(tool, path, {"type": str})
        block = summarise({"type": "tool", "definition": essence(tool)}, "tools")
        block.kind = tool.get("type") or "custom"
        block.markers = read_marker(tool, path)
        name = str(tool.get("name", path))  # a toolset has no name
        if name in tools.names:
            raise Refused("tools: Tool names must be unique.")
        tools.names.add(name)
        if not tool.get("defer_loading"):
            tools.loaded.append(block)
        elif block.markers:
            raise Refused(f"{path}: cache_control cannot be set on a tool with defer_loading")
        else:
            tools.deferred[name] = block
    if tools.deferred and not tools.loaded:
        raise Refused("tools: At least one tool must have defer_loading=false.")
    if len(tools.strict) > STRICT_TOOLS_MAX:
        raise Refused(f"tools: Too many strict tools: {len(tools.strict)} > {STRICT_TOOLS_MAX} maximum")
    # Web search belongs to the system part of the cache: switching it on leaves the other tools cached.
    tools.loaded.sort(key=lambda block: block.kind.startswith("web_search"))
    return tools


def _check_custom(tool: JSON, path: str) -> None:
    expect(tool, path, {"name": str, "input_schema": dict}, _OPTIONAL)
    if not _NAME.fullmatch(tool["name"]):
        raise Refused(f"{path}.name: String should match pattern '^{_NAME.pattern}$'")
    schema, path = tool["input_schema"], f"{path}.input_schema"
    if schema.keys() & {"oneOf", "allOf", "anyOf"}:
        raise Refused(f"{path}: input_schema does not support oneOf, allOf, or anyOf at the top level")
    if schema.get("type") != "object":
        raise Refused(f"{path}.type: Input should be 'object'")
    for key in expect(schema.get("properties") or {}, f"{path}.properties", {}):
        if not _PROPERTY.fullmatch(key):
            raise Refused(f"{path}.properties: Property keys should match pattern '^{_PROPERTY.pattern}$'")
