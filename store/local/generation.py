"""The database with its keys: a folder `generation-N`, which is made aside and appears whole."""

import os
import resource
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import lmdb

from turnlog.store.backend import FORMAT
from turnlog.store.errors import StoreError
from turnlog.store.files import overwrite, sync_folder
from turnlog.store.local import keyfile
from turnlog.store.local.keyfile import KeyFile
from turnlog.store.local.semaphores import Writers

TABLES = (
    *("meta", "heads", "names", "hot", "runs", "cells", "chunks", "inbox", "feed", "counters", "owed"),
    *("roots", "alarms", "families", "labels"),
)
MAP_BYTES = 256 << 30  # address space, not disk
_READERS_MAX = 1024
_BATCH_BYTES = 16 << 20


class Generation:
    """Each of `TABLES` is an attribute."""

    def __init__(self, path: Path, env: Any) -> None:
        self.path, self.env = path, env
        self.keys = KeyFile(path)
        self.writers = Writers(path)
        with self.writers.turn():
            cover_pages(env, path)
            self.tables = [env.open_db(name.encode()) for name in TABLES]
        self.meta, self.heads, self.names, self.hot, self.runs, self.cells, self.chunks = self.tables[:7]
        self.inbox, self.feed, self.counters, self.owed = self.tables[7:11]
        self.roots, self.alarms, self.families, self.labels = self.tables[11:]

    def number(self, txn: Any, name: bytes) -> int:
        return int(txn.get(name, b"0", db=self.meta))

    def used_bytes(self, txn: Any) -> int:
        """Without free pages."""
        stats = [txn.stat(table) for table in self.tables]
        return sum(one["psize"] * (one["branch_pages"] + one["leaf_pages"] + one["overflow_pages"]) for one in stats)

    def close(self) -> None:
        self.env.close()
        self.keys.close()
        self.writers.close()


def open_env(path: Path, map_bytes: int, *, sync: bool = True) -> Any:
    """Under a limit on address space, the map takes a quarter of it, or more if the data needs that."""
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        size = (path / "data.mdb").stat().st_size if (path / "data.mdb").exists() else 0
        map_bytes = min(map_bytes, max(limit // 4, size + limit // 16) >> 20 << 20)
    env = lmdb.open(
        str(path),
        map_size=map_bytes,
        max_dbs=len(TABLES),
        max_readers=_READERS_MAX,
        max_spare_txns=0,  # a cached reader does not survive a fork
        mode=0o700,
        sync=sync,
        lib_version=1,  # it reports a truncated file, where 0.9 dies of SIGBUS
    )
    env.reader_check()
    return env


def cover_pages(env: Any, path: Path) -> None:
    """Reading beyond the end of a truncated file is a SIGBUS, and reading zeros is an error that can be reported.

    A short file proves no damage, since LMDB need not write a last page that is free.
    """
    data = path / "data.mdb"
    if data.stat().st_size < pages_bytes(env):
        with env.begin(write=True):
            os.truncate(data, max(pages_bytes(env), data.stat().st_size))


def pages_bytes(env: Any) -> int:
    """Free pages included."""
    return int((env.info()["last_pgno"] + 1) * env.stat()["psize"])


def meta_of(env: Any) -> dict[bytes, bytes]:
    """Every format has this table."""
    with env.begin() as txn:
        return dict(txn.cursor(db=env.open_db(b"meta", txn, create=False)))


@contextmanager
def drafted(target: Path, map_bytes: int, write_keys: Callable[[Path], None]) -> Iterator[Generation]:
    """A new generation to fill. It is synced once, at the end, and only then gets its name."""
    draft = target.with_name(f"draft-{target.name}")
    for leftover in (draft, target):
        discard(leftover)
    draft.mkdir(mode=0o700)
    try:
        write_keys(draft)
        env = open_env(draft, map_bytes, sync=False)
        try:
            new = Generation(draft, env)
            try:
                yield new
                with env.begin(write=True) as txn:
                    txn.put(b"format", b"%d" % FORMAT, db=new.meta)
                env.sync(True)
                new.keys.sync()
            finally:
                new.close()
        finally:
            env.close()
        sync_folder(draft)
        draft.rename(target)
    finally:
        discard(draft)  # on a full disk, it would keep the room that is left
    sync_folder(target.parent)


def discard(path: Path) -> None:
    """Remove a generation that never came into use. Without its keys, its bytes say nothing."""
    with suppress(FileNotFoundError):
        overwrite(path / keyfile.NAME)
    shutil.rmtree(path, ignore_errors=True)


def copy_tables(txn: Any, source: Generation, new: Generation) -> None:
    """Key by key, so that the copy has full pages and no stale bytes."""
    for old_table, new_table in zip(source.tables, new.tables, strict=True):
        for batch in _batches(txn.cursor(db=old_table)):
            with new.env.begin(write=True) as copy:
                copy.cursor(db=new_table).putmulti(batch, append=True)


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


def generations(store: Path) -> list[Path]:
    return sorted(store.glob("generation-[0-9]*"), key=number_of)


def number_of(generation: Path) -> int:
    return int(generation.name.rpartition("-")[2])


def store_error(path: Path, action: str, error: Exception) -> StoreError:
    if isinstance(error, lmdb.MapFullError | lmdb.MapResizedError):
        advice = "raise store_bytes_max, or the limit on address space"
        return StoreError(f"cannot {action} the store at {path}: it has outgrown its map ({advice})")
    return StoreError(f"cannot {action} the store at {path}: {cause_of(error)}")


def cause_of(error: Exception) -> str:
    if "MDB_SHORT_WRITE" in str(error):
        return "a write was cut short, as happens when the disk is full"
    return str(getattr(error, "strerror", None) or error)


@contextmanager
def translated_errors(path: Path, action: str) -> Iterator[None]:
    try:
        yield
    except (lmdb.Error, OSError) as error:
        raise store_error(path, action, error) from error
