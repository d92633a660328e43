"""One copy of the database, from its making to its wiping.

generation-N/data.mdb, lock.mdb  LMDB's
generation-N/retired             a byte that all processes map: 0 until it may be wiped, then its page size in KiB
"""

import mmap
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import lmdb

from turnlog.store.backend import FORMAT
from turnlog.store.errors import StoreError

TABLES = ("meta", "heads", "envelopes", "contents", "blobs", "claims", "snapshots", "inbox", "roots")
MOVED = b"moved"
READERS_WAIT_S = 30.0
_READERS_MAX = 1024
_HEADER_PAGES = 2  # all that beginning a transaction reads. They hold no data
_ZEROS_BYTES = 1 << 20
_BATCH_BYTES = 16 << 20


class Generation:
    def __init__(self, path: Path, map_bytes: int, *, sync: bool = True) -> None:
        self.path = path
        self.env = lmdb.open(
            str(path),
            map_size=map_bytes,
            max_dbs=len(TABLES),
            max_readers=_READERS_MAX,
            max_spare_txns=0,  # a cached reader does not survive a fork
            mode=0o700,
            sync=sync,
            lib_version=1,  # it reports a truncated file, where 0.9 dies of SIGBUS
        )
        try:
            self.env.reader_check()
            self.tables = [self.env.open_db(name.encode()) for name in TABLES]
            self.retired = _map_flag(path)
        except BaseException:
            self.env.close()
            raise
        self.meta, self.heads, self.envelopes, self.contents, self.blobs, self.claims = self.tables[:6]
        self.snapshots, self.inbox, self.roots = self.tables[6:]

    def get(self, key: bytes) -> bytes | None:
        with self.env.begin() as txn:
            value: bytes | None = txn.get(key, db=self.meta)
            return value

    def close(self) -> None:
        self.env.close()
        self.retired.close()

    def retire(self) -> None:
        self.retired[0] = self.env.stat()["psize"] >> 10

    def wait_until_unused(self) -> None:
        """For the transactions that began before it was retired. Later ones look at nothing."""
        self.env.begin(write=True).abort()
        deadline = time.monotonic() + READERS_WAIT_S
        while reader := self._a_reader():
            if time.monotonic() > deadline:
                raise StoreError(
                    f"process {reader} is still reading the old copy of the store at {self.path}, so that copy "
                    "has not been wiped: run this again once it has finished"
                )
            time.sleep(0.01)

    def _a_reader(self) -> str | None:
        self.env.reader_check()
        slots = (line.split() for line in self.env.readers().splitlines())  # pid, thread, transaction
        return next((slot[0] for slot in slots if slot[-1].isdecimal()), None)


def _map_flag(path: Path) -> mmap.mmap:
    descriptor = os.open(path / "retired", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if not os.fstat(descriptor).st_size:
            os.write(descriptor, b"\0")
        return mmap.mmap(descriptor, 1)
    finally:
        os.close(descriptor)


def build(target: Path, map_bytes: int, txn: Any = None, source: Generation | None = None) -> None:
    """Make a generation aside, key by key, so that it appears whole and with no stale bytes in its pages."""
    draft = target.with_name(f"draft-{target.name}")
    for leftover in (draft, target):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir(mode=0o700)
    try:
        new = Generation(draft, map_bytes, sync=False)  # once, at the end
        try:
            for old_table, new_table in zip(source.tables if source else (), new.tables, strict=False):
                for batch in _batches(txn.cursor(db=old_table)):
                    with new.env.begin(write=True) as copy:
                        copy.cursor(db=new_table).putmulti(batch, append=True)
            with new.env.begin(write=True) as copy:
                copy.put(b"format", b"%d" % FORMAT, db=new.meta)
            new.env.sync(True)
        finally:
            new.close()
        sync_folder(draft)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)  # on a full disk, it would keep the room that is left
    sync_folder(target.parent)


def _batches(items: Iterable[tuple[bytes, bytes]]) -> Iterator[list[tuple[bytes, bytes]]]:
    """A transaction holds all that it writes in memory."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + len(item[0]) + len(item[1])) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def wipe(path: Path) -> None:
    """Deleting the file is not enough: it lives on for as long as an idle process keeps it open."""
    with suppress(FileNotFoundError):  # a crash cut its removal short
        page_bytes = (path / "retired").read_bytes()[0] << 10
        with (path / "data.mdb").open("r+b") as file:
            size, zeros = file.seek(0, os.SEEK_END), bytes(_ZEROS_BYTES)
            for start in range(file.seek(_HEADER_PAGES * page_bytes), size, _ZEROS_BYTES):
                file.write(zeros[: size - start])
            file.flush()
            os.fsync(file.fileno())
    shutil.rmtree(path)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
