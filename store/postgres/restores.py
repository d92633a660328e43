"""Notices that a schema has been restored from a dump, and holds its unfinished sessions as those of a backup are."""

from contextlib import suppress

import msgspec
from psycopg.errors import InsufficientPrivilege, ReadOnlySqlTransaction

from turnlog.store.log import root_of
from turnlog.store.postgres.connections import Connection, rows
from turnlog.store.postgres.tables import head_from

# A restore makes the table anew, here or on another server. A replica and a promoted one keep both numbers.
_TABLE = "SELECT 'heads'::regclass::oid, (SELECT value FROM meta WHERE name = 'home')"
_UNFINISHED = """
    SELECT session FROM heads WHERE status IN ('running', 'parked') OR wake_at > 0 UNION SELECT session FROM messages
"""


def hold_if_restored(connection: Connection) -> None:
    [(table, recorded)] = rows(connection, _TABLE)
    server = (recorded or "").partition("/")[0]
    with suppress(InsufficientPrivilege):  # an administrator may have revoked it, and then the table's number must do
        [(server,)] = rows(connection, "SELECT system_identifier FROM pg_control_system()")
    if (home := f"{server}/{table}") == recorded:
        return
    # Whoever may only read cannot run a session either.
    with suppress(ReadOnlySqlTransaction, InsufficientPrivilege), connection.transaction():
        connection.execute("INSERT INTO meta VALUES ('home', %s) ON CONFLICT DO NOTHING", [home])
        if rows(connection, "UPDATE meta SET value = %s WHERE name = 'home' AND value <> %s RETURNING 1", [home, home]):
            roots = list({root_of(session) for (session,) in rows(connection, _UNFINISHED)})
            for session, stored in rows(connection, "SELECT session, head FROM heads WHERE session = ANY(%s)", [roots]):
                held = msgspec.msgpack.encode(msgspec.structs.replace(head_from(session, stored), untrusted=True))
                connection.execute("UPDATE heads SET head = %s WHERE session = %s", [held, session])
