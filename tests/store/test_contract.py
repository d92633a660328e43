"""What every backend must do. `open_store` gives a new connection to one and the same store."""

import os

import pytest
from store_support import Writer, said

from turnlog import events as ev
from turnlog.events import fold
from turnlog.store import Conflict, SessionBusy, UnknownSession, snapshots
from turnlog.testing.simulator import simulate


def test_what_is_appended_is_read_back_with_or_without_its_content(open_store):
    written = Writer(open_store(), "s").write(said("one"), said("two " * 10_000))
    log = open_store()
    events = list(log.events("s"))
    assert events[2:] == written and [event.blocks[0].text for event in events[2:]] == ["one", "two " * 10_000]
    assert [event.seq for event in log.events("s", after=1, upto=3)] == [2, 3]
    assert not next(log.events("s", after=2, content=False)).blocks[0].content.available
    assert (log.head("s").seq, log.head("s").status) == (4, "running")


def test_sessions_are_listed_by_prefix_and_an_unknown_one_is_named(open_store):
    log = open_store()
    for name in ("b", "a~1", "a", "a_b"):
        Writer(log, name)
        log.release(name)
    assert [head.session for head in log.sessions()] == ["a", "a_b", "a~1", "b"]
    assert [head.session for head in log.sessions("a~")] == ["a~1"]
    with pytest.raises(UnknownSession, match="no session c"):
        log.state("c")


def test_a_stale_writer_fails_and_takes_nobody_in_its_commit_with_it(open_store):
    log = open_store()
    current, other = Writer(log, "s"), Writer(log, "other")
    stale = current.batch(said("stale"), keep=False)
    current.write(said("current"))
    outcomes = log.commit([stale, other.batch(said("fine"))])
    assert isinstance(outcomes[0], Conflict) and outcomes[1].seq == 3
    assert [event.blocks[0].text for event in log.events("s", after=2)] == ["current"]
    log.release("s")
    with pytest.raises(Conflict):
        Writer(log, "s")


def test_one_owner_holds_a_session_and_its_subagents_until_it_lets_go_or_closes(open_store):
    first, second = open_store(), open_store()
    Writer(first, "s")
    for session in ("s", "s~1"):
        with pytest.raises(SessionBusy, match=f"pid {os.getpid()}"):
            second.acquire(session)
    second.acquire("t")
    first.release("s")
    second.acquire("s")
    second.close()
    first.acquire("s")


def test_mail_keeps_its_order_and_leaves_only_with_the_append_that_takes_it(open_store):
    owner, sender = open_store(), open_store()
    writer = Writer(owner, "s")
    for text in ("one", "two"):
        sender.post("s", said(text))
    assert owner.backend.sessions_with_inbox() == ["s"]
    (first, one), (second, _) = owner.inbox("s")
    assert len(owner.with_inbox("s").queue) == 2
    stale = writer.batch(one, consumed=[first, second], keep=False)
    owner.append(writer.batch(one, consumed=[first]))
    assert isinstance(owner.commit([stale])[0], Conflict)
    assert [(number, event.blocks[0].text) for number, event in sender.inbox("s")] == [(second, "two")]


def test_opening_reads_a_snapshot_and_a_tail_and_can_do_without_the_snapshot(open_store, monkeypatch):
    monkeypatch.setattr(snapshots, "EVERY_EVENTS", 16)
    log, history = open_store(), simulate(3, moves=200)
    Writer(log, "simulated", start=False).copy(history.events, each=7)
    asked, envelopes = [], log.backend.envelopes
    monkeypatch.setattr(log.backend, "envelopes", lambda *args: asked.append(args[1]) or envelopes(*args))
    assert log.state("simulated") == history.state and min(asked) > len(history.events) - 24
    assert ev.describe(log.state("simulated")) == ev.describe(history.state)
    assert log.state("simulated", at=20) == fold(history.events[:20])
    monkeypatch.setattr(log.backend, "snapshot", lambda _: None)
    assert log.state("simulated") == history.state and min(asked) == 1


@pytest.mark.parametrize("reading", ["inbox", "state"])
def test_a_message_that_is_taken_while_another_process_looks_counts_once(open_store, monkeypatch, reading):
    owner, onlooker = open_store(), open_store()
    writer = Writer(owner, "s")
    onlooker.post("s", said("one"))
    read = getattr(onlooker, reading)

    def read_and_then_take(*args, **options):
        found = read(*args, **options)
        for number, event in owner.inbox("s"):
            owner.append(writer.batch(event, consumed=[number]))
        return found

    monkeypatch.setattr(onlooker, reading, read_and_then_take)
    assert len(onlooker.with_inbox("s").queue) == 1
    assert owner.inbox("s") == []
