"""A backup: the database as of one moment, as an LMDB store that needs no server to be read. It stays sealed."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from turnlog.store.backend import Backend
from turnlog.store.keys import MasterKey
from turnlog.store.local.backend import LmdbBackend
from turnlog.store.local.folder import new_store
from turnlog.store.local.generation import MAP_BYTES, drafted
from turnlog.store.local.keyfile import KeyFile
from turnlog.store.local.tables import LmdbTables
from turnlog.store.postgres.connections import Connection
from turnlog.store.postgres.tables import PostgresTables, head_from
from turnlog.store.runs import Run
from turnlog.store.sealed import Mode

_ROWS_AT_ONCE = 256


def back_up(
    transact: Callable[[Callable[[PostgresTables], None], Mode], None],
    master: MasterKey,
    target: Path,
    amend: Callable[[Backend], None],
) -> None:
    with new_store(target) as draft:
        with drafted(draft / "generation-1", MAP_BYTES, lambda folder: KeyFile.create(folder, master)) as new:

            def copy(source: PostgresTables) -> None:
                source.connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY", prepare=False)
                for sql, put in _TABLES:
                    rest = _streamed(source.connection, sql)
                    while page := list(islice(rest, _ROWS_AT_ONCE)):
                        with new.env.begin(write=True) as txn:
                            tables = LmdbTables(txn, new, master)
                            for row in page:
                                put(tables, *row)

            transact(copy, "write")
        with closing(LmdbBackend(draft, master)) as made:
            amend(made)


def _put_key(tables: LmdbTables, session: str, wrapped: bytes | None) -> None:
    tables.db.keys.put(tables.key(session), wrapped or b"")


def _put_run(tables: LmdbTables, session: str, *run: Any) -> None:
    tables.put_run(session, Run(*run))


_TABLES: list[tuple[str, Callable[..., None]]] = [
    ("SELECT session, head FROM heads ORDER BY session", lambda tables, *row: tables.put_head(head_from(*row))),
    ("SELECT session, wrapped FROM sessions LEFT JOIN keys USING (key) WHERE key IS NOT NULL", _put_key),
    ("SELECT session, first, last, packed, data FROM runs JOIN sessions USING (number)", _put_run),
    ("SELECT session, name, value FROM cells JOIN sessions USING (number)", LmdbTables.put_cell),
    ("SELECT session, NULL::bigint, message FROM messages ORDER BY session, number", LmdbTables.put_message),
    ("SELECT session, array_agg(hash) FROM labels GROUP BY session", LmdbTables.index_labels),
    ("SELECT name, total FROM counters", LmdbTables.count),
    (
        """
        SELECT session, first, last, coalesce(position, 0) FROM feed JOIN sessions USING (number)
        ORDER BY position NULLS LAST, serial
        """,
        LmdbTables.add_change,
    ),
]


def _streamed(connection: Connection, sql: str) -> Iterator[Any]:
    return connection.cursor(binary=True).stream(sql)
