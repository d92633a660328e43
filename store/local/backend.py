"""The `Backend` interface, as transactions on a folder's tables."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from turnlog.store.backend import Append, Backend, Head, Removal, Row
from turnlog.store.errors import StoreError, UnknownSession
from turnlog.store.local.folder import MAP_BYTES, Folder
from turnlog.store.local.generation import Generation
from turnlog.store.local.tables import (
    entry,
    entry_from,
    next_number,
    record_key,
    remove,
    root_key,
    scoped,
    with_prefix,
    write,
)

_PAGE_HEADS = 1000


class _MovedOn(Exception):
    """Aborts a transaction."""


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
            yield from (entry_from(key, stored)[1] for key, stored in page)
            start = page[-1][0] + b"\0"

    def roots(self, status: str, before: tuple[float, str] | None, limit: int) -> list[Head]:
        prefix, id_at = scoped(status), len(root_key(status, 0.0, ""))

        def read(txn: Any, db: Generation) -> list[Head]:
            cursor = txn.cursor(db=db.roots)
            beyond = cursor.set_range(root_key(status, *before) if before else prefix + b"\xff")
            found = cursor.prev() if beyond else cursor.last()
            keys = takewhile(lambda key: key.startswith(prefix), cursor.iterprev(values=False) if found else ())
            return [known[1] for key in islice(keys, limit) if (known := entry(txn, db, key[id_at:].decode()))]

        return self.files.transact(read)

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

    def insert(self, appends: Iterable[Append]) -> bool:
        return self._all_or_none((), appends, revive=True)

    def erase(self, removals: Sequence[Removal], appends: Sequence[Append] = ()) -> bool:
        return self._all_or_none(removals, appends, revive=False)

    def _all_or_none(self, removals: Sequence[Removal], appends: Iterable[Append], *, revive: bool) -> bool:
        def change(txn: Any, db: Generation) -> None:
            removed = all(remove(txn, db, removal) for removal in removals)
            if not (removed and all(write(txn, db, append, revive=revive) for append in appends)):
                raise _MovedOn

        try:
            self.files.transact(change, write=True)
        except _MovedOn:
            return False
        return True

    def scrub(self) -> None:
        self.files.scrub()

    def back_up(self, target: Path) -> None:
        self.files.back_up(target)

    def post(self, session: str, message: bytes) -> None:
        def put(txn: Any, db: Generation) -> None:
            if (known := entry(txn, db, session)) and known[1].deleted_by:
                raise UnknownSession(f"session {session} was deleted by {known[1].deleted_by}")
            txn.put(scoped(session, next_number(txn, db, b"messages").to_bytes(8)), message, db=db.inbox)

        self.files.transact(put, write=True)

    def inbox(self, session: str) -> list[tuple[int, bytes]]:
        found = self.files.transact(lambda txn, db: list(with_prefix(txn, db.inbox, scoped(session))))
        return [(int.from_bytes(key[-8:]), message) for key, message in found]

    def sessions_with_inbox(self) -> list[str]:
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
