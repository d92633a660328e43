"""Markdown as it streams. Each line is drawn once, when it is complete, so the work is linear in the answer.

That makes it line by line, as in a chat: a line break stays one, and HTML stays text. Only a table waits for its end.
"""

import re
from functools import cache, lru_cache
from itertools import zip_longest
from typing import TYPE_CHECKING

from rich.text import Text

from turnlog.chat.paint import Lines, Painter, styled
from turnlog.cli.terminal import safe

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from rich.console import JustifyMethod

    from turnlog.chat.highlighting import Highlighter

MARKED_CHARS_MAX = 5000  # the rest of a longer line is shown as written
PREVIEW_CHARS_MAX = 2000  # of the line that is still arriving
TABLE_ROWS_MAX = 200  # a longer table is drawn in parts
INDENT_MAX = 24

_FENCE = re.compile(r"(\s*+(?:[-*+] |\d{1,9}[.)] )?)(`{3,}+(?!.*`)|~{3,}+)\s*([\w+#.-]*).*")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(.*)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_LEAD = re.compile(r"((?: {0,3}> ?){0,8})( *)(?:([-*+]|\d{1,9}[.)]) +)?")
_DIVIDER = re.compile(r":?-+:?")
_UNSETTLED = re.compile(r"[*`~\[<&]|(?<![^\W_])_")  # a mark that may yet be closed
_MARKS = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}


