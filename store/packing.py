"""A record's content as bytes, and compression.

content = salt + MessagePack [part, or [SHA-256 of a large part], ...]
blob    = codec byte + codec(part)
"""

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256

import msgspec
import zstandard

from turnlog.events.chain import SALT_BYTES, Record
from turnlog.store.backend import Row
from turnlog.store.primer import PRIMER

BLOB_BYTES_MIN = 16 * 1024
_COMPRESS_BYTES_MIN = 100
_PLAIN, _ZSTD = b"\0", b"\1"

Part = bytes | tuple[bytes]  # itself, or the digest of the blob that holds it
decode_parts = msgspec.msgpack.Decoder(list[Part]).decode


class _Codecs(threading.local):
    def __init__(self) -> None:
        primer = zstandard.ZstdCompressionDict(PRIMER, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
        self.compress = zstandard.ZstdCompressor(level=3, dict_data=primer).compress
        self.stream = zstandard.ZstdCompressor(level=6, dict_data=primer).compressobj
        self.decompress = zstandard.ZstdDecompressor(dict_data=primer).decompress


_codecs = _Codecs()


def compress(data: bytes) -> bytes:
    if len(data) >= _COMPRESS_BYTES_MIN and len(packed := _codecs.compress(data)) < len(data):
        return _ZSTD + packed
    return _PLAIN + data


def compress_columns(columns: Sequence[bytes]) -> bytes:
    """Compresses them as one value, harder. Each begins a block, which gives it entropy tables of its own."""
    stream, pieces = _codecs.stream(size=sum(map(len, columns))), [_ZSTD]
    for column in columns[:-1]:
        pieces += stream.compress(column), stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    return b"".join([*pieces, stream.compress(columns[-1]), stream.flush()])


def decompress(data: bytes) -> bytes:
    """Raises `ValueError` if it is damaged."""
    codec, body = data[:1], data[1:]
    if codec == _PLAIN:
        return body
    if codec != _ZSTD:
        raise ValueError(f"unknown codec {codec.hex()}")
    try:
        return _codecs.decompress(body)
    except (zstandard.ZstdError, MemoryError) as error:
        raise ValueError(str(error)) from None


def pack(record: Record, blobs: list[tuple[bytes, bytes]]) -> Row:
    """The record as stored. Its large parts are added to `blobs`."""
    if not record.parts:
        return Row(record.seq, record.envelope, None)
    parts: list[Part] = []
    for part in record.parts:
        if len(part) < BLOB_BYTES_MIN:
            parts.append(part)
        else:
            name = sha256(part).digest()
            parts.append((name,))
            blobs.append((name, compress(part)))
    return Row(record.seq, record.envelope, record.salt + msgspec.msgpack.encode(parts))


def unpack(content: bytes) -> tuple[bytes, list[Part]]:
    """The salt and the parts. Raises `ValueError` if it is damaged."""
    return content[:SALT_BYTES], decode_parts(content[SALT_BYTES:])


def blobs_in(rows: Iterable[Row]) -> set[bytes]:
    """The digests of the blobs that these records refer to."""
    found: set[bytes] = set()
    for row in rows:
        with suppress(ValueError):  # damaged, so nothing can reach its blobs
            parts = unpack(row.content)[1] if row.content else []
            found.update(part[0] for part in parts if isinstance(part, tuple))
    return found


def digest(salt: bytes, parts: Iterable[Part]) -> bytes:
    """Gives the `content_digest` of stored parts, without reading their blobs."""
    whole = sha256(salt)
    for part in parts:
        whole.update(part[0] if isinstance(part, tuple) else sha256(part).digest())
    return whole.digest()
