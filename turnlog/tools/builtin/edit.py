"""Edit: replace exact text, and leave every other byte as it was."""

import re
import unicodedata
from bisect import bisect_left
from itertools import accumulate, islice
from typing import Annotated

from msgspec import Meta

from turnlog.actors.executor.tool import ToolError
from turnlog.events.settings import ToolSpec
from turnlog.tools.builtin.changes import Change, FileChanger, FileInput, check_size
from turnlog.tools.builtin.text import Format, in_terms_of

_PLACES_LISTED = 8
_LINE_NUMBER = re.compile(r"^ *\d+\t", re.MULTILINE)


class EditInput(FileInput):
    old_string: Annotated[str, Meta(description="As the file has it, without Read's line numbers.")]
    new_string: str
    replace_all: bool = False


class Edit(FileChanger[EditInput]):
    Input = EditInput
    spec = ToolSpec("Edit", "builtin", inspects=True, reconciles=True)
    description = (
        "Replace text in a file that you have read. `old_string` must match exactly, indentation included, and in "
        "one place only, unless `replace_all` is set. Line endings and encoding are kept for you."
    )

    def change(self, args: EditInput, old: bytes | None) -> Change:
        if args.old_string == args.new_string:
            raise ToolError("old_string and new_string are the same, so there is nothing to change.")
        if not (args.old_string or old):
            return Change(args.new_string.encode(), f"Wrote {args.file_path}.")
        if old is None:
            raise ToolError(f"There is no file {args.file_path}. Write creates one.")
        if not args.old_string:
            raise ToolError("old_string is empty, but the file is not. Give the text to replace.")
        if (stored := Format.of(old)).binary:
            raise ToolError(f"{args.file_path} is a binary file.")
        raw = stored.decode(old)
        sought, new = in_terms_of(raw, args.old_string), in_terms_of(raw, args.new_string)
        lines = _Lines(raw, stored.newline, verbatim="\r" in sought and sought in raw)
        if not lines.verbatim:
            sought = sought.replace("\r\n", "\n")
        sought = _as_spelled(sought, lines)
        start, count = lines.text.find(sought), lines.text.count(sought)
        if not args.replace_all and lines.text.find(sought, start + 1) >= 0:
            raise ToolError(_ambiguous(sought, lines, count))
        check_size(len(raw) + count * (len(new) - len(sought)))
        where = f"{count:,} places, from line" if count > 1 else "line"
        report = f"Edited {args.file_path} at {where} {lines.number_at(start)}."
        return Change(stored.encode(lines.replaced(sought, new)), report)


class _Lines:
    """A file's text as Read shows it, with LF for each line ending, and the way back to the text as stored."""

    def __init__(self, raw: str, newline: str, *, verbatim: bool) -> None:
        self.verbatim = verbatim  # the model has spelled out carriage returns, so it means what it says
        self._raw = raw
        self._ending = "\r" if newline == "\r" and "\n" not in raw else "\r\n"
        self.text = raw if verbatim else raw.replace(self._ending, "\n")

    def number_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def replaced(self, sought: str, new: str) -> str:
        if self.text == self._raw:
            return self._raw.replace(sought, new)
        if self._raw.count(self._ending) == self.text.count("\n"):
            return self.text.replace(sought, new.replace("\r\n", "\n")).replace("\n", self._ending)
        return self._replaced_among_mixed_endings(sought, new.replace("\r\n", "\n").split("\n"))

    def _replaced_among_mixed_endings(self, sought: str, new_lines: list[str]) -> str:
        raw, pieces, done = self._raw, [], 0
        line_end, last_line_end = -1, raw.rfind("\n")
        # Where in `text` a carriage return was taken out.
        removed = list(accumulate((len(run) + 1 for run in raw.split("\r\n")[:-1]), initial=-1))[1:]
        start = self.text.find(sought)
        while start >= 0:
            stop = start + len(sought)
            first, last = start + bisect_left(removed, start), stop + bisect_left(removed, stop)
            if line_end < last:
                line_end = raw.find("\n", last) if last <= last_line_end else last_line_end
            ending = "\r\n" if raw.endswith("\r", 0, line_end) else "\n"
            pieces += [raw[done:first], _ended_like(raw[first:last], new_lines, ending)]
            done, start = last, self.text.find(sought, stop)
        return "".join([*pieces, raw[done:]])


def _ended_like(old: str, new_lines: list[str], otherwise: str) -> str:
    """Joins the new lines with the old text's endings, in order. Unchanged last lines keep their own."""
    parts = re.split(r"(\r?\n)", old)
    old_lines, old_endings = parts[:-1:2], parts[1::2] or [otherwise]
    endings = [old_endings[min(index, len(old_endings) - 1)] for index in range(len(new_lines) - 1)]
    for back, (was, now) in enumerate(zip(reversed(old_lines), reversed(new_lines[:-1]), strict=False), 1):
        if was != now:
            break
        endings[-back] = old_endings[-back]
    return "".join(line + ending for line, ending in zip(new_lines, [*endings, ""], strict=True))


def _as_spelled(sought: str, lines: _Lines) -> str:
    """Returns the text in the Unicode normal form that the file has it in, since the forms look the same."""
    for spelling in (sought, unicodedata.normalize("NFD", sought), unicodedata.normalize("NFC", sought)):
        if spelling in lines.text:
            return spelling
    raise ToolError(f"old_string is not in the file. {_hint(sought, lines)}")


def _hint(sought: str, lines: _Lines) -> str:
    if (bare := _LINE_NUMBER.sub("", sought)) and bare in lines.text:
        return "Leave out the line numbers that Read adds."
    if (squeezed := "".join(sought.split())) and squeezed in "".join(lines.text.split()):
        return "It differs only in spaces, tabs or line breaks. Copy it exactly as Read shows it."
    opening = sought.strip().partition("\n")[0].strip()
    if opening and (start := lines.text.find(opening)) >= 0:
        return f"Its first line is at line {lines.number_at(start)}, but what follows differs."
    return "Read the file again and copy the text exactly."


def _ambiguous(sought: str, lines: _Lines, count: int) -> str:
    starts = accumulate(range(_PLACES_LISTED), lambda start, _: lines.text.find(sought, start + 1), initial=-1)
    numbers = dict.fromkeys(lines.number_at(start) for start in islice(starts, 1, max(count, 2) + 1))
    return (
        f"old_string matches {max(count, 2):,} places (line {', '.join(map(str, numbers))}"
        f"{', ...' if count > _PLACES_LISTED else ''}). Add text around it to single one out, or set replace_all."
    )
