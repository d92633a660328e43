"""The signature of a thinking block: what it records, under a keyed hash.

The key is a constant, so every server accepts what another one signed. It guards against mistakes, not forgers.
"""

import base64
import struct
from hashlib import blake2b
from typing import NamedTuple

from turnlog.testing.server.shapes import utf8

_KEY = b"turnlog.testing"
_LAYOUT = struct.Struct("16s8s?8s")
NO_BLOCK = bytes(8)


class Seal(NamedTuple):
    prefix: bytes  # digest of everything ahead of the block, thinking aside
    previous: bytes  # identity of the thinking block before it
    adjacent: bool  # nothing stood between those two
    thought: bytes  # digest of its own text

    def identity(self) -> bytes:
        return blake2b(_LAYOUT.pack(*self), key=_KEY, digest_size=8).digest()

    def signature(self) -> str:
        return base64.b64encode(_LAYOUT.pack(*self) + self.identity()).decode()


def thought_digest(text: str) -> bytes:
    return blake2b(utf8(text), digest_size=8).digest()


def open_seal(signature: str) -> Seal | None:
    """What a signature records, or None if it is not one of ours."""
    try:
        seal = Seal(*_LAYOUT.unpack_from(base64.b64decode(signature)))
    except (ValueError, struct.error):
        return None
    return seal if seal.signature() == signature else None
