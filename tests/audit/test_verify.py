import json
import os
from hashlib import sha256

import msgspec
import pytest
from audit import verifier
from audit.scenes import change_cell, change_head, exported, first, overwrite, problems, stored, turnlog
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from turnlog import Refused, audit
from turnlog.events.chain import GENESIS, Sealer
from turnlog.events.content import Content, map_content
from turnlog.store import packing, snapshots


def forge(log, session, change):
    """Rewrite a session with `change` applied to each event, and mend the chain and the head."""
    previous, sealer = GENESIS, Sealer(os.urandom)
    for event in list(log.events(session)):
        event = map_content(event, lambda c, seq=event.seq: Content.encoded(c.data) if c.seq == seq else c)
        record, _ = sealer.seal(change(event), previous)
        row = packing.pack(record, [])
        overwrite(log, session, row.seq, row.envelope)
        overwrite(log, session, row.seq, row.content, "contents")
        previous = record.hash
    change_head(log, session, hash=previous)


def test_a_sound_store_verifies_and_prints_its_heads(session, log, store):
    status, out, _ = turnlog(store, "verify")
    head = log.head("shop")
    assert status == 0
    assert out.splitlines()[0] == f"shop {head.seq} {head.hash.hex()} ok: 6 requests proven"
    assert audit.parse_anchors(out.splitlines()) == audit.heads(log)


