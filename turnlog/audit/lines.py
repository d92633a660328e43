"""JSON Lines as people save them."""

import codecs
import io
import os
from collections.abc import Iterable, Iterator
from itertools import chain

from turnlog.events.errors import ConfigError

Lines = Iterable[bytes]  # such as a file opened with "rb"


def numbered(lines: Lines) -> Iterator[tuple[int, bytes]]:
    """Numbers the lines, and drops blank ones, line endings and byte order marks."""
    for number, line in enumerate(_checked(lines), 1):
        if text := line.removeprefix(codecs.BOM_UTF8).strip():
            yield number, text


def first_line(lines: Lines) -> tuple[bytes, Iterator[bytes]]:
    """Returns the first line that is not blank, with its ending, and an iterator over all the lines from the start."""
    rest, opening, first = _checked(lines), list[bytes](), b""
    for line in rest:
        opening.append(line)
        if first := line.removeprefix(codecs.BOM_UTF8).lstrip():
            break
    return first, chain(opening, rest)


def _checked(lines: Lines) -> Iterator[bytes]:
    if isinstance(lines, str | bytes | os.PathLike | io.TextIOBase):
        raise ConfigError(f'give a file that was opened with "rb", not a {type(lines).__name__}')
    return iter(lines)
