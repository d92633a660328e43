"""Snapshots: a state as of one record, so that opening a session folds only a tail. They are only a cache."""

import zlib
from functools import cache
from importlib.resources import files

import msgspec

from turnlog.events.chain import unloaded
from turnlog.events.content import Content
from turnlog.events.state import State
from turnlog.store import packing

EVERY_EVENTS = 512


@cache
def _reducer_fingerprint() -> int:
    """Changes with the code that defines the state, so that no release trusts another's snapshots by mistake."""
    core = files("turnlog.events")
    sources = [*core.iterdir(), *core.joinpath("transitions").iterdir()]
    checksum = 0
    for source in sorted(sources, key=str):
        if source.name.endswith(".py"):
            checksum = zlib.crc32(source.read_bytes(), checksum)
    return checksum


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data, _reducer_fingerprint()).to_bytes(4)


def encode(state: State, head: bytes) -> bytes:
    data = packing.compress(msgspec.msgpack.encode((head, state), enc_hook=Content.reference))
    return _checksum(data) + data


def decode(snapshot: bytes | None) -> tuple[bytes, State] | None:
    """The record's hash and the state; None if it is missing, damaged or from other code."""
    if snapshot is None or snapshot[:4] != _checksum(snapshot[4:]):
        return None
    return msgspec.msgpack.decode(packing.decompress(snapshot[4:]), type=tuple[bytes, State], dec_hook=unloaded)
