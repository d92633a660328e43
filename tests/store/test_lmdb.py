"""The traps of LMDB itself, and damage to its bytes."""

import os
import stat
import subprocess
import sys

import msgspec
import pytest
from audit.scenes import change_cell, overwrite, stored
from store_support import Writer, said
from support import python

from turnlog import StoreError, audit, open_log
from turnlog.store import Damaged, UnknownEvent
from turnlog.store.local import folder, generation
from turnlog.store.local.tables import run_key


@pytest.fixture
def log(store):
    with open_log(store) as log:
        Writer(log, "s").write(said("one"), said("two"), said("three"))
        Writer(log, "other")
        yield log


def change(log, table, key, edit):
    def work(txn, db):
        value = edit(txn.get(key, db=getattr(db, table)))
        return txn.delete(key, db=getattr(db, table)) if value is None else txn.put(key, value, db=getattr(db, table))

    log.backend.files.transact(work, write=True)


def test_commits_are_synced_without_a_writable_map_and_the_files_are_private(log, store):
    flags = log.backend.files.transact(lambda txn, db: db.env.flags())
    assert (flags["sync"], flags["metasync"], flags["writemap"]) == (True, True, False)
    assert all(not stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [store, *store.rglob("*")])


def test_every_spelling_of_a_path_shares_one_handle_which_outlives_child_processes(log, store, tmp_path):
    (tmp_path / "link").symlink_to(store)
    with open_log(tmp_path / "link") as again:
        assert again.backend.files is log.backend.files
    subprocess.run([sys.executable, "-c", "pass"], check=True)
    assert log.state("s").seq == 5


def test_reads_work_after_killed_readers_have_taken_every_slot(store, monkeypatch):
    monkeypatch.setattr(generation, "_READERS_MAX", 200)
    hoard = """
import sys, time
from turnlog import open_log
from turnlog.store.local import generation
generation._READERS_MAX = 200
env = open_log(sys.argv[1]).backend.files.transact(lambda txn, db: db.env)
readers = [env.begin() for _ in range(200)]
print(flush=True)
time.sleep(60)
"""
    with open_log(store) as log:
        Writer(log, "s")
        with python(hoard, store, stdout=subprocess.PIPE) as reader:
            assert reader.stdout.readline()
            reader.kill()
        assert log.state("s").seq == 2


@pytest.mark.parametrize(
    ("table", "seq", "edit", "problem"),
    [
        ("envelopes", 4, lambda value: value.replace(b"next", b"n\0xt"), "fields"),
        ("envelopes", 4, lambda value: value.replace(b"\xa4next", b"\xa3now"), "hash"),
        ("envelopes", 5, lambda value: value.replace(b"\xa4next", b"\xa3now"), "head"),
        ("envelopes", 4, lambda value: value[:40], "decoded"),
        ("envelopes", 4, lambda value: None, "missing"),
        ("envelopes", 5, lambda value: None, "missing"),
        ("contents", 4, lambda value: value.replace(b"two", b"owt"), "digest"),
    ],
)
def test_damage_is_named_by_its_event_and_what_precedes_it_can_be_read(log, table, seq, edit, problem):
    overwrite(log, "s", seq, edit(stored(log, "s", seq, table)), table)
    read = []
    with pytest.raises(Damaged, match=f"event {seq}: .*{problem}"):
        read.extend(log.events("s"))
    assert len(read) >= seq - 2
    with pytest.raises(Damaged):
        log.state("s")
    assert log.state("other").seq == 2


def test_an_unknown_event_is_refused_by_name_and_its_session_stays_listed_and_exportable(log, make_engine):
    def retag(value):
        previous, digest, fields = msgspec.msgpack.decode(value)
        return msgspec.msgpack.encode([previous, digest, ["from_the_future", *fields[1:]]])

    overwrite(log, "s", 4, retag(stored(log, "s", 4)))
    log.release("s")
    with pytest.raises(UnknownEvent, match="event 4: its type 'from_the_future'"):
        make_engine().session("s").run("Go")
    assert [head.session for head in log.sessions()] == ["other", "s"]
    assert len(list(log.reader("s").records())) == 5


