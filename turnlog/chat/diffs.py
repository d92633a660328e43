"""What an Edit or a Write changes, as a coloured diff."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby, takewhile

import msgspec
from rich.text import Text

from turnlog import ToolError
from turnlog.chat.paint import Lines, Painter, exact
from turnlog.cli.printing import count
from turnlog.events.content import Json
from turnlog.tools.builtin import builtin
from turnlog.tools.builtin.changes import FileChanger
from turnlog.tools.builtin.text import Format

CONTEXT_LINES = 2
MATCHED_LINES_MAX = 2000  # matching is quadratic at worst, so a longer stretch is compared more simply
_STYLES = {"+": "green", "-": "red"}

Span = tuple[str, int, int, int, int]  # as difflib's opcodes


@dataclass(frozen=True, slots=True)
class Row:
    sign: str  # empty where unchanged lines are left out
    number: int = 0
    text: str = ""


def of_call(tool: str, given: Json, old: bytes | None) -> list[Row]:
    """Diffs a call against the file `old`. If it does not apply there, the rows are its own text, unnumbered."""
    changer = builtin(tool)
    assert isinstance(changer, FileChanger)
    with suppress(ToolError, msgspec.ValidationError):
        return between(_text(old or b""), _text(changer.change(changer.validate(given), old).data))
    before, after = str(given.get("old_string", "")), str(given.get("new_string", given.get("content", "")))
    return [*(Row("-", 0, line) for line in _lines(before)), *(Row("+", 0, line) for line in _lines(after))]


def between(before: str, after: str) -> list[Row]:
    if all(text.count("\n") == text.count("\r\n") for text in (before, after)) and before:
        before, after = before.replace("\r\n", "\n"), after.replace("\r\n", "\n")
    old, new, rows = _lines(before), _lines(after), list[Row]()
    for tag, old_start, old_stop, start, stop in _spans(old, new):
        if tag != "equal":
            rows += [Row("-", at + 1, old[at]) for at in range(old_start, old_stop)]
            rows += [Row("+", at + 1, new[at]) for at in range(start, stop)]
            continue
        trail = min(start + CONTEXT_LINES, stop) if rows else start
        lead = stop if (old_stop, stop) == (len(old), len(new)) else max(stop - CONTEXT_LINES, trail)
        rows += [Row(" ", at + 1, new[at]) for at in range(start, trail)]
        rows += [Row("")] if rows and trail < lead < stop else []
        rows += [Row(" ", at + 1, new[at]) for at in range(lead, stop)]
    if before and after and before.endswith("\n") != after.endswith("\n"):
        rows.append(Row("+" if after.endswith("\n") else "-", 0, "(the line break that ends the file)"))
    return rows


def summary(rows: Sequence[Row]) -> str:
    added, removed = (sum(row.sign == sign for row in rows) for sign in "+-")
    changes = (f"{count(size, 'line')} {how}" for size, how in ((added, "added"), (removed, "removed")) if size)
    return ", ".join(changes) or "No line changed"


def whole(painter: Painter, rows: Sequence[Row], indent: str = "  ") -> Lines:
    return [
        line
        for row, gutter in _with_gutters(rows, indent)
        for line in painter.verbatim(row.text, _STYLES.get(row.sign, "dim"), gutter, _continuation(gutter))
    ]


def brief(painter: Painter, rows: Sequence[Row], rows_max: int, indent: str) -> Lines:
    shown = _with_gutters(rows[:rows_max], indent)
    lines = [painter.clipped(Text(exact(row.text), _STYLES.get(row.sign, "dim")), gutter) for row, gutter in shown]
    if len(rows) > rows_max:
        lines.append(painter.clipped(Text(f"… {count(len(rows) - rows_max, 'more line')}", "dim"), indent))
    return lines


def _with_gutters(rows: Sequence[Row], indent: str) -> Iterator[tuple[Row, Text]]:
    digits = len(str(max((row.number for row in rows), default=0)))
    for row in rows:
        number = str(row.number or "") if row.sign else "⋮"
        yield row, Text.assemble(indent, (f"{number:>{digits}} ", "dim"), (f"{row.sign:2}", _STYLES.get(row.sign, "")))


def _continuation(gutter: Text) -> Text:
    return Text("┆ ".rjust(gutter.cell_len), "dim")


def _spans(old: list[str], new: list[str]) -> list[Span]:
    head = _alike(old, new)
    tail = _alike(old[head:][::-1], new[head:][::-1])
    was, now = old[head : len(old) - tail], new[head : len(new) - tail]
    middle = ((tag, a + head, b + head, c + head, d + head) for tag, a, b, c, d in _matched(was, now))
    return [("equal", 0, head, 0, head), *middle, ("equal", len(old) - tail, len(old), len(new) - tail, len(new))]


def _alike(old: list[str], new: list[str]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))


def _matched(old: list[str], new: list[str]) -> Iterator[Span]:
    if max(len(old), len(new)) <= MATCHED_LINES_MAX:
        yield from SequenceMatcher(None, old, new).get_opcodes()
    elif len(old) != len(new):
        yield ("replace", 0, len(old), 0, len(new))
    else:
        for same, run in groupby(range(len(old)), lambda at: old[at] == new[at]):
            places = list(run)
            yield ("equal" if same else "replace", places[0], places[-1] + 1, places[0], places[-1] + 1)


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _text(data: bytes) -> str:
    return Format.of(data).decode(data)
