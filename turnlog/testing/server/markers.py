"""Where a request's cache markers stand, and the rules on them."""

from itertools import pairwise
from typing import NamedTuple

from turnlog.testing.server.blocks import SIGNATURE_FIELDS, read_marker
from turnlog.testing.server.errors import Refused
from turnlog.testing.server.prompt import Prompt

MARKERS_MAX = 4


class Marker(NamedTuple):
    position: int  # in `Prompt.blocks`
    ttl: str


def find_markers(prompt: Prompt) -> list[Marker]:
    """Lists the cache markers in order, with the one that a top-level `cache_control` places."""
    blocks = prompt.blocks
    markers = [Marker(position, ttl) for position, block in enumerate(blocks) if block.markers for ttl in block.markers]
    automatic = read_marker(prompt.parameters, "")
    if (count := len(markers) + len(automatic)) > MARKERS_MAX:
        raise Refused(f"A maximum of {MARKERS_MAX} blocks with cache_control may be provided. Found {count}.")
    for ttl in automatic:
        last = next(
            position for position in reversed(range(len(blocks))) if blocks[position].kind not in SIGNATURE_FIELDS
        )
        if not blocks[last].markers:
            markers.append(Marker(last, ttl))
        elif blocks[last].markers[-1] != ttl:
            raise Refused("cache_control: the top-level ttl differs from the ttl of the last cacheable block")
    if any(earlier.ttl == "5m" and later.ttl == "1h" for earlier, later in pairwise(markers)):
        raise Refused("a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")
    return markers
