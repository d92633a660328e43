"""Anchors: heads kept outside the store, against which a rewritten chain shows."""

import os
import re
from collections.abc import Iterable

import msgspec

from turnlog.audit.history import tree
from turnlog.events.errors import Refused
from turnlog.store import Head, Log

File = str | os.PathLike[str]  # of a key. A public key may also be given as its text
_LINE = re.compile(r"(\S+)\s+([1-9]\d{0,9})\s+([0-9a-fA-F]{64})(\s.*)?")


class Anchor(msgspec.Struct, frozen=True, order=True, omit_defaults=True):
    session: str
    seq: int
    hash: str
    deleted_by: str = ""
    deleted_at: float = 0.0

    @classmethod
    def of(cls, head: Head) -> "Anchor":
        return cls(
            head.session, head.seq, head.hash.hex(), head.deleted_by, head.updated_at if head.deleted_by else 0.0
        )

    def __str__(self) -> str:
        return f"{self.session} {self.seq} {self.hash}"


class Inclusion(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The proof, in an export's header, that a signed checkpoint has the session's heads (docs/checkpoints.md)."""

    checkpoint: str
    statement: str  # the last leaf of the checkpoint's tree
    statement_path: list[bytes]
    leaf: str  # of the tree whose root the statement gives
    leaf_index: int
    leaf_path: list[bytes]


def heads(log: Log, session: str | None = None) -> list[Anchor]:
    """Returns the heads of a session and its subagents, or of all sessions, deleted too. It checks nothing."""
    found = tree(log, session) if session else log.backend.heads()
    return list(map(Anchor.of, found))


def parse_anchors(lines: Iterable[str]) -> list[Anchor]:
    """Lines that begin `ID SEQ HASH`, as `verify` prints them. Blank lines and those that begin with # are skipped."""
    anchors = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if found := _LINE.fullmatch(line):
            anchors.append(Anchor(found[1], int(found[2]), found[3].lower()))
        elif line and not line.startswith("#"):
            raise Refused(f"line {number} of the heads is not a session's id, an event's number and a hash")
    if not anchors:
        raise Refused("there are no heads to check against")
    return anchors
