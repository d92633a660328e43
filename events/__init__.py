"""The pure core: events, the state that they fold to, and the rules that decide the next ones."""

from turnlog.events.blocks import Block as Block
from turnlog.events.content import Content as Content
from turnlog.events.content import describe as describe
from turnlog.events.decider import decide as decide
from turnlog.events.reducer import fold as fold
from turnlog.events.reducer import reduce as reduce
from turnlog.events.settings import Config as Config
from turnlog.events.settings import Settings as Settings
from turnlog.events.state import State as State
from turnlog.events.types import *  # noqa: F403
from turnlog.events.usage import Usage as Usage
