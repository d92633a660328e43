"""A store's folder, opened once in each process: its LMDB environment and its locks.

    store/locks          byte-range locks, which the kernel frees when their process dies
    store/generation-N/  the database
    store/kept/          values that sessions need and that the log must not hold

LMDB keeps freed pages, and swapping its file under another process would lose that process's writes. So a scrub
copies the live data into the next generation and marks the old one as moved, and every transaction looks for
that mark. Then it retires the old one, waits for its last readers, and overwrites it.
"""

import fcntl
import os
import shutil
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar, TypeVar
from weakref import WeakValueDictionary, finalize

import lmdb

from turnlog.store.backend import FORMAT
from turnlog.store.errors import StoreError
from turnlog.store.local.generation import MOVED, Generation, build, sync_folder, wipe

T = TypeVar("T")
MAP_BYTES = 256 << 30  # address space, not disk
KEPT = "kept"
_LAYOUT_LOCK = 0  # the byte that guards creating and retiring generations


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
        self._loaded: WeakValueDictionary[Path, Generation] = WeakValueDictionary()  # LMDB opens a file only once
        self._unclosed: dict[Path, threading.Event] = {}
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
                self._current.close()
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
                    if not generation.retired[0] and txn.get(MOVED, db=generation.meta) is None:
                        return work(txn, generation)
                self._move_on(generation)
        except (lmdb.Error, OSError) as error:
            raise _store_error(self.path, "write" if write else "read", error) from error

    def acquire(self, name: str) -> bool:
        with self._mutex:
            if name in self._owned:
                return False
            try:
                self._lock(_lock_byte(name), fcntl.F_WRLCK)
            except (BlockingIOError, PermissionError):
                return False
            self._owned.add(name)
            return True

    def release(self, name: str) -> None:
        with self._mutex:
            self._lock(_lock_byte(name), fcntl.F_UNLCK)
            self._owned.discard(name)

    def _lock(self, byte: int, kind: int) -> None:
        """A process loses its plain locks when any code in it closes the same file. Linux has a sturdier kind."""
        if sys.platform == "linux":
            fcntl.fcntl(self._locks, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, byte, 1, 0))
        else:
            fcntl.lockf(self._locks, fcntl.LOCK_UN if kind == fcntl.F_UNLCK else fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)

    @classmethod
    def _after_fork(cls) -> None:
        """A forked child must not keep its parent's sessions locked once the parent is dead."""
        for folder in cls._open.values():
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), folder._locks, inheritable=False)

    def scrub(self) -> None:
        """Leave no freed page on disk. Writers wait while it copies, and readers carry on. One at a time."""

        def copy_and_mark(txn: Any, old: Generation) -> Generation:
            build(self._generation_path(_number(old.path) + 1), self._map_bytes, txn, old)
            txn.put(MOVED, b"1", db=old.meta)
            return old

        self._move_on(self.transact(copy_and_mark, write=True))
        with translated_errors(self.path, "scrub"):
            for path in self._generations():  # with any that a crashed scrub left
                if _number(path) < _number(self._current.path):
                    self._retire(path)
            for path in self.path.glob("retired-*"):
                wipe(path)

    def _retire(self, path: Path) -> None:
        with self._layout_lock():
            old = self._load(path)
            old.retire()
        old.wait_until_unused()
        with self._layout_lock():
            path.rename(path.with_name(f"retired-{path.name}"))
        sync_folder(self.path)

    def back_up(self, target: Path) -> None:
        with translated_errors(target, "create"):
            target.mkdir(mode=0o700, parents=True, exist_ok=True)
            if any(target.iterdir()):
                raise StoreError(f"cannot back up to {target}: it is not empty")

            def copy(txn: Any, source: Generation) -> None:
                with translated_errors(target, "write"):
                    build(target / "generation-1", self._map_bytes, txn, source)

            self.transact(copy)
            if (self.path / KEPT).exists():  # each is written before any record names it, and never changes
                for path in (*shutil.copytree(self.path / KEPT, target / KEPT).rglob("*"), target / KEPT):
                    sync_folder(path)
            (target / "locks").touch(0o600)  # last, since it is what makes a folder a store
            sync_folder(target)
            sync_folder(target.parent)

    def _move_on(self, old: Generation) -> None:
        with self._mutex, translated_errors(self.path, "open"):
            if self._current is old:  # it closes once its last reader lets go of it
                self._current = self._newest(after=_number(old.path))

    def _newest(self, after: int = 0) -> Generation:
        """The oldest generation that has not moved. A later one is what a crashed scrub left, and is not used."""
        with self._layout_lock():
            if not (after or self._generations()):
                if all(path.name == "locks" for path in self.path.iterdir()):  # the folder is the store's alone
                    with open(os.open(self.path / ".gitignore", os.O_WRONLY | os.O_CREAT, 0o600), "w") as ignore:
                        ignore.write("*\n")
                build(self._generation_path(1), self._map_bytes)
                sync_folder(self.path.parent)
            # Listed afresh each time: opening one waits for a scrub that is copying it, which makes the next.
            while path := next((path for path in self._generations() if _number(path) > after), None):
                if generation := self._open_unless_moved(path):
                    return generation
                after = _number(path)
            raise StoreError(f"the store at {self.path} is damaged: its newest generation is missing")

    def _open_unless_moved(self, path: Path) -> Generation | None:
        if not (path / "data.mdb").stat().st_size:  # LMDB would take it for a new database
            raise StoreError(f"the store at {self.path} is damaged: its data file is empty")
        generation = self._load(path)
        if (found := generation.get(b"format")) != b"%d" % FORMAT:
            generation.close()
            version = (found or b"none").decode(errors="replace")
            raise StoreError(f"the store at {self.path} has format {version}, and this turnlog reads format {FORMAT}")
        return None if generation.get(MOVED) else generation

    def _load(self, path: Path) -> Generation:
        if generation := self._loaded.get(path):
            return generation
        if closed := self._unclosed.get(path):  # its last reader, on another thread, has only just let go
            closed.wait()
        self._loaded[path] = generation = Generation(path, self._map_bytes)
        self._unclosed[path] = threading.Event()
        finalize(generation, _close, generation.env, path, self._unclosed).atexit = False
        return generation

    def _generations(self) -> list[Path]:
        return sorted(self.path.glob("generation-[0-9]*"), key=_number)

    def _generation_path(self, number: int) -> Path:
        return self.path / f"generation-{number}"

    @contextmanager
    def _layout_lock(self) -> Iterator[None]:
        with self._mutex:
            fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, _LAYOUT_LOCK)
            try:
                yield
            finally:
                fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, _LAYOUT_LOCK)


os.register_at_fork(after_in_child=Folder._after_fork)


def _close(env: Any, path: Path, unclosed: dict[Path, threading.Event]) -> None:
    try:
        env.close()
    finally:
        unclosed.pop(path).set()


def _number(generation: Path) -> int:
    return int(generation.name.rpartition("-")[2])


def _lock_byte(name: str) -> int:
    return 1 + (int.from_bytes(sha256(name.encode()).digest()[:8]) >> 2)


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
