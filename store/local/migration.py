"""Migrates a folder of format 1, and clears away what a migration, or any other work on its files, left behind.

The new generation is made aside. It counts from the moment that the old one is marked as moved, which is also what
sends a running process of the older release to the new one, and so to its refusal. Then the old files are overwritten.
Cut short anywhere, it is done again or finished by whoever opens the store next.
"""

import mmap
import os
import shutil
import struct
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import lmdb
import msgspec

from turnlog.store import migration
from turnlog.store.backend import KEPT, Head, Progress, Row
from turnlog.store.errors import StoreError
from turnlog.store.files import copy_access, overwrite, sync_folder
from turnlog.store.keys import MasterKey
from turnlog.store.local.generation import (
    cause_of,
    cover_pages,
    discard,
    drafted,
    generations,
    meta_of,
    number_of,
    open_env,
)
from turnlog.store.local.keyfile import KeyFile
from turnlog.store.local.lockfile import LockFile
from turnlog.store.local.tables import LmdbTables, scoped, with_prefix

READERS_WAIT_S = 30.0
_MOVED = b"moved"
_HEADER_PAGES = 2  # all that beginning a transaction reads. They hold no data
_STEPS_AT_ONCE = 64


def migrate(store: Path, locks: LockFile, master: MasterKey, map_bytes: int, progress: Progress | None) -> None:
    """Call it under the layout lock. Afterwards the store has one generation."""
    for draft in store.glob("draft-*"):
        discard(draft)
    while (oldest := generations(store)[0]) and (oldest / "data.mdb").stat().st_size:
        with closing(open_env(oldest, map_bytes)) as env:
            meta = meta_of(env)
            if meta.get(b"format") != b"1":
                break
            cover_pages(env, oldest)
            if _MOVED not in meta:
                _convert(oldest, env, locks, master, map_bytes, progress)
            elif len(generations(store)) == 1:
                raise StoreError(f"the store at {store} is damaged: its newest generation is missing")
            _retire(oldest, env)
        oldest.rename(store / f"retired-{oldest.name}")
        sync_folder(store)
    else:
        return  # an empty data file, which the caller reports
    for retired in store.glob("retired-*"):
        with suppress(FileNotFoundError):  # a crash cut its removal short
            overwrite(retired / "data.mdb", _HEADER_PAGES * (retired / "retired").read_bytes()[0] << 10)
        shutil.rmtree(retired)
    for folder in (store / "kept").glob("[0-9a-f]" * 64):
        for file in folder.iterdir():
            overwrite(file)
        shutil.rmtree(folder)
    with suppress(OSError):  # if it holds anything else, it is not ours
        (store / "kept").rmdir()
    sync_folder(store)


def _convert(
    old: Path, env: Any, locks: LockFile, master: MasterKey, map_bytes: int, progress: Progress | None
) -> None:
    store, deadline = old.parent, time.monotonic() + migration.OWNERS_WAIT_S
    while not locks.acquire_all():  # its next commit would fail, perhaps after a tool has acted
        if time.monotonic() > deadline:
            raise StoreError(
                f"cannot migrate the store at {store} while an older turnlog runs a session: stop it first"
            )
        time.sleep(0.05)
    target = store / f"generation-{number_of(old) + 1}"
    try:
        with env.begin(write=True) as txn:
            steps = migration.steps(_Source(store, env, txn), master, store, progress)
            with drafted(target, map_bytes, lambda draft: KeyFile.create(draft, master)) as new:
                more = True
                while more:
                    with new.env.begin(write=True) as copy:
                        tables = LmdbTables(copy, new, master)
                        more = bool([step(tables) for step in islice(steps, _STEPS_AT_ONCE)])
            for file in target.iterdir():
                copy_access(old / "data.mdb", file)
            copy_access(old, target)
            for transcript in (store / "scratch").rglob("*"):  # made again from the log when they are needed
                if transcript.is_file() and not transcript.is_symlink():
                    transcript.unlink()
            txn.put(_MOVED, b"1", db=env.open_db(b"meta", txn))
    except (lmdb.Error, OSError) as error:
        if _MOVED not in meta_of(env):
            discard(target)
        raise StoreError(
            f"cannot migrate the store at {store} to format 2: {cause_of(error)}. "
            "Nothing is lost. It needs free space of about half the store's size"
        ) from error
    finally:
        locks.release_all()


def _retire(old: Path, env: Any) -> None:
    """Raise the flag that every process of format 1 maps, and wait for the transactions that began before that."""
    with open(os.open(old / "retired", os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as flag:
        flag.write(bytes([env.stat().get("psize", mmap.PAGESIZE) >> 10]))
        os.fsync(flag.fileno())
    env.begin(write=True).abort()
    deadline = time.monotonic() + READERS_WAIT_S
    while True:
        env.reader_check()
        slots = (line.split() for line in env.readers().splitlines())  # pid, thread, transaction
        if not (reader := next((slot[0] for slot in slots if slot[-1].isdecimal()), None)):
            return
        if time.monotonic() > deadline:
            raise StoreError(
                f"process {reader} is still reading the old copy of the store at {old.parent}, so its migration "
                "is unfinished: try again once that process has ended"
            )
        time.sleep(0.01)


class _Source:
    def __init__(self, store: Path, env: Any, txn: Any) -> None:
        self._store, self._txn = store, txn
        names = (b"heads", b"envelopes", b"contents", b"blobs", b"inbox")
        self._heads, self._envelopes, self._contents, self._blobs, self._inbox = (env.open_db(n, txn) for n in names)

    def count(self) -> int:
        return int(self._txn.stat(self._envelopes)["entries"])

    def heads(self) -> Iterator[Head]:
        return (self._entry(key.decode())[1] for key in self._txn.cursor(db=self._heads).iternext(values=False))

    def _entry(self, session: str) -> tuple[int, Head]:
        try:
            return msgspec.msgpack.decode(self._txn.get(session.encode(), db=self._heads), type=tuple[int, Head])
        except ValueError as error:
            raise StoreError(f"cannot migrate {self._store}: the head of {session} is damaged: {error}") from None

    def rows(self, session: str) -> Iterator[Row]:
        for key, envelope in with_prefix(self._txn, self._envelopes, self._entry(session)[0].to_bytes(4)):
            yield Row(struct.unpack(">II", key)[1], envelope, self._txn.get(key, db=self._contents))

    def blob(self, family: str, digest: bytes) -> bytes | None:
        blob: bytes | None = self._txn.get(scoped(family, digest), db=self._blobs)
        return blob

    def messages(self) -> Iterator[tuple[str, bytes]]:
        return ((key[:-9].decode(), message) for key, message in self._txn.cursor(db=self._inbox))

    def records(self, session: str) -> Iterator[tuple[str, bytes]]:
        for file in (self._store / "kept" / sha256(session.encode()).hexdigest()).glob("*"):
            with suppress(ValueError):  # a crash cut it short, before anything referred to it
                values = msgspec.json.decode(file.read_bytes(), type=dict[str, str])
                yield KEPT + file.name, msgspec.msgpack.encode({k.encode(): v.encode() for k, v in values.items()})
