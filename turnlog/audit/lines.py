"""JSON Lines as people save them."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain

Lines = Iterable[bytes]  # such as a file opened with "rb"


def numbered(lines: Lines) -> Iterator[tuple[int, bytes]]:
    """Numbers the lines, and drops blank ones, line endings and byte order marks."""
    for number, line in enumerate(lines, 1):
        if text := line.removeprefix(codecs.BOM_UTF8).strip():
            yield number, text


def first_line(lines: Lines) -> tuple[bytes, Iterator[bytes]]:
    """Returns the first line that is not blank, with its ending, and an iterator over all the lines from the start."""
    rest, opening, first = iter(lines), list[bytes](), b""
    for line in rest:
        opening.append(line)
        if first := line.removeprefix(codecs.BOM_UTF8).lstrip():
            break
    return first, chain(opening, rest)
