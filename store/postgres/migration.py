"""Migrates a database of format 1, in one transaction. Dropping the old tables removes their files."""

import time
from collections.abc import Iterator

from turnlog.store import migration
from turnlog.store.backend import FORMAT, Head, Progress, Row
from turnlog.store.errors import StoreError
from turnlog.store.keys import MasterKey
from turnlog.store.postgres import schema
from turnlog.store.postgres.connections import Connection, rows
from turnlog.store.postgres.tables import PostgresTables, head_from

_PAGE_ROWS = 256
_OWNED = "SELECT name FROM locks WHERE NOT pg_try_advisory_xact_lock_shared(owner) LIMIT 1"
_BEFORE = """
    SET LOCAL idle_in_transaction_session_timeout = 0;
    LOCK TABLE locks, heads, records, blobs, snapshots, inbox, errands;
    DROP FUNCTION append, post, acquire, release;
    DROP INDEX alarms;
"""
# A process of format 1 that is still running finds these in place of what it knew.
_AFTER = f"""
    DROP TABLE records, blobs, snapshots, inbox;
    ALTER TABLE heads DROP number;
    TRUNCATE errands;
    CREATE FUNCTION refuse_format_1() RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
    BEGIN
        RAISE 'it has format {FORMAT}, and this turnlog reads format 1';
    END $$;
    CREATE FUNCTION acquire(text, bigint, bigint, text) RETURNS boolean LANGUAGE sql AS 'SELECT refuse_format_1()';
    CREATE FUNCTION post(text, bytea, bytea) RETURNS boolean LANGUAGE sql AS 'SELECT refuse_format_1()';
    CREATE VIEW records (number, seq, envelope, content) AS SELECT 0::bigint, 0, ''::bytea, ''::bytea
        WHERE refuse_format_1();
    CREATE VIEW snapshots (number, data) AS SELECT 0::bigint, ''::bytea WHERE refuse_format_1();
    CREATE VIEW inbox (session, number, message) AS SELECT '', 0::bigint, ''::bytea WHERE refuse_format_1();
    UPDATE meta SET value = '{FORMAT}' WHERE name = 'format';
"""


def migrate(tables: PostgresTables, master: MasterKey, location: str, progress: Progress | None) -> None:
    connection, deadline = tables.connection, time.monotonic() + migration.OWNERS_WAIT_S
    while rows(connection, _OWNED) and time.monotonic() < deadline:
        time.sleep(0.05)
    connection.execute(_BEFORE, prepare=False)
    if rows(connection, _OWNED):  # its next commit would fail, perhaps after a tool has acted
        raise StoreError(f"cannot migrate the store at {location} while an older turnlog runs a session: stop it first")
    connection.execute(schema.TABLES + schema.FUNCTIONS, prepare=False)
    rows(connection, "INSERT INTO meta VALUES ('master', %s)", [master.fingerprint])
    for step in migration.steps(_Source(connection), master, location, progress):
        step(tables)
    connection.execute(_AFTER, prepare=False)


class _Source:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def count(self) -> int:
        return int(rows(self._connection, "SELECT count(*) FROM records")[0][0])

    def heads(self) -> Iterator[Head]:
        sql, after = "SELECT session, head FROM heads WHERE session > %s ORDER BY session LIMIT %s", ""
        while page := rows(self._connection, sql, [after, _PAGE_ROWS]):
            yield from (head_from(*row) for row in page)
            after = page[-1][0]

    def rows(self, session: str) -> Iterator[Row]:
        sql = """
            SELECT seq, envelope, content FROM records
            WHERE number = (SELECT number FROM heads WHERE session = %s) AND seq > %s ORDER BY seq LIMIT %s
        """
        after = 0
        while page := rows(self._connection, sql, [session, after, _PAGE_ROWS]):
            yield from (Row(*row) for row in page)
            after = page[-1][0]

    def blob(self, family: str, digest: bytes) -> bytes | None:
        sql = "SELECT data FROM blobs WHERE family = %s AND digest = %s LIMIT 1"
        return next((data for (data,) in rows(self._connection, sql, [family, digest])), None)

    def messages(self) -> list[tuple[str, bytes]]:
        return rows(self._connection, "SELECT session, message FROM inbox ORDER BY number")

    def records(self, session: str) -> tuple[()]:
        """Format 1 kept no values in PostgreSQL."""
        return ()
