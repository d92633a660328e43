"""The log: sessions as chains of records, on any backend."""

import getpass
import os
import re
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Self

import msgspec

from turnlog.events.admission import admit
from turnlog.events.authors import with_author, without_name
from turnlog.events.chain import GENESIS, AnyEvent, Record
from turnlog.events.content import Content
from turnlog.events.errors import ConfigError, Refused
from turnlog.events.labels import Labels, checked_labels
from turnlog.events.reducer import fold, reduce
from turnlog.events.state import State
from turnlog.events.types import Event, SessionForked
from turnlog.store import feed, packing, snapshots
from turnlog.store.backend import SUBAGENT_MARK as SUBAGENT_MARK
from turnlog.store.backend import Append, Backend, Head, refuse_deleted
from turnlog.store.budgets import BudgetTable
from turnlog.store.errors import Conflict, Damaged, SessionBusy, StoreError, UnknownSession, Unreachable
from turnlog.store.reader import Reader

_SESSION_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:@-]{0,127}(~\d{1,10}){0,16}")


def check_id(session: str) -> str:
    if not isinstance(session, str) or not _SESSION_ID.fullmatch(session):
        raise ConfigError(f"{session!r:.140} is not a session id: use up to 128 letters, digits and _ . : @ -")
    return session


def root_of(session: str) -> str:
    return session.partition(SUBAGENT_MARK)[0]


def os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return f"uid {os.getuid()}"


class Batch(msgspec.Struct, frozen=True, gc=False):
    """One session's part of a commit."""

    previous: Head | None  # for a fork's first batch, its parent's head
    records: Sequence[Record]
    state: State  # after the last record
    consumed: Sequence[int] = ()
    fork: SessionForked | None = None
    labels: Mapping[str, str] | None = None  # in place of those that it is indexed by; at first, the state's
    charges: Sequence[tuple[float, int]] = ()  # times and nanodollars, to count against the budgets of its labels


