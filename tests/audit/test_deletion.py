import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from audit.scenes import BIG, OPTIONS, blobs, decoded_bytes, first, problems, raw_bytes, shop, table, turnlog

from turnlog import Refused, SessionBusy, UnknownSession, audit, messages
from turnlog.store import secrets
from turnlog.testing import Stall, call


def records(log):
    return sum(len(log.backend.envelopes(head.session, 1, head.seq)) for head in log.backend.heads())


def test_a_deleted_session_leaves_only_its_id_head_and_eraser(session, log, store, make_engine):
    session.engine.close()  # or it might take the mail in
    head = log.head("shop")
    log.post("shop", messages.received("Mail about order 7."))
    secrets.keep(log, "shop", {"TOKEN": "kept value"})
    assert b"Refund order 7" in raw_bytes(store) and b"kept value" in raw_bytes(store)
    assert turnlog(store, "delete", "shop", "--by", "ann")[:2] == (0, "deleted shop and 1 subagent\n")
    assert b"order 7" not in raw_bytes(store) and b"kept value" not in raw_bytes(store)
    assert not any(table(log, name) for name in ("hot", "runs", "cells", "chunks", "inbox", "roots", "owed"))
    assert f"shop {head.seq} {head.hash.hex()} deleted by ann" in turnlog(store, "verify")[1]
    assert [each.head.session for each in audit.sessions(log, status="deleted")] == ["shop"]
    for use in (
        lambda: make_engine().session("shop").run("Hello?"),
        lambda: log.post("shop", messages.received("Hello?")),
    ):
        with pytest.raises(UnknownSession, match="deleted by ann"):
            use()


def test_what_a_fork_needs_stays_until_the_fork_goes(api, session, log, store):
    at = first(log, "shop", "tool_started", tool="refund").seq
    branch = session.fork(at, id="f")
    assert f"kept its events up to {at}, for the fork f" in turnlog(store, "delete", "shop")[1]
    assert b"You are welcome" not in decoded_bytes(log) + raw_bytes(store) and len(blobs(log)) == 1
    api.add("Still here.")
    assert branch.run("And?").text == "Still here." and problems(log) == []

    grandchild = branch.fork(5, id="g")
    assert audit.delete(log, "f")[0].kept_for == ()
    assert blobs(log) == [] and records(log) == grandchild.state.seq and problems(log) == []
    audit.delete(log, "g")
    assert records(log) == 0


def test_a_blob_that_two_sessions_wrote_stays_for_the_other(api, engine, log):
    api.add("Read it.", "Read it.")
    engine.session("shop").run(BIG)
    engine.session("shop").fork(2, id="f").run(BIG)
    assert len(blobs(log)) == 2
    audit.delete(log, "shop")
    assert len(blobs(log)) == 1 and problems(log) == []


def test_deleting_by_age_spares_the_recent_and_the_unfinished(api, make_engine, log, store):
    old = make_engine(**OPTIONS, ask=["refund"], clock=lambda: time.time() - 40 * 86_400)
    api.add("Old.", call("refund", order=1), "Mail.", "New.")
    for id in ("old", "parked", "has-mail"):
        old.session(id).run("Go.")
    old.session("timed").send("Renew the contract.", at=datetime.now(UTC) + timedelta(days=300))
    old.close()
    log.post("has-mail", messages.received("Later."))
    make_engine().session("new").run("Go.")
    assert turnlog(store, "delete", "--older-than", "30d", "--dry-run")[1] == "would delete old\n"
    for age, goes in {"90min": 1, "5W": 1, "1mo": 1, "2mo": 0, "1y": 0}.items():
        assert turnlog(store, "delete", "--older-than", age, "--dry-run")[:2] == (0, "would delete old\n" * goes)
    for age in ("6m", "6M"):
        status, _, err = turnlog(store, "delete", "--older-than", age)
        assert status == 2 and "write 6min or 6mo" in err
    assert turnlog(store, "delete", "--older-than", "30d")[1] == "deleted old\n"
    assert [head.session for head in log.sessions()] == ["has-mail", "new", "parked", "timed"]
    assert [head.session for head in log.backend.roots("idle", None, 9)] == ["new", "timed", "has-mail"]
    assert turnlog(store, "delete", "--older-than", "30")[0] == turnlog(store, "delete")[0] == 2


def test_nothing_is_deleted_if_one_session_cannot_be(api, engine, log):
    shop(api, engine)
    api.add(Stall(until=threading.Event()))
    engine.session("busy").send("Go.")
    for other, error in (("busy", SessionBusy), ("nobody", UnknownSession), ("shop~4", Refused)):
        with pytest.raises(error):
            audit.delete(log, ["shop", other], wait_s=0.05)
    assert len(list(log.sessions())) == 3
