"""A store's folder, opened once in each process: its LMDB environment and its locks.

    store/locks          byte-range locks, which the kernel frees when their process dies
    store/generation-N/  the database

LMDB keeps freed pages, and swapping its file under another process would lose that process's writes. So a scrub
copies the live data into the next generation and marks the old one as moved, and every transaction looks for
that mark.
"""

import fcntl
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import lmdb

from turnlog.store.backend import FORMAT
from turnlog.store.errors import StoreError

T = TypeVar("T")
TABLES = ("meta", "heads", "envelopes", "contents", "blobs", "snapshots", "inbox")
MAP_BYTES = 256 << 30  # address space, not disk
_READERS_MAX = 1024
_LAYOUT_LOCK = 0  # the byte that guards creating and retiring generations
_MOVED = b"moved"


class Generation:
    def __init__(self, path: Path, map_bytes: int) -> None:
        self.path = path
        self.env = lmdb.open(
            str(path),
            map_size=map_bytes,
            max_dbs=len(TABLES),
            max_readers=_READERS_MAX,
            max_spare_txns=0,  # a cached reader does not survive a fork
            mode=0o700,
            lib_version=1,  # it reports a truncated file, where 0.9 dies of SIGBUS
        )
        try:
            self.env.reader_check()
            tables = [self.env.open_db(name.encode()) for name in TABLES]
        except BaseException:
            self.env.close()
            raise
        self.tables = tables
        self.meta, self.heads, self.envelopes, self.contents, self.blobs, self.snapshots, self.inbox = tables

    def get(self, key: bytes) -> bytes | None:
        with self.env.begin() as txn:
            value: bytes | None = txn.get(key, db=self.meta)
            return value


class Folder:
    _open: ClassVar[dict[Path, "Folder"]] = {}
    _registry_lock = threading.Lock()

    @classmethod
    def open(cls, path: Path, map_bytes: int) -> "Folder":
        with cls._registry_lock, translated_errors(path, "open"):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            path = path.resolve()
            folder = cls._open.get(path) or cls._open.setdefault(path, cls(path, map_bytes))
            folder._users += 1
            return folder

    def __init__(self, path: Path, map_bytes: int) -> None:
        self.path = path
        self._map_bytes = map_bytes
        self._users = 0
        self._owned: set[str] = set()  # the kernel's locks do not tell a process's threads apart
        self._mutex = threading.RLock()
        self._locks = os.open(path / "locks", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            self._current = self._newest()
        except BaseException:
            os.close(self._locks)
            raise

    def close(self) -> None:
        with self._registry_lock:
            self._users -= 1
            if not self._users:
                del self._open[self.path]
                self._current.env.close()
                os.close(self._locks)

    def transact(self, work: Callable[[Any, Generation], T], *, write: bool = False) -> T:
        try:
            while True:
                generation = self._current
                try:
                    txn = generation.env.begin(write=write)
                except lmdb.ReadersFullError:
                    generation.env.reader_check()
                    txn = generation.env.begin(write=write)
                with txn:
                    if txn.get(_MOVED, db=generation.meta) is None:
                        return work(txn, generation)
                self._move_on(generation)
        except (lmdb.Error, OSError) as error:
            raise _store_error(self.path, "write" if write else "read", error) from error

    def acquire(self, name: str) -> bool:
        with self._mutex:
            if name in self._owned:
                return False
            try:
                fcntl.lockf(self._locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _lock_byte(name))
            except (BlockingIOError, PermissionError):
                return False
            self._owned.add(name)
            return True

    def release(self, name: str) -> None:
        with self._mutex:
            fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, _lock_byte(name))
            self._owned.discard(name)

    def scrub(self) -> None:
        """Leave no freed page on disk. Writers wait meanwhile, and readers carry on."""

        def copy_and_mark(txn: Any, old: Generation) -> Generation:
            self.copy(txn, old, self._generation_path(_number(old.path) + 1))
            txn.put(_MOVED, b"1", db=old.meta)
            return old

        self._move_on(self.transact(copy_and_mark, write=True))

    def copy(self, txn: Any, source: Generation | None, target: Path) -> None:
        """Build a generation aside, key by key, so that it appears whole and with no stale bytes in its pages."""
        draft = target.with_name(f"draft-{target.name}")
        for leftover in (draft, target):
            shutil.rmtree(leftover, ignore_errors=True)
        draft.mkdir(mode=0o700)
        new = Generation(draft, self._map_bytes)
        try:
            with new.env.begin(write=True) as copy:
                for old_table, new_table in zip(source.tables if source else (), new.tables, strict=False):
                    copy.cursor(db=new_table).putmulti(txn.cursor(db=old_table), append=True)
                copy.put(b"format", b"%d" % FORMAT, db=new.meta)
        finally:
            new.env.close()
        _sync_folder(draft)
        draft.rename(target)
        _sync_folder(target.parent)

    def _move_on(self, old: Generation) -> None:
        with self._mutex, translated_errors(self.path, "open"):
            if self._current is old:  # it closes once its last reader lets go of it
                self._current = self._newest(skip=old.path)

    def _newest(self, skip: Path | None = None) -> Generation:
        """The oldest generation that has not moved. A later one is what a crashed scrub left, and is not used."""
        with self._layout_lock():
            if not self._generations():
                self.copy(None, None, self._generation_path(1))
                _sync_folder(self.path.parent)
            for path in self._generations():
                if path != skip and (generation := self._open_unless_moved(path)):
                    return generation
                retired = path.rename(path.with_name(f"retired-{path.name}"))
                shutil.rmtree(retired)
            raise StoreError(f"the store at {self.path} is damaged: its newest generation is missing")

    def _open_unless_moved(self, path: Path) -> Generation | None:
        for retired in self.path.glob("retired-*"):
            shutil.rmtree(retired)
        if not (path / "data.mdb").stat().st_size:  # LMDB would take it for a new database
            raise StoreError(f"the store at {self.path} is damaged: its data file is empty")
        generation = Generation(path, self._map_bytes)
        found, moved = generation.get(b"format"), generation.get(_MOVED)
        if found == b"%d" % FORMAT and not moved:
            return generation
        generation.env.close()
        if moved:
            return None
        version = (found or b"none").decode(errors="replace")
        raise StoreError(f"the store at {self.path} has format {version}, and this turnlog reads format {FORMAT}")

    def _generations(self) -> list[Path]:
        return sorted(self.path.glob("generation-[0-9]*"), key=_number)

    def _generation_path(self, number: int) -> Path:
        return self.path / f"generation-{number}"

    @contextmanager
    def _layout_lock(self) -> Iterator[None]:
        fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, _LAYOUT_LOCK)
        try:
            yield
        finally:
            fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, _LAYOUT_LOCK)


def _number(generation: Path) -> int:
    return int(generation.name.rpartition("-")[2])


def _lock_byte(name: str) -> int:
    return 1 + (int.from_bytes(sha256(name.encode()).digest()[:8]) >> 2)


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _store_error(path: Path, action: str, error: Exception) -> StoreError:
    if isinstance(error, lmdb.MapFullError | lmdb.MapResizedError):
        return StoreError(f"cannot {action} the store at {path}: it has outgrown its map (raise store_bytes_max)")
    return StoreError(f"cannot {action} the store at {path}: {getattr(error, 'strerror', None) or error}")


@contextmanager
def translated_errors(path: Path, action: str) -> Iterator[None]:
    try:
        yield
    except (lmdb.Error, OSError) as error:
        raise _store_error(path, action, error) from error
