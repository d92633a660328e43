"""Expands words to arguments, in bash's order: braces, tilde, variables, globs."""

import os
import re
from contextlib import suppress
from fnmatch import translate
from itertools import product
from math import prod
from typing import NamedTuple

from turnlog.tools.paths import PATH_CHARS_MAX
from turnlog.tools.shell.commands import ASSIGNMENT
from turnlog.tools.shell.nodes import PIPE, QUOTE, UNKNOWN, Effort, Word, is_known, known_start, quoted, unquoted
from turnlog.tools.shell.variables import Variables

ALTERNATIVES_MAX = 200
_BRACES = re.compile(r"\{([^{}]*+)\}")
_RANGE = re.compile(r"(0|[1-9][0-9]{0,5})\.\.(0|[1-9][0-9]{0,5})")
_GLOB = re.compile(r"[*?]|\[[^/]{0,255}\]")
_GLOB_PIECE = re.compile(r"\[[!^]?[A-Za-z0-9_.-]+\]|.", re.DOTALL)


class Argument(NamedTuple):
    value: str  # may have holes
    word: Word


class Glob(NamedTuple):
    folder: str  # with symlinks resolved
    names: re.Pattern[str]


class Expander:
    """Expands the words of one command in one folder."""

    def __init__(self, cwd: str | None, variables: Variables, effort: Effort) -> None:
        self._cwd, self._variables, self._effort = cwd, variables, effort
        self.listed: list[str] = []  # the folders that globs looked into
        self.globs: list[Glob] = []

    def arguments(self, words: list[Word]) -> list[Argument]:
        found = [Argument(value, word) for word in words for value in self.values(word)]
        self._effort.spend("words", len(found))
        return found

    def values(self, word: Word) -> list[str]:
        shape = self._joined(word, splits=True)
        self._effort.spend("characters", len(shape))
        if len(shapes := _alternatives(shape)) > 1:
            self._effort.spend("characters", sum(map(len, shapes)))
            if any(not isinstance(piece, str) for piece in word.pieces) or "$" in shape:
                return [UNKNOWN]  # braces come first, so `$a{b,c}` reads the variables `ab` and `ac`
        return [value for each in shapes if each for value in self._matches(self._with_home(each))]

    def text(self, word: Word) -> str:
        """Expands a word without splitting or globbing, as bash does in an assignment, a here-document or `[[`."""
        shape = self._joined(word, splits=False)
        self._effort.spend("characters", len(shape))
        return unquoted(self._with_home(shape))

    def _joined(self, word: Word, splits: bool) -> str:
        shape = []
        for piece in word.pieces:
            if isinstance(piece, str):
                shape.append(piece)
                continue
            value = self._cwd if piece.name == "PWD" else self._variables.known.get(piece.name)
            if value is not None and splits and not piece.quoted:
                whole = self._variables.splits_as_usual and re.fullmatch(r"[^\s*?\[\]\\]+", value)
                value = value if whole else None
            shape.append(UNKNOWN if value is None or len(value) > PATH_CHARS_MAX else QUOTE + quoted(value))
        return "".join(shape)

    def _with_home(self, shape: str) -> str:
        start = assignment.end() if (assignment := ASSIGNMENT.match(shape)) else 0
        before, rest = shape[:start], shape[start:]
        if start and ":~" in rest:
            return before + UNKNOWN
        if not rest.startswith("~"):
            return shape
        user, slash, rest = rest[1:].partition("/")
        if QUOTE in user:
            return shape if is_known(user) and not start and ":" not in user else before + UNKNOWN
        return before + (UNKNOWN if user else QUOTE + quoted(self._variables.inherited["HOME"])) + slash + rest

    def _matches(self, shape: str) -> list[str]:
        wild = _GLOB.search(shape)
        if wild is None:
            return [unquoted(shape)]
        unknown = [unquoted(known_start(shape[: wild.start()])) + UNKNOWN]
        root = "/" if shape.lstrip(QUOTE).startswith("/") else self._cwd
        if root is None or not is_known(shape) or PIPE in shape:
            return unknown
        found, names = [""], shape.split("/")
        for index, name in enumerate(names):
            slash = "/" * (index < len(names) - 1)
            if not _GLOB.search(name):
                self._effort.spend("entries", len(found))
                found = [path + unquoted(name) + slash for path in found]
            elif pattern := _pattern(name):
                found = [path + each + slash for path in found for each in self._entries(root, path, name, pattern)]
            else:
                return unknown
        return [path for path in found if os.path.lexists(os.path.join(root, path))] or [unquoted(shape)]

    def _entries(self, root: str, path: str, glob: str, pattern: re.Pattern[str]) -> list[str]:
        folder, dotted = os.path.join(root, path), unquoted(glob).startswith(".")
        if self.listed and not os.path.isdir(folder):
            return []
        self._effort.spend("paths")
        self.listed.append(path or ".")
        self.globs.append(Glob(os.path.realpath(folder[:PATH_CHARS_MAX]), pattern))
        names = []
        with suppress(OSError, ValueError), os.scandir(folder) as entries:
            names += [".", ".."]  # before version 5.2, `.*` matches these
            for entry in entries:
                self._effort.spend("entries")
                names.append(entry.name)
        visible = (name for name in names if dotted or not name.startswith("."))
        # In the C locale `?` is one byte.
        return sorted(n for n in visible if pattern.match(n) or pattern.match(os.fsencode(n).decode("latin-1")))


def _pattern(glob: str) -> re.Pattern[str] | None:
    pieces = _GLOB_PIECE.findall(glob)
    if "[" in pieces or len(glob) > 255:  # a class that fnmatch might read otherwise than bash
        return None
    literal = {quoted(char): f"[{char}]" for char in "*?["}
    pieces = [piece.replace("[^", "[!") if len(piece) > 1 else literal.get(piece, unquoted(piece)) for piece in pieces]
    return re.compile(translate("".join(pieces)))


def _alternatives(shape: str) -> list[str]:
    start, end = shape.find("{"), shape.rfind("}")
    if start < 0 or not re.search(r",|\.\.", shape[start : max(end, 0)]):
        return [shape]
    choices = []
    for index, text in enumerate(_BRACES.split(shape)):
        if index % 2 == 0 and not re.search("[{}]", text):
            choices.append([text])
        elif index % 2 and "," in text:
            choices.append(text.split(","))
        elif index % 2 and (ends := _RANGE.fullmatch(text)) and 0 <= int(ends[2]) - int(ends[1]) < ALTERNATIVES_MAX:
            choices.append([str(number) for number in range(int(ends[1]), int(ends[2]) + 1)])
        else:
            choices = []
            break
    if not choices or len(choices) > 20 or prod(map(len, choices)) > ALTERNATIVES_MAX:
        return [shape[:start] + UNKNOWN]
    return ["".join(parts) for parts in product(*choices)]
