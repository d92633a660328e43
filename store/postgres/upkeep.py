"""Rewrites tables: to destroy keys, to wrap them anew, and to return free space.

A plain VACUUM frees a deleted row's place, but leaves its bytes.
"""

import time

import psycopg
from psycopg.sql import SQL, Identifier

from turnlog.store.errors import StoreError
from turnlog.store.keys import MasterKey
from turnlog.store.postgres.connections import Connection, Connections, application_name, rows

READERS_WAIT_S = 30.0
_LARGE_TABLES = ["runs", "cells", "messages", "feed", "heads"]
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


def destroy_keys(connections: Connections, *, wait: bool = True) -> None:
    """Rewrite the partitions of `keys` that erasures have put on record, and the few requests between nodes.

    Only those who need a key that they have not cached wait meanwhile.
    """
    if not (owed := connections.query("SELECT number, partition FROM owed")):
        return
    wait_s = READERS_WAIT_S if wait else 0.0
    deadline = time.monotonic() + wait_s

    def unfinished(why: str) -> StoreError:
        return StoreError(
            f"{why}, so the files of the store at {connections.location} still hold an erased key: "
            "run this again once that has changed"
        )

    with connections.translated_errors("write"), connections.connect() as connection:
        [(now,)] = rows(connection, "SELECT pg_current_xact_id()::xid::text")
        while older := connection.execute(_OLDER, {"now": now}).fetchone():
            if time.monotonic() > deadline:
                raise unfinished(f"{older[0]} still has an older view of the database")
            time.sleep(0.01)
        connection.execute("SET lock_timeout = '1s'")  # while it waits for a table, everyone waits behind it
        for table in [*sorted({partition for _, partition in owed}), "errands"]:
            before, deadline = _file_of(connection, table), time.monotonic() + wait_s
            while not _rewrite(connection, table):
                if time.monotonic() > deadline:
                    raise unfinished(f"another transaction keeps the table {table} in use")
                time.sleep(1.0)
            if _file_of(connection, table) == before:  # the server only warns
                raise unfinished(f"this role does not own the table {table}")
        rows(connection, "DELETE FROM owed WHERE number = ANY (%s::bigint[])", [[number for number, _ in owed]])


def rekey(connections: Connections, old: MasterKey, new: MasterKey) -> None:
    """The keys as they were wrapped before are put on record to be destroyed."""
    others = """
        SELECT FROM pg_stat_activity
        WHERE datname = current_database() AND application_name LIKE 'turnlog %%' AND application_name <> %s
    """

    def rewrap(connection: Connection) -> None:
        if rows(connection, others + " LIMIT 1", [application_name(connections.id)]):
            raise StoreError(
                f"cannot rekey the store at {connections.location} while others have it open: stop them first"
            )
        connection.execute("LOCK TABLE keys IN EXCLUSIVE MODE", prepare=False)
        old.check(rows(connection, "SELECT value FROM meta WHERE name = 'master'")[0][0], connections.location)
        rows(connection, "INSERT INTO owed (partition) SELECT DISTINCT tableoid::regclass::text FROM keys")
        rewrapped = [(old.rewrap(wrapped, new), key) for key, wrapped in rows(connection, "SELECT * FROM keys")]
        connection.cursor().executemany("UPDATE keys SET wrapped = %s WHERE key = %s", rewrapped)
        rows(connection, "UPDATE meta SET value = %s WHERE name = 'master'", [new.fingerprint])

    connections.transact(rewrap, "write")


def compact(connections: Connections) -> int:
    """Readers and writers wait while each table is rewritten."""
    size = "SELECT sum(pg_total_relation_size(name::regclass))::bigint FROM unnest(%s::text[]) AS name"
    with connections.translated_errors("compact"), connections.connect() as connection:
        [(before,)] = rows(connection, size, [_LARGE_TABLES])
        for table in _LARGE_TABLES:
            _rewrite(connection, table)
        return max(0, int(before - rows(connection, size, [_LARGE_TABLES])[0][0]))


def _rewrite(connection: Connection, table: str) -> bool:
    try:
        connection.execute(SQL("VACUUM FULL {}").format(Identifier(table)), prepare=False)
    except psycopg.errors.LockNotAvailable:
        return False
    return True


def _file_of(connection: Connection, table: str) -> object:
    return rows(connection, "SELECT pg_relation_filenode(%s::regclass)", [table])
