"""The feed, and the other things that the store keeps beside its sessions."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
from audit.scenes import overwrite, turnlog
from msgspec.structs import replace
from store_support import Writer, said

from turnlog import ConfigError, Refused, StoreError, UnknownSession, audit, open_log
from turnlog.store import Damaged, Put, feed, secrets
from turnlog.store.backend import Append, Head, Removal


def seen(log, after=""):
    return [(one.session, one.event.seq) for one in log.follow(after, wait=False)]


def deleted(log, session):
    assert log.backend.erase([Removal(head=replace(log.head(session), deleted_by="ann", wake_at=0.0), upto=0)])


def test_every_cursor_gives_exactly_what_came_after_it(open_store, monkeypatch):
    monkeypatch.setattr(feed, "_PAGE_CHANGES", 3)
    log = open_store()
    assert seen(log) == seen(log, log.cursor()) == []
    writers = {name: Writer(log, name) for name in "ab"}
    for name in "aabbabbba":
        writers[name].write(said(name), said(name))
    everything = list(open_store().follow(wait=False))
    for name in "ab":
        assert [one.event for one in everything if one.session == name] == list(log.events(name))
    assert everything[-1].cursor == log.cursor() and everything[-1].event.blocks[0].text == "a"
    writers["a"].write(said("later"))
    for at, one in enumerate(everything, 1):
        assert seen(log, one.cursor) == [*((rest.session, rest.event.seq) for rest in everything[at:]), ("a", 11)]
    for bad, why in (("yesterday", "not a cursor"), ("999-1", "ahead of this store")):
        with pytest.raises(Refused, match=why):
            log.follow(bad)


def test_a_follower_misses_nothing_of_writers_that_commit_side_by_side(durable, open_store):
    def write(name):
        writer = Writer(open_store(), name)
        start.wait()
        for _ in range(15):
            writer.write(said("x"))

    start, follower = threading.Barrier(3), open_store().follow()
    with ThreadPoolExecutor() as pool:
        writing = [pool.submit(write, name) for name in "abc"]
        got = [(one.session, one.event.seq) for one in islice(follower, 3 * 17)]
    assert [future.result() for future in writing] == [None] * 3
    assert all([seq for session, seq in got if session == name] == list(range(1, 18)) for name in "abc")


def test_a_deleted_session_leaves_the_feed_and_comes_once_if_it_is_imported_again(open_store):
    log = open_store()
    Writer(log, "s"), Writer(log, "other")
    log.release("s")
    lines, before = list(audit.export(log, "s")), log.cursor()
    audit.delete(log, "s")
    assert seen(log) == [("other", 1), ("other", 2)] and seen(log, before) == []
    assert (last := log.backend.last_change()).session == "s" and last.first > last.last
    audit.import_session(log, lines)
    assert seen(log) == [("other", 1), ("other", 2), ("s", 1), ("s", 2)] and seen(log, before) == seen(log)[2:]


def test_a_damaged_session_is_named_and_holds_up_no_other(store):
    with open_log(store) as log:
        Writer(log, "bad").write(said("x"))
        Writer(log, "good")
        overwrite(log, "bad", 3, b"nonsense", "contents")
        with pytest.raises(Damaged, match="session bad, event 3"):
            seen(log)
    status, out, err = turnlog(store, "follow", "--no-wait")
    lines = list(map(json.loads, out.splitlines()))
    assert [(line["session"], line["event"]["seq"]) for line in lines] == [
        (s, n) for s in ("bad", "good") for n in (1, 2)
    ]
    assert status == 1 and "session bad, event 3" in err
    assert turnlog(store, "follow", "--no-wait", "--after", lines[2]["cursor"])[:2] == (0, out.splitlines(True)[3])


def test_named_records_change_together_and_only_from_what_was_expected(open_store):
    backend = open_store().backend
    assert backend.get("hook/a") is None and backend.update([Put("hook/a", b"1"), Put("hook/b", b""), Put("i", b"x")])
    assert not backend.update([Put("hook/a", b"2", b"1"), Put("hook/b", b"2")])
    assert open_store().backend.items("hook/") == [("hook/a", b"1"), ("hook/b", b"")]
    assert backend.update([Put("hook/a", None, b"1"), Put("hook/b", large := b"y" * 5000, b"")])
    assert backend.items("", limit=1) == [("hook/b", large)] and backend.items("", after="hook/b") == [("i", b"x")]


def test_labels_and_records_go_with_their_session_and_counters_stay(open_store):
    log = open_store()
    backend, counter = log.backend, f"spend/{log.backend.blind('acme')}"
    for name, tenant in (("a", "acme"), ("b", "acme"), ("c", "other")):
        append = log.prepare(Writer(log, name).batch(said("x")))
        append = replace(append, labels={"tenant": tenant}, counts=[(counter, 5), ("all", 1)][tenant != "acme" :])
        assert backend.append([append]) == [True] and backend.append([append]) == [False]
    assert backend.update([Put("note", b"mine", session="a")]) and backend.get("note") is None
    assert backend.erase([Removal(head=log.head("a"), upto=3)])  # a redaction keeps them all, under its new key
    assert backend.labels("a") == {"tenant": "acme"} and backend.get("note", "a") == b"mine"
    assert open_store().backend.labelled("tenant", "acme") == ["a", "b"] and backend.labelled("tenant", "") == []
    deleted(log, "a")
    assert (backend.labelled("tenant", "acme"), backend.labels("a"), backend.get("note", "a")) == (["b"], {}, None)
    assert backend.counters("spend/") == {counter: 10} and backend.counters("")["all"] == 3
    with pytest.raises(UnknownSession):
        backend.update([Put("note", b"again", session="a")])


def test_a_backup_has_the_same_cursors_labels_records_and_counters(durable, open_store, tmp_path):
    log = open_store()
    writers = [Writer(log, name) for name in "ba"]
    log.backend.append([replace(log.prepare(writers[0].batch(said("x"))), labels={"k": "v"}, counts=[("n", 2)])])
    log.backend.update([Put("cursor", b"here")])
    with open_log(audit.backup(log, tmp_path / "copy")) as copy:
        assert list(copy.follow(wait=False)) == list(log.follow(wait=False))
        assert (copy.backend.labelled("k", "v"), copy.backend.counters("")) == (["b"], {"n": 2})
        assert copy.backend.get("cursor") == b"here"
        Writer(copy, "new").write(said("It has keys of its own."))
        assert copy.state("new").seq == 3


def test_heads_that_are_due_come_in_order_and_leave_when_they_wake(open_store):
    backend, head = open_store().backend, Head(session="", seq=1, hash=b"h", family="", created_at=0.0, updated_at=0.0)
    times = {"late": 9.0, "b": 5.0, "a": 5.0, "a~1": 7.5, "never": 0.0}
    backend.append([Append(None, replace(head, session=name, wake_at=at), ()) for name, at in times.items()])

    def due(*args):
        return [one.session for one in backend.due(*args)]

    assert (due(4.9), due(7.5), due(9.0, (5.0, "a"), 2)) == ([], ["a", "b", "a~1"], ["b", "a~1"])
    backend.append([Append(b"h", replace(head, session="a"), ())])
    assert due(5.0) == ["b"]


def test_kept_values_are_found_and_dropped_by_the_set(open_store):
    log = open_store()
    one, other = secrets.keep(log, "s", {"A": "caf\udce9"}), secrets.keep(log, "s", {"B": "2"})
    Writer(log, "s")
    assert secrets.resolved(log, "s~1", one | other | {"C": "3"}) == {"A": "caf\udce9", "B": "2", "C": "3"}
    secrets.drop(log, "s", one)
    assert secrets.resolved(log, "s", other) == {"B": "2"}
    with pytest.raises(ConfigError, match="the value of A"):
        secrets.resolved(log, "s", one)


def test_a_batch_that_cannot_be_stored_fails_no_other(durable, open_store):
    log = open_store()
    batches = [Writer(log, f"s{number}").batch(said("x")) for number in range(5)]
    batches[1] = replace(batches[1], labels={"k": object()})  # this one fails in the backend
    batches[3] = replace(batches[3], records=[None])
    results = log.commit(batches)
    assert [isinstance(result, StoreError) for result in results] == [False, True, False, True, False]
    assert [head.seq for head in log.sessions()] == [3, 2, 3, 2, 3]
