"""The store: its size on disk, erasure in a large store beside a busy daemon, the feed, and timers.

It needs about twice `--gigabytes` of free space in the temporary folder.
"""

import argparse
import asyncio
import base64
import os
import re
import socket
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count, islice
from urllib.request import Request, urlopen

import psutil
from common import sealed, source_text, table
from msgspec.structs import replace

from turnlog import Engine, audit, open_log, tool
from turnlog import events as ev
from turnlog.events.blocks import text_block
from turnlog.events.chain import GENESIS, Sealer
from turnlog.events.machine import Machine
from turnlog.store import Batch
from turnlog.store.backend import Append, Head
from turnlog.store.local.folder import Folder
from turnlog.testing import Agent, ScriptedAPI, call

TEXT = source_text()
RESULT_CHARS = 2048
SECRET = "alice.liddell@wonderland.example"
TOKEN = "a-token-for-this-benchmark-alone"
NO_COMPACTION = {"context_window": 10**7, "collapse_at": None, "autocompact": False, "clear_trigger_tokens": None}
REPEATS = 15
LONG_AGO = 1e9


def size_of(store) -> int:
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())


def disk(store, sessions: int, steps: int, at_once: int) -> list[str]:
    """The conversation is the size of each session's last request."""
    starts, calls, conversation = count(0, RESULT_CHARS), {}, []

    @tool
    async def work(i: int) -> str:
        """Do one unit of work."""
        start = next(starts) % (len(TEXT) - RESULT_CHARS)
        return TEXT[start : start + RESULT_CHARS]

    def script(request):
        step = next(calls.setdefault(re.search(rb"Task \d{8}", request.body)[0], count()))
        if step < steps:
            return [f"Step {step} is next, so I will ask the tool for its part of the work.", call("work", i=step)]
        conversation.append(request.size)
        return "Done."

    async def run(api) -> None:
        async with Engine(store, client=api.client(), tools=[work], **NO_COMPACTION) as engine:
            for start in range(0, sessions, at_once):
                turns = (engine.session().arun(f"Task {n:08}") for n in range(start, min(start + at_once, sessions)))
                assert all(result.text == "Done." for result in await asyncio.gather(*turns))

    with ScriptedAPI(script, keep=False, window=10**7) as api:
        asyncio.run(run(api))
    assert len(conversation) == sessions
    name = f"{sessions:,} of {steps:,} steps" + (f", {at_once} at once" if at_once > 1 else "")
    sizes = [size_of(store)]
    with open_log(store) as log:
        sizes.append(log.backend.files.transact(lambda txn, db: db.used_bytes(txn)))
    return [name, f"{sum(conversation) / 1e6:.1f} MB", *(f"{size / sum(conversation):.2f}" for size in sizes)]


def finished(id: str, text: str, clock=time.time) -> Batch:
    """A session of one turn, written by the pure core."""
    machine, entries = Machine(ev.State(), GENESIS, clock, Sealer(os.urandom)), []
    for event in (
        ev.SessionStarted(session=id, nonce="n"),
        ev.Configured(config=Agent().config()),
        ev.InputReceived(blocks=(text_block(text, "input"),)),
        ev.ModelResponded(request=1, blocks=(text_block("Noted.", "model"),), stop_reason="end_turn"),
    ):
        entries += [machine.offer(event), *machine.settle()]
    assert machine.state.status == "idle"
    return Batch(None, [entry.record for entry in entries], machine.state)


def fill(store, gigabytes: float) -> int:
    numbers = count()
    with open_log(store) as log:
        while size_of(store) < gigabytes * 1e9:
            noise = (base64.b64encode(os.urandom(60_000)).decode() for _ in range(100))
            assert all(isinstance(head, Head) for head in log.commit([finished(f"n{next(numbers)}", t) for t in noise]))
    return next(numbers)


@contextmanager
def busy_daemon(store):
    """Yields a list that gains an item for each message that the daemon has acknowledged."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    acknowledged, done = [], threading.Event()

    def send() -> None:
        headers = {"authorization": f"Bearer {TOKEN}", "content-type": "application/json"}
        while not done.wait(0.01):
            url = f"http://127.0.0.1:{port}/v1/sessions/busy{len(acknowledged)}/messages"
            with suppress(OSError), urlopen(Request(url, b'{"content": "Hi"}', headers)):
                acknowledged.append(True)

    with ScriptedAPI(lambda _: "Hello.", keep=False) as api:
        command = [sys.executable, "-m", "turnlog", "serve", "--store", store, "--port", str(port)]
        env = os.environ | api.env | {"TURNLOG_TOKEN": TOKEN, "TURNLOG_LOG": "error"}
        with subprocess.Popen(command, env=env) as daemon:
            (sender := threading.Thread(target=send)).start()
            try:
                while len(acknowledged) < 10:
                    assert daemon.poll() is None
                    time.sleep(0.1)
                yield acknowledged
            finally:
                done.set()
                sender.join()
                daemon.terminate()


@contextmanager
def write_locks():
    """Yields how long each of this process's transactions kept other writers out."""
    held, real = [], Folder._write

    def timed(folder, work, erasing):
        began = []
        result = real(folder, lambda txn, db: began.append(time.perf_counter()) or work(txn, db), erasing)
        held.append(time.perf_counter() - began[0])
        return result

    Folder._write = timed
    try:
        yield held
    finally:
        Folder._write = real


