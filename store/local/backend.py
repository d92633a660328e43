"""The `Backend` interface, as transactions on a folder's tables."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, TypeVar

from turnlog.store.backend import Backend, Change, Head, Progress, Removal
from turnlog.store.errors import StoreError
from turnlog.store.keys import MasterKey
from turnlog.store.local.folder import Folder, new_store
from turnlog.store.local.generation import Generation, translated_errors
from turnlog.store.local.tables import LmdbTables, entry_from, scoped, timed, with_prefix
from turnlog.store.sealed import Mode, SealedBackend
from turnlog.store.tables import Tables

T = TypeVar("T")
_PAGE_HEADS = 1000
_TIME_BYTES = len(timed(0.0, ""))


class LmdbBackend(SealedBackend):
    def __init__(
        self, path: Path, master: MasterKey, bytes_max: int | None = None, progress: Progress | None = None
    ) -> None:
        super().__init__(master)
        self._files: Folder | None = Folder.open(path, master, bytes_max, progress)
        self._owned: set[str] = set()
        self.location = self.folder = str(self.files.path)
        with suppress(StoreError):  # the keys stay on record, and an erasure that needs them gone says so
            if self._owed():
                self.finish_erasures()

    @property
    def files(self) -> Folder:
        if self._files is None:
            raise StoreError(f"the store at {self.location} has been closed")
        if self._files.forked:
            raise StoreError(f"the store at {self.location} was opened before this process forked: open it again")
        return self._files

    def transact(self, work: Callable[[LmdbTables], T], mode: Mode = "read") -> T:
        def run(txn: Any, db: Generation) -> T:
            return work(LmdbTables(txn, db, self.master))

        return self.files.transact(run, write=mode != "read", erasing=mode == "erase")

    def heads(self, prefix: str = "") -> Iterator[Head]:
        start = b""

        def read_page(txn: Any, db: Generation) -> list[tuple[bytes, bytes]]:
            return list(islice(with_prefix(txn, db.heads, prefix.encode(), start), _PAGE_HEADS))

        while page := self.files.transact(read_page):  # no transaction stays open while the caller works
            yield from filter(None, (entry_from(key, stored).head for key, stored in page))
            start = page[-1][0] + b"\0"

    def roots(self, status: str, before: tuple[float, str] | None, limit: int) -> list[Head]:
        prefix = scoped(status)

        def read(tables: LmdbTables) -> list[Head]:
            cursor = tables.txn.cursor(db=tables.db.roots)
            beyond = cursor.set_range(prefix + (timed(*before) if before else b"\xff"))
            found = cursor.prev() if beyond else cursor.last()
            keys = takewhile(lambda key: key.startswith(prefix), cursor.iterprev(values=False) if found else ())
            return _heads(tables, islice(keys, limit), len(prefix) + _TIME_BYTES)

        return self.transact(read)

    def family(self, name: str) -> list[Head]:
        def read(tables: LmdbTables) -> list[Head]:
            forks = (key for key, _ in with_prefix(tables.txn, tables.db.families, scoped(name)))
            found = _heads(tables, sorted([scoped(name, name.encode()), *forks]), len(scoped(name)))
            return [head for head in dict.fromkeys(found) if head.family == name]

        return self.transact(read)

    def due(self, now: float, after: tuple[float, str] | None = None, limit: int = 1000) -> list[Head]:
        start, end = timed(*after) + b"\0" if after else b"", timed(now, "\x7f")

        def read(tables: LmdbTables) -> list[Head]:
            keys = (key for key, _ in with_prefix(tables.txn, tables.db.alarms, b"", start))
            return _heads(tables, islice(takewhile(lambda key: key < end, keys), limit), _TIME_BYTES)

        return self.transact(read)

    def changes(self, position: int, limit: int) -> list[Change]:
        return self.transact(lambda tables: list(islice(tables.changes(position), limit)))

    def last_change(self) -> Change | None:
        return self.transact(LmdbTables.last_change)

    def counters(self, prefix: str) -> dict[str, int]:
        found = self.files.transact(lambda txn, db: list(with_prefix(txn, db.counters, prefix.encode())))
        return {name.decode(): int(total) for name, total in found}

    def sessions_with_inbox(self) -> list[str]:
        keys = self.files.transact(lambda txn, db: list(txn.cursor(db=db.inbox).iternext(values=False)))
        return list(dict.fromkeys(key[:-9].decode() for key in keys))

    def transient(self, session: str) -> str:
        return f"{session}/"

    def _remove(self, tables: Tables, removal: Removal) -> bool:
        if removal.head.deleted_by:
            tables.drop(self.transient(removal.head.session), head=True)
        return super()._remove(tables, removal)

    def finish_erasures(self) -> None:
        owed = self._owed()
        with translated_errors(self.files.path, "write"):  # before the transaction, so that no writer waits
            self.files.db.keys.destroy([int.from_bytes(key) for key in owed])

        def settle(txn: Any, db: Generation) -> None:
            db.keys.destroy(db.keys.abandoned(db.number(txn, b"keys")))
            for key in owed:
                txn.delete(key, db=db.owed)

        self.files.transact(settle, write=True, erasing=True)

    def _owed(self) -> list[bytes]:
        return self.files.transact(lambda txn, db: list(txn.cursor(db=db.owed).iternext(values=False)))

    def back_up(self, target: Path, amend: Callable[[Backend], None] = lambda _: None) -> None:
        with new_store(target) as draft:
            self.files.copy_to(draft / "generation-1")
            with closing(LmdbBackend(draft, self.master)) as copy:
                amend(copy)

    def rekey(self, new: MasterKey) -> None:
        self.finish_erasures()

        def rewrap(txn: Any, db: Generation) -> None:
            db.keys.rekey(self.master, new, db.number(txn, b"keys"))
            self.master = new

        with self.files.alone("rekey"):
            self.files.transact(rewrap, write=True, erasing=True)

    def compact(self) -> int:
        self.packer.pack()
        with self.packer.paused:
            return self.files.compact()

    def acquire(self, root: str) -> bool:
        if acquired := self.files.locks.acquire(root):
            self._owned.add(root)
        return acquired

    def release(self, root: str) -> None:
        if root in self._owned:
            self._owned.remove(root)
            self.files.locks.release(root)

    def close(self) -> None:
        if self._files and not self._files.forked:
            packed = self.packer.close()
            for root in list(self._owned):
                self.release(root)
            if packed:  # so a copy is rare, and never the cost of a short command
                self._files.shrink()
            self._files.close()
        self._files = None


def _heads(tables: LmdbTables, keys: Iterable[bytes], id_at: int) -> list[Head]:
    """Of the sessions that these keys of an index end in."""
    return list(filter(None, (tables.head(key[id_at:].decode()) for key in keys)))
