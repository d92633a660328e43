"""Runs SQL over the log, with DuckDB.

Each query gets a database of its own in memory, which never spills to disk, so no copy outlives an erasure. The query
is planned on empty tables first, and only the tables, columns and sessions that this plan can use are read.
"""

import json
import math
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import msgspec

from turnlog.audit.history import History, chosen
from turnlog.audit.progress import Progress, silent
from turnlog.audit.pruning import Scan, scans_of
from turnlog.audit.tables import JSON, REAL, SHARED, TABLES, TEXT, TIME, Batch, Wanted, batches
from turnlog.events.content import Json, clean, encode
from turnlog.events.errors import ConfigError, Refused, needs_extra
from turnlog.events.labels import Labels
from turnlog.store import Damaged, Log

try:
    import duckdb
except ImportError:
    raise ConfigError(needs_extra("queries need duckdb", "query")) from None

from turnlog.audit.json_fields import orders_json, with_real_numbers

Parameters = Sequence[Any] | Mapping[str, Any]
Chunk = dict[str, dict[str, list[bytes]]]  # by table and column: the items of a JSON array, in pieces
MEMORY_MB = 1000
SQL_CHARS_MAX = 100_000
_INSERT_BYTES = 4_000_000
_FETCH_ROWS = 1024
_CONFIG: dict[str, Any] = {
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,  # or SQL could name this process's variables as tables
    # The first would plan the empty tables away, and the second would add a scan that has none of the query's filters.
    "disabled_optimizers": "statistics_propagation,late_materialization",
}
_BARE_AT = re.compile(rb"at\b(?!\s+time\s+zone\b)", re.I)
_NULLS = re.compile(rb"[nul,]*")  # any other value has a quote, a digit or another letter
_COLUMNS = {table: SHARED | columns for table, columns in TABLES.items()}


class BadQuery(Refused):
    """The SQL cannot be run, or has met a limit."""


class Rows(msgspec.Struct, frozen=True):
    columns: list[str]
    rows: list[tuple[Any, ...]]  # JSON is decoded, and times are aware datetimes
    truncated: bool = False  # there were more than `limit`
    problems: tuple[str, ...] = ()  # with `partial`: the sessions that could not be read to their end

    def dicts(self) -> list[Json]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def query(
    log: Log,
    sql: str,
    parameters: Parameters = (),
    *,
    session: str | None = None,
    labels: Labels | None = None,
    since: float | datetime = 0.0,
    until: float | datetime = math.inf,
    partial: bool = False,
    limit: int | None = None,
    timeout_s: float | None = None,
    memory_mb: int = MEMORY_MB,
) -> Rows:
    """Runs one SELECT over `sessions`, `turns`, `requests`, `calls`, `approvals` and `timers`, and reaches no more.

    `parameters` fill its `?` marks, or as a mapping its `$names`. `session`, `labels`, `since` and `until` limit what
    is read. A damaged session raises `Damaged`, unless `partial` allows an answer without it.
    """
    with opened(sql, parameters, timeout_s=timeout_s, memory_mb=memory_mb) as running:
        running.load(log, session=session, labels=labels, since=since, until=until, partial=partial)
        columns, rows = running.run()
        return Rows(columns, list(islice(rows, limit)), next(rows, None) is not None, tuple(running.problems))


@contextmanager
def opened(
    sql: str,
    parameters: Parameters = (),
    *,
    files: bool = False,
    timeout_s: float | None = None,
    memory_mb: int = MEMORY_MB,
) -> Iterator["Query"]:
    """Plans a query whose rows can be streamed. With `files`, its SQL may read local files."""
    if len(sql) > SQL_CHARS_MAX or sql != clean(sql) or "\0" in sql:
        raise BadQuery(f"a query must be text of at most {SQL_CHARS_MAX:,} characters")
    done, expired = threading.Event(), threading.Event()
    with duckdb.connect(config=_CONFIG | {"memory_limit": f"{memory_mb}MB"}) as database:

        def watch() -> None:
            wait_s = timeout_s
            while not done.wait(wait_s):
                expired.set()
                database.interrupt()
                wait_s = 0.05  # an interrupt between two statements is lost

        watcher = threading.Thread(target=watch, name="turnlog-query", daemon=True)
        watcher.start()
        try:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            if not files:
                database.execute("SET enable_external_access = false; SET lock_configuration = true")
            yield Query(database, sql, parameters, expired)
        except duckdb.OutOfMemoryException:
            raise BadQuery(f"the query needs over {memory_mb:,} MB: name fewer columns, or a shorter period") from None
        except (duckdb.Error, TimeoutError, RecursionError) as error:
            raise BadQuery(f"the query took over {timeout_s:g} s" if expired.is_set() else str(error)) from None
        finally:
            done.set()
            watcher.join()


