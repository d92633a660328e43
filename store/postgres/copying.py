"""A backup: the database as of one moment, as an LMDB store that needs no server to be read."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from turnlog.store.backend import Append, Row
from turnlog.store.errors import StoreError
from turnlog.store.local.backend import LmdbBackend
from turnlog.store.local.folder import translated_errors
from turnlog.store.local.generation import sync_folder
from turnlog.store.postgres.connections import Connection, Connections, rows
from turnlog.store.postgres.tables import head_from

_PAGE_RECORDS = 1024


def back_up(connections: Connections, target: Path) -> None:
    with translated_errors(target, "create"):
        target.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(target.iterdir()):
            raise StoreError(f"cannot back up to {target}: it is not empty")
        draft = target / "draft"
        try:
            with closing(LmdbBackend(draft)) as copy:
                connections.transact(lambda connection: _copy(connection, copy), "read")
            for path in sorted(draft.iterdir(), key=lambda path: path.name == "locks"):  # which makes it a store
                path.rename(target / path.name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        sync_folder(target)
        sync_folder(target.parent)


def _copy(connection: Connection, copy: LmdbBackend) -> None:
    connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY", prepare=False)
    copy.insert(_appends(connection))
    for session, message in _streamed(connection, "SELECT session, message FROM inbox ORDER BY session, number"):
        copy.post(session, message)


def _appends(connection: Connection) -> Iterator[Append]:
    with connection.cursor("heads", binary=True) as heads:
        for session, number, stored in heads.execute("SELECT session, number, head FROM heads ORDER BY session"):
            head = head_from(session, stored)
            alive = replace(head, deleted_by="")  # nothing can be added after a tombstone, and forks may need it
            yield Append(None, alive, ())
            sql = "SELECT seq, envelope, content FROM records WHERE number = %s ORDER BY seq"
            records = (Row(*row) for row in _streamed(connection, sql, number))
            while page := list(islice(records, _PAGE_RECORDS)):
                yield Append(head.hash, alive, page)
            sql = "SELECT digest, data FROM blobs WHERE family = %s AND number = %s"
            for blob in _streamed(connection, sql, head.family, number):
                yield Append(head.hash, alive, (), [blob])
            snapshots = rows(connection, "SELECT data FROM snapshots WHERE number = %s", [number])
            yield Append(head.hash, head, (), snapshot=snapshots[0][0] if snapshots else None)


def _streamed(connection: Connection, sql: str, *values: object) -> Iterator[Any]:
    return connection.cursor(binary=True).stream(sql, values)
