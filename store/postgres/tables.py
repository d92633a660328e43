"""The log's tables in PostgreSQL, as statements on one connection. Each read is one statement."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

import msgspec

from turnlog.store.backend import Append, Head
from turnlog.store.errors import StoreError
from turnlog.store.keys import MasterKey
from turnlog.store.postgres.connections import Connection, rows
from turnlog.store.runs import RECORDS_MAX, Run
from turnlog.store.tables import SEQ_MAX, Tables, Write

Mode = Literal["append", "again", "erase"]
Fence = tuple[str, int | None]  # a lock's name and its epoch; None if nobody may be holding it
_decode_head = msgspec.msgpack.Decoder(Head).decode
_NUMBER = "(SELECT number FROM sessions WHERE session = %s)"
_APPEND = """
    SELECT append(
        %s, %s, %b::text[], %b::bigint[], %b::bytea[], %b::bigint[], %b::boolean[],
        %b::text[], %b::bytea[], %b::text[], %b::text[], %b::float8[], %b::float8[], %b::bytea[],
        %b::integer[], %b::integer[], %b::integer[], %b::boolean[], %b::bytea[],
        %b::integer[], %b::bytea[], %b::bytea[],
        %b::integer[], %b::bigint[],
        %b::integer[], %b::bytea[],
        %b::integer[], %b::text[], %b::bigint[]
    )
