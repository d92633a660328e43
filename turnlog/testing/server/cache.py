"""The prompt cache: which tokens of a request are read, written or paid for in full."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from turnlog.testing.server.blocks import Block
from turnlog.testing.server.markers import Marker, find_markers
from turnlog.testing.server.prompt import Prompt
from turnlog.testing.server.shapes import canonical

TTL_SECONDS = {"5m": 300, "1h": 3600}
LOOK_BACK_POSITIONS = 20
ENTRIES_MAX = 100_000  # beyond it, the entry unused for longest is evicted


class Charge(NamedTuple):
    uncached: int
    read: int
    written_5m: int
    written_1h: int
    missed: int  # part of the three that were not read


class _Entry(NamedTuple):
    ttl: str
    expires: float


class PromptCache:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._entries: dict[int, _Entry] = {}  # least recently used first

    def charge(self, prompt: Prompt) -> Charge:
        now = self._clock()
        keys = _prefix_keys(prompt)
        sizes = list(accumulate([block.tokens for block in prompt.blocks]))
        markers = [
            marker for marker in find_markers(prompt) if sizes[marker.position] >= prompt.model.cached_tokens_min
        ]

        def alive(position: int) -> bool:
            entry = self._entries.get(keys[position])
            return entry is not None and entry.expires > now

        cached = next((sizes[position] for position in reversed(range(len(keys))) if alive(position)), 0)
        hits = {next(filter(alive, _look_back(prompt.blocks, marker)), None) for marker in markers}
        found = [position for position in hits if position is not None]
        for position in found:
            self._store(keys[position], self._entries[keys[position]].ttl, now)
        for marker in markers:
            if not alive(marker.position):
                self._store(keys[marker.position], marker.ttl, now)

        read = max((sizes[position] for position in found), default=0)
        through_1h = max([read, *(sizes[marker.position] for marker in markers if marker.ttl == "1h")])
        through_5m = max([read, *(sizes[marker.position] for marker in markers)])
        return Charge(prompt.tokens - through_5m, read, through_5m - through_1h, through_1h - read, cached - read)

    def _store(self, key: int, ttl: str, now: float) -> None:
        self._entries.pop(key, None)
        self._entries[key] = _Entry(ttl, now + TTL_SECONDS[ttl])
        while True:
            oldest = next(iter(self._entries))
            if self._entries[oldest].expires > now and len(self._entries) <= ENTRIES_MAX:
                return
            del self._entries[oldest]


def _look_back(blocks: list[Block], marker: Marker) -> Iterator[int]:
    """The blocks that a marker searches, nearest first. A run of calls, or of results, counts once."""
    counted, later_kind = 0, None
    for position in range(marker.position, -1, -1):
        kind = blocks[position].kind
        counted += kind != later_kind or kind not in ("tool_use", "tool_result")
        if counted > LOOK_BACK_POSITIONS:
            return
        later_kind = kind
        yield position


def _prefix_keys(prompt: Prompt) -> list[int]:
    """For each block, a hash of the prompt up to it, and of the settings that invalidate it."""
    settings = prompt.parameters
    searches = [block for block in prompt.tools.loaded if block.kind.startswith("web_search")]
    system_start = len(prompt.tools.loaded) - len(searches)
    messages_start = len(prompt.tools.loaded) + len(prompt.system)
    cites = any(message.cites for message in prompt.messages)
    images = any(item.is_image for item in prompt.media.values())
    effort = (settings.get("output_config") or {}).get("effort")
    sections = (
        (prompt.model.id, prompt.blocks[:system_start]),
        ([settings.get("speed") == "fast", cites], prompt.blocks[system_start:messages_start]),
        ([settings.get("tool_choice"), settings.get("thinking"), effort, images], prompt.blocks[messages_start:]),
    )
    keys: list[int] = []
    key = 0
    for salt, blocks in sections:
        key = hash((key, canonical(salt)))
        keys += [key := hash((key, block.digest)) for block in blocks]
    return keys
