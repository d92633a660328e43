"""Finding a text in a string: whole, in the spellings that programs give it, and in the pieces that a cut leaves."""

import base64
import html
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import compress, count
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
_CUT_AFTER = re.compile(r"\s+\[|\s*(…|\.\.\.|\*\*\*)")
_CUT_BEFORE = ("]\n", "]\n\n", "…", "...", "***")


class Finder:
    def __init__(
        self, texts: Collection[str], piece_chars: int, *, alone: Collection[str] = (), cut: Collection[str] = ()
    ) -> None:
        """`alone` match only a whole string. Of `cut`, even a short end matches where something was cut off."""
        self._piece_chars, self._alone, self._cut = piece_chars, frozenset(alone), cut
        self._wholes = [text for text in texts if len(texts) <= _FEW or len(text) < _SEED_CHARS]
        # Every piece that is long enough holds one of these seeds, from which the match is grown.
        self._seeds: dict[str, list[tuple[str, int]]] = {}
        for text in texts if piece_chars else ():
            last = len(text) - _SEED_CHARS
            for at in dict.fromkeys((0, last, *range(0, last, piece_chars - _SEED_CHARS + 1))) if last >= 0 else ():
                places = self._seeds.setdefault(text[at : at + _SEED_CHARS], [])
                if len(places) < _SEED_PLACES_MAX or not at:
                    places.append((text, at))

    @classmethod
    def of_text(cls, text: str, *, pieces: bool = True) -> "Finder":
        spellings = _spellings(text)
        if not pieces:
            return cls(spellings, 0)
        lines = {line for line in map(str.strip, text.splitlines()) if len(line) >= _LINE_CHARS and _varied(line)}
        return cls(spellings | lines, TEXT_PIECE_CHARS, cut={text, _escaped(text)})

    @classmethod
    def of_strings(cls, strings: Collection[str]) -> "Finder":
        long = {string for string in strings if len(string) >= _EVENT_STRING_CHARS}
        alone = [string for string in strings if len(string) >= TEXT_CHARS_MIN]
        return cls(long | set(map(_escaped, long)), EVENT_PIECE_CHARS, alone=alone)

    def spans(self, string: str) -> list[Span]:
        """In order, and apart."""
        if string in self._alone:
            return [(0, len(string))]
        found = [(at, at + len(text)) for text in self._wholes if text in string for at in _places(string, text)]
        return merged([*found, *self._pieces(string), *self._ends(string)])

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

    def _ends(self, string: str) -> Iterator[Span]:
        for text in self._cut:
            for start in _places(string, text[:TEXT_CHARS_MIN]):
                stop = start + _run_on(string, start, text[: self._piece_chars], 0)
                ends_line = string[stop : stop + 1] in "\r\n" and stop - start >= _LINE_CHARS
                if (ends_line or _CUT_AFTER.match(string, stop, stop + 8)) and string[start:stop].strip():
                    yield start, stop
            for at in _places(string, text[-TEXT_CHARS_MIN:]):
                stop = at + TEXT_CHARS_MIN
                start = stop - _run_back(string, stop, text, len(text), self._piece_chars)
                starts_line = string[start - 1 : start] in "\n\t" and stop - start >= _LINE_CHARS
                if (starts_line or string.endswith(_CUT_BEFORE, 0, start)) and string[start:stop].strip():
                    yield start, stop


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
