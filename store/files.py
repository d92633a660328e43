"""Makes and destroys files so that the change survives a power cut."""

import os
import stat
from pathlib import Path

_ZEROS_BYTES = 1 << 20


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    """Make a private folder and any missing ancestors, and sync each new name."""
    missing = [level for level in (path, *path.absolute().parents) if not level.exists()]
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    for level in missing:
        sync_folder(level.absolute().parent)


def write_new(path: Path, data: bytes) -> None:
    """Write a private file that must not exist yet."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    sync_folder(path.parent)


def write_at(descriptor: int, data: bytes, offset: int) -> None:
    done = 0
    while done < len(data):  # on a full disk, the write after a short one raises
        done += os.pwrite(descriptor, memoryview(data)[done:], offset + done)


def copy_access(old: Path, new: Path) -> None:
    """Gives a file the owner and permissions of the one that it replaces, so that root does not lock a service out."""
    wanted, now = old.stat(), new.stat()
    if (wanted.st_uid, wanted.st_gid) != (now.st_uid, now.st_gid):
        os.chown(new, wanted.st_uid, wanted.st_gid)
    if wanted.st_mode != now.st_mode:
        new.chmod(stat.S_IMODE(wanted.st_mode))


def overwrite(path: Path, start: int = 0) -> None:
    """Fill a file with zeros from `start` on. Deleting it would leave its bytes to whoever still has it open."""
    with path.open("r+b") as file:
        size, zeros = file.seek(0, os.SEEK_END), bytes(_ZEROS_BYTES)
        for at in range(file.seek(start), size, _ZEROS_BYTES):
            file.write(zeros[: size - at])
        file.flush()
        os.fsync(file.fileno())