class MarkdownStream:
    def __init__(self, painter: Painter) -> None:
        self._painter = painter
        self._partial: list[str] = []
        self._fence: tuple[int, str, Highlighter] | None = None  # its indent and its marker
        self._code: list[str] = []
        self._table: list[str] = []
        self._blank = True  # the last line was
        self._printed = 0  # of the unfinished line's characters, as they are drawn
        self._grown = 0  # the characters that have come since it was last looked at

    def feed(self, text: str) -> Lines:
        """The rows that this text completes."""
        self._partial.append(text)
        self._grown += len(text)
        if "\n" not in text:
            return self._settled_rows() if self._grown > self._painter.room() else []
        *complete, rest = "".join(self._partial).split("\n")
        self._partial = [rest]
        drawn = [row for line in complete for row in self._take(safe(line.removesuffix("\r")))]
        return drawn + self._draw_code()

    def finish(self) -> Lines:
        return (self.feed("\n") if any(self._partial) else []) + self._draw_table()

    def preview(self) -> Lines:
        """What has arrived and is not yet drawn."""
        line = self._unfinished()
        if self._table:
            return [self._painter.clipped(Text(row, "dim")) for row in (*self._table[-5:], line) if row]
        if not line:
            return []
        text, first, rest = (Text(line), Text(), Text()) if self._fence else self._parts(line)
        return self._painter.wrapped(text[max(len(text) - PREVIEW_CHARS_MAX, 0) :], first, rest)

    def _unfinished(self) -> str:
        self._partial = ["".join(self._partial)]
        return safe(self._partial[0].removesuffix("\r"))

    def _settled_rows(self) -> Lines:
        """Returns the rows of a long paragraph that no later text can change."""
        self._grown, line = 0, self._unfinished()
        if self._fence or self._table or line.lstrip().startswith("|") or _FENCE.fullmatch(line):
            return []
        text, first, rest = self._parts(line)
        settled = text.plain if len(line) > 2 * MARKED_CHARS_MAX else _UNSETTLED.split(text.plain, maxsplit=1)[0]
        rows, end = self._painter.rows(Text(settled), first.cell_len), 0
        for row in rows[:-2]:
            end = max(settled.find(row.plain, end), end) + len(row.plain)
        if not end:
            return []
        self._printed += end + len(settled[end:]) - len(settled[end:].lstrip())
        return self._painter.wrapped(text[:end], first, rest)

    def _take(self, line: str) -> Lines:
        if self._fence:
            indent, marker, _ = self._fence
            depth = len(line) - len(line.lstrip(" "))
            if not (line.lstrip().startswith(marker) and not line.strip().strip(marker[0]) and depth < indent + 4):
                self._code.append(line[min(indent, depth) :])
                return []
            drawn, self._fence = self._draw_code(), None
            return [*drawn, self._painter.line(Text(marker, "dim"))]
        if line.lstrip().startswith("|"):
            self._table.append(line)
            self._blank = False
            return self._draw_table(to_be_continued=True) if len(self._table) > TABLE_ROWS_MAX else []
        drawn, was_blank, self._blank = self._draw_table(), self._blank, not line.strip()
        if self._blank:
            return drawn if was_blank else [*drawn, ""]
        if opening := _FENCE.fullmatch(line):
            from turnlog.chat.highlighting import Highlighter

            self._fence = (len(opening[1]), opening[2], Highlighter(opening[3]))
            return [*drawn, self._painter.line(Text(line.strip(), "dim"))]
        return drawn + self._prose(line)

    def _draw_code(self) -> Lines:
        lines, self._code = self._code, []
        return [self._painter.line(line) for line in self._fence[2].take(lines)] if self._fence and lines else []

    def _prose(self, line: str) -> Lines:
        text, first, rest = self._parts(line)
        self._printed = 0
        return self._painter.wrapped(text, first, rest)

    def _parts(self, line: str) -> tuple[Text, Text, Text]:
        """What is left to draw of a line, and the margins of its first row and of the others."""
        room, line = self._painter.room(), line.expandtabs(4)
        if _RULE.fullmatch(line):
            return Text("─" * min(room, 40), "dim"), Text(), Text()
        if heading := _HEADING.fullmatch(line):
            style = "bold underline" if len(heading[1]) == 1 else "bold"
            return _inline(heading[2], style)[self._printed :], Text(), Text()
        lead = _LEAD.match(line)
        assert lead
        margin = Text("│ " * lead[1].count(">") + lead[2][: min(INDENT_MAX, room // 3)], "dim")
        bullet = "" if not lead[3] else "• " if lead[3] in "-*+" else f"{lead[3]} "
        first, rest = Text.assemble(margin, bullet), Text.assemble(margin, " " * len(bullet))
        text = _inline(line[lead.end() :])
        return (text[self._printed :], rest, rest) if self._printed else (text, first, rest)

    def _draw_table(self, to_be_continued: bool = False) -> Lines:
        source, self._table = self._table, []
        rows = [_cells(line) for line in source]
        if len(rows) < 2 or not all(map(_DIVIDER.fullmatch, rows[1])):
            return [row for line in source for row in self._prose(line)]
        if to_be_continued:
            self._table = [*source[:2], source[-1]]
            rows.pop()
        return _table(self._painter, rows[0], rows[1], rows[2:])


def _cells(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", line.strip())[1:]
    return [cell.strip().replace("\\|", "|") for cell in (cells[:-1] if cells[1:] and not cells[-1] else cells)]


def _table(painter: Painter, titles: list[str], dividers: list[str], rows: list[list[str]]) -> Lines:
    from rich import box
    from rich.table import Table

    columns = max(map(len, [titles, *rows]))
    if rows and columns * 9 > painter.room():  # the columns would be too narrow to read, so each row becomes a list
        pairs = (zip_longest(titles, row, fillvalue="") for row in rows)
        records = (Text("\n").join(_inline(f"{title}: ", "bold") + _inline(cell) for title, cell in p) for p in pairs)
        return [line for record in records for line in painter.wrapped(record, "• ")]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, border_style="dim")
    for _, title, divider in zip_longest(range(columns), titles, dividers[:columns], fillvalue=""):
        table.add_column(_inline(str(title)), justify=_alignment(str(divider)), overflow="fold")
    for row in rows:
        table.add_row(*map(_inline, row))
    return painter.drawn(table)


def _alignment(divider: str) -> "JustifyMethod":
    return "left" if not divider.endswith(":") else "center" if divider.startswith(":") else "right"


def _inline(source: str, style: str = "") -> Text:
    return _marked(source[:MARKED_CHARS_MAX], style).copy().append(source[MARKED_CHARS_MAX:], style)


@lru_cache(maxsize=4)  # a line that is still arriving is drawn at every frame
def _marked(source: str, style: str) -> Text:
    """Renders inline Markdown. A link shows its address, so that its words cannot hide where it leads."""
    text, marks, address, began = Text(), [style], "", 0
    for token in _parser().parseInline(source)[0].children or ():
        kind, _, edge = token.type.rpartition("_")
        if edge == "open":
            marks.append(_MARKS.get(kind, ""))
            if kind == "link":
                address, began = str(token.attrs["href"]), len(text)
        elif edge == "close":
            marks.pop()
            if kind == "link" and text.plain[began:] != address.removeprefix("mailto:"):
                text.append(styled(f" ({address})", "dim"))
        else:
            colour = "cyan" if token.type == "code_inline" else ""
            text.append(safe(re.sub(r"[\n\t]", " ", token.content)), " ".join(filter(None, [*marks, colour])))
    return text


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable("strikethrough").disable("image")
