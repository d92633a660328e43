"""From what a server returns to what the API accepts. Images take time, so this runs on a thread if there are any."""

import base64
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby

import mcp_types as types
import msgspec

from turnlog.actors.executor.images import from_base64
from turnlog.events.content import Json, encode

Resource = types.TextResourceContents | types.BlobResourceContents


def of_result(result: types.CallToolResult) -> str | list[Json]:
    blocks = [block for part in result.content for block in _blocks(part)]
    data, texts = result.structured_content, [part.text for part in result.content if part.type == "text"]
    if data is not None and not _says_the_same(texts, data):
        blocks.append(_text(encode(data).decode()))
    return _joined(block for block in blocks if block["type"] == "text" or not result.is_error)


def _says_the_same(texts: list[str], data: object) -> bool:
    """Servers wrap a value that is not an object under one key, and may write a list as one text for each item."""
    decoded = [_decoded(text) for text in texts]
    if data in decoded:
        return True
    if not (texts and isinstance(data, dict) and len(data) == 1):
        return False
    [value] = data.values()
    return value in (*texts, *decoded, texts, decoded)


def _decoded(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text


def of_resources(resources: Iterable[Resource]) -> str | list[Json]:
    return _joined(block for resource in resources for block in _of_resource(resource))


def _blocks(part: types.ContentBlock) -> list[Json]:
    if isinstance(part, types.TextContent):
        return [_text(part.text)]
    if isinstance(part, types.ResourceLink):
        return [_text(f"[Resource {part.name}: {part.uri}] {part.description or ''}".strip())]
    if isinstance(part, types.EmbeddedResource):
        return [_text(f"[Resource {part.resource.uri}]"), *_of_resource(part.resource)]
    return from_base64(part.data, part.mime_type)


def _of_resource(resource: Resource) -> list[Json]:
    if isinstance(resource, types.TextResourceContents):
        return [_text(resource.text)]
    with suppress(ValueError):  # some servers send text files as blobs
        if "\0" not in (text := base64.b64decode(resource.blob).decode()):
            return [_text(text)]
    return from_base64(resource.blob, resource.mime_type or "content of unknown type")


def _joined(blocks: Iterable[Json]) -> str | list[Json]:
    """Neighbouring texts as one, and text alone as a string."""
    joined: list[Json] = []
    for kind, neighbours in groupby(blocks, lambda block: block["type"]):
        run = list(neighbours)
        joined += [_text("\n".join(block["text"] for block in run))] if kind == "text" else run
    return joined if any(block["type"] != "text" for block in joined) else "".join(block["text"] for block in joined)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
