"""Heads, appends and removals, as statements."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from turnlog.store.backend import Append, Head, Removal
from turnlog.store.errors import StoreError
from turnlog.store.postgres.connections import Connection, rows

Mode = Literal["append", "again", "insert", "erase"]
Fence = tuple[str, int | None]  # a lock's name and its epoch; None if nobody may be holding it
_decode_head = msgspec.msgpack.Decoder(Head).decode
_APPEND = """
    SELECT append(
        %s, %s, %b::text[], %b::bigint[], %b::bytea[],
        %b::text[], %b::bytea[], %b::text[], %b::text[], %b::float8[], %b::float8[], %b::bytea[], %b::bytea[],
        %b::integer[], %b::integer[], %b::bytea[], %b::bytea[],
        %b::integer[], %b::bytea[], %b::bytea[],
        %b::integer[], %b::bigint[]
    )
"""


def head_from(session: str, stored: bytes) -> Head:
    try:
        return _decode_head(stored)
    except ValueError as error:
        raise StoreError(f"the head of session {session} is damaged: {error}") from None


def _columns(head: Head) -> tuple[str, float, float, bytes]:
    status = "deleted" if head.deleted_by else head.status
    return status, float(head.since), float(head.wake_at), msgspec.msgpack.encode(head)


def write(
    connection: Connection, mode: Mode, owner: int, appends: Sequence[Append], fences: Sequence[Fence]
) -> list[bool]:
    """In one statement. False for each that was refused."""
    heads = [
        (*fence, one.after, one.head.session, one.head.hash, one.head.family, *_columns(one.head), one.snapshot)
        for one, fence in zip(appends, fences, strict=True)
    ]
    places = list(enumerate(appends, 1))
    records = [(place, row.seq, row.envelope, row.content) for place, one in places for row in one.rows]
    blobs = [(place, *blob) for place, one in places for blob in one.blobs]
    consumed = [(place, number) for place, one in places for number in one.consumed]
    tables = ((heads, 11), (records, 4), (blobs, 3), (consumed, 2))
    arrays = [[item[column] for item in table] for table, width in tables for column in range(width)]
    [(numbers,)] = rows(connection, _APPEND, [mode, owner, *arrays])
    return [number is not None for number in numbers]


def remove(connection: Connection, removal: Removal) -> bool:
    head = removal.head
    found = "SELECT number FROM heads WHERE session = %s AND hash = %s FOR UPDATE"  # it holds up new mail
    for (number,) in rows(connection, found, [head.session, head.hash]):
        connection.execute(
            """
            WITH cut AS (DELETE FROM records WHERE number = %(number)s AND seq > %(upto)s),
            emptied AS (
                UPDATE records SET content = NULL
                WHERE number = %(number)s AND seq = ANY (%(contents)s::integer[]) AND seq <= %(upto)s
            ),
            unclaimed AS (
                DELETE FROM blobs
                WHERE family = %(family)s AND number = %(number)s AND digest <> ALL (%(kept)s::bytea[])
            ),
            undelivered AS (DELETE FROM inbox WHERE session = %(session)s AND %(deleted)s),
            uncached AS (DELETE FROM snapshots WHERE number = %(number)s)
            UPDATE heads SET (status, since, wake_at, head) = (%(status)s, %(since)s, %(wake_at)s, %(head)s)
            WHERE session = %(session)s
            """,
            dict(zip(("status", "since", "wake_at", "head"), _columns(head), strict=True))
            | {"number": number, "session": head.session, "family": head.family, "deleted": bool(head.deleted_by)}
            | {"upto": removal.upto, "contents": list(removal.contents), "kept": list(removal.blobs_kept)},
        )
        for message, replacement in removal.mail:
            values = [replacement, head.session, message]
            connection.execute("UPDATE inbox SET message = %s WHERE session = %s AND number = %s", values)
        return True
    return False