def erasures(store, name: str) -> list[list[str]]:
    rows, process = [], psutil.Process()
    actions = {"delete": audit.delete, "redact": lambda log, id: audit.redact(log, id, SECRET)}
    with busy_daemon(store) as acknowledged, open_log(store) as log:
        for action, erase in actions.items():
            log.commit([finished(f"{action}{n}", f"I am {SECRET}. {TEXT[:2000]}") for n in range(REPEATS)])
            took, written, before = [], [], len(acknowledged)
            with write_locks() as held:
                for n in range(REPEATS):
                    began, wrote = time.perf_counter(), process.io_counters().write_chars
                    erase(log, f"{action}{n}")
                    took.append(time.perf_counter() - began)
                    written.append(process.io_counters().write_chars - wrote)
                    time.sleep(0.05)
            assert len(acknowledged) > before
            figures = (f"{statistics.median(took) * 1e3:.1f}", f"{max(written) / 1e6:.2f}", f"{max(held) * 1e3:.1f}")
            rows.append([f"`{action}`, {name}", *figures])
    return rows


def cpu_s(work) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def scaling(store, sessions: int) -> list[str]:
    with open_log(store) as log:
        log.commit([finished(f"s{n}", f"I am {SECRET}.", lambda: LONG_AGO) for n in range(sessions)])
        followed_s = cpu_s(lambda: sum(1 for _ in log.follow(wait=False)))
        redacted_s = cpu_s(lambda: audit.redact(log, None, SECRET, clock=lambda: LONG_AGO))
        deleted_s = cpu_s(lambda: audit.delete_older(log, 3600))
        assert not any(log.sessions())
    return [f"{sessions:,}", *(f"{seconds / sessions * 1e3:.2f}" for seconds in (redacted_s, deleted_s, followed_s))]


def timers(store, sessions: int) -> list[list[str]]:
    with open_log(store) as log:
        head = Head(session="", seq=1, hash=b"", family="", created_at=0.0, updated_at=0.0, status="parked")
        heads = (replace(head, session=f"s{n}", family=f"s{n}", wake_at=1.0 + n) for n in range(sessions))
        while page := list(islice(heads, 5000)):
            log.backend.append([Append(None, one, ()) for one in page])
        works = {"The 1,000 that are due": lambda: log.backend.due(1000.0)}
        assert len(log.backend.due(1000.0)) == 1000
        return [[name, f"{min(cpu_s(work) for _ in range(5)) * 1e3:.2f}"] for name, work in works.items()]


def main() -> None:
    parts = ("disk", "erasure", "scaling", "timers")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1.5)
    parser.add_argument("--only", choices=parts, action="append")
    args = parser.parse_args()
    wanted = args.only or parts
    with sealed() as folder:
        os.chdir(folder)
        if "disk" in wanted:
            shapes = [(1, 1000, 1), (200, 20, 1), (300, 20, 100), (500, 3, 1)]
            rows = [disk(folder / f"disk{number}", *shape) for number, shape in enumerate(shapes)]
            table(["Sessions", "Conversation", "Files ÷ conversation", "Pages in use ÷ conversation"], rows)
        if "erasure" in wanted:
            sessions = fill(folder / "large", args.gigabytes)
            large = f"{size_of(folder / 'large') / 1e9:.1f} GB, {sessions:,} sessions"
            rows = erasures(folder / "tiny", "a tiny store") + erasures(folder / "large", large)
            table(["Beside a busy daemon", "Median ms", "Most MB written", "Longest hold on writers, ms"], rows)
        if "scaling" in wanted:
            rows = [scaling(folder / f"many{sessions}", sessions) for sessions in (500, 4000)]
            table(["Sessions", "`redact --all`, CPU ms each", "`delete --older-than`", "`follow`"], rows)
        if "timers" in wanted:
            table(["Of 100,000 sessions that wait", "CPU ms"], timers(folder / "timers", 100_000))


if __name__ == "__main__":
    main()
