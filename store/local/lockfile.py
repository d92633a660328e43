"""The store's `locks` file. A lock is one of its bytes, which the kernel frees when its process dies."""

import fcntl
import os
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

_LAYOUT = 0  # guards making, migrating and replacing the store's files
_NAMES = 1 << 62  # the bytes from 1 to this one stand for names
_USERS = _NAMES + 1  # shared by every process that has the store open


class LockFile:
    def __init__(self, store: Path) -> None:
        self._file = os.open(store / "locks", os.O_RDWR | os.O_CREAT, 0o600)
        self._owned: set[str] = set()  # the kernel's locks do not tell a process's threads apart
        self._mutex = threading.RLock()

    def acquire(self, name: str) -> bool:
        with self._mutex:
            if name in self._owned or not self._lock(fcntl.F_WRLCK, _byte_of(name)):
                return False
            self._owned.add(name)
            return True

    def release(self, name: str) -> None:
        with self._mutex:
            self._lock(fcntl.F_UNLCK, _byte_of(name))
            self._owned.discard(name)

    def acquire_all(self) -> bool:
        """Every name at once. Only for a process that owns none yet."""
        return self._lock(fcntl.F_WRLCK, 1, _NAMES)

    def release_all(self) -> None:
        self._lock(fcntl.F_UNLCK, 1, _NAMES)

    def join(self) -> None:
        """Count this process among the store's users. Call it under `layout`."""
        self._lock(fcntl.F_RDLCK, _USERS)

    def is_only_user(self) -> bool:
        """Call it under `layout`, which keeps others from joining."""
        alone = self._lock(fcntl.F_WRLCK, _USERS)
        self.join()
        return alone

    @contextmanager
    def layout(self) -> Iterator[None]:
        with self._mutex:
            fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _LAYOUT)
            try:
                yield
            finally:
                fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _LAYOUT)

    def _lock(self, kind: int, byte: int, length: int = 1) -> bool:
        """A process loses its plain locks when any code in it closes the same file. Linux has a sturdier kind."""
        try:
            if sys.platform == "linux":
                fcntl.fcntl(self._file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, byte, length, 0))
            else:
                plain = {fcntl.F_WRLCK: fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.F_RDLCK: fcntl.LOCK_SH | fcntl.LOCK_NB}
                fcntl.lockf(self._file, plain.get(kind, fcntl.LOCK_UN), length, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def close(self) -> None:
        os.close(self._file)


def _byte_of(name: str) -> int:
    return 1 + (int.from_bytes(sha256(name.encode()).digest()[:8]) >> 2)
