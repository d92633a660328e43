"""What the store keeps of each checkpoint, and the two Merkle trees that are made of that.

    checkpoint ─► tree of statements, one for each checkpoint so far        it only grows
                    last statement ─► tree of sessions, one leaf for each   it is made anew each time

The first tree proves that a later checkpoint extends an earlier one. The second has only each session's newest head, so
an export cannot pass off an older one. None of this is trusted until it has been checked against a signed root.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256

import msgspec

from turnlog.audit import holds
from turnlog.audit.anchors import Anchor
from turnlog.audit.checkpoints import merkle
from turnlog.audit.checkpoints.notes import Checkpoint, CheckpointFailed
from turnlog.store import Log, Put
from turnlog.store.log import root_of

LEAVES_MIN = 256  # the tree of sessions is padded to a power of two, so that a proof does not tell their number
_PAGE_RECORDS = 64


class Statement(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A leaf of the signed tree, as JSON. Proofs show it to outsiders."""

    at: float
    size: int  # of the tree of sessions
    root: bytes
    changes: bytes  # the SHA-256 of the stored `Changes`


class SessionLeaf(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A leaf of the tree of sessions, as JSON."""

    salt: bytes
    heads: list[Anchor]  # of a session and its subagents


class Changes(msgspec.Struct, frozen=True):
    """What one checkpoint adds. It never leaves the store."""

    secret: bytes  # the leaves' salts are derived from it
    heads: list[Anchor]  # those that differ from the checkpoint before
    holds: int  # the number of entries in the ledger of holds
    holds_hash: bytes


class Ledger:
    """The checkpoints that the store has under one name."""

    def __init__(self, log: Log, origin: str) -> None:
        self._log, self._prefix = log, f"checkpoints/{sha256(origin.encode()).hexdigest()[:32]}/"

    def latest_note(self) -> bytes | None:
        return self._log.backend.get(f"{self._prefix}note")

    def statements(self, checkpoint: Checkpoint) -> list[bytes]:
        """Gives the leaves of the checkpoint's tree, once they have been found to lead to its root."""
        found = [value for _, value in self._log.backend.items(f"{self._prefix}statements/", limit=checkpoint.size)]
        if len(found) < checkpoint.size:
            raise CheckpointFailed(
                f"this is checkpoint {checkpoint.size} of {checkpoint.origin:.200}, and the store has "
                f"{f'only {len(found)}' if found else 'none'}: it has been rolled back, or is another store"
            )
        if merkle.root(list(map(merkle.leaf_hash, found))) != checkpoint.root:
            raise CheckpointFailed(
                f"the store has another checkpoint {checkpoint.size} of {checkpoint.origin:.200}: "
                "it has been rolled back or rewritten since, or is another store"
            )
        return found

    def changes(self, statements: list[bytes]) -> Iterator[Changes]:
        """Gives what each of these statements added, oldest first."""
        stored = self._stored_changes()
        for number, statement in enumerate(statements, 1):
            value = next(stored, b"")
            if sha256(value).digest() != msgspec.json.decode(statement, type=Statement).changes:
                raise CheckpointFailed(f"the heads that the store kept for checkpoint {number} are missing or changed")
            yield msgspec.msgpack.decode(value, type=Changes)

    def _stored_changes(self) -> Iterator[bytes]:
        after = ""
        while page := self._log.backend.items(f"{self._prefix}changes/", after=after, limit=_PAGE_RECORDS):
            yield from (value for _, value in page)
            after = page[-1][0]

    def newest_heads(self, statements: list[bytes]) -> tuple[dict[str, Anchor], Changes | None]:
        """Gives each session's head as of the last statement, and what that statement added."""
        heads, last = dict[str, Anchor](), None
        for last in self.changes(statements):
            heads |= {head.session: head for head in last.heads}
        return heads, last

    def add(self, checkpoint: Checkpoint, statement: bytes, changes: bytes, after: bytes | None) -> bool:
        """Stores a checkpoint, unless the latest note is no longer `after`."""
        return self._log.backend.update(
            [
                Put(f"{self._prefix}note", checkpoint.note.encode(), after),
                Put(f"{self._prefix}statements/{checkpoint.size:012}", statement),
                Put(f"{self._prefix}changes/{checkpoint.size:012}", changes),
            ]
        )


def session_leaves(heads: Iterable[Anchor], secret: bytes) -> dict[str, bytes]:
    """Makes a leaf for each root session. Its salt keeps its hash, which others' proofs show, from saying anything."""
    trees: dict[str, list[Anchor]] = defaultdict(list)
    for head in sorted(heads, key=lambda head: head.session):
        trees[root_of(head.session)].append(head)
    return {root: msgspec.json.encode(SessionLeaf(_salt(secret, root), tree)) for root, tree in trees.items()}


def session_tree(leaves: dict[str, bytes], secret: bytes) -> list[bytes]:
    """Pads the leaves, and orders them by hash, so that a leaf's place says nothing either."""
    size = max(LEAVES_MIN, 1 << (len(leaves) - 1).bit_length())
    padding = (_salt(secret, f"/{number}") for number in range(size - len(leaves)))
    return sorted(map(merkle.leaf_hash, (*leaves.values(), *padding)))


def holds_hash(log: Log, upto: int) -> bytes:
    return sha256(b"".join(holds.stored_entries(log, upto))).digest()


def check_holds(log: Log, changes: Changes) -> None:
    if holds.count(log) < changes.holds or holds_hash(log, changes.holds) != changes.holds_hash:
        raise CheckpointFailed("the ledger of legal holds has lost or changed an entry since the checkpoint")


def vouched_heads(log: Log, checkpoint: Checkpoint) -> list[Anchor]:
    """Gives every head in this checkpoint and those before it. Raises unless the store has them and the holds."""
    ledger, heads = Ledger(log, checkpoint.origin), list[Anchor]()
    for changes in ledger.changes(ledger.statements(checkpoint)):
        heads += changes.heads
    check_holds(log, changes)
    return heads


def _salt(secret: bytes, name: str) -> bytes:
    return sha256(secret + name.encode()).digest()[:16]
