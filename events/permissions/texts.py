"""Matches commands, names and hosts against patterns, without backtracking."""

import re
from contextlib import suppress
from typing import NamedTuple

_PIECE = re.compile(r"\\([\\*()])|(\*)|(.)", re.DOTALL)
_OPERATOR = re.compile(r"[|&;<>]+")
_HOST = re.compile(r"[a-z0-9_*-]+(?:\.[a-z0-9_*-]+)*|\[[0-9a-f:.]+\]")
_URL = re.compile(r"(?:[a-z][a-z0-9+.-]*://)?+(?:[^/?#@\\\s]*@)?(\[[^\]]*\]|[^/?#@:\\\s]+)(?::\d*)?(?:[/?#]|\Z)")


class Wildcard(NamedTuple):
    """Text in which `*` stands for anything, spaces included."""

    pieces: tuple[str, ...]  # what lies between the stars

    @classmethod
    def of(cls, pattern: str) -> "Wildcard":
        pieces: list[list[str]] = [[]]
        for escaped, star, other in _PIECE.findall(pattern):
            if star:
                pieces.append([])
            else:
                pieces[-1].append(escaped or other)
        return cls(tuple(map("".join, pieces)))

    @property
    def exact(self) -> bool:
        return len(self.pieces) == 1

    def matches(self, text: str) -> bool:
        if self.exact:
            return text == self.pieces[0]
        first, *middle, last = self.pieces
        at, end = len(first), len(text) - len(last)
        if at > end or not text.startswith(first) or not text.endswith(last):
            return False
        for piece in middle:
            if (found := text.find(piece, at, end)) < 0:
                return False
            at = found + len(piece)
        return True

    def may_match(self, start: str) -> bool:
        """Says whether it matches some text that begins with `start`."""
        first = self.pieces[0]
        return f"{first} ".startswith(start) if self.exact else first.startswith(start) or start.startswith(first)


def readings(pattern: str, restricts: bool) -> tuple[Wildcard, ...]:
    """Lists what a pattern matches: `ls *` and `ls:*` match `ls` too, and a deny or ask rule ignores quotes."""
    patterns = [pattern]
    if pattern.endswith((" *", ":*")):
        patterns = [f"{pattern[:-2]} *", pattern[:-2], *(patterns if restricts else ())]
    if restricts:
        patterns += [" ".join(re.sub("['\"]", "", each).split()) for each in patterns]
    return tuple(map(Wildcard.of, dict.fromkeys(patterns)))


def joins_commands(pattern: str) -> bool:
    return bool(_OPERATOR.search(pattern))


def spaced(line: str) -> str:
    """Puts one space round each operator and at both ends, so that `a|b` is found as ` a | b `."""
    return " {} ".format(" ".join(_OPERATOR.sub(r" \g<0> ", line).split()))


def host_of(url: str) -> str:
    """Returns a URL's host in lower-case ASCII, or nothing if clients might disagree about it."""
    found = _URL.match(url.strip().lower())
    with suppress(UnicodeError):
        host = found[1].encode("idna").decode().rstrip(".") if found else ""
        return host if _HOST.fullmatch(host) else ""
    return ""