def test_a_damaged_snapshot_is_ignored(store):
    with open_log(store) as log:
        Writer(log, "s").write(*[said("x")] * 600)
        change_cell(log, "s", b"s", lambda value: value[:-3])
        assert len(log.state("s").queue) == 600


def test_large_content_is_stored_once(store):
    with open_log(store) as log:
        Writer(log, "s").write(*[said(os.urandom(100_000).hex())] * 50)
    assert sum(path.stat().st_size for path in store.rglob("data.mdb")) < 400_000


def test_a_newer_format_is_refused_by_name(store):
    with open_log(store) as log:
        change(log, "meta", b"format", lambda _: b"3")
    with pytest.raises(StoreError, match="format 3"):
        open_log(store)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_truncated_file_is_an_error_and_never_an_empty_store_or_a_crash(store, share):
    with open_log(store) as log:
        writer = Writer(log, "s")
        for _ in range(20):
            writer.write(said(os.urandom(4000).hex()))
    [data] = store.rglob("data.mdb")
    os.truncate(data, int(data.stat().st_size * share))
    with pytest.raises(StoreError), open_log(store) as log:
        log.state("s")


def test_git_ignores_a_store_in_a_repository(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    open_log(tmp_path / "agent").close()
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path) == b""


def test_a_killed_reader_does_not_keep_the_store_growing(log, store, monkeypatch):
    monkeypatch.setattr(folder, "UPKEEP_S", 0.0)
    read = "import sys, turnlog; turnlog.open_log(sys.argv[1]).backend.files.transact(lambda *_: input('\\n'))"
    monkeypatch.setattr(log.backend.files, "_upkeep_at", 0.0)
    writer = Writer(log, "busy")
    with python(read, store, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        reader.kill()
    before = log.backend.files.data_bytes()
    for _ in range(100):
        writer.write(said("x"))
    assert log.backend.files.data_bytes() - before < 400_000  # each commit frees five pages or more


def test_a_store_that_is_at_its_size_can_still_delete_and_then_has_room(store):
    with open_log(store, bytes_max=500_000) as log:
        Writer(log, "large").write(said(os.urandom(300_000).hex()))
        log.release("large")
        batch = Writer(log, "next").batch(said(os.urandom(300_000).hex()))
        assert "raise store_bytes_max" in str(log.commit([batch])[0])
        audit.delete(log, "large")
        assert log.append(batch).seq == 3


def test_it_opens_under_a_limit_on_address_space_and_again_in_a_forked_child(log, store):
    code = """
import os, resource, sys, turnlog
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
log = turnlog.open_log(sys.argv[1])
if not os.fork():
    try:
        log.head("s")
    except turnlog.StoreError as error:
        print("forked" in str(error), turnlog.open_log(sys.argv[1]).state("s").seq, flush=True)
    os._exit(0)
os.wait()
print(log.state("s").seq)
"""
    assert python(code, store, stdout=subprocess.PIPE).communicate()[0].split() == ["True", "5", "5"]


def test_a_writer_that_is_killed_inside_a_commit_holds_up_no_other(log, store):
    """It matters where LMDB locks with semaphores: on macOS, or in a build with -DMDB_USE_POSIX_SEM."""
    code = "import sys, turnlog; turnlog.open_log(sys.argv[1]).backend.transact(lambda _: input('\\n'), 'write')"
    with python(code, store, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        writer.kill()
    assert Writer(log, "next").head.seq == log.head("next").seq == 2


def test_a_changed_byte_on_disk_is_named_by_its_event(store):
    with open_log(store) as log:
        Writer(log, "s").write(said("one"))
        change(log, "hot", run_key(1, 3), lambda value: value[:-1] + bytes([value[-1] ^ 1]))
        log.backend.packer.pack()
        with pytest.raises(Damaged, match="event 3: its envelope"):
            list(log.events("s"))