def test_any_changed_dropped_or_reordered_record_is_caught(session, log):
    last = log.head("shop").seq
    seqs = st.integers(1, last)

    @settings(max_examples=200, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
    @given(
        seqs, seqs, st.sampled_from(["change", "drop", "swap"]), st.sampled_from(["envelopes", "contents"]), st.data()
    )
    def tamper(seq, other, how, name, data):
        old, others = stored(log, "shop", seq, name), stored(log, "shop", other, name)
        if old is None or (how == "swap" and seq == other):
            return
        new = {"drop": None, "swap": others}.get(how, bytearray(old))
        if how == "change":
            new[data.draw(st.integers(0, len(old) - 1))] ^= data.draw(st.integers(1, 255))
            with_same_meaning = name == "contents" and unpacked(bytes(new)) == unpacked(old)
            if with_same_meaning:
                return
        before = {n: {c: stored(log, "shop", n, c) for c in ("envelopes", "contents")} for n in (seq, other)}
        overwrite(log, "shop", seq, new, name)
        if how == "swap":
            overwrite(log, "shop", other, old, name)
        try:
            verdict = audit.verify(log, "shop")
        finally:
            for number, record in before.items():
                for column, value in record.items():
                    overwrite(log, "shop", number, value, column)
        touched = min(seq, other) if how == "swap" and others else seq
        assert not verdict.ok and touched - 1 <= verdict.bad_event <= touched

    tamper()
    assert problems(log) == []


def unpacked(content):
    try:
        return packing.unpack(content)
    except ValueError:
        return None


def test_a_damaged_blob_is_caught(session, log):
    change_cell(log, "shop", b"b", lambda blob: blob[:-1] + b"!")
    [(_, seq, problem)] = problems(log)
    assert "blob" in problem and next(log.events("shop", seq - 1, content=False)).type == "tool_finished"


def test_a_mended_chain_fails_on_the_request_that_it_changes(session, log):
    def reword(event):
        return map_content(
            event, lambda c: Content.encoded(c.data.replace(b"refunded", b"declined")) if not c.seq else c
        )

    forge(log, "shop", reword)
    assert problems(log) == [
        ("shop", first(log, "shop", "model_requested", request=3).seq, "request 3, rebuilt, is not what was sent")
    ]


def test_a_mended_chain_must_keep_the_invariants(session, log):
    forge(log, "shop", lambda event: replace(event, turn=5) if event.type == "turn_ended" else event)
    assert "turn 5" in problems(log)[0][2]


def test_only_an_anchor_shows_a_consistent_forgery(api, session, log, store, tmp_path):
    heads = tmp_path / "heads.txt"
    heads.write_text("\ufeff# kept elsewhere\r\n\r\n" + turnlog(store, "verify")[1].replace("\n", "\r\n"))
    api.add("More.")
    session.run("The session grows.")
    assert turnlog(store, "verify", "--against", heads)[0] == 0
    forge(log, "shop", lambda event: replace(event, by="someone else") if event.type == "input_received" else event)
    assert turnlog(store, "verify")[0] == 0
    status, out, _ = turnlog(store, "verify", "--against", heads)
    assert status == 1 and "is not the head that was kept" in out


def test_anchors_show_a_session_that_is_gone_or_cut_short(session, log, other_log, store, tmp_path):
    anchors = audit.heads(log)
    assert [verdict.ok for verdict in audit.verify_all(other_log, anchors=anchors)] == [False, False]
    assert not audit.verify(log, "shop", anchors=[replace(anchors[0], seq=anchors[0].seq + 1)]).ok
    audit.delete(log, "shop", by="ann")
    assert [(v.ok, v.deleted_by, v.anchored) for v in audit.verify_all(log, anchors=anchors)] == [
        (True, "ann", a.seq) for a in anchors
    ]
    with pytest.raises(Refused, match="line 2"):
        audit.parse_anchors([str(anchors[0]), str(anchors[1])[:-1]])


def test_a_head_that_was_turned_back_or_misstates_the_cost_is_caught(session, log):
    head = log.head("shop")
    change_head(log, "shop", cost_usd=0.0)
    assert "cost_usd" in problems(log)[0][2]
    change_head(log, "shop", seq=head.seq - 1, hash=sha256(stored(log, "shop", head.seq - 1)).digest())
    assert problems(log)[0][1] == head.seq


def test_a_snapshot_that_is_not_the_fold_is_caught(session, log):
    def put(state):
        snapshot = snapshots.encode(state, log.head("shop").hash)
        change_cell(log, "shop", b"s", lambda _: snapshot)

    put(session.state)
    assert problems(log) == []
    put(replace(session.state, ledger=()))
    assert "snapshot" in problems(log)[0][2]


def test_a_session_with_an_unknown_event_stays_listed_and_exportable(api, session, engine, log, store):
    api.add("Fine.")
    engine.session("bystander").run("Hello.")
    head = log.head("shop")
    envelope = msgspec.msgpack.encode([head.hash, None, ["from_the_future", head.seq + 1, 1.0, False]])
    overwrite(log, "shop", head.seq + 1, envelope)
    change_head(log, "shop", seq=head.seq + 1, hash=sha256(envelope).digest())

    assert problems(log) == [("shop", head.seq + 1, "its type 'from_the_future' is unknown to this release of turnlog")]
    assert [each.head.session for each in audit.sessions(log, search="Thanks")] == ["shop"]
    status, out, err = turnlog(store, "export", "shop")
    assert status == 0 and f"event {head.seq + 1}" in err
    assert json.loads(out.splitlines()[head.seq + 1])["event"] == {"type": "from_the_future", "seq": head.seq + 1}
    assert "from_the_future" in audit.verify_export(exported(log, "shop"))[0].problem
    status, out, err = turnlog(store, "cost")
    assert status == 1 and "bystander" in out and "from_the_future" in err
    audit.delete(log, "shop")
    assert problems(log) == []


def test_the_roots_head_vouches_for_its_subagent_to_the_last_event(session, log):
    header, *lines = exported(log, "shop")
    root, child = json.loads(header)["heads"]
    assert list(audit.show(log, "shop", types=["subagent_spent"]))[-1].child_hash.hex() == child["hash"]
    for kept in (2, child["seq"] - 1):
        cut = lines[: root["seq"] + kept]
        heads = [root, child | {"seq": kept, "hash": json.loads(cut[-1])["hash"]}]
        export = [json.dumps({"turnlog_export": 2, "heads": heads}).encode(), *cut]
        assert f"has only {kept}" in audit.verify_export(export)[0].problem
        with pytest.raises(AssertionError):
            verifier.verify(export)
    forge(log, child["session"], lambda event: event)  # the same events, with other salts
    assert "shop~4 has changed" in audit.verify(log, "shop").problem
