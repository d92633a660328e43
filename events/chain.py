"""The record format: how an event becomes bytes that prove their own order and can still be erased.

    envelope = MessagePack [previous record's hash, content digest or nil, [tag, seq, time, ...fields]]
    hash     = SHA-256(envelope)
    digest   = SHA-256(salt + SHA-256(part 0) + SHA-256(part 1) + ...)

In an envelope, a content is only its place, [seq, slot, size]. The salt is kept with the parts, so once they are
erased the digest cannot confirm a guess.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from hashlib import sha256
from operator import or_
from typing import Any

import msgspec

from turnlog.events.authors import with_author, without_name
from turnlog.events.content import Content
from turnlog.events.types import EVENT_TYPES, Event

GENESIS = bytes(32)
SALT_BYTES = 16

AnyEvent: Any = reduce(or_, EVENT_TYPES.values())
Envelope = tuple[bytes, bytes | None, Event]
_decode_frame = msgspec.msgpack.Decoder(tuple[bytes, bytes | None, msgspec.Raw]).decode


class Record(msgspec.Struct, frozen=True, gc=False):
    seq: int
    envelope: bytes
    salt: bytes = b""  # empty if there is no content, or it has been erased
    parts: tuple[bytes, ...] = ()

    @property
    def hash(self) -> bytes:
        return sha256(self.envelope).digest()


def content_digest(salt: bytes, parts: Iterable[bytes]) -> bytes:
    return digest_of_hashes(salt, [sha256(part).digest() for part in parts])


def digest_of_hashes(salt: bytes, hashes: Iterable[bytes]) -> bytes:
    return sha256(salt + b"".join(hashes)).digest()


def unloaded(_type: type, place: list[int]) -> Content:
    return Content(None, *place)


decode_envelope: Callable[[bytes], Envelope] = msgspec.msgpack.Decoder(
    tuple[bytes, bytes | None, AnyEvent], dec_hook=unloaded
).decode


def peek(envelope: bytes) -> tuple[bytes, bytes | None, str, int]:
    """The previous hash, the digest, the tag and the sequence number, even of an event of an unknown type."""
    previous, digest, fields = msgspec.msgpack.decode(envelope, type=tuple[bytes, bytes | None, list[Any]])
    tag, seq = msgspec.convert(fields[:2], tuple[str, int])
    return previous, digest, tag, seq


def sealed_digest(envelope: bytes) -> bytes | None:
    return _decode_frame(envelope)[1]


class Sealer:
    """Turns events into records. `mask` may change new content on its way in; `salt` supplies the randomness."""

    def __init__(self, salt: Callable[[int], bytes], mask: Callable[[Event], Event] | None = None) -> None:
        self._salt = salt
        self._mask = mask

    def masked(self, event: Event) -> Event:
        return self._mask(event) if self._mask else event

    def seal(self, event: Event, previous: bytes) -> tuple[Record, Event]:
        """The record, and the event as read back from it, which proves that it can be."""
        parts: list[bytes] = []
        held: list[Content] = []

        def place(content: Content) -> tuple[int, int, int]:
            if not content.seq:
                data = content.data
                content = Content(data, event.seq, len(parts), len(data))
                parts.append(data)
            held.append(content)
            return content.reference()

        body = msgspec.msgpack.encode(without_name(self.masked(with_author(event))), enc_hook=place)
        held.reverse()
        sealed = msgspec.msgpack.decode(body, type=type(event), dec_hook=lambda _type, _place: held.pop())
        salt = self._salt(SALT_BYTES) if parts else b""
        digest = content_digest(salt, parts) if parts else None
        return Record(
            event.seq, msgspec.msgpack.encode((previous, digest, msgspec.Raw(body))), salt, tuple(parts)
        ), sealed
