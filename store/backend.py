"""What a database must do to hold the log. It deals in bytes; `Log` gives them meaning."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from turnlog.store.errors import StoreError, UnknownSession

FORMAT = 2
SUBAGENT_MARK = "~"  # a subagent's id is its parent's, this, and the number of the call that made it
NAME_BYTES_MAX = 300  # of a record or a counter
KEPT = "kept/"  # begins the names of the records in which a session keeps values of its environment
Progress = Callable[[str, int, int], None]  # what is being done, how much of it has been, and of how much (0: unknown)


class Head(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A session's newest record and enough about it to list it. It holds no content, and is stored unsealed."""

    session: str
    seq: int
    hash: bytes
    family: str  # the session that all its forks descend from
    created_at: float
    updated_at: float
    status: str = "idle"
    parked_for: str = ""
    wake_at: float = 0.0
    turns: int = 0
    cost_usd: float | None = None
    folder: str = ""
    fork_of: str = ""
    fork_seq: int = 0  # events up to this one are the parent's
    writer: str = ""
    deleted_by: str = ""
    since: float = 0.0  # when its status or its turn last changed
    questions: int = 0  # approvals that wait for an answer
    untrusted: bool = False  # it was imported or restored, and may be read but not run
    imported_seq: int = 0  # events up to this one were logged in another store


class Row(msgspec.Struct, frozen=True, gc=False):
    seq: int
    envelope: bytes
    content: bytes | None
    checked: bool = False  # reading it computed the envelope's digest from this content, so the two agree


class Append(msgspec.Struct, frozen=True, gc=False):
    """All of this is stored, or none."""

    after: bytes | None  # the hash that the session must end in; None if it must not exist
    head: Head
    rows: Sequence[Row]
    blobs: Sequence[tuple[bytes, bytes]] = ()  # by digest; each is stored once in the session
    consumed: Sequence[int] = ()  # messages to take out of the inbox
    snapshot: bytes | None = None
    labels: Mapping[str, str] | None = None  # in place of those that the session has
    counts: Sequence[tuple[str, int]] = ()  # amounts to add to the store's counters


