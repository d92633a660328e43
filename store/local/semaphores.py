"""Recovers from a writer that died, where LMDB locks with POSIX semaphores, as it does on macOS.

The kernel does not release a dead process's semaphore, so every other writer would wait for ever. There, writers first
take a file lock, which the kernel does release, and mark that they are inside. One that finds the mark posts the
semaphore. LMDB itself needs no repair: a commit that was cut short has changed nothing.
"""

import fcntl
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_ID_AT = 24  # in lock.mdb
_DIGITS = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"


class Writers:
    """Close it only after the environment: closing any descriptor of lock.mdb drops LMDB's locks on that file."""

    def __init__(self, generation: Path) -> None:
        self._files = [os.open(generation / "lock.mdb", os.O_RDONLY)]
        self._name = _semaphore_name(int.from_bytes(os.pread(self._files[0], 8, _ID_AT), sys.byteorder))
        self._mutex = threading.Lock()
        if sys.platform != "linux" or os.path.exists(b"/dev/shm/sem." + self._name[1:]):
            self._files.append(os.open(generation / "writer", os.O_RDWR | os.O_CREAT, 0o600))

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold this around every write transaction."""
        if len(self._files) == 1:  # LMDB's robust mutexes recover by themselves
            yield
            return
        mark = self._files[1]
        with self._mutex:
            fcntl.lockf(mark, fcntl.LOCK_EX)
            try:
                if os.pread(mark, 1, 0) == b"\1":
                    _release(self._name)
                os.pwrite(mark, b"\1", 0)
                try:
                    yield
                finally:
                    os.pwrite(mark, b"\0", 0)
            finally:
                fcntl.lockf(mark, fcntl.LOCK_UN)

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop())


def _semaphore_name(id: int) -> bytes:
    """As LMDB spells it."""
    name = bytearray(b"/MDBw")
    for _ in range(10):
        if id:
            id, digit = divmod(id, len(_DIGITS))
            name.append(_DIGITS[digit])
    return bytes(name)


def _release(name: bytes) -> None:
    """Leave the semaphore at 1, whether or not the dead writer had taken it."""
    import ctypes

    libc: Any = ctypes.CDLL(None)
    libc.sem_open.restype = ctypes.c_void_p
    if (found := libc.sem_open(name, 0)) not in (None, ctypes.c_void_p(-1).value):
        for call in (libc.sem_trywait, libc.sem_post, libc.sem_close):
            call(ctypes.c_void_p(found))
