"""Between a tool's result as the model reads it, and the shapes that hooks written for Claude Code expect."""

from typing import Any

from turnlog.actors.executor.images import from_base64
from turnlog.events.blocks import NO_OUTPUT, as_parts
from turnlog.events.content import Json, encode
from turnlog.events.settings import ToolSpec

_GLOB_NOTES = ("[More files match", "No files match.")
# Where each built-in's shape holds the text, so that a hook can change it there and hand the shape back.
_TEXT_AT = {"Read": ("file", "content"), "Grep": ("content",), "Agent": ("content",)}


def as_response(spec: ToolSpec, input: Json, result: str | list[Json]) -> object:
    blocks = as_parts(result)
    if spec.source == "mcp":
        return blocks
    if spec.source != "builtin" or not isinstance(result, str):
        return result
    path = input.get("file_path")
    match spec.name:
        case "Bash":
            return {"stdout": "" if result == NO_OUTPUT else result, "stderr": "", "interrupted": False}
        case "Read":
            return {"type": "text", "file": {"filePath": path, "content": result}}
        case "Write":
            return {"filePath": path, "success": True, "content": input.get("content")}
        case "Edit":
            change = {"oldString": input.get("old_string"), "newString": input.get("new_string")}
            return {"filePath": path, "success": True, **change}
        case "Glob":
            return {"filenames": [line for line in result.splitlines() if not line.startswith(_GLOB_NOTES)]}
        case "Grep":
            return {"mode": input.get("output_mode", "files_with_matches"), "content": result}
        case "Agent":
            return {"status": "completed", "content": blocks}
    return result


def as_output(tool: str, given: Any) -> str | list[Json]:
    """Converts a hook's replacement for a result. Any value is used, as JSON if need be: it may hide a secret."""
    if isinstance(given, dict):
        given = _unwrapped(tool, given)
    if isinstance(given, str):
        return given
    if isinstance(given, list) and all(parts := [_part(item) for item in given]):
        return [block for part in parts for block in part] or ""
    return encode(given).decode()


def _unwrapped(tool: str, shape: Json) -> object:
    if tool == "Bash" and isinstance(shape.get("stdout"), str):
        return "\n".join(str(shape[name]) for name in ("stdout", "stderr") if shape.get(name))
    if tool == "Glob" and isinstance(shape.get("filenames"), list):
        return "\n".join(map(str, shape["filenames"]))
    inner: Any = shape
    for key in ("content",) if tool.startswith("mcp__") else _TEXT_AT.get(tool, ()):
        inner = inner.get(key) if isinstance(inner, dict) else None
    return inner if isinstance(inner, str | list) else shape


def _part(item: object) -> list[Json]:
    """Converts an item to blocks that the API accepts, or to none. Images may be in the API's form or MCP's."""
    match item:
        case {"type": "text", "text": str(text)}:
            return [{"type": "text", "text": text}]
        case {"type": "image", "source": {"data": str(data)}} | {"type": "image", "data": str(data)}:
            return from_base64(data, "an image from a hook")
    return []