"""


def head_from(session: str, stored: bytes) -> Head:
    try:
        return _decode_head(stored)
    except ValueError as error:
        raise StoreError(f"the head of session {session} is damaged: {error}") from None


def _columns(head: Head) -> tuple[str, bytes, str, str, float, float, bytes]:
    status, stored = "deleted" if head.deleted_by else head.status, msgspec.msgpack.encode(head)
    return head.session, head.hash, head.family, status, float(head.since), float(head.wake_at), stored


class PostgresTables(Tables):
    """`fence` says under which lock an append is made, and `owner` who makes it."""

    def __init__(
        self, connection: Connection, master: MasterKey, owner: int, fence: Callable[[Append], Fence], mode: Mode
    ) -> None:
        self.connection, self._master, self._owner, self._fence, self._mode = connection, master, owner, fence, mode

    def _run(self, sql: str, *values: object) -> list[Any]:
        return rows(self.connection, sql, values)

    def _value(self, sql: str, *values: object) -> Any:
        return next((value for (value,) in self._run(sql, *values)), None)

    def head(self, session: str) -> Head | None:
        stored = self._value("SELECT head FROM heads WHERE session = %s", session)
        return None if stored is None else head_from(session, stored)

    def put_head(self, head: Head) -> None:
        sql = """
            INSERT INTO heads (session, hash, family, status, since, wake_at, head) VALUES (%s, %s, %s, %s, %s, %s, %s)
            ON CONFLICT (session) DO UPDATE SET (hash, status, since, wake_at, head)
                = (excluded.hash, excluded.status, excluded.since, excluded.wake_at, excluded.head)
        """
        self._run(sql, *_columns(head))
        self._run("INSERT INTO sessions (session) VALUES (%s) ON CONFLICT DO NOTHING", head.session)

    def lock(self, session: str, *, appends: bool = True) -> int:
        strength = "UPDATE" if appends else "NO KEY UPDATE"
        return self._value(f"SELECT key FROM sessions WHERE session = %s FOR {strength}", session) or 0

    def key(self, session: str, *, make: bool = True) -> int:
        found = self._value("SELECT key FROM sessions WHERE session = %s", session) or 0
        return found or (self._give_key(session, False) if make else 0)

    def replace_key(self, session: str) -> int:
        return self._give_key(session, True)

    def _give_key(self, session: str, replace: bool) -> int:
        sql = "SELECT give_key(%s, %s, %s, %s, %s)"
        return int(self._value(sql, session, _key_number(), self._master.new_key(), self._master.fingerprint, replace))

    def keys(self, sessions: Sequence[str]) -> list[tuple[str, int | None, bytes | None]]:
        """Each session's key and its wrapped bytes. One is made for a session that has none and is not deleted.

        Only for use outside a transaction. It waits for no sync: the commit of whatever the key seals comes later in
        the write-ahead log, and fails if the key has gone.
        """
        sql = """
            SELECT session, set_config('synchronous_commit', 'off', true), offered.key, offered.wrapped
            FROM unnest(%b::text[], %b::bigint[], %b::bytea[]) AS given (session, key, wrapped),
                offer_key(session, given.key, given.wrapped, %s) AS offered
        """
        offers = [_key_number() for _ in sessions], [self._master.new_key() for _ in sessions]
        found = self._run(sql, sorted(sessions), *offers, self._master.fingerprint)
        return [(session, key, wrapped) for session, _, key, wrapped in found]

    def wrapped_key(self, key: int) -> bytes | None:
        wrapped: bytes | None = self._value("SELECT wrapped FROM keys WHERE key = %s", key)
        return wrapped

    def drop(self, session: str, *, head: bool) -> None:
        self._run("SELECT drop_session(%s, %s)", session, head)

    def write(self, write: Write) -> bool:
        return self.write_all([write])[0]

    def write_all(self, writes: Sequence[Write]) -> list[bool]:
        """In one statement. False for each that was refused."""
        heads = [
            (*self._fence(one.append), one.append.after, one.key, one.labels is not None, *_columns(one.append.head))
            for one in writes
        ]
        places = list(enumerate(writes, 1))
        runs = [(place, *msgspec.structs.astuple(run)) for place, one in places for run in one.runs]
        cells = [(place, *cell) for place, one in places for cell in one.cells]
        consumed = [(place, number) for place, one in places for number in one.append.consumed]
        labels = [(place, hash) for place, one in places for hash in one.labels or ()]
        counts = [(place, *count) for place, one in places for count in one.append.counts]
        tables = ((heads, 12), (runs, 5), (cells, 3), (consumed, 2), (labels, 2), (counts, 3))
        arrays = [[item[column] for item in table] for table, width in tables for column in range(width)]
        return list(self._value(_APPEND, self._mode, self._owner, *arrays)) if writes else []

    def add_change(self, session: str, first: int, last: int) -> None:
        self._run(f"INSERT INTO feed (number, first, last) VALUES ({_NUMBER}, %s, %s)", session, first, last)

    def runs(self, session: str, first: int, last: int) -> tuple[int, list[Run]]:
        sql = """
            SELECT key, first, last, packed, data FROM sessions JOIN runs USING (number)
            WHERE session = %s AND last BETWEEN %s AND %s AND first <= %s ORDER BY last
        """
        found = self._run(sql, session, first, min(last + RECORDS_MAX, SEQ_MAX), min(last, SEQ_MAX))
        return _key_in(found), [Run(*row[1:]) for row in found]

    def put_run(self, session: str, run: Run) -> None:
        self._run(f"INSERT INTO runs VALUES ({_NUMBER}, %s, %s, %s, %s)", session, *msgspec.structs.astuple(run))

    def delete_runs(self, session: str, first: int, last: int) -> None:
        self._run(f"DELETE FROM runs WHERE number = {_NUMBER} AND last BETWEEN %s AND %s", session, first, last)

    def first_hot(self, session: str) -> int:
        sql = f"SELECT first FROM runs WHERE number = {_NUMBER} AND NOT packed ORDER BY last LIMIT 1"
        return self._value(sql, session) or 0

    def hot_sessions(self) -> list[str]:
        sql = "SELECT session FROM sessions WHERE number IN (SELECT number FROM runs WHERE NOT packed)"
        return [session for (session,) in self._run(sql)]

    def cells(self, session: str, low: bytes, high: bytes, limit: int) -> tuple[int, list[tuple[bytes, bytes]]]:
        sql = """
            SELECT key, name, value FROM sessions JOIN cells USING (number)
            WHERE session = %s AND name >= %s AND name < %s ORDER BY name LIMIT %s
        """
        found = self._run(sql, session, low, high, limit)
        return _key_in(found), [row[1:] for row in found]

    def put_cell(self, session: str, name: bytes, value: bytes) -> None:
        sql = f"""
            INSERT INTO cells VALUES ({_NUMBER}, %s, %s) ON CONFLICT (number, name) DO UPDATE SET value = excluded.value
        """
        self._run(sql, session, name, value)

    def delete_cells(self, session: str, low: bytes, high: bytes) -> None:
        self._run(f"DELETE FROM cells WHERE number = {_NUMBER} AND name >= %s AND name < %s", session, low, high)

    def messages(self, session: str) -> tuple[int, list[tuple[int, bytes]]]:
        """A smaller number can appear after a greater one, but only if the two were posted at the same time."""
        sql = """
            SELECT key, messages.number, message FROM messages JOIN sessions USING (session)
            WHERE session = %s ORDER BY messages.number
        """
        found = self._run(sql, session)
        return _key_in(found), [row[1:] for row in found]

    def put_message(self, session: str, number: int | None, message: bytes | None) -> None:
        if number is None:
            self._run("INSERT INTO messages (session, message) VALUES (%s, %s)", session, message)
        elif message is None:
            self._run("DELETE FROM messages WHERE session = %s AND number = %s", session, number)
        else:
            self._run("UPDATE messages SET message = %s WHERE session = %s AND number = %s", message, session, number)

    def index_labels(self, session: str, hashes: Sequence[bytes]) -> None:
        self._run("DELETE FROM labels WHERE session = %s", session)
        self._run("INSERT INTO labels SELECT unnest(%b::bytea[]), %s", list(hashes), session)

    def labelled(self, hash: bytes) -> list[str]:
        return [session for (session,) in self._run("SELECT session FROM labels WHERE hash = %s ORDER BY 1", hash)]


def _key_in(found: Sequence[Sequence[Any]]) -> int:
    return (found[0][0] or 0) if found else 0


def _key_number() -> int:
    """Random, so that no number that a process has cached can come to mean another key."""
    return int.from_bytes(os.urandom(8)) >> 1 | 1
