"""Runs: consecutive records of one session, compressed and sealed together.

A commit stores its records whole, as a hot run. A packed run has more records, is compressed harder, and leaves out the
hashes that can be computed again: an envelope's link to the one before it, and the digest of its content.
"""

import struct
from collections.abc import Iterator, Sequence
from hashlib import sha256

import msgspec

from turnlog.events.chain import SALT_BYTES
from turnlog.store import packing
from turnlog.store.backend import Row
from turnlog.store.keys import Cipher

RECORDS_MAX = 512
_BYTES_MAX = 512 << 10
_ARRAY_OF_FOUR = b"\x94"
_HASH = b"\xc4\x20"  # MessagePack's header for 32 bytes
_OPENING = b"\x93" + _HASH  # of an envelope
_LINK_END = len(_OPENING) + 32
_DIGEST_END = _LINK_END + len(_HASH) + 32
_WHOLE, _NO_LINK, _NO_HASHES = range(3)  # how an envelope is stored
_place = struct.Struct(">II").pack
_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(tuple[bytes, list[bytes], bytes, list[bytes | None]]).decode


class Run(msgspec.Struct, frozen=True, gc=False):
    first: int
    last: int
    packed: bool
    data: bytes


def seal(cipher: Cipher, rows: Sequence[Row], *, packed: bool) -> Iterator[Run]:
    """Makes as few runs as the limits allow. A gap in the numbers starts a new one."""
    start = size = 0
    for at, row in enumerate(rows):
        if at - start == RECORDS_MAX or size > _BYTES_MAX or row.seq != rows[start].seq + at - start:
            yield _sealed(cipher, rows[start:at], packed)
            start, size = at, 0
        size += len(row.envelope) + len(row.content or b"")
    if rows:
        yield _sealed(cipher, rows[start:], packed)


def _sealed(cipher: Cipher, rows: Sequence[Row], packed: bool) -> Run:
    first, last = rows[0].seq, rows[-1].seq
    if packed:
        data = packing.compress_columns(_columns(rows))
    else:
        data = packing.compress(_encode((b"", [row.envelope for row in rows], b"", [row.content for row in rows])))
    return Run(first, last, packed, cipher.seal(data, _place(first, last)))


def _columns(rows: Sequence[Row]) -> list[bytes]:
    """Leaves out a hash only where computing it gives the same bytes, so a damaged record stays as it is."""
    forms, envelopes, salts, contents, link = bytearray(), [], [], [], None
    for row in rows:
        envelope, content = row.envelope, row.content
        form, start = (_NO_LINK, _LINK_END) if envelope[:_LINK_END] == link else (_WHOLE, 0)
        if form == _NO_LINK and content and _holds_digest(envelope, content):
            form, start = _NO_HASHES, _DIGEST_END
            salts.append(content[:SALT_BYTES])
            content = content[SALT_BYTES:]
        forms.append(form)
        envelopes.append(envelope[start:])
        contents.append(content)
        link = _OPENING + sha256(envelope).digest()
    return [_ARRAY_OF_FOUR + _encode(forms) + _encode(envelopes), _encode(b"".join(salts)), _encode(contents)]


def _holds_digest(envelope: bytes, content: bytes) -> bool:
    try:
        return envelope[_LINK_END:_DIGEST_END] == _HASH + packing.digest(*packing.unpack(content))
    except ValueError:
        return False


def rows_of(cipher: Cipher, run: Run) -> list[Row]:
    """Raises `ValueError` if the run is damaged."""
    forms, envelopes, salts, contents = _decode(packing.decompress(cipher.open(run.data, _place(run.first, run.last))))
    seqs = range(run.first, run.last + 1)
    if not forms:
        return list(map(Row, seqs, envelopes, contents))
    rows, before, at = [], b"", 0
    for seq, form, envelope, content in zip(seqs, forms, envelopes, contents, strict=True):
        if form == _NO_HASHES and content:
            salt = salts[at : (at := at + SALT_BYTES)]
            digest = packing.digest(salt, packing.decode_parts(content))
            envelope, content = b"".join((_OPENING, sha256(before).digest(), _HASH, digest, envelope)), salt + content
        elif form == _NO_LINK:
            envelope = _OPENING + sha256(before).digest() + envelope
        rows.append(Row(seq, envelope, content, form == _NO_HASHES))
        before = envelope
    return rows


def resealed(run: Run, old: Cipher, new: Cipher) -> Run:
    """Gives the same run under another key, with no need to compress it again."""
    return Run(run.first, run.last, run.packed, reseal(run.data, _place(run.first, run.last), old, new))


def reseal(sealed: bytes, place: bytes, old: Cipher, new: Cipher) -> bytes:
    """Seals a value under another key. A damaged one stays as it is, and is reported when it is read."""
    try:
        return new.seal(old.open(sealed, place), place)
    except ValueError:
        return sealed
