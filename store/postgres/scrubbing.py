"""Getting erased content out of the tables' files. A plain VACUUM frees its place, but leaves its bytes."""

import time

import psycopg

from turnlog.store.errors import StoreError
from turnlog.store.postgres.connections import Connection, Connections, rows

READERS_WAIT_S = 30.0
_TABLES = ("records", "blobs", "snapshots", "inbox", "errands")
# A rewrite keeps every row that one of these could still see. Autovacuum, which has no user, does not count.
_OLDER = """
    SELECT 'server process ' || pid FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND usesysid IS NOT NULL AND (
        age(backend_xid) > age(%(now)s::xid)
        OR (age(backend_xmin) > age(%(now)s::xid) AND coalesce(datname = current_database(), true))
    )
    UNION ALL SELECT 'replication slot ' || slot_name FROM pg_replication_slots WHERE age(xmin) > age(%(now)s::xid)
    UNION ALL SELECT 'prepared transaction ' || gid FROM pg_prepared_xacts WHERE age(transaction) > age(%(now)s::xid)
"""


def scrub(connections: Connections) -> None:
    """Readers and writers wait while each table is rewritten."""
    deadline = time.monotonic() + READERS_WAIT_S

    def unfinished(why: str) -> StoreError:
        return StoreError(
            f"{why}, so the files of the store at {connections.location} still hold what was erased: "
            "run this again once that has changed"
        )

    with connections.translated_errors("scrub"), connections.connect() as connection:
        [(now,)] = rows(connection, "SELECT pg_current_xact_id()::xid::text")
        while older := connection.execute(_OLDER, {"now": now}).fetchone():
            if time.monotonic() > deadline:
                raise unfinished(f"{older[0]} still has an older view of the database")
            time.sleep(0.01)
        connection.execute("SET lock_timeout = '1s'")  # while it waits for a table, everyone waits behind it
        for table in _TABLES:
            before, deadline = _file_of(connection, table), time.monotonic() + READERS_WAIT_S
            while not _rewrite(connection, table):
                if time.monotonic() > deadline:
                    raise unfinished(f"another transaction keeps the table {table} in use")
                time.sleep(1.0)
            if _file_of(connection, table) == before:  # the server only warns
                raise unfinished(f"this role does not own the table {table}")


def _rewrite(connection: Connection, table: str) -> bool:
    try:
        connection.execute(f"VACUUM FULL {table}", prepare=False)
    except psycopg.errors.LockNotAvailable:
        return False
    return True


def _file_of(connection: Connection, table: str) -> object:
    return rows(connection, "SELECT pg_relation_filenode(%s::regclass)", [table])
