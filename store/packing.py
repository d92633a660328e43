"""A record's content as bytes, and compression.

content = salt + MessagePack [part, or [SHA-256 of a large part], ...]
blob    = codec byte + codec(part)
"""

import threading
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

import msgspec
import zstandard

from turnlog.events.chain import SALT_BYTES, Record
from turnlog.store.backend import Row

BLOB_BYTES_MIN = 16 * 1024
_COMPRESS_BYTES_MIN = 100
_PLAIN, _ZSTD = b"\0", b"\1"
# Part of the format, so it never changes: text that most records hold, which then costs each a few bytes.
_PRIMER = (
    b'{"type":"image","source":{"type":"base64","media_type":"image/png","data":"'
    b'{"type":"thinking","thinking":"","signature":"","is_error":true}<notice>\\n</notice>'
    b'"name":"Bash","input":{"command":"","description":"","name":"Edit","old_string":"","new_string":"'
    b'"name":"Read","input":{"file_path":"/'
    b'{"type":"text","text":"{"type":"tool_use","id":"toolu_01","name":"","input":{"}}'
    b'{"type":"tool_result","tool_use_id":"toolu_01","content":"'
)

Part = bytes | tuple[bytes]  # itself, or the digest of the blob that holds it
_decode_parts = msgspec.msgpack.Decoder(list[Part]).decode


class _Codecs(threading.local):
    def __init__(self) -> None:
        primer = zstandard.ZstdCompressionDict(_PRIMER, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
        self.compress = zstandard.ZstdCompressor(level=3, dict_data=primer).compress
        self.compress_well = zstandard.ZstdCompressor(level=9, dict_data=primer).compress
        self.decompress = zstandard.ZstdDecompressor(dict_data=primer).decompress


_codecs = _Codecs()


def compress(data: bytes, *, well: bool = False) -> bytes:
    """`well` takes several times as long, so it is for work that no step waits for."""
    if len(data) >= _COMPRESS_BYTES_MIN:
        packed = _codecs.compress_well(data) if well else _codecs.compress(data)
        if len(packed) < len(data):
            return _ZSTD + packed
    return uncompressed(data)


def uncompressed(data: bytes) -> bytes:
    return _PLAIN + data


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
            digest = sha256(part).digest()
            parts.append((digest,))
            blobs.append((digest, compress(part)))
    return Row(record.seq, record.envelope, record.salt + msgspec.msgpack.encode(parts))


def unpack(content: bytes) -> tuple[bytes, list[Part]]:
    """The salt and the parts. Raises `ValueError` if it is damaged."""
    return content[:SALT_BYTES], _decode_parts(content[SALT_BYTES:])


def blobs_in(rows: Iterable[Row]) -> set[bytes]:
    """The digests of the blobs that these records refer to."""
    found: set[bytes] = set()
    for row in rows:
        with suppress(ValueError):  # damaged, so nothing can reach its blobs
            parts = unpack(row.content)[1] if row.content else []
            found.update(part[0] for part in parts if isinstance(part, tuple))
    return found


def part_hash(part: Part) -> bytes:
    return part[0] if isinstance(part, tuple) else sha256(part).digest()
