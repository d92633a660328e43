"""Keep many sessions streaming through a daemon that is killed again and again, and check what is left.

    python bench/soak.py [--sessions 1000] [--stored 100000] [--kills 20] [--cycles 4]

Each session has a client that follows its events and sends a new input whenever a turn ends. Each turn streams an
answer, calls a tool that must not run twice, and streams another. After the last kill, the same process takes
several cycles of load and rest, and must hold no more after the last than after the second. It needs Linux, and exits 1
if a check fails.
"""

import argparse
import asyncio
import json
import math
import multiprocessing
import os
import random
import re
import statistics
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp
import uvloop
from common import sealed, table
from msgspec.structs import replace
from serving import Daemon, connect

from turnlog import Engine, audit, open_log, tool
from turnlog.daemon.server import raise_descriptor_limit
from turnlog.events import types as ev
from turnlog.events.chain import GENESIS, Sealer
from turnlog.events.content import Content, map_content
from turnlog.events.machine import Machine
from turnlog.events.state import State
from turnlog.store import Batch
from turnlog.testing import Reply, ScriptedAPI, call

FRAME_S = 0.5
WORDS = "These words arrive a few at a time, as a model's do. " * 2
PATIENCE_S = 300
SETTLE_S = 30
MEMORY_MB_MAX = 1000
MEMORY_SLACK = 1.05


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


async def load(daemon: Daemon, clients: Clients, ids: list[str], kills: int) -> list[float]:
    """Returns how long each life of the daemon took to have all the sessions streaming."""
    moments, recoveries_s, clients.winding_down = random.Random(0), [], False
    async with asyncio.TaskGroup() as group:
        for id in ids:
            group.create_task(clients.converse(id))
        for life in range(kills + 1):
            began = time.monotonic()
            clients.reached.clear()
            while len(clients.reached) < len(ids):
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
    return recoveries_s


async def held_at_rest(daemon: Daemon) -> tuple[int, int, int]:
    """Waits for idle threads and connections to go. Two sweeps that coincide add a thread for some seconds."""
    fewest = math.inf
    for _ in range(SETTLE_S):
        await asyncio.sleep(1)
        threads, descriptors, megabytes = daemon.held()
        fewest = min(fewest, threads)
    return fewest, descriptors, megabytes


async def soak(daemon: Daemon, sessions: int, kills: int, cycles: int) -> tuple[Clients, dict, list[str]]:
    async with connect(daemon) as http:
        clients = Clients(http)
        clients.winding_down = True
        await clients.converse("warm-up")
        lists_ms = [await clients.timed(path) for path in ("/v1/sessions", "/v1/approvals")]
        rests, recoveries_s = [(*daemon.held(), await clients.blocks_in_use())], []
        for cycle in range(cycles):
            ids = [f"live-{cycle}-{number}" for number in range(sessions)]
            recoveries_s += (await load(daemon, clients, ids, 0 if cycle else kills))[1:]
            rests.append((*await held_at_rest(daemon), await clients.blocks_in_use()))
    held = dict(zip(("threads", "descriptors", "MB", "Python's blocks"), zip(*rests, strict=True), strict=True))
    figures = {
        "sessions streaming at once, at most": clients.most_streaming,
        "seconds from a kill until all stream again, median": round(statistics.median(recoveries_s or [0]), 1),
        "turns parked as a crash loop, and resumed": clients.unparked,
        "ms to list 100 sessions; the approvals": "; ".join(f"{ms:.1f}" for ms in lists_ms),
    } | {f"{what}, before and after each cycle": counts for what, counts in held.items()}
    grown = [what for what, counts in held.items() if counts[-1] > counts[2] * MEMORY_SLACK]
    failures = [f"{what} grew after the second cycle" for what in grown]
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
    parser.add_argument("--cycles", type=int, default=4, choices=range(3, 1000), metavar="N", help="at least 3")
    args = parser.parse_args()
    raise_descriptor_limit()
    with sealed() as folder:
        os.chdir(folder)
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=model, args=(theirs,), daemon=True).start()
        os.environ.update(ours.recv(), TURNLOG_STORE=str(folder / "store"))
        fill_store(max(1, args.stored))
        daemon = Daemon("soak:engine")
        daemon.start()
        try:
            clients, figures, failures = uvloop.run(soak(daemon, args.sessions, args.kills, args.cycles))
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
