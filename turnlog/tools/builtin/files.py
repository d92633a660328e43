"""Opens and replaces a file's bytes without harming it. Every function blocks, and raises `OSError`."""

import errno
import fcntl
import os
import shutil
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from turnlog.events.plans import digest
from turnlog.store.files import write_at

EDITABLE_BYTES_MAX = 16 << 20  # each change puts the old content in the log
LOCK_WAIT_S = 10.0
_LOCK_POLL_S = 0.002
_LOCKS = tuple(threading.Lock() for _ in range(64))
_KINDS = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a named pipe", stat.S_IFSOCK: "a socket", stat.S_IFLNK: "a symlink"}
# The folder takes no new files, the owner cannot be given, or the file is a mount point.
_ONLY_IN_PLACE = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.EROFS, errno.EBUSY, errno.EXDEV)


def require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(f"it is {_KINDS.get(stat.S_IFMT(status.st_mode), 'a device')}, not a regular file")


def open_regular(real: str, flags: int = os.O_RDONLY) -> BinaryIO:
    """Opens only a regular file: a pipe could block for ever, and opening a device can have effects."""
    require_regular(os.lstat(real))
    descriptor = os.open(real, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        require_regular(os.fstat(descriptor))
    except OSError:
        os.close(descriptor)
        raise
    return os.fdopen(descriptor, "rb")


def content_of(real: str) -> bytes | None:
    """Returns the file's bytes, or None if there is no such file."""
    try:
        with open_regular(real) as file:
            data = file.read(EDITABLE_BYTES_MAX + 1)
    except FileNotFoundError:
        return None
    if len(data) > EDITABLE_BYTES_MAX:
        raise OSError(f"it is over {EDITABLE_BYTES_MAX >> 20} MB, the most that the file tools change")
    return data


def replace_bytes(path: str | os.PathLike[str], data: bytes, guard: Callable[[], object] = tuple) -> None:
    """Make `data` the durable content of the file that `path` leads to, keeping its mode, owner and links.

    A crash leaves the old content or the new, unless the file can only be written in place. `guard` is called
    just before the change, with other writers locked out, and can raise to prevent it.
    """
    real = os.path.realpath(path)
    _make_folders(os.path.dirname(real))
    with _locked(real):
        if not os.path.lexists(real):
            _swap(real, data, None, guard)
            return
        with open_regular(real, os.O_RDWR) as file:  # a rename would take no notice of a read-only file
            status = os.fstat(file.fileno())
            if status.st_nlink == 1:
                try:
                    _swap(real, data, status, guard)
                    return
                except OSError as error:
                    if error.errno not in _ONLY_IN_PLACE:
                        raise
            _flock(file.fileno())  # its other names may be in other folders
            guard()
            _overwrite(file.fileno(), data)


def discard_draft(real: str) -> None:
    """Remove what a killed `replace_bytes` left beside the file."""
    if os.path.lexists(_draft(real)):
        with _locked(real), suppress(FileNotFoundError):
            os.unlink(_draft(real))


def _draft(real: str) -> str:
    folder, name = os.path.split(real)
    return os.path.join(folder, f".turnlog-{digest(os.fsencode(name))[:16]}.tmp")


def _swap(real: str, data: bytes, old: os.stat_result | None, guard: Callable[[], object]) -> None:
    draft = _draft(real)
    with suppress(FileNotFoundError):
        os.unlink(draft)
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
    try:
        write_at(descriptor, data, 0)
        if old:
            os.fchown(descriptor, old.st_uid, old.st_gid)
            shutil.copystat(real, draft)  # the mode, and the extended attributes that hold access lists
            os.utime(descriptor)
        os.fsync(descriptor)
        guard()
        os.replace(draft, real)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
    finally:
        os.close(descriptor)
    _sync_folder(os.path.dirname(real))


def _overwrite(descriptor: int, data: bytes) -> None:
    """Writes in place. The file grows first, so that a full disk stops it before any old byte is gone."""
    size = os.fstat(descriptor).st_size
    try:
        write_at(descriptor, data[size:], size)
    except OSError:
        os.ftruncate(descriptor, size)
        raise
    write_at(descriptor, data[:size], 0)
    os.ftruncate(descriptor, len(data))
    os.fsync(descriptor)


def _make_folders(folder: str) -> None:
    if not os.path.lexists(folder):
        _make_folders(parent := os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    with suppress(OSError), _opened(folder) as descriptor:  # not every file system can
        os.fsync(descriptor)


@contextmanager
def _opened(folder: str) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _locked(real: str) -> Iterator[None]:
    """Locks out other writers. The lock is on the folder, so it outlasts a rename, and needs no lock file."""
    with _LOCKS[hash(real) % len(_LOCKS)], ExitStack() as stack:
        with suppress(PermissionError):
            _flock(stack.enter_context(_opened(os.path.dirname(real))))
        yield


def _flock(descriptor: int) -> None:
    deadline = time.monotonic() + LOCK_WAIT_S
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process has kept it or its folder locked for {LOCK_WAIT_S:g} s") from None
            time.sleep(_LOCK_POLL_S)
        except OSError:  # a file system without such locks
            return
