"""Stores that the release of format 1 wrote, with a parked turn, a crashed one, a fork, an inbox and kept values."""

import errno
import gzip
import os
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest
from audit.scenes import problems, raw_bytes
from support import python

from turnlog import StoreError, audit, open_log, tool
from turnlog.store import migration, runs, secrets

FOLDER = Path(__file__).parent / "format-1"
KEY = bytes(range(32))
PLAIN = (b"Rabbit Hole Lane", b"a kept value", b"Refund order 7")
refund = tool(name="refund", needs_approval=True)(lambda order: f"refunded {order}")
pytestmark = pytest.mark.parametrize(
    "location", ["lmdb", pytest.param("postgres", marks=pytest.mark.cluster)], indirect=True
)
in_a_folder = pytest.mark.usefixtures("folder_only")

# It forks a process for each case, which kills itself at the Nth of the calls that change the folder.
DYING = """
import itertools, os, shutil, signal, sys
from turnlog import open_log
from turnlog.store import keys
import turnlog.store.local.backend, turnlog.store.local.migration
keys.Cipher(bytes(32))

def stepping(real, calls):
    return lambda *args, **options: (next(calls) or os.kill(os.getpid(), signal.SIGKILL), real(*args, **options))[1]

for step in itertools.count():
    copy = shutil.copytree(sys.argv[1], f"{sys.argv[1]}-{step}")
    if not (child := os.fork()):
        calls = itertools.count(step, -1)
        for name in ("fsync", "rename", "rmdir"):
            setattr(os, name, stepping(getattr(os, name), calls))
        open_log(copy)
        os._exit(0)
    print(status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    if status != -signal.SIGKILL:
        break
"""


@pytest.fixture
def old(request, location):
    """The heads that were kept of it."""
    if isinstance(location, Path):
        with tarfile.open(FOLDER / "folder.tar.gz") as archive:
            archive.extractall(location, filter="data")
    else:
        dump = gzip.decompress((FOLDER / "postgres.sql.gz").read_bytes()).decode()
        request.getfixturevalue("postgres").sql(dump, url=location)
    name = "folder" if isinstance(location, Path) else "postgres"
    return audit.parse_anchors((FOLDER / f"{name}-heads.txt").read_text().splitlines())


@pytest.fixture
def folder_only(location):
    if not isinstance(location, Path):
        pytest.skip("in PostgreSQL a migration is one transaction")


def assert_whole(log, anchors):
    assert list(map(str, audit.heads(log))) == list(map(str, anchors))
    assert all(verdict.ok for verdict in audit.verify_all(log, anchors=anchors))
    assert "Any news" in log.inbox("fork")[0][1].blocks[0].text
    if log.backend.folder:
        assert secrets.resolved(log, "fork", {"TOKEN": (FOLDER / "kept.txt").read_text()}) == {"TOKEN": "a kept value"}


def on_disk(store):
    return b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file() and path.name != "lock.mdb")


def test_it_opens_whole_shows_progress_and_its_turns_go_on(api, make_engine, open_store, old):
    reports = []
    log = open_store(key=KEY, progress=lambda what, done, total: reports.append((done, total)))
    assert_whole(log, old)
    assert reports[0][0] == 0 and reports[-1][0] == reports[-1][1] > 20
    followed = [(one.session, one.event.seq) for one in log.follow(wait=False)]
    assert followed == [(h.session, seq) for h in log.sessions() for seq in range(h.fork_seq + 1, h.seq + 1)]
    assert [head.session for head in log.backend.family("parent")] == ["fork", "parent"]

    api.script = "Carried on."
    engine = make_engine(store=log, tools=[refund], system_prompt="You run a shop.", cwd="/")
    parked = engine.session("parked")
    parked.approve(parked.pending[0])
    assert parked.resume().text == "Carried on." and api.requests[-1].text == "refunded 7"
    assert engine.session("crashed").resume().text == engine.session("fork").resume().text == "Carried on."
    assert b"row 999 of the ledger" in api.requests[-1].body and problems(log) == []


def test_a_store_that_root_migrates_still_belongs_to_its_service(location, old, folder_only):
    owner = os.getuid() or 1234
    for path in location.rglob("*"):
        os.chown(path, owner, -1)
    open_log(location).close()
    [new] = location.glob("generation-*")
    assert {path.stat().st_uid for path in (new, *new.iterdir())} == {owner}


def test_a_failure_half_way_loses_nothing(open_store, old, monkeypatch):
    def full(*args, **options):
        if len(calls := full.__dict__.setdefault("calls", [])) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        calls.append(args)
        return seal(*args, **options)

    seal = runs.seal
    with monkeypatch.context() as patch, pytest.raises((StoreError, OSError), match="No space left"):
        patch.setattr(runs, "seal", full)
        open_store()
    assert_whole(open_store(), old)


@in_a_folder
def test_no_plain_text_is_left_even_for_one_who_has_the_old_files_open(location, old):
    paths = [*location.glob("*/data.mdb"), *location.glob("kept/*/*")]
    assert all(text in on_disk(location) for text in PLAIN)
    files = [path.open("rb") for path in paths]
    open_log(location).close()
    left = on_disk(location) + b"".join(file.read() for file in files)
    for file in files:
        file.close()
    assert not any(text in left for text in PLAIN)


@in_a_folder
def test_after_a_kill_at_any_step_the_next_process_finishes(location, old):
    *killed, last = map(int, python(DYING, location, stdout=subprocess.PIPE).communicate()[0].split())
    assert last == 0 and len(killed) >= 12 and set(killed) == {-signal.SIGKILL}
    for copy in (location.with_name(f"{location.name}-{step}") for step in range(len(killed))):
        with open_log(copy) as log:
            assert_whole(log, old)
        assert not any(text in raw_bytes(copy) for text in PLAIN) and len(list(copy.glob("*/keys"))) == 1


@in_a_folder
def test_it_waits_for_a_turn_that_an_older_process_runs(location, old, monkeypatch):
    monkeypatch.setattr(migration, "OWNERS_WAIT_S", 0.0)
    hold = "import sys, pathlib, turnlog.store.local.lockfile as l; l.LockFile(pathlib.Path(sys.argv[1])).acquire('s')"
    with python(
        f"{hold}; print(flush=True); input()", location, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as older:
        older.stdout.readline()
        with pytest.raises(StoreError, match="an older turnlog runs a session"):
            open_log(location)
        older.communicate("\n")
    with open_log(location) as log:
        assert_whole(log, old)


def test_even_a_short_migration_says_so_once(old, location, capsys):
    for _ in range(2):
        open_log(location).close()
    [line] = capsys.readouterr().err.splitlines()
    assert "to format 2" in line
