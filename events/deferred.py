"""Decides which deferred tools a request defines: those that a search in its messages has loaded.

The log holds a search's result as text. The API gets `tool_reference` blocks instead, and expands each definition
where its reference stands, so that the cached prefix and the thinking that is bound to it stay valid.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from turnlog.events.blocks import Block
from turnlog.events.content import Content, Json

SEARCH = "ToolSearch"
_HEADING = "These tools can now be called:"
_AS_WRITTEN = re.compile(_HEADING + r"(\n[\w-]+)+")


def search_result(names: Iterable[str]) -> str:
    return "\n".join((_HEADING, *names))


def with_loaded_tools(deferred: Content, blocks: Sequence[Block], references: bool) -> tuple[list[Json], list[Block]]:
    """Returns the definitions to send, and the blocks to send with them.

    Without `references`, or if a result is no longer as the search wrote it, they are ordinary definitions.
    """
    known, is_search = _by_name(deferred.data), dict[str, bool]()
    found: dict[int, list[str]] = {}
    for index, block in enumerate(blocks):
        if block.kind == "tool_use":
            is_search[block.id] = block.name == SEARCH
        elif block.kind == "tool_result" and is_search.get(block.id):
            text = block.text
            if names := [line for line in text.split("\n") if line in known]:
                found[index] = names
                references = references and bool(_AS_WRITTEN.fullmatch(text))
    loaded, sent = [known[name] for name in dict.fromkeys(n for names in found.values() for n in names)], list(blocks)
    if not references:
        return loaded, sent
    for index, names in found.items():
        parts = [{"type": "tool_reference", "tool_name": name} for name in names]
        sent[index] = replace(sent[index], content=Content.of(sent[index].content.value | {"content": parts}))
    return [definition | {"defer_loading": True} for definition in loaded], sent


@lru_cache(maxsize=16)
def _by_name(definitions: bytes) -> dict[str, Json]:
    return {definition.get("name"): definition for definition in msgspec.json.decode(definitions)}