class Log:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.budgets = BudgetTable(backend)
        self.writer = f"{os_user()}@{socket.gethostname()} (pid {os.getpid()})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.backend.close()

    def head(self, session: str) -> Head:
        head = self.backend.head(check_id(session))
        if head is None:
            raise UnknownSession(f"there is no session {session} in {self.backend.location}")
        refuse_deleted(head)
        return head

    def sessions(self, prefix: str = "", *, labels: Labels | None = None) -> Iterator[Head]:
        """In the order of their ids, subagents included. With `labels`, only those that have them all are read."""
        heads: Iterable[Head]
        if wanted := checked_labels(labels):
            ids = set.intersection(*(set(self.backend.labelled(*label)) for label in wanted.items()))
            heads = filter(None, (self.backend.head(id) for id in sorted(ids) if id.startswith(prefix)))
        else:
            heads = self.backend.heads(prefix)
        return (head for head in heads if not head.deleted_by)

    def roots(self, labels: Labels | None = None) -> Iterator[Head]:
        """Lists sessions as `sessions` does, without subagents."""
        return (head for head in self.sessions(labels=labels) if SUBAGENT_MARK not in head.session)

    def reader(self, session: str) -> Reader:
        return Reader(self.backend, self.head(session))

    def events(self, session: str, after: int = 0, upto: int | None = None, *, content: bool = True) -> Iterator[Event]:
        return self.reader(session).events(after, upto, content=content)

    def state(self, session: str, at: int | None = None, *, content: bool = True) -> State:
        """The fold of the log, up to event `at` if given."""
        return self.fold(self.reader(session), at, content=content)

    def fold(self, reader: Reader, at: int | None = None, *, content: bool = True) -> State:
        state, upto = State(), reader.head.seq if at is None else min(at, reader.head.seq)
        if upto >= snapshots.EVERY_EVENTS and (cached := snapshots.decode(self.backend.snapshot(reader.head.session))):
            record_hash, snapshot = cached
            if snapshot.seq <= upto and reader.hash_at(snapshot.seq) == record_hash:
                state = snapshot
        state = fold(reader.events(state.seq, upto, content=False), state)
        return reader.load(state) if content else state

    def follow(
        self,
        after: str = "",
        *,
        wait: bool = True,
        content: bool = True,
        on_damage: Callable[[Damaged], None] | None = None,
    ) -> Iterator[feed.Followed]:
        """Every session's events after the cursor `after`, each once and in its session's order.

        With `wait` it goes on for ever. A damaged session raises, unless `on_damage` takes the error: then the
        events that cannot be read are left out.
        """
        return feed.follow(self.backend, after, wait, content, on_damage)

    def cursor(self) -> str:
        """The cursor of the newest event, from which `follow` gives only what comes later."""
        return feed.newest(self.backend)

    def commit(self, batches: Sequence[Batch]) -> list[Head | StoreError]:
        """Store them all in one synced transaction. A batch that cannot be stored gets an error, and fails no other."""
        try:
            appends = [self.prepare(batch) for batch in batches]
            stored = self.backend.append(appends)
        except Exception as error:
            if len(batches) > 1 and not isinstance(error, Unreachable):  # halving finds the culprits in few commits
                return self.commit(batches[: len(batches) // 2]) + self.commit(batches[len(batches) // 2 :])
            failure = error if isinstance(error, StoreError) else StoreError(f"the commit failed: {error!r}")
            return [failure] * len(batches)
        return [
            append.head if done else Conflict(f"session {append.head.session} has been written to by another owner")
            for append, done in zip(appends, stored, strict=True)
        ]

    def append(self, batch: Batch) -> Head:
        [head] = self.commit([batch])
        if isinstance(head, StoreError):
            raise head
        return head

    def prepare(self, batch: Batch) -> Append:
        previous, state, fork = batch.previous, batch.state, batch.fork
        continued = None if fork else previous
        blobs: list[tuple[bytes, bytes]] = []
        rows = [packing.pack(record, blobs) for record in batch.records]
        parked = state.turn and state.turn.parked
        # A command in the background counts as running, so that whoever resumes after a crash reaps it.
        status = "running" if state.processes and state.status == "idle" else state.status
        unmoved = continued and (continued.status, continued.turns) == (status, state.turns)
        head = Head(
            session=state.session,
            seq=state.seq,
            hash=batch.records[-1].hash if batch.records else continued.hash if continued else GENESIS,
            family=previous.family if previous else state.session,
            created_at=continued.created_at if continued else fork.at if fork else state.at,
            updated_at=state.at,
            status=status,
            parked_for=parked.reason if parked else "",
            wake_at=(state.status != "running" and state.deadline) or 0.0,
            turns=state.turns,
            cost_usd=state.cost_usd,
            folder=state.logged_config.folder if state.logged_config else "",
            fork_of=fork.parent if fork else continued.fork_of if continued else "",
            fork_seq=fork.parent_seq if fork else continued.fork_seq if continued else 0,
            writer=self.writer,
            since=continued.since if continued and unmoved else state.at,
            questions=len(state.pending),
            untrusted=bool(previous and previous.untrusted),
            imported_seq=continued.imported_seq if continued else 0,
        )
        due = state.seq // snapshots.EVERY_EVENTS > (continued.seq if continued else 0) // snapshots.EVERY_EVENTS
        snapshot = snapshots.encode(state, head.hash) if due else None
        after = continued.hash if continued else None
        labels = batch.labels if continued or batch.labels is not None else state.labels or None
        counts = self.budgets.counts(state.labels, batch.charges) if batch.charges else ()
        return Append(after, head, rows, blobs, batch.consumed, snapshot, labels, counts)

    def acquire(self, session: str) -> None:
        root = root_of(session)
        if not self.backend.acquire(root):
            head = self.backend.head(root)
            raise SessionBusy(session, head.writer if head else "")

    def release(self, session: str) -> None:
        self.backend.release(root_of(session))

    @contextmanager
    def owning(self, session: str) -> Iterator[None]:
        self.acquire(session)
        try:
            yield
        finally:
            self.release(session)

    def inherited(self, name: str, session: str) -> bytes | None:
        """Returns a named record of the session, or else of the nearest one that it was forked from."""
        while session:
            if (stored := self.backend.get(name, session)) is not None:
                return stored
            head = self.backend.head(session)
            session = head.fork_of if head else ""
        return None

    def post(self, session: str, event: Event) -> None:
        """Leave an event for the session's owner, or for whoever opens it next."""
        self.backend.post(session, encode_message(event))

    def inbox(self, session: str) -> list[tuple[int, Event]]:
        return [(number, decode_message(message)) for number, message in self.backend.inbox(session)]

    def with_inbox(self, session: str, *, content: bool = True) -> State:
        """The state as it will be once the inbox has been taken in, before anything is decided."""
        while True:
            waiting = dict(self.inbox(check_id(session)))  # first, or one that is being taken is in neither
            state = self.state(session, content=content)
            if not waiting or waiting.keys() <= dict(self.backend.inbox(session)).keys():  # or in both
                break
        for event in waiting.values():
            with suppress(Refused):
                if admitted := admit(state, event):
                    state = reduce(state, msgspec.structs.replace(admitted, seq=state.seq + 1))
        return state


def encode_message(event: Event) -> bytes:
    """An event for the inbox, with its content in place."""
    return msgspec.msgpack.encode(without_name(with_author(event)), enc_hook=lambda content: content.data)


decode_message: Callable[[bytes], Event] = msgspec.msgpack.Decoder(
    AnyEvent, dec_hook=lambda _, data: Content.encoded(data)
).decode
