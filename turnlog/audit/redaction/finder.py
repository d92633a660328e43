"""Finds a text in a string, in any letter case: whole, re-encoded, visibly truncated and, on request, in pieces."""

import base64
import html
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import compress, count, pairwise
from urllib.parse import quote, quote_plus

Span = tuple[int, int]

TEXT_CHARS_MIN = 4
TEXT_PIECE_CHARS = 20  # this much of a text counts as a copy wherever it stands
EVENT_PIECE_CHARS = 64  # an event's strings are long and ordinary, so it takes more
_EVENT_STRING_CHARS = 12  # a shorter one counts only where it is a whole string
_LINE_CHARS = 8  # a line of the text, or an end of it at the end of a line
_VARIETY_MIN = 6  # indentation and rows of dashes are copies of nothing
_NESTING_MAX = 3
_SEED_CHARS = 10
_SEED_PLACES_MAX = 4
_FEW = 256  # up to here, a pass of `str.find` for each beats one pass in Python
_MARGIN_CHARS = 200  # before each line of a listing: a line number, a path, a diff's sign
_ELLIPSIS = r"…|\.\.\.|\*\*\*"
_CUT_NOTE = r"\[[^\[\]\n]{0,200}?\b(?:left out|truncated|omitted|cut|more|goes on)\b[^\[\]\n]{0,300}\]"
_CUT_MARK = re.compile(rf"(?:{_ELLIPSIS}|{_CUT_NOTE})+")
_CUT_GAP_CHARS = 2  # of white space between a mark and what was cut


class Finder:
    def __init__(
        self, texts: Collection[str], piece_chars: int, *, alone: Collection[str] = (), cut: Collection[str] = ()
    ) -> None:
        """`alone` match only a whole string. `cut` also match when truncated, or listed line by line."""
        texts = set(map(_folded, texts))
        self._piece_chars, self._alone = piece_chars, frozenset(map(_folded, alone))
        self._cut = set(map(_folded, cut))
        self._listings = [lines for text in self._cut if len(lines := _lines_of(text)) > 1]
        self._wholes = [text for text in texts if not piece_chars or len(texts) <= _FEW or len(text) < _SEED_CHARS]
        # Every piece that is long enough holds one of these seeds, from which the match is grown.
        self._seeds: dict[str, list[tuple[str, int]]] = {}
        for text in texts if piece_chars else ():
            last = len(text) - _SEED_CHARS
            for at in dict.fromkeys((0, last, *range(0, last, piece_chars - _SEED_CHARS + 1))) if last >= 0 else ():
                places = self._seeds.setdefault(text[at : at + _SEED_CHARS], [])
                if len(places) < _SEED_PLACES_MAX or not at:
                    places.append((text, at))

    @classmethod
    def of_text(cls, text: str, *, pieces: bool | None = None) -> "Finder":
        """Finds whole and visibly truncated copies. `pieces=True` adds any long piece; False finds only whole ones."""
        spellings = set[str]().union(*map(_spellings, {text, text.lower(), text.upper()}))
        cut = () if pieces is False else {text, _escaped(text)}
        if not pieces:
            return cls(spellings, 0, cut=cut)
        lines = {line for line in _lines_of(text) if len(line) >= _LINE_CHARS and _varied(line)}
        return cls(spellings | lines, TEXT_PIECE_CHARS, cut=cut)

    @classmethod
    def of_strings(cls, strings: Collection[str]) -> "Finder":
        long = {string for string in strings if len(string) >= _EVENT_STRING_CHARS}
        alone = [string for string in strings if len(string) >= TEXT_CHARS_MIN]
        return cls(long | set(map(_escaped, long)), EVENT_PIECE_CHARS, alone=alone)

    def spans(self, string: str) -> list[Span]:
        """Returns the places of the copies, sorted and disjoint."""
        string = _folded(string)
        if string in self._alone:
            return [(0, len(string))]
        found = [(at, at + len(text)) for text in self._wholes if text in string for at in _places(string, text)]
        if self._piece_chars:
            found += [*self._pieces(string), *self._at_line_edges(string)]
        return merged([*found, *self._truncated(string), *self._listed(string)])

    def _pieces(self, string: str) -> Iterator[Span]:
        seeds, reached = self._seeds, 0
        hits: Iterable[int]
        if len(seeds) <= min(_FEW, len(string)):
            hits = sorted(at for seed in seeds if seed in string for at in _places(string, seed))
        else:
            windows = (string[at : at + _SEED_CHARS] for at in range(len(string) - _SEED_CHARS + 1))
            hits = compress(count(), map(seeds.__contains__, windows))
        for hit in hits:
            floor = max(0, reached - self._piece_chars)
            for text, at in seeds[string[hit : hit + _SEED_CHARS]] if hit + _SEED_CHARS > reached else ():
                back, on = _run_back(string, hit, text, at, hit - floor), _run_on(string, hit, text, at)
                if back + on >= min(len(text), self._piece_chars):
                    reached = max(reached, hit + on)
                    if back + on == len(text) or _varied(string[hit - back : hit + on]):
                        yield hit - back, hit + on

    def _truncated(self, string: str) -> Iterator[Span]:
        """Finds a text's start just before a mark of truncation, and its end just after one."""
        for text in self._cut:
            head, tail = text[:TEXT_CHARS_MIN], text[-TEXT_CHARS_MIN:]
            if head not in string and tail not in string:
                continue
            marks = [(0, 0), *(mark.span() for mark in _CUT_MARK.finditer(string)), (len(string), len(string))]
            for (_, start), (stop, _) in pairwise(marks):
                if stop < len(string):
                    before = string[max(start, stop - len(text) - _CUT_GAP_CHARS) : stop]
                    if chars := _overlap(before, text):
                        yield stop - chars, stop - (len(before) - len(before.rstrip()))
                if start:
                    after = string[start : min(stop, start + len(text) + _CUT_GAP_CHARS)]
                    if chars := _overlap(after[::-1], text[::-1]):
                        yield start + len(after) - len(after.lstrip()), start + chars

    def _listed(self, string: str) -> Iterator[Span]:
        """Finds all of a text's lines in order, each after a margin such as its line number."""
        for first, *others in self._listings:
            for at in _places(string, first):
                spans = [(at, at + len(first))]
                for line in others:
                    end = spans[-1][1]
                    start = string.find(line, end, end + _MARGIN_CHARS + len(line))
                    if start < 0 or not re.match(r"[ \t\r]*\n", string[end:start]):
                        break
                    spans.append((start, start + len(line)))
                else:
                    yield from spans

    def _at_line_edges(self, string: str) -> Iterator[Span]:
        """Finds a text's start at the end of a line, and its end at the start of one."""
        for text in self._cut:
            for start in _places(string, text[:_LINE_CHARS]):
                stop = start + _run_on(string, start, text[: self._piece_chars], 0)
                if string[stop : stop + 1] in "\r\n" and string[start:stop].strip():
                    yield start, stop
            for at in _places(string, tail := text[-_LINE_CHARS:]):
                stop = at + len(tail)
                start = stop - _run_back(string, stop, text, len(text), self._piece_chars)
                if string[start - 1 : start] in "\n\t" and string[start:stop].strip():
                    yield start, stop


