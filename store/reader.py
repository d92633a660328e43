"""Reading one session as of one head, with every hash checked: the database checks none."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import islice
from typing import TypeVar

import msgspec

from turnlog.events.chain import GENESIS, AnyEvent, Envelope, Record, decode_envelope, peek, sealed_digest
from turnlog.events.content import Content, contents_of, map_content, map_contents
from turnlog.events.types import EVENT_TYPES, Event
from turnlog.store import packing
from turnlog.store.backend import Backend, Head, Row
from turnlog.store.errors import Damaged, UnknownEvent

T = TypeVar("T")
_PAGE_RECORDS = 1024
_CONTENT_PAGE_RECORDS = 256


class Reader:
    def __init__(self, backend: Backend, head: Head) -> None:
        self.head = head
        self._backend = backend
        self._parts: dict[int, list[packing.Part] | Damaged | None] = {}
        # A fork's early records belong to its ancestors: (session, first, last), oldest first.
        self.spans: list[tuple[str, int, int]] = []
        link: Head | None = head
        last = head.seq
        while link:
            if link.fork_seq < last:
                self.spans.insert(0, (link.session, link.fork_seq + 1, last))
            last = min(last, link.fork_seq)
            link = backend.head(link.fork_of) if link.fork_of else None

    def envelopes(self, after: int = 0, upto: int | None = None) -> Iterator[bytes]:
        """As stored, unchecked."""
        for session, seqs in self._pages(after, self.head.seq if upto is None else upto, _PAGE_RECORDS):
            yield from self._backend.envelopes(session, seqs[0], seqs[-1])

    def _pages(self, after: int, upto: int, size: int) -> Iterator[tuple[str, range]]:
        for session, first, last in self.spans:
            for start in range(max(first, after + 1), min(last, upto) + 1, size):
                yield session, range(start, min(start + size - 1, last, upto) + 1)

    def hash_at(self, seq: int) -> bytes | None:
        return next((sha256(envelope).digest() for envelope in self.envelopes(seq - 1, seq)), None)

    def events(
        self, after: int = 0, upto: int | None = None, *, content: bool = True,
        restore: Callable[[Event], Event] = lambda event: event,
    ) -> Iterator[Event]:  # fmt: skip
        """Yields each event once the record after it, or the head, has vouched for it.

        An event whose content may have been erased passes through `restore`.
        """
        upto = self.head.seq if upto is None else min(upto, self.head.seq)
        if content:
            return self._with_content(after, upto, restore)
        return self._chained(after, upto, self.envelopes(after, upto + 1), decode_envelope)

    def _chained(
        self, after: int, upto: int, envelopes: Iterable[bytes], decode: Callable[[bytes], Envelope]
    ) -> Iterator[Event]:
        seq, expected = after, GENESIS if after == 0 else None
        held: Event | None = None
        for envelope in envelopes:
            seq += 1
            previous: bytes | None
            event: Event | Damaged
            try:
                previous, _, event = decode(envelope)
                found = event.seq
            except (msgspec.DecodeError, TypeError, UnicodeDecodeError):
                previous, found, event = self._undecodable(envelope, seq, expected)
            if found != seq:
                event = self._damaged(seq, f"it is missing, and event {found} stands in its place")
            elif previous != expected and expected is not None:
                raise self._damaged(max(seq - 1, 1), "its hash is not the one that the next record names")
            if held is not None:
                yield held
            if seq > upto:
                return
            if not isinstance(event, Event):
                raise event
            held, expected = event, sha256(envelope).digest()
        if after < upto and seq < self.head.seq:
            raise self._damaged(seq + 1, "it is missing")
        if held is not None:
            if expected != self.head.hash:
                raise self._damaged(seq, "its hash is not the session's head")
            yield held

    def _undecodable(self, envelope: bytes, seq: int, expected: bytes | None) -> tuple[bytes | None, int, Damaged]:
        try:
            previous, _, tag, found = peek(envelope)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return expected, seq, self._damaged(seq, "its envelope cannot be decoded")
        if tag in EVENT_TYPES:
            return previous, found, self._damaged(seq, f"its fields are not those of a {tag} event")
        problem = f"its type {tag!r} is unknown to this release of turnlog"
        return previous, found, UnknownEvent(self.head.session, seq, problem)

    def _with_content(self, after: int, upto: int, restore: Callable[[Event], Event]) -> Iterator[Event]:
        """Puts an event's own small parts in place as it decodes it. Any other event is loaded in a second pass."""
        now, own, incomplete = 0, list[packing.Part](), set[int]()

        def envelopes() -> Iterator[bytes]:
            nonlocal now, own
            for session, seqs in self._pages(after, upto + 1, _CONTENT_PAGE_RECORDS):
                self._parts.clear()
                for row in self._backend.rows(session, seqs):
                    now, own = row.seq, parts if isinstance(parts := self._keep(row), list) else []
                    yield row.envelope

        def content(_type: type, place: list[int]) -> Content:
            seq, slot, size = place
            if seq == now and 0 <= slot < len(own) and isinstance(part := own[slot], bytes):
                return Content(part, seq, slot, size)
            incomplete.add(now)
            return Content(None, *place)

        decoder = msgspec.msgpack.Decoder(tuple[bytes, bytes | None, AnyEvent], dec_hook=content)
        for event in self._chained(after, upto, envelopes(), decoder.decode):
            if event.seq in incomplete:
                incomplete.remove(event.seq)
                event = restore(self.load(event))
            yield event

    def load(self, value: T) -> T:
        """An event or a state with its content. What has been erased stays unavailable."""
        return map_contents(value, self._loaded)

    def load_content(self, content: Content) -> Content:
        return self._loaded([content])[0]

    def load_all(self, values: Sequence[T]) -> list[T]:
        """As `load`, in one trip to the database, and keeping nothing of earlier calls."""
        loaded = iter(self.load_contents(contents_of(values)))
        return [map_content(value, lambda _: next(loaded)) for value in values]

    def load_contents(self, contents: list[Content]) -> list[Content]:
        """As `load_all`, for bare contents."""
        self._parts.clear()
        return self._loaded(contents)

    def records(self) -> Iterator[Record]:
        """Whole records, content checked but envelopes undecoded, so that any session can be exported."""
        seqs = iter(range(1, self.head.seq + 1))
        while page := list(islice(seqs, _CONTENT_PAGE_RECORDS)):
            rows = {row.seq: row for row in self._rows(page)}
            for seq in page:
                if seq not in rows:
                    raise self._damaged(seq, "it is missing")
                salt, parts = self._unpack(rows[seq]) or (b"", [])
                yield Record(seq, rows[seq].envelope, salt, tuple(self._bytes(seq, part) for part in parts))

    def _loaded(self, contents: list[Content]) -> list[Content]:
        if missing := {content.seq for content in contents if content.seq not in self._parts}:
            self._fetch(missing)
        return list(map(self._load, contents))

    def _load(self, content: Content) -> Content:
        seq, slot, size = content.reference()
        parts = self._parts.get(seq)
        if isinstance(parts, Damaged):
            raise parts
        if parts is None:
            return content
        if not 0 <= slot < len(parts):
            raise self._damaged(seq, f"it has no content {slot}, which a later event refers to")
        return Content(self._bytes(seq, parts[slot]), seq, slot, size)

    def _rows(self, seqs: Iterable[int]) -> Iterator[Row]:
        wanted = sorted(seqs)
        for session, first, last in self.spans:
            if own := [seq for seq in wanted if first <= seq <= last]:
                yield from self._backend.rows(session, own)

    def _fetch(self, seqs: Iterable[int]) -> None:
        for row in self._rows(seqs):
            self._keep(row)

    def _keep(self, row: Row) -> list[packing.Part] | Damaged | None:
        parts: list[packing.Part] | Damaged | None
        try:
            parts = unpacked[1] if (unpacked := self._unpack(row)) else None
        except Damaged as damage:  # raised when it is reached, so that the events before it can be read
            parts = damage
        self._parts[row.seq] = parts
        return parts

    def _unpack(self, row: Row) -> tuple[bytes, list[packing.Part]] | None:
        if row.content is None:
            return None
        try:
            salt, parts = packing.unpack(row.content)
            sound = row.checked or packing.digest(salt, parts) == sealed_digest(row.envelope)
        except ValueError:
            sound = False
        if not sound:
            raise self._damaged(row.seq, "its content does not match its digest")
        return salt, parts

    def _bytes(self, seq: int, part: packing.Part) -> bytes:
        if isinstance(part, bytes):
            return part
        holder = next(session for session, first, last in self.spans if first <= seq <= last)
        try:
            data = packing.decompress(self._backend.blob(holder, part[0]) or b"")
            if sha256(data).digest() == part[0]:
                return data
        except ValueError:
            pass
        raise self._damaged(seq, "a blob of its content is missing or does not match its digest")

    def _damaged(self, seq: int, problem: str) -> Damaged:
        return Damaged(self.head.session, seq, problem)
