"""A backend that holds everything in memory, for simulations. It has no thread, no clock and no randomness."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from turnlog.store.backend import SUBAGENT_MARK, Append, Backend, Change, Head, Put, Removal, Row, refuse_deleted
from turnlog.store.errors import StoreError


@dataclass
class _Session:
    head: Head | None = None
    rows: dict[int, Row] = field(default_factory=dict)
    blobs: dict[bytes, bytes] = field(default_factory=dict)
    snapshot: bytes | None = None
    inbox: dict[int, bytes] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    records: dict[str, bytes] = field(default_factory=dict)


@dataclass
class _Data:
    sessions: dict[str, _Session] = field(default_factory=dict)  # the store's own records are under ""
    feed: list[Change] = field(default_factory=list)
    counters: Counter[str] = field(default_factory=Counter)
    messages: int = 0
    positions: int = 0


class MemoryBackend(Backend):
    """For one thread. `MemoryBackend(other)` is a second connection to the same store, as another process has."""

    location = "memory"

    def __init__(self, other: "MemoryBackend | None" = None) -> None:
        self._data: _Data = other._data if other else _Data()
        self._owners: dict[str, MemoryBackend] = other._owners if other else {}

    def _of(self, session: str) -> _Session:
        return self._data.sessions.get(session) or self._data.sessions.setdefault(session, _Session())

    def head(self, session: str) -> Head | None:
        return self._of(session).head

    def heads(self, prefix: str = "") -> Iterator[Head]:
        return filter(None, map(self.head, sorted(id for id in self._data.sessions if id.startswith(prefix))))

    def roots(self, status: str, before: tuple[float, str] | None, limit: int) -> list[Head]:
        live = (h for h in self.heads() if h.status == status and not h.deleted_by and SUBAGENT_MARK not in h.session)
        found = [head for head in live if not before or (head.since, head.session) < before]
        return sorted(found, key=lambda head: (head.since, head.session), reverse=True)[:limit]

    def family(self, name: str) -> list[Head]:
        return [head for head in self.heads() if head.family == name]

    def due(self, now: float, after: tuple[float, str] | None = None, limit: int = 1000) -> list[Head]:
        found = [h for h in self.heads() if 0 < h.wake_at <= now and (not after or (h.wake_at, h.session) > after)]
        return sorted(found, key=lambda head: head.wake_at)[:limit]

    def labels(self, session: str) -> dict[str, str]:
        return dict(self._of(session).labels)

    def labelled(self, name: str, value: str) -> list[str]:
        return [head.session for head in self.heads() if self._of(head.session).labels.get(name) == value]

    def changes(self, position: int, limit: int) -> list[Change]:
        return [change for change in self._data.feed if change.position >= position][:limit]

    def last_change(self) -> Change | None:
        return self._data.feed[-1] if self._data.feed else None

    def get(self, name: str, session: str = "") -> bytes | None:
        return self._of(session).records.get(name)

    def items(self, prefix: str, session: str = "", after: str = "", limit: int = 1 << 30) -> list[tuple[str, bytes]]:
        found = sorted(self._of(session).records.items())
        return [(name, value) for name, value in found if name.startswith(prefix) and name > after][:limit]

    def update(self, puts: Sequence[Put]) -> bool:
        for put in puts:
            refuse_deleted(self.head(put.session))
        if any(self.get(put.name, put.session) != put.expected for put in puts):
            return False
        for put in puts:
            if put.value is None:
                self._of(put.session).records.pop(put.name, None)
            else:
                self._of(put.session).records[put.name] = put.value
        return True

    def counters(self, prefix: str) -> dict[str, int]:
        return {name: total for name, total in self._data.counters.items() if name.startswith(prefix)}

    def blind(self, text: str) -> str:
        return sha256(text.encode()).hexdigest()[:32]

    def envelopes(self, session: str, first: int, last: int) -> list[bytes]:
        return [row.envelope for row in self.rows(session, range(first, last + 1))]

    def rows(self, session: str, seqs: Sequence[int]) -> list[Row]:
        return list(filter(None, map(self._of(session).rows.get, seqs)))

    def blob(self, session: str, digest: bytes) -> bytes | None:
        return self._of(session).blobs.get(digest)

    def snapshot(self, session: str) -> bytes | None:
        return self._of(session).snapshot

    def append(self, appends: Sequence[Append]) -> list[bool]:
        return [self._append(append) for append in appends]

    def _append(self, append: Append, *, insert: bool = False) -> bool:
        session = append.head.session
        own = self._of(session)
        if own.head and own.head.deleted_by:
            if not insert or append.after is not None:
                return False
            own = self._data.sessions[session] = _Session()
            self._data.feed = [change for change in self._data.feed if change.session != session]
        elif (own.head and own.head.hash) != append.after:
            return False
        own.head, own.snapshot = append.head, append.snapshot or own.snapshot
        own.labels = own.labels if append.labels is None else dict(append.labels)
        own.rows.update((row.seq, row) for row in append.rows)
        own.blobs.update(append.blobs)
        for number in append.consumed:
            own.inbox.pop(number, None)
        for name, amount in append.counts:
            self._data.counters[name] += amount
        if append.rows:
            self._add_change(session, append.rows[0].seq, append.rows[-1].seq)
        return True

    def _add_change(self, session: str, first: int, last: int) -> None:
        self._data.positions += 1
        self._data.feed.append(Change(self._data.positions, session, first, last))

    def insert(self, appends: Iterable[Append]) -> bool:
        return self._all_or_none(lambda: all(self._append(append, insert=True) for append in appends))

    def erase(self, removals: Sequence[Removal], appends: Sequence[Append] = ()) -> bool:
        return self._all_or_none(lambda: all(map(self._remove, removals)) and all(map(self._append, appends)))

    def _all_or_none(self, change: Callable[[], bool]) -> bool:
        before, done = deepcopy(vars(self._data)), False
        try:
            return (done := change())
        finally:
            if not done:
                vars(self._data).update(before)

    def _remove(self, removal: Removal) -> bool:
        head, own = removal.head, self._of(removal.head.session)
        if not own.head or own.head.hash != head.hash:
            return False
        if head.deleted_by and not own.head.deleted_by:
            self._add_change(head.session, head.seq + 1, head.seq)
        kept = (row for row in own.rows.values() if row.seq <= removal.upto)
        own.rows = {row.seq: Row(row.seq, row.envelope, None) if row.seq in removal.contents else row for row in kept}
        own.blobs = {digest: blob for digest, blob in own.blobs.items() if digest in removal.blobs_kept}
        own.head, own.snapshot = head, None
        own.inbox.update(removal.messages)
        own.labels = own.labels if removal.labels is None else dict(removal.labels)
        if head.deleted_by:
            own.inbox, own.labels, own.records = {}, {}, own.records if removal.upto else {}
        return True

    def finish_erasures(self) -> None:
        """What has been removed from memory leaves nothing behind."""

    def back_up(self, target: Path, amend: Callable[[Backend], None] = lambda _: None) -> None:
        raise StoreError("a store in memory cannot be backed up: export its sessions")

    def post(self, session: str, message: bytes) -> None:
        refuse_deleted(self.head(session))
        self._data.messages += 1
        self._of(session).inbox[self._data.messages] = message

    def inbox(self, session: str) -> list[tuple[int, bytes]]:
        return list(self._of(session).inbox.items())

    def sessions_with_inbox(self) -> list[str]:
        return sorted(session for session, own in self._data.sessions.items() if own.inbox)

    def acquire(self, root: str) -> bool:
        return root not in self._owners and self._owners.setdefault(root, self) is self

    def release(self, root: str) -> None:
        if self._owners.get(root) is self:
            del self._owners[root]

    def close(self) -> None:
        for root in list(self._owners):
            self.release(root)
