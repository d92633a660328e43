"""JSON Lines as people save them."""

import codecs
from collections.abc import Iterable, Iterator

Lines = Iterable[bytes]  # such as a file opened with "rb"


def numbered(lines: Lines) -> Iterator[tuple[int, bytes]]:
    """Numbers the lines, and drops blank ones, line endings and byte order marks."""
    for number, line in enumerate(lines, 1):
        if text := line.removeprefix(codecs.BOM_UTF8).strip():
            yield number, text
