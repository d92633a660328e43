"""Erasure among real processes: those that write meanwhile, sit idle, or die half way."""

import pickle
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from audit.scenes import SECRET, decoded_bytes, problems, raw_bytes
from store_support import SEALED, Writer, said
from support import python

from turnlog import StoreError, audit, open_log
from turnlog.store.local.keyfile import KeyFile
from turnlog.testing import call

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
print(log.state("s").last.text.value, flush=True), input()
print(log.state("s").last.text.value)
"""

# It forks a process for each case, which kills itself at the Nth of the calls that change a file.
DYING = """
import itertools, os, pickle, shutil, signal, sys
from turnlog import audit, open_log
from turnlog.store import keys, sealed
from turnlog.store.local import folder, keyfile
store, command, secret = sys.argv[1:]
audit.redact, audit.delete, keys.Cipher(bytes(32))

def die(calls, tape):
    def stepping(real):
        def step(*args):
            next(calls) or os.kill(os.getpid(), signal.SIGKILL)
            result = real(*args)
            next(calls) or os.kill(os.getpid(), signal.SIGKILL)
            return result
        return step
    def taped(cipher, data, place, seal=keys.Cipher.seal):
        pickle.dump((result := seal(cipher, data, place), place), tape)
        return result
    keys.Cipher.seal = taped
    for owner, name in (keyfile.KeyFile, "_write"), (folder.Folder, "_write"), (sealed.SealedBackend, "_remove"):
        setattr(owner, name, stepping(getattr(owner, name)))

for step in itertools.count():
    copy = shutil.copytree(store, f"{store}-{step}")
    if not (child := os.fork()):
        log = open_log(copy)
        die(itertools.count(step, -1), open(f"{copy}.sealed", "wb", buffering=0))
        audit.redact(log, "s", secret) if command == "redact" else audit.delete(log, "s")
        os._exit(0)
    print(status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    if status != -signal.SIGKILL:
        break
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
    assert log.head("w").seq == last and problems(log) == []
    with open_log(tmp_path / "copy", create=False) as copy:
        assert acknowledged <= copy.head("w").seq <= last and problems(copy) == []


def test_an_idle_process_that_has_the_old_key_reads_the_redacted_session(leaky, log, store):
    with running(IDLER, store) as idler:
        audit.redact(log, "s", SECRET)
        assert SECRET.encode() not in raw_bytes(store)
        assert idler.communicate("\n")[0] == "It is [redacted].\n"


def test_readers_go_on_while_a_session_gets_one_key_after_another(log, store):
    secrets = [f"secret number {n} of many" for n in range(10, 22)]
    Writer(log, "s").write(*map(said, secrets), said("kept " * 5000))
    log.release("s")
    done = threading.Event()

    def read():
        while not done.is_set():
            with open_log(store) as other:  # so that it has no key at hand
                assert next(other.events("s", after=14)).blocks[0].text.startswith("kept")

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read)
        try:
            for secret in secrets:
                audit.redact(log, "s", secret)
        finally:
            done.set()
    reader.result()


@pytest.mark.parametrize("command", ["redact", "delete"])
def test_after_a_kill_at_any_step_an_erasure_has_not_begun_or_the_next_process_finishes_it(leaky, store, command):
    *killed, last = map(int, python(DYING, store, command, SECRET, stdout=subprocess.PIPE).communicate()[0].split())
    assert last == 0 and len(killed) >= 8 and set(killed) == {-signal.SIGKILL}
    happened = []
    for copy in (store.with_name(f"{store.name}-{step}") for step in range(len(killed) + 1)):
        with copy.with_name(f"{copy.name}.sealed").open("rb") as tape:
            while tape.peek():
                SEALED.append(pickle.load(tape))
        with open_log(copy) as log:
            assert problems(log) == [] and log.state("bystander").last.text.value == "Unrelated."
            happened.append(SECRET.encode() not in decoded_bytes(log))
            assert (SECRET.encode() not in raw_bytes(copy)) == happened[-1]
            audit.delete(log, "s")  # with whatever the killed process had sealed and not committed
            assert b"It is " not in raw_bytes(copy) and b"Unrelated." in raw_bytes(copy)
    assert happened == sorted(happened) and not happened[0] and happened[-2]


def test_an_erasure_that_could_not_destroy_its_key_says_so_and_any_later_one_does_it(leaky, log, store, monkeypatch):
    def fail(*_):
        raise OSError(5, "Input/output error")

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="Input/output error"):
        patch.setattr(KeyFile, "destroy", fail)
        audit.delete(log, "s")
    assert SECRET.encode() in raw_bytes(store)
    assert audit.delete_older(log, 3600) == [] and SECRET.encode() not in raw_bytes(store)


@pytest.mark.parametrize("ending", ["finished", "deleted", "kept by an older release"])
def test_a_finished_turns_environment_cannot_be_read(api, make_engine, log, store, tmp_path, monkeypatch, ending):
    monkeypatch.setenv("STAGE", SECRET)
    api.add(call("Bash", command="echo $STAGE > stage"), "Done.")
    with monkeypatch.context() as patch:
        if ending.startswith("kept"):
            patch.setattr(type(log.backend), "transient", lambda _, session: session)
        with make_engine(tools=["Bash"]) as engine:
            [pending] = engine.session("s").run("Go.").pending
    assert SECRET.encode() in raw_bytes(store)
    monkeypatch.delenv("STAGE")
    if ending == "deleted":
        audit.delete(log, "s")
    else:
        with make_engine(tools=["Bash"]) as engine:
            engine.session("s").approve(pending)
            engine.session("s").resume()
        assert (tmp_path / "stage").read_text() == f"{SECRET}\n" and log.backend.items("kept/", "s") == []
    assert ending.startswith("kept") or SECRET.encode() not in raw_bytes(store)
