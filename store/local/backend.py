"""The log's tables in LMDB. A record's key is its session's number and its own, so a session's records are adjacent."""

import struct
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import msgspec

from turnlog.store.backend import Append, Backend, Head, Row
from turnlog.store.errors import StoreError
from turnlog.store.local.folder import MAP_BYTES, Folder, Generation

_PAGE_HEADS = 1000
record_key = struct.Struct(">II").pack
_encode = msgspec.msgpack.encode
_decode_head = msgspec.msgpack.Decoder(tuple[int, Head]).decode


def entry(txn: Any, db: Generation, session: str) -> tuple[int, Head] | None:
    """A session's number and head."""
    stored = txn.get(session.encode(), db=db.heads)
    return None if stored is None else _entry_from(session.encode(), stored)


def _entry_from(key: bytes, stored: bytes) -> tuple[int, Head]:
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


def write(txn: Any, db: Generation, append: Append) -> bool:
    head = append.head
    known = entry(txn, db, head.session)
    if (known and known[1].hash) != append.after or (known and known[1].deleted_by):
        return False
    number = known[0] if known else next_number(txn, db, b"sessions")
    for row in append.rows:
        key = record_key(number, row.seq)
        txn.put(key, row.envelope, db=db.envelopes)
        if row.content is not None:
            txn.put(key, row.content, db=db.contents)
    for digest, blob in append.blobs:
        txn.put(scoped(head.family, digest), blob, db=db.blobs, overwrite=False)
    for message in append.consumed:
        txn.delete(scoped(head.session, message.to_bytes(8)), db=db.inbox)
    if append.snapshot:
        txn.put(head.session.encode(), append.snapshot, db=db.snapshots)
    txn.put(head.session.encode(), _encode((number, head)), db=db.heads)
    return True


class LmdbBackend(Backend):
    def __init__(self, path: Path, map_bytes: int | None = None) -> None:
        self._files: Folder | None = Folder.open(path, map_bytes or MAP_BYTES)
        self._owned: set[str] = set()
        self.location = self.folder = str(self.files.path)

    @property
    def files(self) -> Folder:
        if self._files is None:
            raise StoreError(f"the store at {self.location} has been closed")
        return self._files

    def head(self, session: str) -> Head | None:
        known = self.files.transact(lambda txn, db: entry(txn, db, session))
        return known and known[1]

    def heads(self, prefix: str = "") -> Iterator[Head]:
        start = b""

        def read_page(txn: Any, db: Generation) -> list[tuple[bytes, bytes]]:
            return list(islice(with_prefix(txn, db.heads, prefix.encode(), start), _PAGE_HEADS))

        while page := self.files.transact(read_page):  # no transaction stays open while the caller works
            yield from (_entry_from(key, stored)[1] for key, stored in page)
            start = page[-1][0] + b"\0"

    def envelopes(self, session: str, first: int, last: int) -> list[bytes]:
        def read(txn: Any, db: Generation) -> list[bytes]:
            known, cursor = entry(txn, db, session), txn.cursor(db=db.envelopes)
            if known is None or not cursor.set_range(record_key(known[0], first)):
                return []
            end = record_key(known[0], last)
            return [value for key, value in islice(cursor, last - first + 1) if key <= end]

        return self.files.transact(read)

    def rows(self, session: str, seqs: Sequence[int]) -> list[Row]:
        def read(txn: Any, db: Generation) -> list[Row]:
            known = entry(txn, db, session)
            keys = [(seq, record_key(known[0], seq)) for seq in seqs] if known else []
            envelope_at, content_at = txn.cursor(db=db.envelopes).get, txn.cursor(db=db.contents).get
            return [Row(seq, envelope, content_at(key)) for seq, key in keys if (envelope := envelope_at(key))]

        return self.files.transact(read)

    def blob(self, family: str, digest: bytes) -> bytes | None:
        blob: bytes | None = self.files.transact(lambda txn, db: txn.get(scoped(family, digest), db=db.blobs))
        return blob

    def snapshot(self, session: str) -> bytes | None:
        snapshot: bytes | None = self.files.transact(lambda txn, db: txn.get(session.encode(), db=db.snapshots))
        return snapshot

    def drop_snapshots(self) -> None:
        self.files.transact(lambda txn, db: txn.drop(db.snapshots, delete=False), write=True)

    def append(self, appends: Sequence[Append]) -> list[bool]:
        return self.files.transact(lambda txn, db: [write(txn, db, append) for append in appends], write=True)

    def post(self, session: str, message: bytes) -> None:
        def put(txn: Any, db: Generation) -> None:
            txn.put(scoped(session, next_number(txn, db, b"messages").to_bytes(8)), message, db=db.inbox)

        self.files.transact(put, write=True)

    def inbox(self, session: str) -> list[tuple[int, bytes]]:
        found = self.files.transact(lambda txn, db: list(with_prefix(txn, db.inbox, scoped(session))))
        return [(int.from_bytes(key[-8:]), message) for key, message in found]

    def sessions_with_mail(self) -> list[str]:
        keys = self.files.transact(lambda txn, db: list(txn.cursor(db=db.inbox).iternext(values=False)))
        return list(dict.fromkeys(key[:-9].decode() for key in keys))

    def acquire(self, root: str) -> bool:
        if acquired := self.files.acquire(root):
            self._owned.add(root)
        return acquired

    def release(self, root: str) -> None:
        if root in self._owned:
            self._owned.remove(root)
            self.files.release(root)

    def close(self) -> None:
        if self._files:
            for root in list(self._owned):
                self.release(root)
            self._files.close()
            self._files = None
