"""A verifier of exports that is written from docs/format.md, and knows nothing of turnlog's code."""

import base64
import json
from hashlib import sha256

from msgspec.msgpack import decode


def verify(lines):
    """Returns each session's head as (id, seq, hash), or raises AssertionError."""
    header, *records = (json.loads(line) for line in lines if line.strip())
    assert header["turnlog_export"] in (1, 2)
    hashes, vouched = {}, []
    for head in header["heads"]:
        own, records = records[: head["seq"]], records[head["seq"] :]
        assert len(own) == head["seq"] and all(record["session"] == head["session"] for record in own)
        assert chain(own) == head["hash"]
        hashes[head["session"]] = [record["hash"] for record in own]
        events = [record["event"] for record in own]
        forked = max((event["seq"] for event in events if event["type"] == "session_forked"), default=0)
        vouched += [event for event in events[forked:] if event["type"] == "subagent_spent"]
    assert not records
    for event in vouched:
        assert event["child"] in hashes
        if seq := event.get("child_seq"):
            assert hashes[event["child"]][seq - 1 : seq] == [event["child_hash"]]
    return [(head["session"], head["seq"], head["hash"]) for head in header["heads"]]


def chain(records):
    expected, missing = bytes(32), set()
    for seq, record in enumerate(records, 1):
        envelope = base64.b64decode(record["envelope"])
        previous, digest, event = decode(envelope)
        assert previous == expected and event[1] == seq
        expected = sha256(envelope).digest()
        assert expected.hex() == record["hash"]
        parts = [part.encode() for part in record.get("parts", [])]
        if parts:
            hashes = b"".join(sha256(part).digest() for part in parts)
            assert sha256(base64.b64decode(record["salt"]) + hashes).digest() == digest
        elif digest is not None:
            missing.add(seq)
        if event[0] == "content_erased":
            missing -= set(event[5])
        if event[0] == "session_forked":
            assert event[7:9] == [seq - 1, previous]
        assert agrees(record["event"], event, seq, parts)
    assert not missing
    return expected.hex()


def agrees(shown, stored, seq, parts):
    if isinstance(stored, bytes):
        return shown == stored.hex()
    if not isinstance(stored, list):
        return shown == stored
    items = list(shown.values()) if isinstance(shown, dict) else shown
    if isinstance(items, list) and len(items) == len(stored):  # noqa: SIM102
        if all(agrees(*pair, seq, parts) for pair in zip(items, stored, strict=True)):
            return True
    if len(stored) != 3 or not all(type(number) is int for number in stored):
        return False
    if stored[0] != seq:
        return shown == {"same_as": stored[:2]}
    return shown == (json.loads(parts[stored[1]]) if parts else None)