class Query:
    def __init__(
        self, database: duckdb.DuckDBPyConnection, sql: str, parameters: Parameters, expired: threading.Event
    ) -> None:
        self.problems: list[str] = []
        if isinstance(parameters, str | bytes):
            raise BadQuery("give the parameters as a list, even if there is only one")
        if not isinstance(parameters, Mapping):
            parameters = {str(number): value for number, value in enumerate(parameters, 1)}
        self._database, self._parameters, self._expired = database, dict(parameters), expired
        statements = database.extract_statements(_with_at_quoted(sql.removeprefix("\ufeff")))
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise BadQuery(f"give one SELECT statement, over the tables {', '.join(TABLES)}")
        self._sql = with_real_numbers(database, statements[0].query, parameters)
        for table, columns in _COLUMNS.items():
            listed = ", ".join(f'"{name}" {column.type}' for name, column in columns.items())
            database.execute(f"CREATE TABLE {table} ({listed})")
        self._wanted, self._scans = self._planned()
        if orders_json(database, self._sql):
            raise BadQuery(
                "JSON would be ordered as text, with 900 above 10000: "
                "write input.cents::double for a number, or (input->>'name') for text"
            )

    def _planned(self) -> tuple[Wanted, list[Scan]]:
        """Finds what the query and its plan mention. A word that is there by chance only costs time."""
        try:
            plan = self._database.execute(f"EXPLAIN (FORMAT json) {self._sql}", self._parameters).fetchall()
        except duckdb.Error:
            self._database.execute(self._sql, self._parameters)  # fails too, and quotes the query as it was written
            raise
        words = set(re.findall(r"\w+", f"{self._sql} {plan} session".lower()))  # a row needs one column to be counted
        wanted = {table: [name for name in _COLUMNS[table] if name in words] for table in TABLES if table in words}
        return wanted, scans_of(plan[0][1])

    def load(
        self,
        log: Log,
        *,
        session: str | None = None,
        labels: Labels | None = None,
        since: float | datetime = 0.0,
        until: float | datetime = math.inf,
        partial: bool = False,
        progress: Progress = silent,
    ) -> None:
        """Fills the tables. A session is not opened if it has no event in the period, or the query cannot match it."""
        start, stop = _seconds(since), _seconds(until)
        # A session's own row totals the whole period, whatever the query's filters are.
        earliest = start if "sessions" in self._wanted else max(start, min(scan.since for scan in self._scans))
        heads = chosen(log, session, labels)

        def read() -> Iterator[Batch]:
            for done, head in enumerate(heads if self._wanted else ()):
                progress("reading sessions", done, 0)
                in_period = start <= head.updated_at and head.created_at < stop
                if not (in_period and any(scan.may_match(log, head) for scan in self._scans)):
                    continue
                try:
                    yield from batches(History(log, head), self._wanted, earliest, stop)
                except Damaged as damage:
                    if not partial:
                        raise
                    self.problems.append(str(damage))

        with ThreadPoolExecutor(1, "turnlog-insert") as inserter:  # DuckDB takes in one chunk while the next is read
            inserting = inserter.submit(self._insert, {})
            for chunk in self._chunks(read()):
                inserting.result()
                inserting = inserter.submit(self._insert, chunk)
            inserting.result()

    def _chunks(self, found: Iterator[Batch]) -> Iterator[Chunk]:
        chunk: Chunk = {}
        size = 0
        for table, columns in found:
            if self._expired.is_set():
                raise TimeoutError
            for name, values in columns.items():
                chunk.setdefault(table, {}).setdefault(name, []).append(items := encode(values)[1:-1])
                size += len(items)
            if size > _INSERT_BYTES:
                yield chunk
                chunk, size = {}, 0
        yield chunk

    def _insert(self, chunk: Chunk) -> None:
        """Inserts each column as one JSON array, which DuckDB reads far faster than Python's values."""
        for table, given in chunk.items():
            columns = {name: parts for name, parts in given.items() if not all(map(_NULLS.fullmatch, parts))}
            names = ", ".join(f'"{name}"' for name in columns)
            values = ", ".join(_unnested(_COLUMNS[table][name].type) for name in columns)
            arrays = [f"[{b','.join(parts).decode()}]" for parts in columns.values()]
            self._database.execute(f"INSERT INTO {table} ({names}) SELECT {values}", arrays)

    def run(self) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
        """Returns the names of the columns, each made unique, and the rows as they come."""
        cursor = self._database.execute(self._sql, self._parameters)
        names: list[str] = []
        for name, *_ in cursor.description:
            while name in names:
                name += "_"
            names.append(name)
        rows = chain.from_iterable(iter(lambda: cursor.fetchmany(_FETCH_ROWS), []))
        if not any(is_json := [str(type) == JSON for _, type, *_ in cursor.description]):
            return names, rows
        return names, (
            tuple(json.loads(value) if value and decode else value for value, decode in zip(row, is_json, strict=True))
            for row in rows
        )

    def write_parquet(self, path: str) -> None:
        """Needs a query that was opened with `files`."""
        self._database.sql(self._sql, params=self._parameters or None).write_parquet(path, use_tmp_file=False)


def plain(value: Any) -> Any:
    """Turns a value of a row into JSON data, with times in ISO 8601 and null for a number that is not finite."""
    if value is None or type(value) in (str, int, bool):
        return value
    return json.loads(_encode_plain(msgspec.to_builtins(value, str_keys=True, builtin_types=(Decimal,), enc_hook=str)))


_encode_plain = msgspec.json.Encoder(decimal_format="number").encode


def _unnested(type: str) -> str:
    values = f"""unnest(from_json_strict(?, '["{REAL if type == TIME else TEXT if type == JSON else type}"]'))"""
    return f"to_timestamp({values})" if type == TIME else values


def _with_at_quoted(sql: str) -> str:
    """AT is a reserved word in DuckDB, and every table has a column of that name."""
    data = sql.encode()
    for start, _ in reversed(duckdb.tokenize(sql)):
        if _BARE_AT.match(data, start):
            data = b'%b"at"%b' % (data[:start], data[start + 2 :])
    return data.decode()


def _seconds(moment: float | datetime) -> float:
    if not isinstance(moment, datetime):
        return moment
    if moment.tzinfo is None:
        raise BadQuery(f"{moment} has no time zone")
    return moment.timestamp()
