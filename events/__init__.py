"""The pure core: events, the state that they fold to, and the rules that decide the next ones."""

from turnlog.events.blocks import Block
from turnlog.events.content import Content, describe
from turnlog.events.decider import decide
from turnlog.events.reducer import fold, reduce
from turnlog.events.settings import Config, Settings
from turnlog.events.state import State
from turnlog.events.types import *  # noqa: F403
from turnlog.events.types import EVENT_TYPES
from turnlog.events.usage import Usage

__all__ = [
    "EVENT_TYPES",
    "Block",
    "Config",
    "Content",
    "Settings",
    "State",
    "Usage",
    "decide",
    "describe",
    "fold",
    "reduce",
]
