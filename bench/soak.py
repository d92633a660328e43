"""Keep many sessions streaming through a daemon that is killed again and again, and check what is left.

    python bench/soak.py [--sessions 1000] [--stored 100000] [--kills 20]

Each session has a client that follows its events and sends a new input whenever a turn ends. Each turn streams an
answer, calls a tool that must not run twice, and streams another. It needs Linux, and exits 1 if a check fails.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp
import psutil
import uvloop
from common import sealed, table
from msgspec.structs import replace

from turnlog import Engine, audit, open_log, tool
from turnlog.daemon.server import raise_descriptor_limit
from turnlog.events import types as ev
from turnlog.events.chain import GENESIS, Sealer
from turnlog.events.content import Content, map_content
from turnlog.events.machine import Machine
from turnlog.events.state import State
from turnlog.store import Batch
from turnlog.testing import Reply, ScriptedAPI, call

TOKEN = "the-benchmarks-own-token"
FRAME_S = 0.5
WORDS = "These words arrive a few at a time, as a model's do. " * 2
PATIENCE_S = 300
SETTLE_S = 40
MEMORY_MB_MAX = 1000
MEMORY_SLACK = 1.1


@tool
def charge(label: str) -> str:
    with open("effects", "a") as effects:
        print(label, file=effects)
    return "Charged."


def engine() -> Engine:
    return Engine(tools=[charge])


def model(addresses) -> None:
    def script(request):
        label = None if request.results else re.search(r"Charge (\S+)", request.text)
        if "Quickly" in request.text:
            return "Done."
        return Reply(WORDS, *[call("charge", label=label[1])] if label else [], delay=FRAME_S)

    with ScriptedAPI(script, keep=False) as api:
        addresses.send(api.env)
        addresses.recv()


def fill_store(count: int) -> None:
    """One real session's inputs and outcomes, played through the core under each id."""
    with engine() as seeder:
        seeder.session("pattern").run("Quickly.")
        given = [event for event in seeder.session("pattern").events() if not event.decided]
        given = [map_content(event, lambda content: Content.encoded(content.data)) for event in given]

        def batch(id: str) -> Batch:
            machine, entries = Machine(State(), GENESIS, time.time, Sealer(os.urandom)), []
            for event in (replace(given[0], session=id), *given[1:]):
                entries += [machine.offer(replace(event, at=0.0)), *machine.settle()]
            return Batch(None, [entry.record for entry in entries], machine.state)

        for start in range(0, count, 2000):
            seeder.log.commit([batch(f"old-{number}") for number in range(start, min(count, start + 2000))])


class Daemon:
    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.peak_mb = 0.0

    def start(self) -> None:
        command = [sys.executable, "-m", "turnlog", "serve", "--app", "soak:engine", "--port", str(self.port)]
        env = os.environ | {"TURNLOG_TOKEN": TOKEN, "TURNLOG_LOG": "warning", "PYTHONPATH": str(Path(__file__).parent)}
        self.process = subprocess.Popen(command, env=env)

    def megabytes(self, field: str) -> float:
        return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024

    def held(self) -> tuple[int, int, int]:
        """Threads, descriptors, and memory other than the store's mapped pages."""
        process = psutil.Process(self.process.pid)
        return process.num_threads(), process.num_fds(), round(self.megabytes("RssAnon"))

    def kill(self) -> None:
        with suppress(FileNotFoundError, TypeError):
            self.peak_mb = max(self.peak_mb, self.megabytes("VmHWM"))
        self.process.kill()
        self.process.wait()


class Clients:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self.http = http
        self.acknowledged: dict[str, list[str]] = {}
        self.last_heard: dict[str, int] = {}
        self.streaming: set[str] = set()  # between a response's first delta and its end
        self.reached: set[str] = set()  # have heard a delta from this life of the daemon
        self.most_streaming = self.unparked = 0
        self.winding_down = False

    async def post(self, path: str, **body: object) -> None:
        """Until it is acknowledged."""
        while True:
            with suppress(aiohttp.ClientError):
                async with self.http.post(f"/v1/sessions/{path}", json=body) as response:
                    if response.ok:
                        return
                    assert response.status == 503, await response.text()
            await asyncio.sleep(random.uniform(0.5, 1.5))

    async def send(self, id: str) -> None:
        key = f"{id}/{len(self.acknowledged.setdefault(id, []))}"
        await self.post(f"{id}/messages", content=f"Charge {key}", key=key)
        self.acknowledged[id].append(key)

    async def converse(self, id: str) -> None:
        await self.send(id)
        self.last_heard[id] = 0
        while True:
            with suppress(aiohttp.ClientError):
                headers = {"last-event-id": str(self.last_heard[id])}
                async with self.http.get(f"/v1/sessions/{id}/events", headers=headers) as response:
                    async for line in response.content:
                        if line.startswith(b"data: ") and line.endswith(b"\n") and await self.hear(id, line[6:]):
                            return
            self.streaming.discard(id)
            await asyncio.sleep(random.uniform(0.5, 1.5))

    async def hear(self, id: str, data: bytes) -> bool:
        """True once the session's last turn has ended."""
        event = json.loads(data)
        if "seq" in event:
            assert event["seq"] == self.last_heard[id] + 1, f"{id}: event {event['seq']} after {self.last_heard[id]}"
            self.last_heard[id] += 1
        match event["type"]:
            case "text_delta":
                self.streaming.add(id)
                self.reached.add(id)
                self.most_streaming = max(self.most_streaming, len(self.streaming))
            case "model_responded":
                self.streaming.discard(id)
            case "turn_parked":
                self.unparked += 1
                await self.post(f"{id}/resume")
            case "turn_ended" if self.winding_down:
                return True
            case "turn_ended":
                await self.send(id)
        return False

    async def blocks_in_use(self) -> int:
        async with self.http.get("/metrics") as response:
            return int(float(re.search(r"^turnlog_python_blocks (.*)", await response.text(), re.MULTILINE)[1]))

    async def timed(self, path: str) -> float:
        times = []
        for _ in range(9):
            began = time.perf_counter()
            async with self.http.get(path, raise_for_status=True) as response:
                await response.read()
            times.append(time.perf_counter() - began)
        return statistics.median(times) * 1000


