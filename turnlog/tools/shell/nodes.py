"""A command line as a tree, and the limits on reading one."""

import re
from dataclasses import dataclass, field
from typing import Literal

COMMAND_CHARS_MAX = 128_000
DEPTH_MAX = 24
_LIMITS = {"characters": 4 * COMMAND_CHARS_MAX, "commands": 1000, "words": 10_000, "paths": 2000, "entries": 50_000}

# What stands in a word for a value that only running the command would give.
UNKNOWN = "\0"
OUTPUT = "\1"  # of a quoted substitution, whose commands are judged for themselves
NUMBER = "\2"
HOLES = (UNKNOWN, OUTPUT, NUMBER)
PIPE = "/dev/fd/63"  # a process substitution

# Quoted characters are moved to the surrogates, which no command can contain, so that expansion passes them by.
_QUOTED = {ord(c): 0xD800 + ord(c) for c in "*?[]{},.~!^-=:"}
_UNQUOTED: dict[int, int | None] = {moved: code for code, moved in _QUOTED.items()} | {0xD800: None}
QUOTE = "\ud800"  # where quotes opened, so that `""` is still a word
NOT_TEXT = re.compile("[\0-\2\ud800-\udfff]")  # the holes and the quoted characters


def quoted(text: str) -> str:
    return text.translate(_QUOTED)


def unquoted(text: str) -> str:
    return text.translate(_UNQUOTED)


def known_start(text: str) -> str:
    for hole in HOLES:
        text = text.partition(hole)[0]
    return text


def is_known(text: str) -> bool:
    return UNKNOWN not in text and OUTPUT not in text and NUMBER not in text


class TooMuch(Exception):
    pass


class Effort:
    """Enforces the limits on analysing one command line, and keeps the first reason that it is opaque."""

    def __init__(self) -> None:
        self.doubts = ""
        self._left = dict(_LIMITS)
        self._depth = 0

    def doubt(self, reason: str) -> None:
        self.doubts = self.doubts or reason

    def spend(self, what: str, amount: int = 1) -> None:
        self._left[what] -= amount
        if self._left[what] < 0:
            raise TooMuch(f"it involves more than {_LIMITS[what]} {what}")

    def __enter__(self) -> None:
        """Counts one more level of nesting."""
        if self._depth >= DEPTH_MAX:
            raise TooMuch(f"it nests more than {DEPTH_MAX} deep")
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1


@dataclass(slots=True)
class Variable:
    name: str
    quoted: bool


@dataclass(eq=False, slots=True)
class Word:
    source: str = ""
    pieces: list[str | Variable] = field(default_factory=list)
    blocks: list["Block"] = field(default_factory=list)  # its substitutions
    sums: list[str] = field(default_factory=list)  # its arithmetic


@dataclass(eq=False, slots=True)
class Redirect:
    descriptor: str
    operator: str
    target: Word  # for a here-document, its text


@dataclass(eq=False, slots=True)
class Simple:
    assignments: list[Word] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)


Kind = Literal["subshell", "group", "branches", "loop", "for", "function"]


@dataclass(eq=False, slots=True)
class Compound:
    kind: Kind
    name: str = ""  # the function, or the loop's variable
    words: list[Word] = field(default_factory=list)
    blocks: list["Block"] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)


@dataclass(slots=True)
class Pipeline:
    joined_by: str = ""  # && or ||; empty at the start of a chain
    negated: bool = False
    commands: list[Simple | Compound] = field(default_factory=list)


@dataclass(slots=True)
class Chain:
    pipelines: list[Pipeline] = field(default_factory=list)
    background: bool = False


Block = list[Chain]
