"""The lines that wait to be printed, with one blank line between items."""

from turnlog.chat.paint import Lines


class Page:
    def __init__(self) -> None:
        self._lines: Lines = []
        self._blank = True  # the last line was
        self._printable: int | None = None  # how many of the lines, while the rest are held back
        self._waiting: list[tuple[Lines, bool]] | None = None  # while an item is open

    @property
    def has_lines(self) -> bool:
        return bool(self._lines) and self._printable != 0

    def add(self, lines: Lines, *, apart: bool = True) -> None:
        """Adds a whole item, after the open one has closed."""
        if self._waiting is not None:
            self._waiting.append((lines, apart))
        elif lines:
            self.extend(["", *lines] if apart and not self._blank else lines)

    def open(self) -> None:
        """Begin an item that comes in parts, through `extend`."""
        self.extend([] if self._blank else [""])
        self._waiting = []

    def extend(self, lines: Lines) -> None:
        if lines:
            self._lines += lines
            self._blank = not lines[-1]

    def close(self) -> None:
        waiting, self._waiting = self._waiting or [], None
        for lines, apart in waiting:
            self.add(lines, apart=apart)

    def pin(self, lines: Lines) -> None:
        """Print this at once, and nothing after it until `unpin`, so that it stays next to the prompt."""
        self.extend(lines if self._blank else ["", *lines])
        self._printable = len(self._lines)

    def unpin(self) -> None:
        self._printable = None

    def take(self) -> Lines:
        lines = self._lines[: self._printable]
        del self._lines[: self._printable]
        self._printable = self._printable and 0
        return lines
