"""What an option's declaration can say of it, beside its type and its default: `Annotated[TYPE, TRAIT, ...]`.

An option with no traits gets the cautious treatment. The upper layer's value wins, a subagent has its parent's, and
no token can set it. A field of `Settings` is harmless and can be replayed with another value; any other option
needs trust when it comes in an imported session.
"""

from enum import Enum, auto
from typing import NamedTuple


class Trait(Enum):
    ADDS_UP = auto()  # the layers' lists are joined
    KEYED = auto()  # the layers' maps are merged by key
    PATH = auto()  # it is made absolute where it is given
    SECRET = auto()  # it may hold values that are kept beside the log, and not in it
    READS_FILES = auto()  # a project's files are read if it is set
    ANY_TOKEN = auto()  # the daemon lets a token's holder set it
    SHELL_TOKEN = auto()  # the same, but only where the holder could run any command anyway
    CEILING = auto()  # a token's holder cannot raise it above the daemon's
    HARMLESS = auto()  # it runs no command, grants nothing and sends nothing elsewhere, so it needs no trust
    POLICY = auto()  # it goes into the permission policy, where a replay can change it
    PER_AGENT = auto()  # a subagent has its own, which a replay with another value leaves alone
    ONE_RUN = auto()  # given at the command line, it ends with that run
    INTERNAL = auto()  # the engine sets it, so it is no keyword


class InSubagent(NamedTuple):
    """The value that a subagent gets, whatever its parent has."""

    value: object
