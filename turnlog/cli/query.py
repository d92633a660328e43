"""`turnlog query`: SQL over the log, as a table, CSV, JSON Lines or Parquet."""

import argparse
import csv
import json
import math
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from turnlog.cli.printing import label_flag, metered, moment, say_json, store_of, table
from turnlog.cli.terminal import complain, safe

if TYPE_CHECKING:
    from turnlog.audit.querying import Query

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # with the full-width forms


def query_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sql", help="one SELECT over sessions, turns, requests, calls, approvals, timers; - for stdin")
    parser.add_argument("--format", choices=("table", "csv", "json", "parquet"), default="table")
    parser.add_argument("--session", metavar="ID", help="only this one, with its subagents")
    label_flag(parser)
    parser.add_argument("--since", type=moment, default=0.0, metavar="WHEN", help="a UTC date, or an age such as 7d")
    parser.add_argument("--until", type=moment, default=math.inf, metavar="WHEN", help="only what began before this")
    parser.add_argument("--partial", action="store_true", help="answer even if a session is damaged")
    parser.add_argument("--memory-mb", type=int, default=1000, metavar="N", help="(default: %(default)s)")


def query_command(args: argparse.Namespace) -> int:
    from turnlog.audit.querying import opened
    from turnlog.events.errors import Refused

    if args.format == "parquet" and sys.stdout.isatty():
        raise Refused("Parquet is not text: send it to a file, with > FILE")
    sql = sys.stdin.buffer.read().decode("utf-8", "surrogateescape") if args.sql == "-" else args.sql
    with opened(sql, files=True, memory_mb=args.memory_mb) as query:
        with store_of(args) as log, metered() as meter:
            period = {"since": args.since, "until": args.until}
            query.load(log, session=args.session, labels=args.labels, partial=args.partial, progress=meter, **period)
        _write(query, args.format)
    for problem in query.problems:
        complain(f"read only in part: {problem}")
    return 1 if query.problems else 0


def _write(query: "Query", format: str) -> None:
    from turnlog.audit.querying import plain

    if format == "parquet":
        with tempfile.TemporaryFile() as file:  # it has no name, so even a kill leaves no copy behind
            query.write_parquet(f"/dev/fd/{file.fileno()}")
            file.seek(0)
            shutil.copyfileobj(file, sys.stdout.buffer)
        return
    columns, found = query.run()
    rows = ([plain(value) for value in row] for row in found)
    if format == "json":
        for row in rows:
            say_json(dict(zip(columns, row, strict=True)))
    elif format == "csv":
        _write_csv(columns, rows)
    else:
        _write_table(columns, list(rows))


def _write_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    figures = [at for at in range(len(columns)) if all(type(row[at]) in (int, float, type(None)) for row in rows)]
    shown = ([f"{value:.10g}" if isinstance(value, float) else _text(value) for value in row] for row in rows)
    table([columns, *shown], right=figures)


def _write_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes CSV. Text that looks like a formula gets an apostrophe first, so that no spreadsheet runs it."""
    shown = safe if sys.stdout.isatty() else str

    def cell(value: Any) -> Any:
        if type(value) in (int, float):
            return value
        return shown(f"'{text}" if _FORMULA.match(text := _text(value)) else text)

    # Quoted, so that a spreadsheet which splits at semicolons cannot start a cell in the middle of a text.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(cell, columns))
    writer.writerows(map(cell, row) for row in rows)


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
