"""Runs: consecutive records of one session, sealed together.

A commit stores its records as a hot run, compressed quickly. A packed run has more records and is compressed well, and
its envelopes leave out each `previous` hash that the envelope before gives. Envelopes and contents are sealed apart,
so that a fold decrypts no content.

A short packed run, such as a whole short session, is joint: its contents are sealed with its envelopes, which then also
leave out each digest that the content gives.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256

import msgspec

from turnlog.events.chain import digest_of_hashes
from turnlog.store import packing
from turnlog.store.backend import Row
from turnlog.store.keys import Cipher

RECORDS_MAX = 512
_BYTES_MAX = 512 << 10
_JOINT_RECORDS_MAX = 160
_OPENING = b"\x93\xc4\x20"  # of an envelope: an array of three, and then 32 bytes
_LINK_BYTES = len(_OPENING) + 32
_place = struct.Struct(">cII").pack
_encode = msgspec.msgpack.encode
_decode_contents = msgspec.msgpack.Decoder(list[bytes | None]).decode


class Run(msgspec.Struct, frozen=True, gc=False):
    first: int
    last: int
    packed: bool
    envelopes: bytes
    contents: bytes  # empty if they were not asked for, or the run is joint


class _Joint(msgspec.Struct, gc=False, rename={"envelopes": "e", "contents": "c", "derived": "d"}):
    envelopes: list[bytes | tuple[bytes]]
    contents: list[bytes | None]
    derived: bytes  # a byte for each record: 1 if its digest has been left out as well


_decode_envelopes = msgspec.msgpack.Decoder(list[bytes | tuple[bytes]] | _Joint).decode


def seal(cipher: Cipher, rows: Sequence[Row], *, packed: bool) -> Iterator[Run]:
    """As few runs as the limits allow. A gap in the numbers starts a new one."""
    start = size = 0
    for at, row in enumerate(rows):
        if at - start == RECORDS_MAX or size > _BYTES_MAX or row.seq != rows[start].seq + at - start:
            yield _sealed(cipher, rows[start:at], packed)
            start, size = at, 0
        size += len(row.envelope) + len(row.content or b"")
    if rows:
        yield _sealed(cipher, rows[start:], packed)


def _sealed(cipher: Cipher, rows: Sequence[Row], packed: bool) -> Run:
    first, last, envelopes = rows[0].seq, rows[-1].seq, [row.envelope for row in rows]
    if packed and len(rows) <= _JOINT_RECORDS_MAX:
        data = packing.compress(_encode(_joint(rows)), well=True)
        return Run(first, last, packed, cipher.seal(data, _place(b"e", first, last)), b"")
    columns = _encode(list(_unlinked(envelopes)) if packed else envelopes), _encode([row.content for row in rows])
    one = packing.compress(columns[0], well=True) if packed else packing.uncompressed(columns[0])
    other = packing.compress(columns[1], well=packed)
    sealed = cipher.seal(one, _place(b"e", first, last)), cipher.seal(other, _place(b"c", first, last))
    return Run(first, last, packed, *sealed)


def _unlinked(envelopes: Iterable[bytes]) -> Iterator[bytes | tuple[bytes]]:
    link = None
    for envelope in envelopes:
        yield (envelope[_LINK_BYTES:],) if envelope[:_LINK_BYTES] == link else envelope
        link = _OPENING + sha256(envelope).digest()


def _joint(rows: Sequence[Row]) -> _Joint:
    envelopes, derived = list(_unlinked(row.envelope for row in rows)), bytearray(len(rows))
    for at, (item, row) in enumerate(zip(envelopes, rows, strict=True)):
        with suppress(ValueError):  # damaged content gives no digest
            if isinstance(item, tuple) and row.content and item[0].startswith(digest := _digest(row.content)):
                envelopes[at], derived[at] = (item[0].removeprefix(digest),), 1
    return _Joint(envelopes, [row.content for row in rows], bytes(derived))


def _digest(content: bytes) -> bytes:
    """As an envelope spells it."""
    salt, parts = packing.unpack(content)
    return _encode(digest_of_hashes(salt, map(packing.part_hash, parts)))


def _first_column(cipher: Cipher, run: Run) -> list[bytes | tuple[bytes]] | _Joint:
    column: list[bytes | tuple[bytes]] | _Joint
    column = _decode_envelopes(packing.decompress(cipher.open(run.envelopes, _place(b"e", run.first, run.last))))
    return column


def envelopes_of(cipher: Cipher, run: Run) -> list[bytes]:
    """Raises `ValueError` if they are damaged."""
    column, found = _first_column(cipher, run), list[bytes]()
    for at, item in enumerate(column.envelopes if isinstance(column, _Joint) else column):
        if isinstance(item, tuple):
            digest = _digest(column.contents[at] or b"") if isinstance(column, _Joint) and column.derived[at] else b""
            item = _OPENING + sha256(found[-1]).digest() + digest + item[0]
        found.append(item)
    return found


def contents_of(cipher: Cipher, run: Run) -> list[bytes | None]:
    """Raises `ValueError` if they are damaged."""
    if not run.contents and isinstance(column := _first_column(cipher, run), _Joint):
        return column.contents
    return _decode_contents(packing.decompress(cipher.open(run.contents, _place(b"c", run.first, run.last))))


def rows_of(cipher: Cipher, run: Run) -> list[Row]:
    """Raises `ValueError` if it is damaged."""
    return list(map(Row, range(run.first, run.last + 1), envelopes_of(cipher, run), contents_of(cipher, run)))


def resealed(run: Run, old: Cipher, new: Cipher) -> Run:
    """The same run under another key, with no need to compress it again."""
    envelopes = reseal(run.envelopes, _place(b"e", run.first, run.last), old, new)
    contents = reseal(run.contents, _place(b"c", run.first, run.last), old, new)
    return Run(run.first, run.last, run.packed, envelopes, contents)


def reseal(sealed: bytes, place: bytes, old: Cipher, new: Cipher) -> bytes:
    """What is damaged stays so, and is reported when it is read."""
    try:
        return new.seal(old.open(sealed, place), place)
    except ValueError:
        return sealed
