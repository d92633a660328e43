"""What subscribers hear besides events. All of it is provisional, and none of it is logged."""

import msgspec

from turnlog.events.content import Json
from turnlog.events.types import Event


class TextDelta(msgspec.Struct, frozen=True, gc=False):
    """Text as it streams. If `ResponseDiscarded` later names its request, it was never said."""

    text: str
    request: int = 0


class ThinkingDelta(msgspec.Struct, frozen=True, gc=False):
    text: str
    request: int = 0


class RawStreamEvent(msgspec.Struct, frozen=True):
    """One event of the API's stream, for subscribers that ask for them."""

    event: Json
    request: int = 0


class ToolProgress(msgspec.Struct, frozen=True, gc=False):
    id: str
    tool: str
    elapsed_s: float
    text: str = ""


class SubagentEvent(msgspec.Struct, frozen=True, gc=False):
    """An event from a subagent's own log."""

    session: str
    parent_id: str  # of the call that started the subagent
    event: Event


Signal = TextDelta | ThinkingDelta | RawStreamEvent | ToolProgress | SubagentEvent