def _folded(text: str) -> str:
    """Lowers a text's case and keeps its length, so that a place in the result is a place in the text."""
    return text.replace("İ", "i").lower().replace("ς", "\N{GREEK SMALL LETTER SIGMA}")


def _lines_of(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line]


def _overlap(string: str, text: str) -> int:
    """Counts the characters at the end of `string`, white space included, that are the start of `text`."""
    bare = string.rstrip()
    at = bare.find(text[:TEXT_CHARS_MIN])
    while at >= 0 and not text.startswith(bare[at:]):
        at = bare.find(text[:TEXT_CHARS_MIN], at + 1)
    return len(string) - at if at >= 0 else 0


def merged(spans: Iterable[Span]) -> list[Span]:
    apart: list[Span] = []
    for start, stop in sorted(spans):
        if apart and start <= apart[-1][1]:
            apart[-1] = (apart[-1][0], max(stop, apart[-1][1]))
        else:
            apart.append((start, stop))
    return apart


def _spellings(text: str) -> set[str]:
    data = text.encode()
    found = {text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}
    found |= {text.replace("\r\n", "\n"), re.sub(r"\r?\n", "\r\n", text)}
    for _ in range(_NESTING_MAX):  # JSON in a string in JSON
        found |= {escaped for plain in found for escaped in (_escaped(plain), json.dumps(plain)[1:-1])}
    found |= {_escaped(text).replace("/", r"\/"), repr(text)[1:-1], repr(data)[2:-1], html.escape(text)}
    found |= {quote(text), quote(text, safe=""), quote_plus(text), data.hex()}
    found |= {data.decode("latin-1"), text.encode("utf-16-le").decode("latin-1").rstrip("\0")}  # in bytes
    for shift in range(3):  # base64 spells it in one of three ways, and its ends depend on its neighbours
        encoded = base64.b64encode(bytes(shift) + data).decode()
        if len(core := encoded[(shift * 4 + 2) // 3 : (shift + len(data)) * 4 // 3]) >= _LINE_CHARS:
            found |= {core, core.replace("+", "-").replace("/", "_")}
    return found


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _varied(piece: str) -> bool:
    return len(set(piece)) >= _VARIETY_MIN


def _places(string: str, text: str) -> Iterator[int]:
    at = string.find(text)
    while at >= 0:
        yield at
        at = string.find(text, at + max(1, len(text) // 2))


def _run_on(string: str, here: int, text: str, there: int) -> int:
    """How many characters are the same from these two places on."""
    limit = min(len(string) - here, len(text) - there)
    return next((step for step in range(limit) if string[here + step] != text[there + step]), limit)


def _run_back(string: str, here: int, text: str, there: int, limit: int) -> int:
    limit = min(here, there, limit)
    return next((step for step in range(limit) if string[here - step - 1] != text[there - step - 1]), limit)
