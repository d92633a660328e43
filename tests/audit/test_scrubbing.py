"""Erasure among real processes: those that write meanwhile, sit idle, or die half way."""

import signal
import subprocess
import time
from contextlib import contextmanager

import pytest
from audit.scenes import SECRET, decoded_bytes, problems, raw_bytes
from support import python

from turnlog import StoreError, audit, open_log
from turnlog.store.local import folder, generation

WRITER = """
import os, select, sys, time
from turnlog import open_log
from turnlog.events import types as ev
from turnlog.events.blocks import notice
from turnlog.events.chain import GENESIS, Sealer
from turnlog.events.machine import Machine
from turnlog.events.state import State
from turnlog.store import Batch

log, head = open_log(sys.argv[1]), None
machine, event = Machine(State(), GENESIS, time.time, Sealer(os.urandom)), ev.SessionStarted(session="w", nonce="n")
while head is None or not select.select([sys.stdin], [], [], 0.002)[0]:
    head = log.append(Batch(head, [machine.offer(event).record], machine.state))
    assert log.head("w") == head
    print(head.seq, flush=True)
    event = ev.NoticesQueued(blocks=(notice(f"note {head.seq}"),))
"""

IDLER = """
import sys
from turnlog import open_log
log = open_log(sys.argv[1])
if sys.argv[2] == "reading":
    log.backend.files.transact(lambda txn, db: (print("ready", flush=True), input()))
else:
    print("ready", flush=True), input()
print(log.state("s").last.text.value)
"""

DYING = """
import importlib, os, signal, sys
from turnlog import audit, open_log
store, command, module, name, when, secret = sys.argv[1:]
log, owner = open_log(store), importlib.import_module("turnlog.store.local." + module)
real = getattr(owner, name)
def die(*args, **options):
    when == "after" and real(*args, **options)
    os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, die)
audit.redact(log, "s", secret) if command == "redact" else audit.delete(log, "s")
"""


@pytest.fixture
def leaky(api, make_engine):
    api.add(f"It is {SECRET}.", "Unrelated.")
    with make_engine() as engine:
        engine.session("s").run("The key?")
        engine.session("bystander").run("Hello.")


@contextmanager
def running(code, *args):
    with python(code, *args, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_a_second_process_that_writes_meanwhile_loses_nothing(leaky, log, store, tmp_path):
    assert SECRET.encode() in raw_bytes(store) and SECRET.encode() in decoded_bytes(log)
    with running(WRITER, store) as writer:
        for _ in range(8):
            audit.redact(log, "s", SECRET)
            last = int(writer.stdout.readline())
        acknowledged = log.head("w").seq
        audit.backup(log, tmp_path / "copy")
        writer.stdin.close()
        last = max([last, *map(int, writer.stdout)])
        assert writer.wait() == 0
    assert SECRET.encode() not in raw_bytes(store) + decoded_bytes(log)
    assert log.head("w").seq == last and problems(log) == [] and len(list(store.glob("*generation*"))) == 1
    with open_log(tmp_path / "copy", create=False) as copy:
        assert acknowledged <= copy.head("w").seq <= last and problems(copy) == []


def test_the_old_file_is_wiped_although_an_idle_process_keeps_it_open(leaky, log, store):
    with running(IDLER, store, "idle") as idler, next(store.glob("*/data.mdb")).open("rb", buffering=0) as old:
        assert SECRET.encode() in old.read()
        audit.redact(log, "s", SECRET)
        old.seek(0)
        assert SECRET.encode() not in old.read()
        assert idler.communicate("\n")[0] == "It is [redacted].\n"


def test_a_process_that_opens_the_store_during_a_scrub_finds_the_new_copy(leaky, log, store, monkeypatch):
    code = "import sys, lmdb, turnlog.store as s; print(flush=True); print(s.open_log(sys.argv[1]).head('s').turns)"
    openers, build = [], folder.build

    def build_slowly(*args):
        openers.append(python(code, store, stdout=subprocess.PIPE))
        openers[0].stdout.readline()
        time.sleep(0.2)
        build(*args)

    monkeypatch.setattr(folder, "build", build_slowly)
    audit.redact(log, "s", SECRET)
    assert openers[0].communicate()[0] == "1\n"


def test_a_reader_that_never_finishes_is_named_and_not_harmed(leaky, log, store, monkeypatch):
    monkeypatch.setattr(generation, "READERS_WAIT_S", 0.05)
    with running(IDLER, store, "reading") as reader:
        with pytest.raises(StoreError, match=f"process {reader.pid} is still reading"):
            audit.redact(log, "s", SECRET)
        assert reader.communicate("\n")[0] == "It is [redacted].\n"
    audit.redact(log, "s", SECRET)
    assert SECRET.encode() not in raw_bytes(store)


@pytest.mark.parametrize("command", ["redact", "delete"])
@pytest.mark.parametrize(
    "point",
    ["backend remove after", "generation sync_folder before", "folder build after", "folder sync_folder before"],
)
def test_a_crash_half_way_loses_nothing_else_and_a_repeat_finishes_it(leaky, store, command, point):
    assert python(DYING, store, command, *point.split(), SECRET).wait() == -signal.SIGKILL
    with open_log(store) as log:
        assert problems(log) == [] and log.state("bystander").last.text.value == "Unrelated."
        audit.redact(log, "s", SECRET) if command == "redact" else audit.delete(log, "s")
        assert SECRET.encode() not in raw_bytes(store) + decoded_bytes(log)
        assert problems(log) == [] and len(list(store.glob("*generation*"))) == 1
