"""The log's tables in LMDB. A record's key is its session's number and its own, so a session's records are adjacent.

A blob's key is its family and its digest. A claim's key is that, and the number of a session that uses the blob.
`roots` is an index of heads, with no values.
"""

import struct
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import msgspec

from turnlog.store.backend import Append, Head, Removal
from turnlog.store.errors import StoreError
from turnlog.store.local.generation import Generation
from turnlog.store.log import SUBAGENT_MARK

_NUMBER_BYTES = 4
record_key = struct.Struct(">II").pack
_encode = msgspec.msgpack.encode
_decode_head = msgspec.msgpack.Decoder(tuple[int, Head]).decode


def entry(txn: Any, db: Generation, session: str) -> tuple[int, Head] | None:
    """A session's number and head."""
    stored = txn.get(session.encode(), db=db.heads)
    return None if stored is None else entry_from(session.encode(), stored)


def entry_from(key: bytes, stored: bytes) -> tuple[int, Head]:
    try:
        return _decode_head(stored)
    except ValueError as error:
        raise StoreError(f"the head of session {key.decode(errors='replace')} is damaged: {error}") from None


def scoped(name: str, suffix: bytes = b"") -> bytes:
    return name.encode() + b"\0" + suffix


def with_prefix(txn: Any, table: Any, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
    cursor = txn.cursor(db=table)
    found = cursor.set_range(start or prefix) if start or prefix else cursor.first()
    return takewhile(lambda item: item[0].startswith(prefix), cursor if found else ())


def next_number(txn: Any, db: Generation, counter: bytes) -> int:
    number = int(txn.get(counter, b"0", db=db.meta)) + 1
    txn.put(counter, b"%d" % number, db=db.meta)
    return number


def write(txn: Any, db: Generation, append: Append, *, revive: bool = False) -> bool:
    head = append.head
    known = entry(txn, db, head.session)
    if known and known[1].deleted_by:
        if not revive or append.after is not None:
            return False
    elif (known and known[1].hash) != append.after:
        return False
    number = known[0] if known else next_number(txn, db, b"sessions")
    for row in append.rows:
        key = record_key(number, row.seq)
        txn.put(key, row.envelope, db=db.envelopes)
        if row.content is not None:
            txn.put(key, row.content, db=db.contents)
    for digest, blob in append.blobs:
        txn.put(scoped(head.family, digest), blob, db=db.blobs, overwrite=False)
        txn.put(scoped(head.family, digest + number.to_bytes(_NUMBER_BYTES)), b"", db=db.claims)
    for message in append.consumed:
        txn.delete(scoped(head.session, message.to_bytes(8)), db=db.inbox)
    if append.snapshot:
        txn.put(head.session.encode(), append.snapshot, db=db.snapshots)
    _put_head(txn, db, number, known and known[1], head)
    return True


def remove(txn: Any, db: Generation, removal: Removal) -> bool:
    head = removal.head
    known = entry(txn, db, head.session)
    if known is None or known[1].hash != head.hash:
        return False
    number, own = known[0], known[0].to_bytes(_NUMBER_BYTES)
    for table in (db.envelopes, db.contents):
        _delete_from(txn, table, own, record_key(number, removal.upto + 1))
    for seq in removal.contents:
        txn.delete(record_key(number, seq), db=db.contents)
    family = scoped(head.family)
    for blob in [key.removesuffix(own) for key, _ in with_prefix(txn, db.claims, family) if key.endswith(own)]:
        if blob.removeprefix(family) not in removal.blobs_kept:
            txn.delete(blob + own, db=db.claims)
            if not any(with_prefix(txn, db.claims, blob)):
                txn.delete(blob, db=db.blobs)
    if head.deleted_by:
        _delete_from(txn, db.inbox, scoped(head.session), scoped(head.session))
    for message, replacement in removal.mail:
        txn.put(scoped(head.session, message.to_bytes(8)), replacement, db=db.inbox)
    txn.delete(head.session.encode(), db=db.snapshots)
    _put_head(txn, db, number, known[1], head)
    return True


def root_key(status: str, since: float, session: str) -> bytes:
    """Doubles from zero up sort as their bytes do."""
    return scoped(status, struct.pack(">d", max(0.0, since)) + session.encode())


def _put_head(txn: Any, db: Generation, number: int, old: Head | None, new: Head) -> None:
    txn.put(new.session.encode(), _encode((number, new)), db=db.heads)
    unmoved = old and (old.status, old.since, old.deleted_by) == (new.status, new.since, new.deleted_by)
    if unmoved or SUBAGENT_MARK in new.session:
        return
    if old:
        txn.delete(root_key(old.status, old.since, old.session), db=db.roots)
    if not new.deleted_by:
        txn.put(root_key(new.status, new.since, new.session), b"", db=db.roots)


def _delete_from(txn: Any, table: Any, prefix: bytes, start: bytes) -> None:
    cursor = txn.cursor(db=table)
    if cursor.set_range(start):
        while cursor.key().startswith(prefix):
            cursor.delete()
