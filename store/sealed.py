"""What the durable backends share: all that can be erased is sealed under its session's key.

An erasure writes what is left of the session under a new key and retires the old one, in one transaction. Once the
old key has been destroyed, whatever the database has left in its freed pages cannot be read.
"""

import time
from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Literal, TypeVar

import msgspec

from turnlog.store import runs
from turnlog.store.backend import Append, Backend, Head, Put, Removal, Row, check_name, refuse_deleted
from turnlog.store.errors import Damaged, StoreError
from turnlog.store.keys import Cipher, MasterKey
from turnlog.store.packer import Packer
from turnlog.store.runs import Run
from turnlog.store.tables import BLOB, LABELS, RECORD, SEQ_MAX, SNAPSHOT, STORE, Tables, Write, kind, only

T = TypeVar("T")
Mode = Literal["read", "write", "insert", "erase"]
MESSAGE = b"m"  # the place that a message is sealed for
_CIPHERS_MAX = 4096
_CIPHERS_S = 20.0  # so that memory follows the sessions that are in use, and not all that have been
_RUNS_CACHED = 16
_REWRITE_RECORDS = 4096
_ALL = 1 << 30


class _Abort(Exception):
    """Undoes a transaction."""


class SealedBackend(Backend):
    def __init__(self, master: MasterKey) -> None:
        self.master, self.key_file = master, master.file
        self.credentials = (master.secret.hex(),) if master.secret else ()
        self.credential_variables = ("TURNLOG_KEY_FILE",) if master.secret else ()
        self.packer = Packer(lambda work, write: self.transact(work, "write" if write else "read"), self.cipher)
        self._ciphers: dict[int, Cipher] = {}
        self._ciphers_until = 0.0
        # A reader's pages end inside packed runs, which it would otherwise decompress twice.
        self._packed_rows = lru_cache(_RUNS_CACHED)(_rows)

    @abstractmethod
    def transact(self, work: Callable[[Tables], T], mode: Mode = "read") -> T:
        """In a read, each call of the tables is consistent with itself, though perhaps not with the others."""

    @abstractmethod
    def rekey(self, new: MasterKey) -> None:
        """Wrap every session's key with another master key. It refuses while others have the store open."""

    @abstractmethod
    def compact(self) -> int:
        """Return the database's free space to the system, and give the number of bytes."""

    def cipher(self, tables: Tables, session: str, key: int, wrapped: bytes | None = None) -> Cipher:
        if not (cipher := self._ciphers.get(key)):
            if not (secret := self.master.unwrap(wrapped or tables.wrapped_key(key) or b"")):
                raise _KeyMissing(session, 1, "its key is missing or damaged")
            if len(self._ciphers) >= _CIPHERS_MAX or time.monotonic() >= self._ciphers_until:
                self._ciphers.clear()
                self._ciphers_until = time.monotonic() + _CIPHERS_S
            cipher = self._ciphers[key] = Cipher(secret)
        return cipher

    def _own_cipher(self, tables: Tables, session: str) -> Cipher:
        return self.cipher(tables, session, tables.key(session))

    def _read(self, session: str, fetch: Callable[[Tables], tuple[int, list[T]]]) -> list[tuple[Cipher, T]]:
        tried: list[int] = []

        def read(tables: Tables) -> list[tuple[Cipher, T]]:
            key, found = fetch(tables)
            tried.append(key)
            cipher = self.cipher(tables, session, key) if found else None
            return [(cipher, item) for item in found] if cipher else []

        while True:
            try:
                return self.transact(read)
            except _KeyMissing:  # an erasure may have destroyed it since the data was read
                if not tried or tried[-1] in tried[:-1]:
                    raise

    def head(self, session: str) -> Head | None:
        return self.transact(lambda tables: tables.head(session))

    def envelopes(self, session: str, first: int, last: int) -> list[bytes]:
        return [row.envelope for row in self._rows_between(session, first, last)]

    def rows(self, session: str, seqs: Sequence[int]) -> list[Row]:
        if isinstance(seqs, range) and seqs.step == 1:
            return self._rows_between(session, seqs.start, seqs.stop - 1) if seqs else []
        return [row for near in _clusters(sorted(seqs)) for row in self._rows_near(session, near)]

    def _rows_between(self, session: str, first: int, last: int) -> list[Row]:
        found: list[Row] = []
        for cipher, run in self._read(session, lambda tables: tables.runs(session, first, last)):
            found += self._rows_of(cipher, run)[max(first - run.first, 0) : last - run.first + 1]
        return found

    def _rows_near(self, session: str, seqs: Sequence[int]) -> Iterator[Row]:
        for cipher, run in self._read(session, lambda tables: tables.runs(session, seqs[0], seqs[-1])):
            if wanted := seqs[bisect_left(seqs, run.first) : bisect_right(seqs, run.last)]:
                whole = self._rows_of(cipher, run)
                yield from (whole[seq - run.first] for seq in wanted)

    def _rows_of(self, cipher: Cipher, run: Run) -> list[Row]:
        return self._packed_rows(cipher, run) if run.packed else _rows(cipher, run)

    def blob(self, session: str, digest: bytes) -> bytes | None:
        def name(tables: Tables, key: int) -> bytes:
            return BLOB + self.cipher(tables, session, key).blind(digest)

        tried = 0
        while (key := self._key(session)) and key != tried:  # its name depends on the key, which an erasure changes
            with suppress(_KeyMissing, ValueError):  # the reader reports one that is damaged or missing
                for cipher, (_, value) in self._read(session, lambda t: t.cells(session, *only(name(t, key)), 1)):
                    return cipher.open(value, BLOB)
            tried = key
        return None

    def _key(self, session: str) -> int:
        return self.transact(lambda tables: tables.key(session, make=False))

    def snapshot(self, session: str) -> bytes | None:
        with suppress(StoreError):  # it is only a cache
            return self._cell(session, SNAPSHOT)
        return None

    def labels(self, session: str) -> dict[str, str]:
        return msgspec.json.decode(self._cell(session, LABELS) or b"{}", type=dict[str, str])

    def labelled(self, name: str, value: str) -> list[str]:
        hash = bytes.fromhex(self.blind(_label(name, value)))
        return self.transact(lambda tables: tables.labelled(hash))

    def blind(self, text: str) -> str:
        return self.store_cipher().blind(text.encode()).hex()

    def store_cipher(self) -> Cipher:
        """Returns the cipher for what belongs to the store as a whole. Its key is made on first use."""
        if key := self._key(STORE):
            return self.transact(lambda tables: self.cipher(tables, STORE, key))
        return self.transact(lambda tables: self._own_cipher(tables, STORE), "write")

    def get(self, name: str, session: str = "") -> bytes | None:
        return self._cell(session or STORE, RECORD + check_name(name))

    def items(self, prefix: str, session: str = "", after: str = "", limit: int = _ALL) -> list[tuple[str, bytes]]:
        start = RECORD + prefix.encode()
        found = self._cells(session or STORE, max(start, only(RECORD + after.encode())[1]), start + b"\xff", limit)
        return [(name.removeprefix(RECORD).decode(), value) for name, value in found]

    def _cell(self, session: str, name: bytes) -> bytes | None:
        return next((value for _, value in self._cells(session, *only(name), 1)), None)

    def _cells(self, session: str, low: bytes, high: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        found = self._read(session, lambda tables: tables.cells(session, low, high, limit))
        return [(name, self._open(cipher, session, value, name)) for cipher, (name, value) in found]

    def _open(self, cipher: Cipher, session: str, sealed: bytes, place: bytes) -> bytes:
        try:
            return cipher.open(sealed, place)
        except ValueError:
            owner = "the store" if session == STORE else f"session {session}"
            raise StoreError(f"a value of {owner} in {self.location} is damaged: it cannot be decrypted") from None

    def inbox(self, session: str) -> list[tuple[int, bytes]]:
        found = self._read(session, lambda tables: tables.messages(session))
        return [(number, self._open(cipher, session, message, MESSAGE)) for cipher, (number, message) in found]

    def post(self, session: str, message: bytes) -> None:
        def put(tables: Tables) -> None:
            refuse_deleted(tables.head(session))
            tables.put_message(session, None, self._own_cipher(tables, session).seal(message, MESSAGE))

        self.transact(put, "write")

    def update(self, puts: Sequence[Put]) -> bool:
        def apply(tables: Tables, put: Put) -> bool:
            session, name = put.session or STORE, RECORD + check_name(put.name)
            cipher = self._own_cipher(tables, session)
            tables.lock(session, appends=False)
            refuse_deleted(head := tables.head(session))
            found = (self._open(cipher, session, value, name) for _, value in tables.cells(session, *only(name), 1)[1])
            if next(found, None) != put.expected:
                return False
            if put.value is not None:
                tables.put_cell(session, name, cipher.seal(put.value, name))
                return True
            tables.delete_cells(session, *only(name))
            if put.session and not (head or tables.cells(session, b"", b"\xff", 1)[1] or tables.messages(session)[1]):
                tables.drop(session, head=True)  # it never began, so no deletion would ever take its key
            return True

        ordered = sorted(puts, key=lambda put: put.session)  # one order of locking for everyone
        return self._all_or_none(lambda tables: all(apply(tables, put) for put in ordered), "write")

    def append(self, appends: Sequence[Append]) -> list[bool]:
        stored = self.transact(lambda tables: [self._append(tables, append) for append in appends], "write")
        self.packer.note(appends)
        return stored

    def insert(self, appends: Iterable[Append]) -> bool:
        return self._all_or_none(lambda t: all(self._append(t, one, insert=True) for one in appends), "insert")

    def erase(self, removals: Sequence[Removal], appends: Sequence[Append] = ()) -> bool:
        def change(tables: Tables) -> bool:
            removed = all(self._remove(tables, removal) for removal in removals)
            return removed and all(self._append(tables, append) for append in appends)

        try:
            return self._all_or_none(change, "erase")
        finally:
            self._ciphers.clear()
            self._packed_rows.cache_clear()

    def _all_or_none(self, change: Callable[[Tables], bool], mode: Mode) -> bool:
        def work(tables: Tables) -> bool:
            if not change(tables):
                raise _Abort
            return True

        try:
            return self.transact(work, mode)
        except _Abort:
            return False

    def _append(self, tables: Tables, append: Append, *, insert: bool = False) -> bool:
        session = append.head.session
        stored = tables.head(session)
        if stored and stored.deleted_by:
            if not insert or append.after is not None:
                return False
            tables.drop(session, head=True)
        elif (stored and stored.hash) != append.after:
            return False
        return tables.write(self.seal(tables, append, tables.key(session), packed=insert))

    def seal(self, tables: Tables, append: Append, key: int, *, packed: bool = False) -> Write:
        cipher, hashes = self.cipher(tables, append.head.session, key), None
        cells = [(BLOB + cipher.blind(digest), cipher.seal(blob, BLOB)) for digest, blob in dict(append.blobs).items()]
        if append.snapshot:
            cells.append((SNAPSHOT, cipher.seal(append.snapshot, SNAPSHOT)))
        if append.labels is not None:
            cells.append((LABELS, cipher.seal(msgspec.json.encode(append.labels), LABELS)))
            hashes = self._label_hashes(tables, append.labels)
        for name, _ in append.counts:
            check_name(name)
        return Write(append, key, list(runs.seal(cipher, append.rows, packed=packed)), cells, hashes)

    def _label_hashes(self, tables: Tables, labels: Mapping[str, str]) -> list[bytes]:
        cipher = self._own_cipher(tables, STORE) if labels else None
        return [cipher.blind(_label(*label).encode()) for label in labels.items()] if cipher else []

    def _remove(self, tables: Tables, removal: Removal) -> bool:
        head, session = removal.head, removal.head.session
        key, stored = tables.lock(session), tables.head(session)
        if stored is None or stored.hash != head.hash:
            return False
        if key and (removal.upto or not head.deleted_by):
            old = self.cipher(tables, session, key)
            new = self.cipher(tables, session, tables.replace_key(session))
            _rewrite_records(tables, removal, old, new)
            self._rewrite_rest(tables, removal, old, new)
        else:
            tables.drop(session, head=False)
        tables.put_head(head)
        if head.deleted_by and not stored.deleted_by:
            tables.add_change(session, head.seq + 1, head.seq)
        return True

    def _rewrite_rest(self, tables: Tables, removal: Removal, old: Cipher, new: Cipher) -> None:
        session, deleted = removal.head.session, bool(removal.head.deleted_by)
        renamed = {BLOB + old.blind(digest): BLOB + new.blind(digest) for digest in removal.blobs_kept}
        for name, new_name in renamed.items():  # one at a time, since each can be large
            for _, value in tables.cells(session, *only(name), 1)[1]:
                tables.put_cell(session, new_name, runs.reseal(value, BLOB, old, new))
        low, high = kind(BLOB)
        for name in sorted(renamed.values()):
            tables.delete_cells(session, low, name)
            low = only(name)[1]
        tables.delete_cells(session, low, high)
        tables.delete_cells(session, *only(SNAPSHOT))
        labels = {} if deleted else removal.labels
        for name, value in tables.cells(session, LABELS, kind(RECORD)[1], _ALL)[1]:
            if name != LABELS or labels is None:  # old labels must never be written under the key that survives
                tables.put_cell(session, name, runs.reseal(value, name, old, new))
        if labels is not None:
            tables.put_cell(session, LABELS, new.seal(msgspec.json.encode(labels), LABELS))
            tables.index_labels(session, self._label_hashes(tables, labels))
        replaced = {number: new.seal(message, MESSAGE) for number, message in removal.messages}
        for number, message in tables.messages(session)[1]:
            kept = None if deleted else replaced.get(number) or runs.reseal(message, MESSAGE, old, new)
            tables.put_message(session, number, kept)


class _KeyMissing(Damaged):
    pass


def _rewrite_records(tables: Tables, removal: Removal, old: Cipher, new: Cipher) -> None:
    session, upto, emptied, done = removal.head.session, removal.upto, set(removal.contents), 0
    while done < upto:
        found = tables.runs(session, done + 1, end := min(done + _REWRITE_RECORDS, upto))[1]
        for run in found:
            tables.delete_runs(session, run.last, run.last)
            if run.last <= upto and emptied.isdisjoint(range(run.first, run.last + 1)):
                tables.put_run(session, runs.resealed(run, old, new))
                continue
            kept = (row for row in _rows(old, run) if row.seq <= upto)
            rows = [Row(row.seq, row.envelope, None) if row.seq in emptied else row for row in kept]
            for part in runs.seal(new, rows, packed=run.packed):
                tables.put_run(session, part)
        done = max([end, *(run.last for run in found)])
    tables.delete_runs(session, upto + 1, SEQ_MAX)


def _rows(cipher: Cipher, run: Run) -> list[Row]:
    """Gives empty bytes for what is damaged, so that a reader gets as far as the damage and names its event."""
    try:
        return runs.rows_of(cipher, run)
    except ValueError:
        return [Row(seq, b"", b"") for seq in range(run.first, run.last + 1)]


def _clusters(seqs: Sequence[int]) -> Iterator[Sequence[int]]:
    """Splits ordered numbers wherever a whole run could lie between two."""
    start = 0
    for at in range(1, len(seqs) + 1):
        if at == len(seqs) or seqs[at] - seqs[at - 1] > runs.RECORDS_MAX:
            yield seqs[start:at]
            start = at


def _label(name: str, value: str) -> str:
    return msgspec.json.encode([name, value]).decode()
