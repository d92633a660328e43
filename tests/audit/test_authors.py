"""An author's name is content: it reads as `by`, and can be erased."""

from audit.scenes import OPTIONS, decoded_bytes, first, problems, raw_bytes
from msgspec.structs import replace

from turnlog import audit, messages
from turnlog.store import snapshots
from turnlog.store.backend import Append
from turnlog.testing import call

ALICE = "alice@wonderland.example"


def test_an_author_is_erased_from_events_the_inbox_snapshots_and_forks(api, make_engine, log, store, monkeypatch):
    monkeypatch.setattr(snapshots, "EVERY_EVENTS", 4)
    api.add(call("refund", order=7), "Refunded.", call("refund", order=8))
    with make_engine(**OPTIONS, ask=["refund"]) as engine:
        session = engine.session("s")
        session.run("Refund it.", by=ALICE)
        session.approve(session.pending[0], by=ALICE)
        session.resume()
        session.run("And the next.", by="bob")
        session.send("Still there?", by=ALICE)
        session.fork(id="f")
    log.post("s", messages.received("Later.", by=ALICE))
    assert first(log, "s", "approval_answered").by == log.inbox("s")[-1][1].by == ALICE
    assert log.state("s") == log.state("s", content=False) and ALICE.encode() in raw_bytes(store)
    assert list(audit.sessions(log, search="wonderland")) == []

    assert audit.redact(log, "s", ALICE).remaining == {}
    assert ALICE.encode() not in raw_bytes(store) + decoded_bytes(log) and problems(log) == []
    authors = [event.by for event in audit.show(log, "f", types=["input_received", "approval_answered"])]
    assert authors == ["[redacted]", "[redacted]", "bob", "[redacted]"]
    assert log.inbox("s")[-1][1].by == log.state("s").queue[-1].received.by == "[redacted]"


def test_blanking_an_event_keeps_its_author(api, engine, log):
    api.add("Noted.")
    engine.session("s").run("My card is 4111 1111 1111 1111.", by=ALICE)
    audit.redact(log, "s", events=[first(log, "s", "input_received").seq])
    assert first(log, "s", "input_received").by == ALICE and b"4111 1111" not in decoded_bytes(log)


def test_whatever_writes_to_a_log_masks_the_engines_credentials(api, make_engine, log, store, monkeypatch):
    monkeypatch.setenv("TURNLOG_TOKEN", token := "the-daemons-own-token-17")
    api.add("Noted.")
    with make_engine() as engine:
        engine.session("s").run(f"Write to {ALICE}.")
    head = log.head("s")
    log.backend.append([Append(head.hash, replace(head, untrusted=True), ())])
    audit.trust(log, "s", by=f"script {token}")
    audit.redact(log, "s", ALICE, by=f"script {token}")
    audit.fork(log, "s", head.seq, "f")
    authors = [event.by for event in audit.show(log, "s", types=["session_trusted", "content_erased"])]
    assert authors == ["script [masked]"] * 2
    assert token.encode() not in decoded_bytes(log) and problems(log) == []
