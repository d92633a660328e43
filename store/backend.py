"""What a database must do to hold the log. It deals in bytes; `Log` gives them meaning."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

FORMAT = 1


class Head(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A session's newest record and enough about it to list it. It holds no content."""

    session: str
    seq: int
    hash: bytes
    family: str  # the session that all its forks descend from; they share large content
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
    untrusted: bool = False  # it was imported, and may be read but not run


class Row(msgspec.Struct, frozen=True, gc=False):
    seq: int
    envelope: bytes
    content: bytes | None


class Append(msgspec.Struct, frozen=True, gc=False):
    """All of this is stored, or none."""

    after: bytes | None  # the hash that the session must end in; None if it must not exist
    head: Head
    rows: Sequence[Row]
    blobs: Sequence[tuple[bytes, bytes]] = ()  # stored once in the family, and kept while a session claims them
    consumed: Sequence[int] = ()  # messages to take out of the inbox
    snapshot: bytes | None = None


class Removal(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What one session loses. Its snapshot goes too."""

    head: Head  # in place of the stored one, which must end in the same hash. With `deleted_by`, its mail goes
    upto: int  # records after this one go
    contents: Sequence[int] = ()  # these records keep only their envelopes
    blobs_kept: frozenset[bytes] = frozenset()  # it gives up its claim to every other blob
    mail: Sequence[tuple[int, bytes]] = ()  # in place of the messages with these numbers


class Backend(ABC):
    """Safe to call from any thread. Each call is one transaction, and a write returns only once it is synced."""

    location: str  # to show to people, so without a password
    credentials: Sequence[str] = ()  # what opens the database: masked in content, and kept from child processes
    credential_variables: Sequence[str] = ()  # kept from child processes, however short their values
    folder: str | None = None  # where its files are, if on this machine

    @abstractmethod
    def head(self, session: str) -> Head | None: ...

    @abstractmethod
    def heads(self, prefix: str = "") -> Iterator[Head]:
        """In the order of their ids, deleted ones included."""

    @abstractmethod
    def roots(self, status: str, before: tuple[float, str] | None, limit: int) -> list[Head]:
        """Sessions with this status, but no subagents or deleted ones: by (since, session), down from `before`."""

    @abstractmethod
    def envelopes(self, session: str, first: int, last: int) -> list[bytes]:
        """The session's own records in this range, in order."""

    @abstractmethod
    def rows(self, session: str, seqs: Sequence[int]) -> list[Row]:
        """Those of these records that exist."""

    @abstractmethod
    def blob(self, family: str, digest: bytes) -> bytes | None: ...

    @abstractmethod
    def snapshot(self, session: str) -> bytes | None: ...

    @abstractmethod
    def drop_snapshots(self) -> None: ...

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
    def scrub(self) -> None:
        """Clear what has been removed out of the database's own files. Callers take turns at it."""

    @abstractmethod
    def back_up(self, target: Path) -> None:
        """Copy everything, as of one moment, into an empty folder that `open_log` can then open."""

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
