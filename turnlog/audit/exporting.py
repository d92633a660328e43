"""Writing a session, with its subagents, as JSON Lines that can be read by eye and checked alone (docs/format.md)."""

import base64
from collections.abc import Iterator
from typing import Any

import msgspec

from turnlog.audit.anchors import Inclusion
from turnlog.audit.history import History, check_root, tree
from turnlog.audit.progress import Progress, counted, silent
from turnlog.events.chain import Record, decode_envelope, peek, sealed_digest
from turnlog.events.content import SCALARS, Content, Json
from turnlog.store import Damaged, Head, Log, StoreError
from turnlog.store.backend import FORMAT


class Chain(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    session: str
    seq: int
    hash: str


class Header(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    turnlog_export: int
    heads: list[Chain]  # the records of each follow, in this order
    proof: Inclusion | None = None


class Line(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    session: str
    event: Json
    hash: str
    envelope: str
    salt: str = ""
    parts: list[str] = []


class Export:
    """The lines, as bytes. Once they have been read, `unreadable` names the events that this release cannot decode."""

    def __init__(self, log: Log, session: str, checkpoint: str | None, progress: Progress) -> None:
        self.heads = tree(log, session)
        self.proof = None
        if checkpoint is not None:
            from turnlog.audit.checkpoints.proofs import prove_inclusion

            self.proof = prove_inclusion(log, check_root(session, "prove"), checkpoint)
        self.unreadable: dict[str, int] = {}  # the first of each session
        self._log, self._progress = log, progress

    def __iter__(self) -> Iterator[bytes]:
        chains = [Chain(head.session, head.seq, head.hash.hex()) for head in self.heads]
        yield msgspec.json.encode(Header(FORMAT, chains, self.proof)) + b"\n"
        for head in self.heads:
            for line in self._lines(head):
                yield msgspec.json.encode(line) + b"\n"

    def _lines(self, head: Head) -> Iterator[Line]:
        history = History(self._log, head)
        for record in counted(history.reader.records(), self._progress, f"exporting {head.session}", head.seq):
            try:
                event = readable(record)
            except (ValueError, TypeError, IndexError):
                raise Damaged(head.session, record.seq, "its envelope cannot be decoded") from None
            if "at" not in event:
                self.unreadable.setdefault(head.session, record.seq)
            if not record.parts and sealed_digest(record.envelope) and self._erased_meanwhile(history, record.seq):
                raise StoreError(f"session {head.session} was redacted while it was being exported: try again")
            envelope, salt = (base64.b64encode(data).decode() for data in (record.envelope, record.salt))
            yield Line(head.session, event, record.hash.hex(), envelope, salt, [part.decode() for part in record.parts])

    def _erased_meanwhile(self, history: History, seq: int) -> bool:
        return seq not in history.erased and self._log.backend.head(history.head.session) != history.head


def export(log: Log, session: str, *, checkpoint: str | None = None, progress: Progress = silent) -> Export:
    """Exports a session as of now, even while it runs. A fork's export includes what it inherits.

    With the note of a `checkpoint`, the export carries the proof that the session is in it.
    """
    return Export(log, session, checkpoint, progress)


def readable(record: Record) -> Json:
    """Describes the event from this record alone, with only those fields that its release knew."""
    try:
        event = decode_envelope(record.envelope)[2]
    except (msgspec.ValidationError, TypeError):
        _, _, tag, seq = peek(record.envelope)
        return {"type": tag, "seq": seq}

    def spelled(value: Any, stored: Any) -> Any:
        if type(value) in SCALARS:
            return stored
        if isinstance(value, Content):
            if any(type(number) is not int or number < 0 for number in stored) or not 0 < value.seq <= record.seq:
                raise ValueError("it refers to content at a place that cannot be")
            if value.seq != record.seq:
                return {"same_as": [value.seq, value.slot]}
            return msgspec.json.decode(record.parts[value.slot]) if record.parts else None
        if isinstance(value, msgspec.Struct) and isinstance(stored, list):
            names = ("type",) * bool(value.__struct_config__.tag) + value.__struct_fields__
            return {name: spelled(getattr(value, name), item) for name, item in zip(names, stored, strict=False)}
        if isinstance(value, tuple):
            return list(map(spelled, value, stored))
        return stored.hex() if isinstance(stored, bytes) else stored

    described: Json = spelled(event, msgspec.msgpack.decode(record.envelope)[2])
    return described
