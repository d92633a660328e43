"""What a durable backend must do within one transaction. It sees only heads and sealed bytes.

A key is known by its number. Each read of sealed data also gives the number of the key that it was sealed with,
since an erasure may give the session another at any moment.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import msgspec

from turnlog.store.backend import Append, Head
from turnlog.store.runs import Run

STORE = "/"  # stands for a session where the data is the store's own
SEQ_MAX = (1 << 31) - 1
# A cell is any sealed value of a session but its records and its inbox. Its name begins with its kind.
BLOB, LABELS, RECORD, SNAPSHOT = b"b", b"l", b"r", b"s"


class Write(msgspec.Struct, frozen=True, gc=False):
    """An append, sealed."""

    append: Append
    key: int
    runs: Sequence[Run]
    cells: Sequence[tuple[bytes, bytes]]
    labels: Sequence[bytes] | None  # the hashes to index the session by


class Tables(ABC):
    @abstractmethod
    def head(self, session: str) -> Head | None: ...

    @abstractmethod
    def put_head(self, head: Head) -> None: ...

    @abstractmethod
    def lock(self, session: str, *, appends: bool = True) -> int:
        """Keep other writers from the session, if need be its `appends` too. Gives its key, or 0 if it has none."""

    @abstractmethod
    def key(self, session: str, *, make: bool = True) -> int:
        """The session's key. If it has none, one is made, or without `make` this gives 0."""

    @abstractmethod
    def replace_key(self, session: str) -> int:
        """Give the session a new key, and put on record that the old one is to be destroyed."""

    @abstractmethod
    def wrapped_key(self, key: int) -> bytes | None: ...

    @abstractmethod
    def drop(self, session: str, *, head: bool) -> None:
        """Remove all that the session has, but for its head unless `head`. Its key is to be destroyed."""

    @abstractmethod
    def write(self, write: Write) -> bool:
        """Store an append whose session ends where it expects. False if the session is no longer ours."""

    @abstractmethod
    def add_change(self, session: str, first: int, last: int) -> None:
        """Add an entry to the feed."""

    @abstractmethod
    def runs(self, session: str, first: int, last: int) -> tuple[int, list[Run]]:
        """Those that hold any record in this range, in order."""

    @abstractmethod
    def put_run(self, session: str, run: Run) -> None: ...

    @abstractmethod
    def delete_runs(self, session: str, first: int, last: int) -> None:
        """Those that end in this range."""

    @abstractmethod
    def first_hot(self, session: str) -> int:
        """The first record that is in a hot run, or 0."""

    @abstractmethod
    def hot_sessions(self) -> list[str]: ...

    @abstractmethod
    def cells(self, session: str, low: bytes, high: bytes, limit: int) -> tuple[int, list[tuple[bytes, bytes]]]:
        """Those with `low` <= name < `high`, in order."""

    @abstractmethod
    def put_cell(self, session: str, name: bytes, value: bytes) -> None: ...

    @abstractmethod
    def delete_cells(self, session: str, low: bytes, high: bytes) -> None: ...

    @abstractmethod
    def messages(self, session: str) -> tuple[int, list[tuple[int, bytes]]]: ...

    @abstractmethod
    def put_message(self, session: str, number: int | None, message: bytes | None) -> None:
        """With no number it is a new one, and with no message it is deleted."""

    @abstractmethod
    def index_labels(self, session: str, hashes: Sequence[bytes]) -> None:
        """In place of those that it had."""

    @abstractmethod
    def labelled(self, hash: bytes) -> list[str]: ...


def only(name: bytes) -> tuple[bytes, bytes]:
    """The range that holds this name alone."""
    return name, name + b"\0"


def kind(letter: bytes) -> tuple[bytes, bytes]:
    """The range that holds every cell of one kind."""
    return letter, bytes([letter[0] + 1])
