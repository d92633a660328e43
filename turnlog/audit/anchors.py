"""Anchors: heads kept outside the store, against which a rewritten chain shows."""

import re
from collections.abc import Iterable

import msgspec

from turnlog.audit.history import tree
from turnlog.events.errors import Refused
from turnlog.store import Log

_LINE = re.compile(r"(\S+)\s+([1-9]\d{0,9})\s+([0-9a-fA-F]{64})(\s.*)?")


class Anchor(msgspec.Struct, frozen=True, order=True):
    session: str
    seq: int
    hash: str

    def __str__(self) -> str:
        return f"{self.session} {self.seq} {self.hash}"


def heads(log: Log, session: str | None = None) -> list[Anchor]:
    """Returns the heads of a session and its subagents, or of all sessions, deleted too. It checks nothing."""
    found = tree(log, session) if session else log.backend.heads()
    return [Anchor(head.session, head.seq, head.hash.hex()) for head in found]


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
