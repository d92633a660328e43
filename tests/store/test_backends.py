"""The rest of what every backend must do: listing, copying in, erasing, backing up, and an owner's death."""

import os
import subprocess

import pytest
from msgspec.structs import replace
from store_support import Writer, said
from support import python

from turnlog import StoreError, UnknownSession, open_log
from turnlog.store import SessionBusy
from turnlog.store.backend import Append, Head, Removal, Row

OWNER = """
import sys
from turnlog import open_log
open_log(sys.argv[1]).acquire("s")
print(flush=True)
input()
"""


def head(session, seq=1, **fields):
    return Head(session=session, seq=seq, hash=b"%d" % seq, family="f", created_at=1.0, updated_at=2.0, **fields)


def first(session, **fields):
    return Append(None, head(session, **fields), [Row(1, b"envelope", b"content")])


def test_roots_are_paged_by_status_newest_first_without_subagents_or_the_deleted(open_store):
    backend = open_store().backend
    times = {"a": 5.0, "B": 5.0, "c": 7.5, "c~1": 9.0, "gone": 8.0, "moved": 1.0}
    backend.append([*(first(name, status="parked", since=since) for name, since in times.items()), first("idle")])
    backend.append([Append(b"1", head("moved", 2, status="running", since=9.0), ())])
    backend.erase([Removal(head=head("gone", deleted_by="ann"), upto=0)])

    def listed(status, before=None, limit=9):
        return [one.session for one in backend.roots(status, before, limit)]

    assert listed("parked") == ["c", "a", "B"] and listed("parked", limit=2) == ["c", "a"]
    assert listed("parked", (5.0, "a")) == ["B"] and listed("parked", (5.0, "B")) == []
    assert (listed("running"), listed("idle")) == (["moved"], ["idle"])


def test_heads_go_on_past_a_page_and_a_prefix_is_only_text(open_store):
    backend, names = open_store().backend, sorted([*(f"s{number}" for number in range(1100)), "s_", "t"])
    assert all(backend.append([first(name) for name in names]))
    assert [one.session for one in backend.heads()] == names
    assert [one.session for one in backend.heads("s_")] == ["s_"]
    assert list(backend.heads("%")) == [] and backend.head("' OR true --") is None


def test_an_insert_is_whole_or_nothing_and_may_take_the_id_of_a_deleted_session(open_store):
    backend = open_store().backend
    backend.append([first("taken"), first("gone")])
    backend.erase([Removal(head=head("gone", deleted_by="ann"), upto=0)])
    assert not backend.insert(iter([first("new"), first("taken")])) and backend.head("new") is None
    assert backend.append([first("gone"), Append(b"1", head("gone", 2), ())]) == [False, False]
    with pytest.raises(UnknownSession, match="deleted by ann"):
        backend.post("gone", b"message")
    assert backend.insert(iter([first("gone"), Append(b"1", head("gone", 2), [Row(2, b"second", None)])]))
    assert backend.rows("gone", [1, 2, 3]) == [Row(1, b"envelope", b"content"), Row(2, b"second", None)]


def test_an_erasure_takes_only_what_it_names_and_nothing_if_a_session_has_moved_on(open_store):
    backend = open_store().backend
    rows, blobs = (
        [Row(seq, b"e%d" % seq, b"c") for seq in (1, 2, 3)],
        [(b"own", b"1"), (b"kept", b"2"), (b"both", b"3")],
    )
    backend.append([Append(None, head("s", 3), rows, blobs, snapshot=b"x"), replace(first("fork"), blobs=blobs[2:])])
    backend.post("s", b"secret")
    [(number, _)] = backend.inbox("s")
    removal = Removal(
        head=head("s", 3), upto=2, contents=[1], blobs_kept=frozenset([b"kept"]), messages=[(number, b"-")]
    )
    assert not backend.erase([removal], [Append(b"stale", head("fork", 2), ())])
    assert backend.rows("s", [1, 2, 3]) == rows and backend.snapshot("s") == b"x"
    assert backend.erase([removal], [Append(b"1", head("fork", 2), ())])
    backend.finish_erasures()
    assert backend.rows("s", [1, 2, 3]) == [Row(1, b"e1", None), rows[1]] and backend.head("fork").seq == 2
    assert [backend.blob("s", digest) for digest, _ in blobs] == [None, b"2", None]
    assert backend.blob("fork", b"both") == b"3"
    assert backend.inbox("s") == [(number, b"-")] and backend.snapshot("s") is None
    assert backend.erase([Removal(head=head("s", 3, deleted_by="ann"), upto=0)])
    assert backend.sessions_with_inbox() == [] and backend.envelopes("s", 1, 3) == []


def test_a_backup_is_a_store_with_the_same_records_mail_and_tombstones(durable, open_store, tmp_path):
    log = open_store()
    Writer(log, "s").write(said(os.urandom(20_000).hex()), *[said("x")] * 600)
    log.post("s", said("waiting"))
    log.backend.append([first("kept")])
    log.backend.erase([Removal(head=head("kept", deleted_by="ann"), upto=1)])
    log.backend.back_up(tmp_path / "copy")
    with open_log(tmp_path / "copy", create=False) as copy:
        assert list(copy.backend.heads()) == list(log.backend.heads())
        assert list(copy.reader("s").records()) == list(log.reader("s").records())
        assert copy.backend.snapshot("s") == log.backend.snapshot("s") is not None
        assert copy.backend.envelopes("kept", 1, 1) == [b"envelope"]
        assert [event.blocks[0].text for _, event in copy.inbox("s")] == ["waiting"]
    with pytest.raises(StoreError, match="not empty"):
        log.backend.back_up(tmp_path / "copy")


def test_ownership_ends_with_its_process_which_this_machine_knows_to_be_dead(durable, open_store, location):
    log = open_store()
    Writer(log, "s").write(said("one"))
    log.close()
    log = open_store()
    with python(OWNER, location, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline()
        with pytest.raises(SessionBusy):
            log.acquire("s")
        owner.kill()
    log.acquire("s")
    assert not log.backend.last_writer_may_live(log.head("s"))


def test_a_closed_store_says_so(durable, open_store):
    log = open_store()
    log.close()
    with pytest.raises(StoreError, match="has been closed"):
        log.backend.head("s")
