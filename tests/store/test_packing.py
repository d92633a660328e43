"""Packed runs, and the free space that packing leaves."""

import os
import shutil
import subprocess
import threading
from hashlib import sha256

import pytest
from store_support import Writer, said
from support import python

from turnlog import audit, open_log
from turnlog.store import runs
from turnlog.store.backend import Row
from turnlog.store.keys import Cipher
from turnlog.store.local import folder
from turnlog.store.primer import PRIMER

DAMAGE = {
    "none": lambda row: row,
    "erased": lambda row: Row(row.seq, row.envelope, None),
    "other content": lambda row: Row(row.seq, row.envelope, row.content[:-1] + b"!"),
    "undecodable content": lambda row: Row(row.seq, row.envelope, b"\xc1" * 20),
    "other link": lambda row: Row(row.seq, row.envelope[:3] + bytes(32) + row.envelope[35:], row.content),
    "empty": lambda row: Row(row.seq, b"", b""),
}


def burst(log):
    """Leaves about as many free pages as used ones."""
    writer = Writer(log, "s")
    with log.backend.packer.paused:
        for _ in range(10):
            writer.write(*(said(os.urandom(2000).hex()) for _ in range(10)))
    log.backend.packer.pack()
    return writer


def test_the_dictionary_that_stored_data_depends_on_has_not_changed():
    assert sha256(PRIMER[-3295:]).hexdigest()[:16] == "a3bde8e3fb1c7e98"


@pytest.mark.parametrize("damage", DAMAGE)
def test_packing_keeps_every_byte_and_vouches_only_for_sound_content(store, damage):
    with open_log(store) as log:
        Writer(log, "s").write(said("one"), said("large " * 5000), said("three"))
        rows = log.backend.rows("s", range(1, 6))
    rows[2], cipher = DAMAGE[damage](rows[2]), Cipher(bytes(32))
    [run] = runs.seal(cipher, rows, packed=True)
    found = runs.rows_of(cipher, run)
    assert [(row.envelope, row.content) for row in found] == [(row.envelope, row.content) for row in rows]
    assert found[2].checked == (damage == "none") and found[4].checked


@pytest.mark.parametrize("alone", [True, False])
def test_the_last_user_of_a_small_store_returns_its_free_pages_and_keeps_its_owner(store, alone):
    data, owner = store / "generation-1" / "data.mdb", os.getuid() or 1234
    log, other = open_log(store), None if alone else open_log(store)
    writer = burst(log)
    os.chown(data, owner, -1)
    data.chmod(0o640)
    before = data.stat().st_size
    log.close()
    after = data.stat()
    assert after.st_size < before * 0.7 if alone else after.st_size == before
    assert (after.st_uid, after.st_mode & 0o777) == (owner, 0o640)
    with other or open_log(store) as log:
        assert log.head("s").hash == writer.hash and audit.verify(log, "s").ok


def test_a_commit_that_arrives_during_a_compaction_is_kept(store, monkeypatch):
    def copy_then_commit(*args):
        copy_tables(*args)
        thread.start()
        thread.join(0.2)  # it has to wait for the new file

    with open_log(store) as log:
        writer, copy_tables = Writer(log, "s"), folder.copy_tables
        thread = threading.Thread(target=writer.write, args=[said("acknowledged")])
        monkeypatch.setattr(folder, "copy_tables", copy_then_commit)
        log.backend.compact()
        thread.join()
        assert log.head("s").seq == 3


def test_a_compaction_that_stops_at_any_step_leaves_a_whole_store_and_no_spare_keys(store, tmp_path, monkeypatch):
    def after_copying(real):
        def step(*args):
            copies.append(shutil.copytree(store, tmp_path / str(len(copies)), ignore=lambda *_: ["lock.mdb"]))
            return real(*args)

        return step

    with open_log(store) as log, monkeypatch.context() as patch:
        writer, copies = Writer(log, "s"), []
        for name in ("fsync", "rename", "replace"):
            patch.setattr(os, name, after_copying(getattr(os, name)))
        log.backend.compact()
    assert len(copies) > 5
    for copy in copies:
        with open_log(copy) as log:
            assert log.state("s") == writer.state and len(list(copy.rglob("keys*"))) == 1


@pytest.mark.parametrize("commits", [0, 1])  # LMDB's lock file says which of two roots is the newer
def test_a_compaction_is_sound_while_one_of_lmdbs_own_tools_has_the_files_open(store, commits):
    code = "import lmdb, sys; env = lmdb.open(sys.argv[1], lib_version=1); print(flush=True); input()"
    with open_log(store) as log:
        writer = Writer(log, "s")
        for _ in range(commits):
            writer.write(said("one"))
        with python(code, store / "generation-1", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tool:
            tool.stdout.readline()
            log.backend.compact()
            writer.write(said("two"))
            assert log.state("s") == writer.state
