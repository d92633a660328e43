"""Writing a log by hand, with no engine."""

import os
import time
from contextlib import suppress

from msgspec.structs import replace

from turnlog import events as ev
from turnlog.events.blocks import text_block
from turnlog.events.chain import GENESIS, Sealer
from turnlog.events.content import Content, map_content
from turnlog.store import Batch, packing
from turnlog.store.keys import Cipher, MasterKey
from turnlog.testing.simulator import Agent

SEALED = []  # every ciphertext that a test has made, as if the disk never reused a byte


def record_what_is_sealed(monkeypatch):
    seal = Cipher.seal

    def recording(cipher, data, place):
        sealed = seal(cipher, data, place)
        if place != b"key":
            SEALED.append((sealed, place))
        return sealed

    SEALED.clear()
    monkeypatch.setattr(Cipher, "seal", recording)


def opened_with(wrapped_keys):
    """What these keys, which have no master key, make of `SEALED`."""
    found, rest = [], SEALED[:]
    for cipher in map(Cipher, filter(None, map(MasterKey().unwrap, wrapped_keys))):
        shut = []
        for sealed, place in rest:
            try:
                found.append(data := cipher.open(sealed, place))
            except ValueError:
                shut.append((sealed, place))
                continue
            for start in (0, 4):  # a snapshot begins with a checksum
                with suppress(ValueError):
                    found.append(packing.decompress(data[start:]))
        rest = shut
    return b"\n".join(found)


def said(text):
    return ev.InputReceived(blocks=(text_block(text, "input"),))


class Writer:
    def __init__(self, log, session, start=True):
        log.acquire(session)
        self.log, self.session, self.state, self.hash, self.head = log, session, ev.State(), GENESIS, None
        if start:
            self.write(ev.SessionStarted(session=session, nonce="n"), ev.Configured(config=Agent().config()))

    def batch(self, *events, consumed=(), keep=True):
        state, previous, records, self.sealed = self.state, self.hash, [], []
        for event in events:
            stamped = replace(event, seq=state.seq + 1, at=event.at or time.time())
            record, sealed = Sealer(os.urandom).seal(stamped, previous)
            state, previous = ev.reduce(state, sealed), record.hash
            records.append(record)
            self.sealed.append(sealed)
        batch = Batch(self.head, records, state, consumed)
        if keep:
            self.state, self.hash, self.head = state, previous, self.log.prepare(batch).head
        return batch

    def write(self, *events):
        self.log.append(self.batch(*events))
        return self.sealed

    def copy(self, events, each):
        """Events from another log, each with its own content made new again."""
        fresh = [map_content(e, lambda c, e=e: Content.encoded(c.data) if c.seq == e.seq else c) for e in events]
        for start in range(0, len(fresh), each):
            self.write(*fresh[start : start + each])