def connect(daemon: Daemon) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        f"http://127.0.0.1:{daemon.port}",
        headers={"authorization": f"Bearer {TOKEN}"},
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=None),
    )


async def soak(daemon: Daemon, sessions: int, kills: int) -> tuple[Clients, dict, list[str]]:
    moments, recoveries_s = random.Random(0), []
    async with connect(daemon) as http:
        clients = Clients(http)
        clients.winding_down = True
        await clients.converse("warm-up")
        lists_ms = [await clients.timed(path) for path in ("/v1/sessions", "/v1/approvals")]
        await asyncio.sleep(20)  # for idle threads and connections to go
        before, blocks_before, clients.winding_down = daemon.held(), await clients.blocks_in_use(), False
        async with asyncio.TaskGroup() as group:
            for number in range(sessions):
                group.create_task(clients.converse(f"live-{number}"))
            for life in range(kills + 1):
                began = time.monotonic()
                clients.reached.clear()
                while len(clients.reached) < sessions:
                    assert time.monotonic() - began < PATIENCE_S, f"only {len(clients.reached)} sessions stream"
                    await asyncio.sleep(0.1)
                recoveries_s.append(time.monotonic() - began)
                await asyncio.sleep(moments.uniform(0, 30 * FRAME_S))
                print(f"life {life}: all streaming after {recoveries_s[-1]:.1f} s, holding {daemon.held()}", flush=True)
                if life < kills:
                    daemon.kill()
                    await asyncio.sleep(0.5)  # for what it had sent to be read
                    daemon.start()
            clients.winding_down = True
        await asyncio.sleep(SETTLE_S)
        after, blocks_after = daemon.held(), await clients.blocks_in_use()
    figures = {
        "sessions streaming at once, at most": clients.most_streaming,
        "seconds from a kill until all stream again, median": round(statistics.median(recoveries_s[1:] or [0]), 1),
        "turns parked as a crash loop, and resumed": clients.unparked,
        "ms to list 100 sessions; the approvals": "; ".join(f"{ms:.1f}" for ms in lists_ms),
        "threads, descriptors and MB before": before,
        "threads, descriptors and MB after": after,
        "blocks that Python has in use, before; after": f"{blocks_before:,}; {blocks_after:,}",
    }
    returned = {
        "threads": after[0] <= before[0],
        "descriptors": after[1] <= before[1],
        "memory in use": blocks_after <= blocks_before * MEMORY_SLACK,
        "resident memory": after[2] <= before[2] * MEMORY_SLACK,
    }
    failures = [f"{what} did not return to the baseline" for what, back in returned.items() if not back]
    failures += [] if clients.most_streaming >= sessions else ["the sessions never all streamed at once"]
    return clients, figures, failures


def check_logs(clients: Clients) -> dict[str, int]:
    effects, outcomes = Counter(Path("effects").read_text().split()), Counter()
    assert max(effects.values()) == 1, f"an effect was repeated: {effects.most_common(1)}"
    with open_log() as log:
        assert audit.verify(log, next(log.sessions("old-")).session).ok
        for id, keys in clients.acknowledged.items():
            assert (verdict := audit.verify(log, id)).ok, verdict
            events = list(log.events(id, content=False))
            assert len(events) == clients.last_heard[id], f"{id}: its client missed events"
            assert [e.key for e in events if isinstance(e, ev.InputReceived)] == keys, f"{id}: input lost or doubled"
            assert [e.reason for e in events if isinstance(e, ev.TurnEnded)] == ["completed"] * len(keys), id
            for key, finished in zip(keys, (e for e in events if isinstance(e, ev.ToolFinished)), strict=True):
                assert finished.outcome == "unknown" or (finished.outcome, effects[key]) == ("ok", 1), key
                outcomes[finished.outcome] += 1
    return {
        "inputs acknowledged, each answered once": outcomes.total(),
        "calls reported as outcome unknown": outcomes["unknown"],
        "events heard, with no gap or repeat": sum(clients.last_heard.values()),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--stored", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=20)
    args = parser.parse_args()
    raise_descriptor_limit()
    with sealed() as folder:
        os.chdir(folder)
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=model, args=(theirs,), daemon=True).start()
        os.environ.update(ours.recv(), TURNLOG_STORE=str(folder / "store"))
        fill_store(max(1, args.stored))
        daemon = Daemon()
        daemon.start()
        try:
            clients, figures, failures = uvloop.run(soak(daemon, args.sessions, args.kills))
        finally:
            daemon.kill()
        figures |= {"peak MB, the store's mapped pages included": round(daemon.peak_mb)} | check_logs(clients)
    table((f"{args.sessions:,} sessions, {args.stored:,} stored, {args.kills} kills", ""), figures.items())
    failures += [] if daemon.peak_mb < MEMORY_MB_MAX else [f"memory passed {MEMORY_MB_MAX} MB"]
    for failure in failures:
        print(f"FAILED: {failure}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
