"""Encryption at rest, and packing."""

import os
import re
import shutil

import pytest
from audit.scenes import turnlog
from store_support import Writer, said
from support import eventually, result_texts

from turnlog import ConfigError, StoreError, audit, open_log
from turnlog.store import Damaged, packer
from turnlog.testing import call

pytestmark = pytest.mark.usefixtures("durable")
ONE, OTHER = b"1" * 32, b"2" * 32


def text_of(log):
    return log.state("s").queue[0].received.blocks[0].text


def test_a_store_opens_only_with_its_master_key_and_rotation_rewrites_no_content(location, tmp_path, monkeypatch):
    def runs():
        return log.backend.transact(lambda tables: tables.runs("s", 1, 9))

    with open_log(location) as log:
        Writer(log, "s").write(said("private"))
        log.backend.packer.pack()
        before = runs()
        for name in ("one", "other"):
            assert turnlog(location, "keygen", tmp_path / name)[0] == 0
        assert "others have it open" in turnlog(location, "rekey", tmp_path / "one")[2]
    assert turnlog(location, "keygen", tmp_path / "one")[0] == 1 and not (tmp_path / "one").stat().st_mode & 0o077
    with pytest.raises(StoreError, match="has no master key"):
        open_log(location, key=tmp_path / "one")
    for name in ("one", "other"):
        eventually(lambda name=name: turnlog(location, "rekey", tmp_path / name)[0] == 0)  # a server's view lags
        monkeypatch.setenv("TURNLOG_KEY_FILE", str(tmp_path / name))
    with open_log(location) as log:
        assert text_of(log) == "private" and runs() == before
        Writer(log, "new")
        copy = audit.backup(log, tmp_path / "copy")
    with open_log(copy) as log:
        assert text_of(log) == "private" and log.state("new").seq == 2
    monkeypatch.delenv("TURNLOG_KEY_FILE")
    for place in (location, copy):
        assert re.fullmatch(r".* is encrypted: .*TURNLOG_KEY_FILE\n", turnlog(place, "sessions")[2])
        with pytest.raises(StoreError, match="is not the key of the store"):
            open_log(place, key=tmp_path / "one")


@pytest.mark.parametrize("location", ["lmdb"], indirect=True)
def test_a_key_file_is_read_as_people_save_it_and_a_bad_one_is_named(location, tmp_path):
    open_log(location, key=(key := bytes(range(200, 232)))).close()
    (path := tmp_path / "key").write_bytes(b"\xef\xbb\xbf" + key.hex().upper().encode() + b"\r\n\r\n")
    open_log(location, key=path).close()
    path.write_text(key.hex()[:-2])
    for bad, why in ((path, "holds no master key"), ("absent", "cannot read"), (key.hex(), "not the key's text")):
        with pytest.raises(ConfigError, match=why) as refusal:
            open_log(location, key=bad)
        assert key.hex()[:20] not in str(refusal.value)


@pytest.mark.parametrize("location", ["lmdb"], indirect=True)
@pytest.mark.parametrize(("left", "opens"), [(("keys", "keys.new"), ONE), (("keys.old", "keys.new"), OTHER)])
def test_a_rotation_that_was_cut_short_leaves_one_whole_file_of_keys(location, left, opens):
    path = location / "generation-1" / "keys"
    with open_log(location, key=ONE) as log:
        Writer(log, "s").write(said("private"))
        versions = [path.read_bytes()]
        log.backend.rekey(type(log.backend.master)(OTHER))
    versions.append(path.read_bytes())
    path.unlink()
    for name, data in zip(left, versions, strict=True):
        path.with_name(name).write_bytes(data)
    with open_log(location, key=opens) as log:
        assert text_of(log) == "private" and list(path.parent.glob("keys*")) == [path]


@pytest.mark.parametrize("location", ["lmdb"], indirect=True)
def test_no_session_is_stored_before_its_key_is_synced_and_a_lost_key_is_named(location, monkeypatch):
    keys, synced = location / "generation-1" / "keys", []
    open_log(location).close()
    monkeypatch.setattr("turnlog.store.local.keyfile._sync", lambda _: synced.append(keys.read_bytes()))
    with open_log(location) as log:
        for number in range(70):
            Writer(log, f"s{number}")
            key = log.backend.transact(lambda tables, id=f"s{number}": tables.key(id, make=False))
            assert log.backend.files.db.keys.wrapped(key) in synced[-1]
    assert len(synced) == 2
    keys.write_bytes(synced[0])
    with open_log(location) as log, pytest.raises(Damaged, match="its key is missing"):
        log.state("s69")
    keys.unlink()
    with pytest.raises(StoreError, match="file of keys is missing"):
        open_log(location)


@pytest.mark.parametrize("location", ["lmdb"], indirect=True)
@pytest.mark.parametrize("sandbox", [False, True])
def test_the_agent_cannot_reach_the_master_key(location, api, make_engine, tmp_path, sandbox):
    if sandbox and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    (key := tmp_path / "master").write_text(secret := os.urandom(32).hex())
    command = "rev mas$(echo ter)" if sandbox else "rev master"  # reversed, it would pass the masking
    api.add(
        [call("Read", file_path=str(key)), call("Grep", pattern="^[0-9a-f]+$"), call("Bash", command=command)], "No."
    )
    options = {"cwd": tmp_path, "permission_mode": "bypassPermissions", "sandbox": sandbox}
    make_engine(key=key, tools=["Read", "Grep", "Bash"], **options).session().run("Go.")
    read, found, ran = result_texts(api.requests[-1])
    assert api.requests[-1].results[0]["is_error"] and "master" not in found
    assert secret[::-1] not in ran and secret not in read and ("rev:" in ran or not sandbox)


def test_records_read_the_same_hot_packed_and_compacted(open_store, monkeypatch):
    def hot():
        return log.backend.transact(lambda tables: tables.hot_sessions())

    monkeypatch.setattr(packer, "_READ_RECORDS", 300)
    log = open_store()
    writer = Writer(log, "s")
    with log.backend.packer.paused:
        for _ in range(7):
            writer.write(*(said(os.urandom(100).hex()) for _ in range(100)))
        before = list(log.reader("s").records())
        assert hot() == ["s"]
    eventually(lambda: not hot())
    writer.write(said("hot again"))
    assert list(log.reader("s").records())[:-1] == before and audit.verify(log, "s").ok
    assert [row.seq for row in log.backend.rows("s", [1, 690, 703, 704])] == [1, 690, 703]
    Writer(log, "large").write(said(os.urandom(300_000).hex()))
    log.release("large")
    audit.delete(log, "large")
    assert log.backend.compact() > 200_000 and list(log.reader("s").records())[:-1] == before
