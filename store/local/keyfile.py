"""The sessions' keys, in a file beside the database, where one can be overwritten in place.

Slot 0 has the master key's fingerprint, and slot N has key N: a state byte, and the key, wrapped. Keys are made and
synced in batches, before any is used, so a new session waits for no sync of its own and no record can lack its key.
A slot is never used twice.
"""

import os
from collections.abc import Collection
from pathlib import Path

from turnlog.store.errors import StoreError
from turnlog.store.files import copy_access, overwrite, sync_folder, write_at, write_new
from turnlog.store.keys import MasterKey

NAME = "keys"
SLOT_BYTES = 64  # it divides a sector, so a power cut cannot tear a slot
_WRAPPED_BYTES = 60
_BATCH = 64
_READY, _TAKEN = b"\1", b"\2"  # a destroyed key is all zeros
_sync = getattr(os, "fdatasync", os.fsync)


class KeyFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._new, self._old = self._path.with_suffix(".new"), self._path.with_suffix(".old")
        self._finish_rekey()
        if not self._path.exists():
            raise StoreError(f"the store's file of keys is missing, and nothing can be read without it: {self._path}")
        self._file = os.open(self._path, os.O_RDWR)

    @staticmethod
    def create(folder: Path, master: MasterKey) -> None:
        write_new(folder / NAME, _header(master))

    @property
    def fingerprint(self) -> str:
        return self._slot(0).rstrip(b"\0").decode(errors="replace")

    def wrapped(self, key: int) -> bytes | None:
        return self._slot(key)[1 : 1 + _WRAPPED_BYTES] or None

    def take(self, used: int, synced: int, master: MasterKey) -> tuple[int, int]:
        """The next key, given the last that was `used` and the last that was `synced`; and the new value of the latter.

        A transaction that failed may have left bytes sealed with the key that it took. Such a key is destroyed here.
        """
        key = used + 1
        while key <= synced and self._slot(key)[:1] != _READY:
            key += 1
        if key > synced:
            key = max(key, -(-os.fstat(self._file).st_size // SLOT_BYTES))
            self._write(key, b"".join(_slot(_READY, master.new_key()) for _ in range(_BATCH)))
            _sync(self._file)
            synced = key + _BATCH - 1
        self.destroy(range(used + 1, key))
        self._write(key, _TAKEN)
        return key, synced

    def abandoned(self, used: int) -> list[int]:
        """The keys that failed transactions took."""
        last = os.fstat(self._file).st_size // SLOT_BYTES
        return [key for key in range(used + 1, last) if self._slot(key)[:1] == _TAKEN]

    def put(self, key: int, wrapped: bytes) -> None:
        """Only for a copy that is being made, which `sync`s at its end."""
        self._write(key, _slot(_TAKEN, wrapped))

    def destroy(self, keys: Collection[int]) -> None:
        for key in keys:
            self._write(key, bytes(SLOT_BYTES))
        if keys:
            self.sync()

    def sync(self) -> None:
        _sync(self._file)

    def read(self, used: int) -> bytes:
        """The file, without the keys of sessions that do not exist yet."""
        return os.pread(self._file, (used + 1) * SLOT_BYTES, 0)

    def rekey(self, old: MasterKey, new: MasterKey, used: int) -> None:
        """Keys not yet in use are destroyed, since whoever had the old master key may know them."""
        data = self._path.read_bytes()
        slots = (data[at : at + SLOT_BYTES] for at in range(SLOT_BYTES, (used + 1) * SLOT_BYTES, SLOT_BYTES))
        rewrapped = (_slot(slot[:1], old.rewrap(slot[1 : 1 + _WRAPPED_BYTES], new)) for slot in slots)
        try:
            write_new(self._new, (_header(new) + b"".join(rewrapped)).ljust(len(data), b"\0"))
            copy_access(self._path, self._new)
            self._path.rename(self._old)
        finally:
            self._finish_rekey()
        stale, self._file = self._file, os.open(self._path, os.O_RDWR)
        os.close(stale)

    def _finish_rekey(self) -> None:
        """A rotation counts once the old file has been renamed. No second copy of a key may outlive it."""
        if self._new.exists() and not self._path.exists():
            self._new.rename(self._path)
        for leftover in (self._new, self._old):
            if leftover.exists() and self._path.exists():
                sync_folder(self._path.parent)
                overwrite(leftover)
                leftover.unlink()

    def close(self) -> None:
        if (file := self._file) >= 0:  # a second close could hit a descriptor that is now another file's
            self._file = -1
            os.close(file)

    def _slot(self, key: int) -> bytes:
        return os.pread(self._file, SLOT_BYTES, key * SLOT_BYTES)

    def _write(self, key: int, data: bytes) -> None:
        write_at(self._file, data, key * SLOT_BYTES)


def _header(master: MasterKey) -> bytes:
    return master.fingerprint.encode().ljust(SLOT_BYTES, b"\0")


def _slot(state: bytes, wrapped: bytes) -> bytes:
    return (state + wrapped).ljust(SLOT_BYTES, b"\0")
