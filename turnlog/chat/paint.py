"""From styled text to the lines that the terminal gets. All of them pass through here, where text is made safe."""

import os
from collections.abc import Callable, Iterable

from rich.cells import chop_cells
from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.text import Text

from turnlog.cli.terminal import safe

Lines = list[str]  # with their colour codes, and without their line ends

_COLUMNS_MIN = 8
_TAB = 4


def styled(text: str, style: str = "") -> Text:
    return Text(safe(text), style)


def exact(line: str) -> str:
    """Spells out all that a reader could not see, such as a carriage return or a zero-width space."""
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() or char == "\t" else ascii(char)[1:-1] for char in line)


class Painter:
    """It uses the terminal's own sixteen colours, so that it suits a light theme as well as a dark one."""

    def __init__(self, columns: Callable[[], int]) -> None:
        self._columns = columns
        self._colour = not os.environ.get("NO_COLOR")
        self._console = Console(markup=False, emoji=False, highlight=False)

    def room(self, indent: int = 0) -> int:
        return max(self._columns() - 1 - indent, _COLUMNS_MIN)

    def line(self, *parts: Text) -> str:
        """However long it is. The terminal wraps it, so it can be copied as it was written."""
        return self._encoded(segment for part in parts for segment in self._segments(part))

    def wrapped(self, text: Text, first: Text | str = "", rest: Text | str | None = None) -> Lines:
        """Broken between words, behind `first` on its first row and `rest` on the others."""
        first = Text.assemble(first)
        rest = Text.assemble(" " * first.cell_len if rest is None else rest)
        return [self.line(rest if index else first, row) for index, row in enumerate(self.rows(text, first.cell_len))]

    def rows(self, text: Text, indent: int) -> list[Text]:
        rows = list(text.wrap(self._console, self.room(indent), overflow="fold", tab_size=_TAB))
        for row in rows:
            row.rstrip()
        return rows

    def clipped(self, text: Text, lead: Text | str = "") -> str:
        """Returns as much as fits on one row."""
        lead = Text.assemble(lead)
        room = self.room(lead.cell_len)
        row = text[: 4 * room]
        row.plain = row.plain.replace("\n", " ")
        row.expand_tabs(_TAB)
        row.truncate(room, overflow="ellipsis")
        return self.line(lead, row)

    def verbatim(self, line: str, style: str, first: Text, rest: Text) -> Lines:
        """Draws every character of one line, on as many rows as that takes."""
        rows = chop_cells(exact(line).expandtabs(_TAB), self.room(first.cell_len)) or [""]
        return [self.line(rest if index else first, Text(row, style)) for index, row in enumerate(rows)]

    def drawn(self, renderable: RenderableType) -> Lines:
        rows = self._console.render_lines(renderable, self._console.options.update_width(self.room()), pad=False)
        return [self._encoded(row).rstrip() for row in rows]

    def _segments(self, text: Text) -> Iterable[Segment]:
        return Segment.apply_style(text.render(self._console), self._console.get_style(text.style or "none"))

    def _encoded(self, segments: Iterable[Segment]) -> str:
        pieces = []
        for text, style, _ in Segment.simplify(segments):
            style = style if self._colour or style is None else style.without_color
            pieces.append(style.render(safe(text), color_system=ColorSystem.STANDARD) if style else safe(text))
        return "".join(pieces)
