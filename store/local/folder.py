"""A store's folder, opened once in each process.

store/locks          byte-range locks
store/generation-N/  the database and its keys
store/reserve        disk space that is held back, so that an erasure can run on a full disk
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import lmdb

from turnlog.store.backend import FORMAT, Progress
from turnlog.store.errors import StoreError
from turnlog.store.files import copy_access, make_folder, sync_folder, write_new
from turnlog.store.keys import MasterKey
from turnlog.store.local import keyfile
from turnlog.store.local.generation import (
    MAP_BYTES,
    Generation,
    copy_tables,
    discard,
    drafted,
    generations,
    meta_of,
    open_env,
    pages_bytes,
    store_error,
    translated_errors,
)
from turnlog.store.local.keyfile import KeyFile
from turnlog.store.local.lockfile import LockFile

T = TypeVar("T")
UPKEEP_S = 0.25
FORK_WAIT_S = 10.0
_RESERVE_BYTES = (64 << 10, 4 << 20)  # a 64th of the database, between these
_SHRINK_BYTES_MAX = 64 << 20  # of live data, which closing may copy
_QUIET_WAIT_S = 2.0
_LMDB_FILES = ("lock.mdb", "data.mdb")  # a lock file that another program has open would describe the old data


class Folder:
    _open: ClassVar[dict[Path, "Folder"]] = {}
    _inherited: ClassVar[list["Folder"]] = []
    _registry_lock = threading.RLock()
    _idle = threading.Condition()  # guards `_transactions`, and is held across a fork
    _transactions = 0
    forked_busy = False

    @classmethod
    def open(cls, path: Path, master: MasterKey, bytes_max: int | None, progress: Progress | None) -> "Folder":
        with cls._registry_lock, translated_errors(path, "open"):
            while cls._inherited:  # LMDB opens a file only once in a process
                if cls._inherited[-1].forked_busy:
                    raise StoreError("this process forked in the middle of a transaction: fork before opening a store")
                cls._inherited.pop().db.close()
            make_folder(path)
            path = path.resolve()
            folder = cls._open.get(path) or cls._open.setdefault(path, cls(path, master, bytes_max, progress))
            folder._users += 1
            try:
                master.check(folder.db.keys.fingerprint, path)
            except StoreError:
                folder.close()
                raise
            return folder

    def __init__(self, path: Path, master: MasterKey, bytes_max: int | None, progress: Progress | None) -> None:
        self.path = path
        self.forked = False  # this is a child's copy of its parent's
        self._bytes_max = bytes_max
        self._map_bytes = max(MAP_BYTES, 2 * (bytes_max or 0))
        self._users = 0
        self._upkeep_at = 0.0
        self.locks = LockFile(path)
        try:
            with self.locks.layout():
                self.db = self._load(master, progress)
                self.locks.join()
        except BaseException:
            self.locks.close()
            raise

    def _load(self, master: MasterKey, progress: Progress | None) -> Generation:
        names = {path.name for path in self.path.iterdir()}
        if not (found := generations(self.path)):
            if names == {"locks"}:  # the folder is the store's alone
                write_new(self.path / ".gitignore", b"*\n")
            with drafted(self.path / "generation-1", self._map_bytes, lambda draft: KeyFile.create(draft, master)):
                pass
        elif len(found) > 1 or not (found[0] / keyfile.NAME).exists() or any(map(_is_leftover, names)):
            from turnlog.store.local.migration import migrate

            migrate(self.path, self.locks, master, self._map_bytes, progress)
        return self._opened(generations(self.path)[0])

    def _opened(self, path: Path) -> Generation:
        if not (path / "data.mdb").stat().st_size:  # LMDB would take it for a new database
            raise StoreError(f"the store at {self.path} is damaged: its data file is empty")
        env = open_env(path, self._map_bytes)
        try:
            if (found := meta_of(env).get(b"format", b"none").decode(errors="replace")) != str(FORMAT):
                raise StoreError(f"the store at {self.path} has format {found}, and this turnlog reads format {FORMAT}")
            return Generation(path, env)
        except BaseException:
            env.close()
            raise

    def close(self) -> None:
        with self._registry_lock:
            self._users -= 1
            if not (self._users or self.forked):
                del self._open[self.path]
                self.db.close()
                self.locks.close()

    @classmethod
    def _before_fork(cls) -> None:
        """Waits until no thread is inside LMDB. The child would wait for such a thread for ever."""
        cls._idle.acquire()
        cls._idle.wait_for(lambda: not cls._transactions, FORK_WAIT_S)

    @classmethod
    def _after_fork(cls) -> None:
        """A child must not keep its parent's sessions locked once the parent is dead, nor use its LMDB handles."""
        cls._registry_lock = threading.RLock()
        while cls._open:
            _, folder = cls._open.popitem()
            folder.forked, folder.forked_busy = True, cls._transactions > 0
            folder.locks.close()
            cls._inherited.append(folder)
        cls._idle, cls._transactions = threading.Condition(), 0

    def transact(self, work: Callable[[Any, Generation], T], *, write: bool = False, erasing: bool = False) -> T:
        """An erasure is not held to the store's size, and may use the disk space that was held back for it."""
        with Folder._idle:
            Folder._transactions += 1
        try:
            if not write:
                with self._reading() as txn:
                    return work(txn, self.db)
            if time.monotonic() >= self._upkeep_at and not erasing:
                self._upkeep()
            try:
                return self._write(work, erasing)
            except (lmdb.Error, OSError):  # a full disk shows as any of several errors
                if not erasing:
                    raise
                (self.path / "reserve").unlink(missing_ok=True)
                return self._write(work, erasing)
        except (lmdb.Error, OSError) as error:
            raise store_error(self.path, "write" if write else "read", error) from error
        finally:
            with Folder._idle:
                Folder._transactions -= 1
                Folder._idle.notify_all()

    def _reading(self) -> Any:
        try:
            return self.db.env.begin()
        except lmdb.ReadersFullError:
            self.db.env.reader_check()
            return self.db.env.begin()

    def _write(self, work: Callable[[Any, Generation], T], erasing: bool) -> T:
        with self.db.writers.turn(), self.db.env.begin(write=True) as txn:
            result = work(txn, self.db)
            if self._bytes_max and not erasing and self.db.used_bytes(txn) > self._bytes_max:
                raise StoreError(f"cannot write the store at {self.path}: it is full (raise store_bytes_max)")
            return result

    def _upkeep(self) -> None:
        self._upkeep_at = time.monotonic() + UPKEEP_S
        self.db.env.reader_check()  # a reader that was killed keeps every page freed since from being used again
        least, most = _RESERVE_BYTES
        wanted = min(max(1 << (self.data_bytes() >> 7).bit_length(), least), most)
        with suppress(OSError), open(os.open(self.path / "reserve", os.O_WRONLY | os.O_CREAT, 0o600), "ab") as file:
            if (missing := wanted - os.fstat(file.fileno()).st_size) > 0:
                file.write(os.urandom(missing))  # a file system may store zeros in no space at all
            elif missing:
                file.truncate(wanted)

    def data_bytes(self) -> int:
        return pages_bytes(self.db.env)

    def copy_to(self, generation: Path) -> None:
        """The database and its keys as of one moment."""

        def begin(writing: Any, db: Generation) -> tuple[Any, bytes]:
            return self._reading(), db.keys.read(db.number(writing, b"keys"))

        txn, keys = self.transact(begin, write=True, erasing=True)  # as a writer, so that no erasure comes between
        with txn, drafted(generation, self._map_bytes, lambda draft: write_new(draft / keyfile.NAME, keys)) as new:
            copy_tables(txn, self.db, new)

    def shrink(self) -> None:
        """Compacts a small store in which packing has left free pages, if it can."""
        with suppress(StoreError):  # others have it open, or there is no room for the copy
            used = self.transact(lambda txn, db: db.used_bytes(txn))
            if used <= _SHRINK_BYTES_MAX and self.data_bytes() - used >= used // 32:
                self.compact()

    def compact(self) -> int:
        with self.alone("compact"), Folder._idle:  # another thread's commit would go to the file that is replaced
            if not Folder._idle.wait_for(lambda: not Folder._transactions, _QUIET_WAIT_S):
                raise StoreError(f"cannot compact the store at {self.path} while this process is busy with it")
            before, path, copy = self.data_bytes(), self.db.path, self.path / "draft-compacted"
            try:
                self.copy_to(copy)
                for name in _LMDB_FILES:
                    copy_access(path / name, copy / name)
                self.db.close()
                try:
                    for name in _LMDB_FILES:
                        (copy / name).replace(path / name)
                    sync_folder(path)
                finally:
                    self.db = self._opened(path)
            finally:
                discard(copy)
            self._upkeep()
            return max(0, before - self.data_bytes())

    @contextmanager
    def alone(self, action: str) -> Iterator[None]:
        """Nobody else has the store open, and whoever opens it meanwhile waits."""
        with self._registry_lock, translated_errors(self.path, action), self.locks.layout():
            if self._users > 1 or not self.locks.is_only_user():
                raise StoreError(f"cannot {action} the store at {self.path} while others have it open: stop them first")
            yield


os.register_at_fork(
    before=Folder._before_fork, after_in_parent=lambda: Folder._idle.release(), after_in_child=Folder._after_fork
)


def _is_leftover(name: str) -> bool:
    """Of format 1, or of work that was cut short."""
    return name == "kept" or name.startswith(("retired-", "draft-"))


@contextmanager
def new_store(target: Path) -> Iterator[Path]:
    """For a backup: a folder in which to make a store, which becomes `target` only once it is whole."""
    with translated_errors(target, "create"):
        make_folder(target)
        if any(target.iterdir()):
            raise StoreError(f"cannot back up to {target}: it is not empty")
        draft = target / "draft-backup"
        draft.mkdir(mode=0o700)
        try:
            yield draft
            for name in ("generation-1", "locks"):  # the second is what makes a folder a store
                (draft / name).rename(target / name)
                sync_folder(target)
        finally:
            discard(draft / "generation-1")
            discard(draft)
