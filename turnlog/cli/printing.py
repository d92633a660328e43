"""What the commands that work on the log share: tables, JSON, progress and ages."""

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, BinaryIO, TextIO

from turnlog.cli.terminal import safe

if TYPE_CHECKING:
    from turnlog.store import Log

_QUIET_S = 0.5
_REDRAW_S = 0.1
_UNITS_S = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "mo": 31 * 86400, "y": 366 * 86400}


def store_of(args: argparse.Namespace, *, create: bool = False) -> "Log":
    from turnlog.store import open_log

    return open_log(args.store, create=create)


def json_flag(parser: argparse.ArgumentParser, what: str = "JSON") -> None:
    parser.add_argument("--json", action="store_true", help=f"print {what}")


def label_flag(
    parser: argparse._ActionsContainer, help: str = "only sessions with this label; repeat for more"
) -> None:
    """Collects each --label in the dictionary `args.labels`."""
    parser.add_argument("--label", dest="labels", action=_Label, default={}, metavar="NAME=VALUE", help=help)


class _Label(argparse.Action):
    def __call__(self, parser: object, args: argparse.Namespace, values: object, flag: str | None = None) -> None:
        from turnlog.events.errors import ConfigError
        from turnlog.events.labels import parse_label

        if re.search(r"(?<!\\),\s*[A-Za-z][\w./-]*\s*=", str(values)):  # as one label, it would hold or erase nothing
            raise argparse.ArgumentError(self, r"give --label once for each label, or write \, for a comma in a value")
        try:
            name, value = parse_label(str(values).replace(r"\,", ","))
        except ConfigError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        if args.labels.get(name, value) != value:
            raise argparse.ArgumentError(self, f"{name} is given twice, and a session has one value for each label")
        args.labels = args.labels | {name: value}


def wait_flag(parser: argparse.ArgumentParser) -> None:
    from turnlog.store.locks import WAIT_S

    parser.add_argument(
        "--wait",
        type=int,
        default=WAIT_S,
        metavar="SECONDS",
        help="for a session that is running (default: %(default)g)",
    )


@contextmanager
def reading(path: str) -> Iterator[BinaryIO]:
    if path == "-":
        yield sys.stdin.buffer
    else:
        with open(path, "rb") as file:
            yield file


def open_private(path: str, *, truncate: bool = True) -> BinaryIO:
    """Opens a file for writing. A new one is as private as the store."""
    return open(path, "wb" if truncate else "ab", opener=lambda name, flags: os.open(name, flags, 0o600))


def read_text(path: str) -> str:
    """Reads a short file, such as a checkpoint. Of a longer one it reads enough for the parser to refuse it."""
    with reading(path) as file:
        return file.read(1 << 20).decode("utf-8-sig", "replace")


def utc(at: float) -> str:
    """Formats a time, even one from a forged record that is no date."""
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC" if 0 <= at < 2**37 else f"the time {at}"


def age(text: str) -> float:
    """Reads an age in seconds. A month and a year are the longest there are, so that nothing is deleted early."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+)", text.strip().lower())
    if found and found[2] == "m":
        raise argparse.ArgumentTypeError(f"{text!r} could be minutes or months: write {found[1]}min or {found[1]}mo")
    if not found or found[2] not in _UNITS_S:
        raise argparse.ArgumentTypeError(f"{text!r} is not an age, such as 90min, 12h, 30d, 6w, 6mo or 7y")
    return float(found[1]) * _UNITS_S[found[2]]


def moment(text: str) -> float:
    """Reads an ISO date or time, in UTC unless it says otherwise, or an age that counts back from now."""
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        return time.time() - age(text)
    return given.replace(tzinfo=given.tzinfo or UTC).timestamp()


def say(line: str, file: TextIO | None = None) -> None:
    """Prints one safe line. Line breaks are escaped, so that a text cannot pass for another line."""
    Meter.clear()
    print(safe(line).replace("\n", "\\n"), file=file)


def note(line: str) -> None:
    say(line, sys.stderr)


def say_json(value: object, indent: int | None = None) -> None:
    """Prints JSON in ASCII, so that no character in it can act on a terminal."""
    Meter.clear()
    print(json.dumps(value, indent=indent))


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> None:
    """Prints rows in columns. Those numbered in `right` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.rjust(widths[at]) if at in right else cell.ljust(widths[at]) for at, cell in enumerate(row))
        say("  ".join(cells).rstrip())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ranges(numbers: Sequence[int]) -> str:
    """1-3, 7."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


class Meter:
    """One line on a terminal, once the work has taken long enough to need it."""

    _drawn = False

    def __init__(self) -> None:
        self._due = time.monotonic() + _QUIET_S if sys.stderr.isatty() else float("inf")

    def __call__(self, what: str, done: int, total: int) -> None:
        now, one_step = time.monotonic(), not (done or total)
        if now >= self._due or (one_step and self._due != float("inf")):
            self._due, Meter._drawn = now + _REDRAW_S, True
            figures = f" {done:,} of {total:,} ({done / total:.0%})" if total else f" {done:,}" if done else ""
            print(f"\r\x1b[K{what[:44]}{figures}", end="", file=sys.stderr, flush=True)

    @classmethod
    def clear(cls) -> None:
        if cls._drawn:
            cls._drawn = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@contextmanager
def metered() -> Iterator[Meter]:
    try:
        yield Meter()
    finally:
        Meter.clear()
