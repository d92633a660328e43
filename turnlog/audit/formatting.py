"""An event in a line, for people. It goes by the event's fields, so a new type needs nothing here."""

from typing import Any

import msgspec

from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.content import Content, encode
from turnlog.events.usage import Usage

CHARS_MAX = 160
_NOISE = frozenset({"seq", "at", "decided", "nonce", "parent_hash", "digest", "renderer", "identity", "replacements"})
_NOISE |= {"author", "child_hash"}


def format_event(event: ev.Event, chars_max: int | None = CHARS_MAX) -> str:
    """The fields that say something, each text cut to `chars_max`. Not escaped for any terminal or page."""
    if isinstance(event, ev.Configured):
        tools = ",".join(tool.name for tool in event.config.tools)
        return f"model={event.config.settings.model} tools={clip(tools, chars_max) or 'none'}"
    return _fields(event, chars_max)


def dollars(usage: Usage) -> str:
    """Formats a cost. A plus marks a total that lacks the usage of a response that was cut off."""
    known = f"${usage.nanodollars / 1e9:.4f}"
    if usage.unpriced:
        return f"unknown (over {known})" if usage.nanodollars else "unknown"
    return f"{known}+" if usage.incomplete else known


def clip(text: str, chars_max: int | None) -> str:
    return text if chars_max is None or len(text) <= chars_max else text[:chars_max] + "…"


def _fields(value: msgspec.Struct, chars_max: int | None) -> str:
    fields = ((name, getattr(value, name)) for name in value.__struct_fields__ if name not in _NOISE)
    return " ".join(f"{name}={_shown(item, chars_max)}" for name, item in fields if item)


def _shown(value: Any, chars_max: int | None) -> str:
    if isinstance(value, Block):
        return _block(value, chars_max)
    if isinstance(value, Content):
        return clip(value.data.decode(), chars_max) if value.available else "(erased)"
    if isinstance(value, Usage):
        prompt = value.input_tokens + value.cache_read_tokens + value.cache_write_tokens
        return f"{prompt} in, {value.output_tokens} out, {dollars(value)}"
    if isinstance(value, msgspec.Struct):
        return f"({_fields(value, chars_max)})"
    if isinstance(value, tuple):
        listed = ", ".join(_shown(item, chars_max) for item in value)
        return f"[{clip(listed, chars_max and 3 * chars_max)}]"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _block(block: Block, chars_max: int | None) -> str:
    if block.kind.endswith("tool_use"):
        return f"{block.name}({clip(encode(block.content.value.get('input')).decode(), chars_max)})"
    text = block.content.value.get("thinking", "") if block.kind == "thinking" else block.text
    quoted = clip(encode(text[: chars_max and chars_max + 1]).decode(), chars_max)
    if block.kind in ("text", "tool_result"):
        return quoted + (f" and {block.media} media" if block.media else "")
    return f"{block.kind} {quoted}" if text else block.kind
