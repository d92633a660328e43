"""ToolSearch: finds tools whose definitions are kept out of requests until the model asks for them."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import StructTool, ToolError
from turnlog.events import deferred
from turnlog.events.content import Json
from turnlog.events.settings import ToolSpec

RESULTS_MAX = 20
LISTING_CHARS_MAX = 12_000  # past this, the description gives only each server's number of tools
_NAME_WEIGHT = 4
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")


class SearchInput(msgspec.Struct, forbid_unknown_fields=True):
    query: Annotated[str, Meta(pattern=r"\S", max_length=1000, description="Keywords, or select:NAME,NAME")]
    max_results: Annotated[int, Meta(ge=1, le=RESULTS_MAX, description="For keywords.")] = 5


class ToolSearch(StructTool[SearchInput]):
    Input = SearchInput
    spec = ToolSpec(deferred.SEARCH, "builtin", read_only=True)

    def __init__(self, definitions: Sequence[Json]) -> None:
        self._definitions = {definition["name"]: definition for definition in definitions}
        groups = {prefix: list(names) for prefix, names in groupby(self._definitions, _prefix)}
        lines = [f"{prefix}: {', '.join(n.removeprefix(prefix) for n in names)}" for prefix, names in groups.items()]
        if sum(map(len, lines)) > LISTING_CHARS_MAX:
            lines = [f"{prefix}: {len(names)} tools" for prefix, names in groups.items()]
        self.description = (
            "Load more tools, by name or by what they do. Those below exist, but you must load one before you can see "
            "its parameters and call it. A tool's full name is the prefix and then the name.\n" + "\n".join(lines)
        )

    async def run(self, args: SearchInput, call: CallContext) -> str:
        names = self._named(args.query) or (await call.in_thread(self._ranked, args.query))[: args.max_results]
        if not names:
            raise ToolError("No tool matches. Try other words, or a name from this tool's description.")
        return deferred.search_result(names[:RESULTS_MAX])

    def _named(self, query: str) -> list[str]:
        """Returns the tools that a query selects. A name may lack its prefix."""
        selects = query.lstrip().lower().startswith("select:")
        words = re.findall(r"[\w-]+", query.partition(":")[2] if selects else query)
        found = [name for name in self._definitions if {name, name.removeprefix(_prefix(name))}.intersection(words)]
        return found if selects or all(word in self._definitions for word in words) else []

    def _ranked(self, query: str) -> list[str]:
        """Ranks by BM25, with its usual constants."""
        documents, scores = self._documents, dict[str, float]()
        average = sum(words.total() for words in documents.values()) / len(documents)
        for word in dict.fromkeys(_words(query)):
            holders = {name: words for name, words in documents.items() if word in words}
            rarity = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
            for name, words in holders.items():
                damping = 1.2 * (0.25 + 0.75 * words.total() / average)
                scores[name] = scores.get(name, 0) + rarity * words[word] / (words[word] + damping)
        return sorted(scores, key=lambda name: -scores[name])

    @cached_property
    def _documents(self) -> dict[str, Counter[str]]:
        return {
            name: Counter(_words(" ".join([*[name] * _NAME_WEIGHT, *_texts(definition)])))
            for name, definition in self._definitions.items()
        }


def _prefix(name: str) -> str:
    return "".join(f"{part}__" for part in name.split("__", 2)[:-1])


def _texts(definition: Json) -> Iterator[str]:
    yield definition.get("description", "")
    properties: dict[str, Any] = definition["input_schema"].get("properties", {})
    yield from properties


def _words(text: str) -> list[str]:
    """Splits snake_case and camelCase, and makes plurals match singulars."""
    return [word.lower().removesuffix("s") for word in _WORD.findall(text)]
