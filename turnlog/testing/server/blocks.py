"""One content block: the rules that need no context, and the summary that all other rules work from."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b

from turnlog.testing.server.errors import Refused
from turnlog.testing.server.media import Media, inspect_media
from turnlog.testing.server.shapes import JSON, Kinds, canonical, expect, expect_one_of, utf8
from turnlog.testing.server.signatures import Seal, open_seal, thought_digest

BYTES_PER_TOKEN = 4
SIGNATURE_FIELDS = {"thinking": "signature", "redacted_thinking": "data"}
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
CALLS = ("tool_use", *SERVER_CALLS)

_ID = re.compile(r"[a-zA-Z0-9_-]+")
_CALL: dict[str, Kinds] = {"id": str, "name": str, "input": dict}
_REQUIRED: dict[str, dict[str, Kinds]] = {
    "text": {"text": str},
    "image": {"source": dict},
    "document": {"source": dict},
    "thinking": {"thinking": str, "signature": str},
    "redacted_thinking": {"data": str},
    "tool_result": {"tool_use_id": str},
    **dict.fromkeys(CALLS, _CALL),
}
_OPTIONAL: dict[str, dict[str, Kinds]] = {
    "text": {"citations": list},
    "image": {"transformations": dict},
    "document": {"citations": dict, "context": str, "title": str},
    "tool_result": {"content": (str, list), "is_error": bool, "status": str, "toolset_name": str},
}
# An assistant message may hold kinds and fields that are newer than this server, since a script can send them.
_NOT_FROM_ASSISTANT = ("tool_result", "image", "document")
_ALLOWED = {
    "user": ("text", "image", "document", "search_result", "tool_result", "container_upload"),
    "system": ("text", "tool_addition", "tool_removal"),
    "tool_result": ("text", "image", "document", "search_result", "tool_reference", "browser_state"),
}


@dataclass(slots=True)
class Block:
    """What the rules need to know of a block or a tool definition. It holds none of the content."""

    kind: str
    digest: bytes
    tokens: int
    markers: tuple[str, ...] = ()  # the lifetime of each cache marker on it or within it
    media: tuple[Media, ...] = ()
    references: tuple[str, ...] = ()  # deferred tools that it loads
    cites: bool = False
    call_id: str = ""  # of a call, or of the call that a result answers
    name: str = ""
    running: bool = False
    trailing_space: bool = False
    seal: Seal | None = None
    identity: bytes = b""
    edited: bool = False


def tokens_in(data: bytes) -> int:
    return -(-len(data) // BYTES_PER_TOKEN)


def as_blocks(content: str | list[JSON] | None) -> list[JSON]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def is_blank(block: JSON) -> bool:
    return block["type"] == "text" and not block["text"].strip()


def is_server_result(kind: str) -> bool:
    return kind.endswith("_tool_result")


def read_marker(holder: JSON, path: str) -> tuple[str, ...]:
    if holder.get("cache_control") is None:
        return ()
    path = f"{path}.cache_control".lstrip(".")
    marker = expect(holder["cache_control"], path, {"type": str}, {"ttl": str})
    expect_one_of(marker["type"], f"{path}.type", ("ephemeral",))
    expect_one_of(marker.get("ttl"), f"{path}.ttl", ("5m", "1h"))
    return (marker.get("ttl") or "5m",)


def essence(block: JSON) -> JSON:
    """A block without what makes no difference to the model: markers, defaults and the short form of text."""
    kept = {name: value for name, value in block.items() if value is not None and name != "cache_control"}
    if kept.get("type") == "tool_result":
        kept["content"] = [essence(part) for part in as_blocks(kept.get("content"))]
        kept.setdefault("is_error", False)
    return kept


def summarise(block: JSON, role: str) -> Block:
    """Digest and size a block without judging it. Media and nested content are sized by `read_block`."""
    kind = block["type"]
    encoded = canonical(essence(block))
    if kind in ("text", "thinking"):
        content = utf8(block[kind])
    elif kind in CALLS:
        content = utf8(block["name"]) + canonical(block["input"])
    else:
        content = encoded
    summary = Block(kind, blake2b(encoded, digest_size=16, person=role.encode()).digest(), tokens_in(content) or 1)
    if b'"tool_reference"' in encoded:
        summary.references = tuple(_references(block))
    return summary


def read_block(value: object, role: str, path: str) -> Block:
    block = _check_shape(value, role, path)
    summary = summarise(block, role)
    summary.markers = read_marker(block, path)
    kind = summary.kind
    if kind == "text":
        _check_text(block, role, path)
        summary.trailing_space = block["text"][-1].isspace()
    elif kind in CALLS:
        if not _ID.fullmatch(block["id"]):
            raise Refused(f"{path}.{kind}.id: String should match pattern '^{_ID.pattern}$'")
        summary.call_id, summary.name = block["id"], block["name"]
    elif kind == "tool_result":
        _read_result(block, summary, path)
    elif is_server_result(kind):
        summary.call_id = expect(block, path, {"tool_use_id": str})["tool_use_id"]
    elif kind in SIGNATURE_FIELDS:
        if summary.markers:
            raise Refused(f"{path}.{kind}.cache_control: Extra inputs are not permitted")
        summary.seal = open_seal(block[SIGNATURE_FIELDS[kind]])
        if summary.seal:
            summary.identity = summary.seal.identity()
            summary.edited = summary.seal.thought != thought_digest(block["thinking"] if kind == "thinking" else "")
    elif kind in ("image", "document"):
        source = expect(block["source"], f"{path}.source", {"type": str})
        summary.cites = bool((block.get("citations") or {}).get("enabled"))
        if source["type"] not in ("text", "content"):
            summary.media = (inspect_media(block, path),)
            summary.tokens = summary.media[0].tokens
    return summary


def _check_shape(value: object, role: str, path: str) -> JSON:
    kind = expect(value, path, {"type": str})["type"]
    if kind in _NOT_FROM_ASSISTANT if role == "assistant" else kind not in _ALLOWED[role]:
        raise Refused(f"{path}: `{kind}` blocks are not permitted in `{role}` content")
    optional = None
    if role != "assistant" and kind in _OPTIONAL:
        optional = {"type": str, "cache_control": dict, **_OPTIONAL[kind]}
    block = expect(value, f"{path}.{kind}", _REQUIRED.get(kind, {}), optional)
    if kind == "tool_result":
        for index, part in enumerate(as_blocks(block.get("content"))):
            _check_shape(part, kind, f"{path}.content.{index}")
    return block


def _check_text(block: JSON, role: str, path: str) -> None:
    if not block["text"]:
        if block.get("cache_control"):
            raise Refused(f"{path}.text: cache_control cannot be set for empty text blocks")
        raise Refused(f"{path}: text content blocks must be non-empty")
    if is_blank(block):
        raise Refused(f"{path}: text content blocks must contain non-whitespace text")
    if role != "assistant" and block.get("citations"):
        raise Refused(f"{path}.text.citations: citations are only permitted in `assistant` content")


def _read_result(block: JSON, summary: Block, path: str) -> None:
    content = block.get("content")
    expect_one_of(block.get("status"), f"{path}.tool_result.status", ("running", "completed", "failed"))
    summary.call_id = block["tool_use_id"]
    summary.running = block.get("status") == "running"
    if block.get("is_error"):
        if not content:
            raise Refused(f"{path}.tool_result: content cannot be empty if `is_error` is true")
        if any(part["type"] != "text" for part in as_blocks(content)):
            raise Refused(f"{path}.tool_result: all content must be type `text` if `is_error` is true")
        if summary.running:
            raise Refused(f"{path}.tool_result: `status` cannot be `running` if `is_error` is true")
    if isinstance(content, list):
        parts = [read_block(part, "tool_result", f"{path}.content.{index}") for index, part in enumerate(content)]
        summary.tokens = sum(part.tokens for part in parts) or 1
        summary.markers = (*(ttl for part in parts for ttl in part.markers), *summary.markers)
        summary.media = tuple(item for part in parts for item in part.media)
        summary.cites = any(part.cites for part in parts)
    else:
        summary.tokens = tokens_in(utf8(content or "")) or 1


def _references(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if value.get("type") == "tool_reference":
            yield str(value.get("tool_name") or value.get("name"))
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