class Removal(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What one session loses. Its snapshot goes too."""

    head: Head  # in place of the stored one, which must end in the same hash. A tombstone loses its inbox and labels
    upto: int  # records after this one go
    contents: Sequence[int] = ()  # these records keep only their envelopes
    blobs_kept: frozenset[bytes] = frozenset()  # its other blobs go
    messages: Sequence[tuple[int, bytes]] = ()  # in place of the messages with these numbers
    labels: Mapping[str, str] | None = None  # in place of those that it has


class Put(msgspec.Struct, frozen=True, gc=False):
    """A change to a named record, which is made only if the record now holds `expected`."""

    name: str  # stored unsealed: put any personal text through `Backend.blind` first
    value: bytes | None  # None removes the record
    expected: bytes | None = None  # None: it must not exist
    session: str = ""  # the record belongs to this session, and is deleted with it; by default, to the store


class Change(msgspec.Struct, frozen=True, gc=False):
    """An entry of the feed: a session gained records `first` to `last`, or was deleted if that range is empty.

    The newest entry may still grow, by its `last`.
    """

    position: int
    session: str
    first: int
    last: int


class Backend(ABC):
    """Safe to call from any thread. Each call is one transaction, and a write returns only once it is synced."""

    location: str  # to show to people, so without a password
    credentials: Sequence[str] = ()  # what opens the database: masked in content, and kept from child processes
    credential_variables: Sequence[str] = ()  # kept from child processes, however short their values
    folder: str | None = None  # where its files are, if on this machine
    key_file: str | None = None  # of its master key

    @abstractmethod
    def head(self, session: str) -> Head | None: ...

    @abstractmethod
    def heads(self, prefix: str = "") -> Iterator[Head]:
        """In the order of their ids, deleted ones included."""

    @abstractmethod
    def roots(self, status: str, before: tuple[float, str] | None, limit: int) -> list[Head]:
        """Sessions with this status, but no subagents or deleted ones: by (since, session), down from `before`."""

    def all_roots(self, status: str, before: tuple[float, str] | None = None) -> Iterator[Head]:
        """Gives what `roots` does, with no limit, reading a page at a time."""
        while heads := self.roots(status, before, 256):
            yield from heads
            before = heads[-1].since, heads[-1].session

    @abstractmethod
    def family(self, name: str) -> list[Head]:
        """The heads whose `family` this is, deleted ones included, in the order of their ids."""

    @abstractmethod
    def due(self, now: float, after: tuple[float, str] | None = None, limit: int = 1000) -> list[Head]:
        """Heads with 0 < `wake_at` <= `now`, subagents included: by (wake_at, session), up from `after`."""

    @abstractmethod
    def labels(self, session: str) -> dict[str, str]: ...

    @abstractmethod
    def labelled(self, name: str, value: str) -> list[str]:
        """The ids of the sessions that have this label, in order."""

    @abstractmethod
    def changes(self, position: int, limit: int) -> list[Change]:
        """The feed from this position on, inclusive. Positions start at 1, and can have gaps."""

    @abstractmethod
    def last_change(self) -> Change | None: ...

    @abstractmethod
    def get(self, name: str, session: str = "") -> bytes | None:
        """A named record of the store, or of a session."""

    @abstractmethod
    def items(self, prefix: str, session: str = "", after: str = "", limit: int = 1 << 30) -> list[tuple[str, bytes]]:
        """The named records that begin with `prefix` and come after `after`, in order."""

    @abstractmethod
    def update(self, puts: Sequence[Put]) -> bool:
        """All of them, or none if a record is not as expected. Raises `UnknownSession` for a deleted session."""

    def transient(self, session: str) -> str:
        """Gives the id under which a session keeps secrets for a short time. They go when it is deleted.

        If that is not the session's own id, it has its own key, which is retired when its last record is removed.
        """
        return session

    @abstractmethod
    def counters(self, prefix: str) -> dict[str, int]:
        """The sums of `Append.counts` whose names begin with `prefix`. No erasure changes them."""

    @abstractmethod
    def blind(self, text: str) -> str:
        """A keyed hash of `text`, in hex, that is the same for every user of this store and its backups."""

    @abstractmethod
    def envelopes(self, session: str, first: int, last: int) -> list[bytes]:
        """The session's own records in this range, in order."""

    @abstractmethod
    def rows(self, session: str, seqs: Sequence[int]) -> list[Row]:
        """Those of these records that exist."""

    @abstractmethod
    def blob(self, session: str, digest: bytes) -> bytes | None: ...

    @abstractmethod
    def snapshot(self, session: str) -> bytes | None: ...

    @abstractmethod
    def append(self, appends: Sequence[Append]) -> list[bool]:
        """One commit for them all. False for each whose session has moved on, or is no longer ours."""

    @abstractmethod
    def insert(self, appends: Iterable[Append]) -> bool:
        """All of them or none, read one at a time. Here a deleted session counts as one that does not exist."""

    @abstractmethod
    def erase(self, removals: Sequence[Removal], appends: Sequence[Append] = ()) -> bool:
        """The removals and then the appends, or nothing at all if any of their sessions has moved on."""

    @abstractmethod
    def finish_erasures(self) -> None:
        """Destroy the keys that erasures have retired, so that no leftover bytes can be read."""

    @abstractmethod
    def back_up(self, target: Path, amend: Callable[["Backend"], None] = lambda _: None) -> None:
        """Copy everything, as of one moment, into an empty folder. `amend` gets the copy before it can be opened."""

    @abstractmethod
    def post(self, session: str, message: bytes) -> None:
        """Raises `UnknownSession` if it has been deleted."""

    @abstractmethod
    def inbox(self, session: str) -> list[tuple[int, bytes]]:
        """Numbered messages, oldest first."""

    @abstractmethod
    def sessions_with_inbox(self) -> list[str]: ...

    @abstractmethod
    def acquire(self, root: str) -> bool:
        """Own a session and its subagents, until `release` or death. False if someone else does.

        A name with a slash is no session's, and is only a lock.
        """

    @abstractmethod
    def release(self, root: str) -> None: ...

    def last_writer_may_live(self, head: Head) -> bool:
        """Whether the previous owner could still be acting, although it can no longer append."""
        return False

    @abstractmethod
    def close(self) -> None: ...


def check_name(name: str) -> bytes:
    """The name of a record or a counter, as stored."""
    if not 0 < len(encoded := name.encode()) <= NAME_BYTES_MAX or "\0" in name:
        raise StoreError(f"{name!r:.60} cannot name a record or a counter: use 1 to {NAME_BYTES_MAX} bytes of text")
    return encoded


def refuse_deleted(head: Head | None) -> None:
    if head and head.deleted_by:
        raise UnknownSession(f"session {head.session} was deleted by {head.deleted_by}")
