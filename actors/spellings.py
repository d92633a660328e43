"""Finds known values in text, as they are and as programs ordinarily write them: escaped, in base64 or in hex."""

import base64
import re
import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from urllib.parse import quote

from turnlog.events.content import encode

Span = tuple[int, int]
_WORD_BYTES = 8
_INDEXED_CHARS_MIN = 2 * _WORD_BYTES - 1  # wherever such a spelling starts, it covers a whole aligned word
_SEARCHES_MAX = 40  # so many searches cost about as much as one pass with the index
_BEGUN_CHARS_MIN = 3
# A break in wrapped base64 or hex, plain or in JSON, with the next line's indent or what Read and Grep put before it.
_LINE_START = r"(?:(?=[^\s:-]{0,256}+[:-])[^\s:]{1,256}[:-]\d+[:-]| *\d+\t)?[ \t]*(?=[A-Za-z0-9+/])"
_WRAPS = [
    (ending, re.compile(rf"{re.escape(ending)}(?<=[A-Za-z0-9+/]{{48}}{re.escape(ending)}){_LINE_START}"))
    for ending in ("\n", "\r\n", "\\n")
]
# A row of `xxd`, `hexdump -C` or `od -tx1`, after its offset.
_DUMP_ROW = re.compile(r"^0[0-9a-f]{5,7}:? +((?:[0-9a-f]{2} {0,2}){1,16}).*", re.MULTILINE)


class Spellings:
    def __init__(self, values: Iterable[str]) -> None:
        self._all = {spelling for value in values for spelling in _spellings(value)}
        self.chars_max = max(map(len, self._all), default=0)
        few = len(self._all) <= _SEARCHES_MAX
        self._unindexed = [spelling for spelling in self._all if few or len(spelling) < _INDEXED_CHARS_MIN]
        self._by_word = defaultdict[int, list[str]](list)
        for spelling in self._all.difference(self._unindexed):
            start = spelling[:_INDEXED_CHARS_MIN].encode("ascii", "replace")
            for at in range(_WORD_BYTES):
                self._by_word[int.from_bytes(start[at : at + _WORD_BYTES], sys.byteorder)].append(spelling)
        self._words = frozenset(self._by_word)

    def find(self, text: str) -> Iterator[Span]:
        if self._all:
            yield from self._whole(text)
            yield from self._wrapped(text)
            yield from self._dumped(text)

    def begun(self, text: str) -> int:
        """Counts the characters at the end of `text` that are the start of a spelling."""
        most = 0
        for spelling in self._all:
            at = max(0, len(text) - len(spelling) + 1) - 1
            while (at := text.find(spelling[:_BEGUN_CHARS_MIN], at + 1)) >= 0:
                most = max(most, len(text) - at) if spelling.startswith(text[at:]) else most
        return most

    def _whole(self, text: str) -> Iterator[Span]:
        for spelling in self._candidates(text).union(self._unindexed):
            stop = 0
            while (start := text.find(spelling, stop)) >= 0:
                yield start, (stop := start + len(spelling))

    def _candidates(self, text: str) -> set[str]:
        """One pass over the text's machine words picks the spellings worth a search, however many there are."""
        data = text.encode("ascii", "replace") if self._words else b""
        words = self._words.intersection(memoryview(data)[: len(data) - len(data) % _WORD_BYTES].cast("Q"))
        return {spelling for word in words for spelling in self._by_word[word]}

    def _wrapped(self, text: str) -> Iterator[Span]:
        found = (wrap.span() for ending, wraps in _WRAPS if ending[0] in text for wrap in wraps.finditer(text))
        if breaks := sorted(found):
            edges = [0, *(edge for span in breaks for edge in span), len(text)]
            starts = edges[::2]
            lines = [text[start:stop] for start, stop in zip(starts, edges[1::2], strict=True)]
            for line, start, stop in self._across(lines):
                yield starts[line] + start, starts[line] + stop

    def _dumped(self, text: str) -> Iterator[Span]:
        """Yields whole rows, since most dumps show the same bytes as text too."""
        if "\n00" in text or text.startswith("00"):
            rows = list(_DUMP_ROW.finditer(text))
            for row, _, _ in self._across([row[1].replace(" ", "") for row in rows]):
                yield rows[row].start(1), rows[row].end()

    def _across(self, pieces: list[str]) -> Iterator[tuple[int, int, int]]:
        """Searches the pieces as one text. Yields the index of each piece that a match covers, and which part."""
        offsets = list(accumulate(map(len, pieces), initial=0))
        for start, stop in self._whole("".join(pieces)):
            for at in range(bisect_right(offsets, start) - 1, bisect_left(offsets, stop)):
                yield at, max(0, start - offsets[at]), min(stop, offsets[at + 1]) - offsets[at]


def _spellings(value: str) -> Iterator[str]:
    yield from (value, encode(value)[1:-1].decode(), quote(value, safe="", errors="replace"))
    # Read and Grep show a value's lines apart.
    yield from (line for line in map(str.strip, value.splitlines()) if len(line) >= 32 and " " not in line)
    data = value.encode(errors="replace")
    yield from (data.hex(), data.hex().upper())
    for lead in range(3):
        # Each character holds six bits. Those at the edges, which also hold a neighbour's, are left out.
        first, stop = -(-lead * 8 // 6), (lead + len(data)) * 8 // 6
        for alphabet in (b"+/", b"-_"):
            yield base64.b64encode(bytes(lead) + data, alphabet)[first:stop].decode()
