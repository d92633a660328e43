"""A page of numbered lines from a file of any size, in bounded memory."""

import codecs
from collections.abc import Callable
from typing import BinaryIO

from turnlog.actors.executor.tool import ToolError
from turnlog.actors.masking import Masker
from turnlog.tools.builtin.seen import END, WHOLE, Span
from turnlog.tools.builtin.text import Format, escaped, has_undecoded

_CHUNK_BYTES = 1 << 18
_NOTES_CHARS = 250
_NOT_UTF8 = "[The file is not valid UTF-8. Bytes that do not decode are shown as \\xNN.]"


class Cursor:
    """Moves forward through a file's text, in which every line ends in LF."""

    def __init__(self, file: BinaryIO, stored: Format, cancelled: Callable[[], bool], masker: Masker) -> None:
        file.seek(len(stored.bom))
        self._file, self._cancelled, self._masker = file, cancelled, masker
        self._decoder = codecs.getincrementaldecoder(stored.codec)(stored.errors)
        self._ending = "\r" if stored.newline == "\r" else "\n"
        self._text = self._held = self._passed = ""
        self.line = 1

    def to_line(self, number: int) -> bool:
        """Moves to a line. Returns False if the file ends first, and `line` is then its last."""
        unfinished = False
        while self._text or self._more():
            if self.line == number:
                return True
            passed = min(self._text.count("\n"), number - self.line)
            self.line += passed
            unfinished = self.line < number and not self._text.endswith("\n")
            rest = self._text.split("\n", passed)[-1] if self.line == number else ""
            self._skip(len(self._text) - len(rest))
        self.line -= not unfinished
        return False

    def along_line(self, chars: int) -> bool:
        """Skips characters. Returns False if the line ends first."""
        while chars and (self._text or self._more()):
            if "\n" in (passed := self._skip(chars)):
                return False
            chars -= len(passed)
        return not chars

    def peek(self, chars: int) -> str:
        while len(self._text) < chars and self._more():
            pass
        return self._text[:chars]

    def masked(self, chars: int) -> str:
        """Returns the next characters, with any secret masked that they are only a part of."""
        text = self.peek(chars + self._masker.context_chars)
        return self._masker.excerpt(self._passed, text[:chars], text[chars:].rstrip("\n"))

    def _skip(self, chars: int) -> str:
        passed, self._text = self._text[:chars], self._text[chars:]
        self._passed = (self._passed + passed)[-self._masker.context_chars :]
        return passed

    def _more(self) -> bool:
        if self._cancelled():
            raise ToolError("The call was cancelled.")
        data = self._file.read(_CHUNK_BYTES)
        text, self._held = self._held + self._decoder.decode(data, final=not data), ""
        if data and text.endswith("\r"):  # its LF may be in the next chunk
            text, self._held = text[:-1], "\r"
        self._text += text.replace("\r\n", "\n").replace(self._ending, "\n") if "\r" in text else text
        return bool(data or text)


def page(cursor: Cursor, first: int, column: int, lines_max: int, chars_max: int, *, count: bool) -> tuple[str, Span]:
    """Returns the page and the span that it shows. With `count`, it reads to the end to say how long the file is."""
    if not cursor.to_line(first):
        if cursor.line:
            raise ToolError(f"The file ends at line {cursor.line}, before line {first}.")
        return "[The file is empty.]", WHOLE
    if not cursor.along_line(column - 1):
        raise ToolError(f"Line {first} ends before column {column}.")
    room = max(chars_max - _NOTES_CHARS, _NOTES_CHARS)
    text = cursor.peek(room + 1)
    lines = text.removesuffix("\n").split("\n") if len(text) <= room else text.split("\n")
    fitting, left = 0, room
    for number, line in enumerate(lines[:lines_max], first):
        if (left := left - len(f"{number}\t{escaped(line)}\n")) < 0:
            break
        fitting += 1

    notes = [_NOT_UTF8] if has_undecoded("".join(lines[: fitting or 1])) else []
    width = (room - 20) // (4 if notes else 1)
    body = cursor.masked(len("\n".join(lines[:fitting]) if fitting else lines[0][:width]))
    shown = [f"{number}\t{line}" for number, line in enumerate(escaped(body).split("\n"), first)]
    stop = END
    if not fitting:
        stop = (first, column + width)
        notes.append(f"[This line goes on. For more of it, use offset={first} and column={column + width}.]")
    elif len(shown) < len(lines):
        following = first + len(shown)
        stop = (following, 1)
        total = f" of {cursor.line}" if count and not cursor.to_line(1 << 62) else ""
        notes.append(f"[Lines {first} to {following - 1}{total}. For more, use offset={following}.]")
    return "\n".join(shown + notes), Span((first, column), stop)
