"""The log's tables in LMDB, as docs/format.md lists them. A session's keys begin with its number, so they are adjacent.

Large values that stay are cut into chunks that are only ever appended, since LMDB fills a page wholly only that way,
and rounds a large value up to whole pages.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise, takewhile
from typing import Any

import msgspec

from turnlog.store.backend import SUBAGENT_MARK, Change, Head
from turnlog.store.errors import StoreError
from turnlog.store.keys import MasterKey
from turnlog.store.local.generation import Generation
from turnlog.store.runs import Run
from turnlog.store.tables import BLOB, SEQ_MAX, Tables, Write

_CHUNK_BYTES = 996  # four fill a page of 4 KiB
_NODE_BYTES = 16  # what LMDB adds to each
_SERIAL_BYTES = 6
Stashed = bytes | tuple[int, int]  # a value, or its first chunk and how many there are
run_key = struct.Struct(">II").pack


class Entry(msgspec.Struct, array_like=True, gc=False):
    number: int
    key: int = 0
    head: Head | None = None  # a session can have an inbox and kept values before it begins
    labels: Sequence[bytes] = ()


_encode = msgspec.msgpack.encode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_run = msgspec.msgpack.Decoder(tuple[int, Stashed]).decode
_decode_change = msgspec.msgpack.Decoder(tuple[int, int, int]).decode
_decode_cell = msgspec.msgpack.Decoder(Stashed).decode


class LmdbTables(Tables):
    def __init__(self, txn: Any, db: Generation, master: MasterKey) -> None:
        self.txn, self.db, self._master = txn, db, master
        self._entries: dict[str, Entry | None] = {}

    def entry(self, session: str) -> Entry | None:
        if session not in self._entries:
            stored = self.txn.get(session.encode(), db=self.db.heads)
            self._entries[session] = None if stored is None else entry_from(session.encode(), stored)
        return self._entries[session]

    def _own(self, session: str) -> Entry:
        """The session's entry, which is made if it has none. The caller saves it."""
        if not (entry := self.entry(session)):
            entry = self._entries[session] = Entry(self._count(b"sessions"))
            self.txn.put(entry.number.to_bytes(4), session.encode(), db=self.db.names, append=True)
        return entry

    def _save(self, session: str) -> None:
        self.txn.put(session.encode(), _encode(self._entries[session]), db=self.db.heads)

    def _count(self, counter: bytes) -> int:
        number = self.db.number(self.txn, counter) + 1
        self.txn.put(counter, b"%d" % number, db=self.db.meta)
        return number

    def head(self, session: str) -> Head | None:
        return entry.head if (entry := self.entry(session)) else None

    def put_head(self, head: Head) -> None:
        entry = self._own(head.session)
        self._reindex(entry.head, head)
        entry.head = head
        self._save(head.session)

    def _reindex(self, old: Head | None, new: Head | None) -> None:
        if old and new and _indexed(old) == _indexed(new):
            return
        before, after = set(self._index_keys(old)), set(self._index_keys(new))
        for table, key in before - after:
            self.txn.delete(key, db=getattr(self.db, table))
        for table, key in after - before:
            self.txn.put(key, b"", db=getattr(self.db, table))

    def _index_keys(self, head: Head | None) -> Iterator[tuple[str, bytes]]:
        if head and not head.deleted_by and SUBAGENT_MARK not in head.session:
            yield "roots", scoped(head.status, timed(head.since, head.session))
        if head and head.wake_at > 0:
            yield "alarms", timed(head.wake_at, head.session)
        if head and head.family != head.session:
            yield "families", scoped(head.family, head.session.encode())

    def lock(self, session: str, *, appends: bool = True) -> int:
        return self.key(session, make=False)  # LMDB has one writer at a time

    def key(self, session: str, *, make: bool = True) -> int:
        entry = self.entry(session)
        return entry.key if entry and entry.key else self.replace_key(session) if make else 0

    def replace_key(self, session: str) -> int:
        entry, db = self._own(session), self.db
        self._owe(entry)
        entry.key, synced = db.keys.take(db.number(self.txn, b"keys"), db.number(self.txn, b"synced"), self._master)
        self.txn.put(b"keys", b"%d" % entry.key, db=db.meta)
        self.txn.put(b"synced", b"%d" % synced, db=db.meta)
        self._save(session)
        return entry.key

    def _owe(self, entry: Entry) -> None:
        if entry.key:
            self.txn.put(entry.key.to_bytes(_SERIAL_BYTES), b"", db=self.db.owed)
        entry.key = 0

    def wrapped_key(self, key: int) -> bytes | None:
        return self.db.keys.wrapped(key)

    def drop(self, session: str, *, head: bool) -> None:
        if not (entry := self.entry(session)):
            return
        self.delete_runs(session, 0, SEQ_MAX)
        self.delete_cells(session, b"", b"\xff")
        for number, _ in self.messages(session)[1]:
            self.put_message(session, number, None)
        self._owe(entry)
        self.index_labels(session, ())
        if head:
            self._reindex(entry.head, None)
            self.txn.delete(entry.number.to_bytes(4), db=self.db.names)
            self.txn.delete(session.encode(), db=self.db.heads)
            self._entries[session] = None

    def write(self, write: Write) -> bool:
        append, session = write.append, write.append.head.session
        for run in write.runs:
            self.put_run(session, run)
        for name, value in write.cells:
            if not (name.startswith(BLOB) and self.txn.get(self._cell_key(session, name), db=self.db.cells)):
                self.put_cell(session, name, value)
        for number in append.consumed:
            self.put_message(session, number, None)
        for counter, amount in append.counts:
            self.count(counter, amount)
        if write.labels is not None:
            self.index_labels(session, write.labels)
        if write.runs:
            self.add_change(session, write.runs[0].first, write.runs[-1].last)
        self.put_head(append.head)
        return True

    def count(self, counter: str, amount: int) -> None:
        total = int(self.txn.get(counter.encode(), b"0", db=self.db.counters)) + amount
        self.txn.put(counter.encode(), b"%d" % total, db=self.db.counters)

    def add_change(self, session: str, first: int, last: int, position: int = 0) -> None:
        """It extends the newest entry if it can, so that a session that runs alone has one."""
        number, cursor = self._own(session).number, self.txn.cursor(db=self.db.feed)
        if not position:
            position = int.from_bytes(cursor.key()) + 1 if cursor.last() else 1
            owner = since = until = 0
            with suppress(ValueError):  # there is none, or it is damaged, which must not stop every commit
                owner, since, until = _decode_change(cursor.value())
            if owner == number and since <= until == first - 1 < last:
                cursor.put(cursor.key(), _encode((number, since, last)))
                return
        cursor.put(position.to_bytes(_SERIAL_BYTES), _encode((number, first, last)), append=True)

    def changes(self, position: int) -> Iterator[Change]:
        """Without those of a deleted session whose id has been imported again."""
        for key, value in with_prefix(self.txn, self.db.feed, b"", position.to_bytes(_SERIAL_BYTES)):
            number, first, last = _change_from(value)
            if session := self.txn.get(number.to_bytes(4), db=self.db.names):
                yield Change(int.from_bytes(key), session.decode(), first, last)

    def last_change(self) -> Change | None:
        cursor = self.txn.cursor(db=self.db.feed)
        return next(self.changes(int.from_bytes(cursor.key())), None) if cursor.last() else None

    def runs(self, session: str, first: int, last: int) -> tuple[int, list[Run]]:
        if not (entry := self.entry(session)):
            return 0, []
        found = []
        for table in (self.db.runs, self.db.hot):
            for key, value in with_prefix(self.txn, table, entry.number.to_bytes(4), run_key(entry.number, first)):
                until = int.from_bytes(key[4:])
                try:
                    since, data = _decode_run(value)
                except ValueError:  # damaged, so its records count as missing
                    continue
                if since > last:
                    break
                found.append(Run(since, until, table is self.db.runs, self._fetch(data)))
        return entry.key, sorted(found, key=lambda run: run.first)

    def put_run(self, session: str, run: Run) -> None:
        key = run_key(self._own(session).number, run.last)
        if run.packed:
            self.txn.put(key, _encode((run.first, self._stash(run.data))), db=self.db.runs)
        else:
            self.txn.put(key, _encode((run.first, run.data)), db=self.db.hot)

    def delete_runs(self, session: str, first: int, last: int) -> None:
        number = self._own(session).number
        low, high = run_key(number, first), run_key(number, last + 1)
        self._delete(self.db.hot, low, high)
        for value in self._delete(self.db.runs, low, high, values=True):
            self._free(value, lambda stored: _decode_run(stored)[1])

    def first_hot(self, session: str) -> int:
        entry = self.entry(session)
        for _, value in with_prefix(self.txn, self.db.hot, entry.number.to_bytes(4)) if entry else ():
            return _decode_run(value)[0]
        return 0

    def hot_sessions(self) -> list[str]:
        cursor, found, number = self.txn.cursor(db=self.db.hot), [], 0
        while cursor.set_range(run_key(number + 1, 0)):
            number = int.from_bytes(cursor.key()[:4])
            found.append(self.txn.get(number.to_bytes(4), db=self.db.names).decode())
        return found

    def _cell_key(self, session: str, name: bytes) -> bytes:
        return self._own(session).number.to_bytes(4) + name

    def cells(self, session: str, low: bytes, high: bytes, limit: int) -> tuple[int, list[tuple[bytes, bytes]]]:
        if not (entry := self.entry(session)):
            return 0, []
        own = entry.number.to_bytes(4)
        found = takewhile(lambda item: item[0] < own + high, with_prefix(self.txn, self.db.cells, own, own + low))
        return entry.key, [(key[4:], self._cell_value(value)) for key, value in islice(found, limit)]

    def _cell_value(self, stored: bytes) -> bytes:
        try:
            return self._fetch(_decode_cell(stored))
        except ValueError:  # damaged, as decrypting it will show
            return b""

    def put_cell(self, session: str, name: bytes, value: bytes) -> None:
        if old := self.txn.replace(self._cell_key(session, name), _encode(self._stash(value)), db=self.db.cells):
            self._free(old, _decode_cell)

    def delete_cells(self, session: str, low: bytes, high: bytes) -> None:
        keys = self._cell_key(session, low), self._cell_key(session, high)
        for value in self._delete(self.db.cells, *keys, values=True):
            self._free(value, _decode_cell)

    def messages(self, session: str) -> tuple[int, list[tuple[int, bytes]]]:
        found = [
            (int.from_bytes(key[-8:]), value) for key, value in with_prefix(self.txn, self.db.inbox, scoped(session))
        ]
        return self.key(session, make=False) if found else 0, found

    def put_message(self, session: str, number: int | None, message: bytes | None) -> None:
        key = scoped(session, (self._count(b"messages") if number is None else number).to_bytes(8))
        if message is None:
            self.txn.delete(key, db=self.db.inbox)
        else:
            self.txn.put(key, message, db=self.db.inbox)

    def index_labels(self, session: str, hashes: Sequence[bytes]) -> None:
        entry = self._own(session)
        for hash in entry.labels:
            self.txn.delete(hash + session.encode(), db=self.db.labels)
        for hash in hashes:
            self.txn.put(hash + session.encode(), b"", db=self.db.labels)
        entry.labels = hashes
        self._save(session)

    def labelled(self, hash: bytes) -> list[str]:
        return [key.removeprefix(hash).decode() for key, _ in with_prefix(self.txn, self.db.labels, hash)]

    def _stash(self, value: bytes) -> Stashed:
        if len(value) <= _CHUNK_BYTES:
            return value
        cursor = self.txn.cursor(db=self.db.chunks)
        first = int.from_bytes(cursor.key()) + 1 if cursor.last() else 1
        room = _CHUNK_BYTES - _NODE_BYTES - len(cursor.value())  # beside the short chunk that the last value ended in
        cuts = [0, *range(room if room > 0 else _CHUNK_BYTES, len(value), _CHUNK_BYTES), len(value)]
        chunks = [(n.to_bytes(_SERIAL_BYTES), value[at:end]) for n, (at, end) in enumerate(pairwise(cuts), first)]
        cursor.putmulti(chunks, append=True)
        return first, len(chunks)

    def _fetch(self, stashed: Stashed) -> bytes:
        if isinstance(stashed, bytes):
            return stashed
        cursor = self.txn.cursor(db=self.db.chunks)
        found = cursor.set_key(stashed[0].to_bytes(_SERIAL_BYTES))
        return b"".join(islice(cursor.iternext(keys=False), stashed[1])) if found else b""

    def _free(self, stored: bytes, decode: Callable[[bytes], Stashed]) -> None:
        try:
            stashed = decode(stored)
        except ValueError:  # damaged, so its chunks cannot be found
            return
        if isinstance(stashed, tuple):
            first, count = stashed
            self._delete(self.db.chunks, first.to_bytes(_SERIAL_BYTES), (first + count).to_bytes(_SERIAL_BYTES))

    def _delete(self, table: Any, low: bytes, high: bytes, *, values: bool = False) -> list[bytes]:
        """Gives what was deleted, if asked for the `values`."""
        cursor, deleted = self.txn.cursor(db=table), []
        if cursor.set_range(low):
            while b"" < cursor.key() < high:
                if values:
                    deleted.append(cursor.value())
                cursor.delete()
        return deleted


def _indexed(head: Head) -> tuple[object, ...]:
    return head.status, head.since, head.deleted_by, head.wake_at, head.family


def _change_from(stored: bytes) -> tuple[int, int, int]:
    try:
        return _decode_change(stored)
    except ValueError as error:
        raise StoreError(f"an entry of the store's feed is damaged: {error}") from None


def entry_from(key: bytes, stored: bytes) -> Entry:
    try:
        return _decode_entry(stored)
    except ValueError as error:
        raise StoreError(f"the head of session {key.decode(errors='replace')} is damaged: {error}") from None


def scoped(name: str, suffix: bytes = b"") -> bytes:
    return name.encode() + b"\0" + suffix


def timed(time: float, session: str) -> bytes:
    """Doubles from zero up sort as their bytes do."""
    return struct.pack(">d", max(0.0, time)) + session.encode()


def with_prefix(txn: Any, table: Any, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
    cursor = txn.cursor(db=table)
    found = cursor.set_range(start or prefix) if start or prefix else cursor.first()
    return takewhile(lambda item: item[0].startswith(prefix), cursor if found else ())
