"""How late deltas reach their subscribers, through a daemon that has one core.

    python bench/live.py [--streams 500]

The model sends each session 40 deltas a second, each in a packet of its own and stamped with the time. Each session has
a client that follows its events. The model and the clients share the other cores. It needs Linux.
"""

import argparse
import asyncio
import os
import re
import statistics
import time
from contextlib import suppress

import aiohttp
import psutil
import uvloop
from common import sealed, table
from peers.mock import Api, Connection, Script, event
from serving import Daemon, connect

from turnlog import Engine, tool
from turnlog.daemon.server import raise_descriptor_limit

SCRIPT = Script(steps=2, deltas=240, pace_s=0.025)
RAMP_S = 6.0  # over which the sessions start, so that their steps do not all end together
STAMP = re.compile(rb'^data: {"type":"text_delta".*"@([\d.]+) "', re.MULTILINE)


@tool
async def work(i: int) -> str:
    return "Done."


def engine() -> Engine:
    return Engine(tools=[work])


class StampingConnection(Connection):
    def send(self, stack: list[bytes]) -> None:
        if self.api.script.pace_s and b'"text_delta"' in stack[-1]:
            delta = {"type": "text_delta", "text": f"@{time.monotonic():.4f} "}
            stack[-1] = event("content_block_delta", index=0, delta=delta)
        super().send(stack)


async def converse(http: aiohttp.ClientSession, id: str, delay_s: float) -> list[float]:
    """Returns the seconds by which each delta was late."""
    await asyncio.sleep(delay_s)
    (await http.post(f"/v1/sessions/{id}/messages", json={"content": "Go."}, raise_for_status=True)).release()
    late, unread = [], b""
    async with http.get(f"/v1/sessions/{id}/events", raise_for_status=True) as response:
        async for chunk in response.content.iter_any():
            now = time.monotonic()
            frames, _, unread = (unread + chunk).rpartition(b"\n\n")
            late += [now - float(stamp) for stamp in STAMP.findall(frames)]
            if b"event: turn_ended" in frames:
                break
    return late


async def measure(streams: int) -> dict[str, object]:
    api = Api()
    server = await asyncio.get_running_loop().create_server(lambda: StampingConnection(api), "127.0.0.1", backlog=4096)
    os.environ["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    daemon, (*ours, theirs) = Daemon("live:engine"), sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [theirs])  # the daemon and all its threads inherit it
    daemon.start()
    os.sched_setaffinity(0, ours or [theirs])
    try:
        async with connect(daemon) as http:
            while not api.log:
                with suppress(aiohttp.ClientConnectionError):
                    await converse(http, "warm-up", 0.5)
            api.script, process = SCRIPT, psutil.Process(daemon.process.pid)
            cpu_s = sum(process.cpu_times()[:2])
            heard = await asyncio.gather(*(converse(http, f"s{n}", RAMP_S * n / streams) for n in range(streams)))
            cpu_s = sum(process.cpu_times()[:2]) - cpu_s
    finally:
        daemon.kill()
    late, sent = [one for many in heard for one in many], streams * (SCRIPT.steps + 1) * SCRIPT.deltas
    percentiles = statistics.quantiles(late, n=100)
    return {
        "streams": streams,
        "deltas heard, of those sent": f"{len(late):,} of {sent:,}",
        "ms late: median, 99%, worst": ", ".join(f"{1000 * s:.0f}" for s in (*percentiles[49::49], max(late))),
        "under 100 ms late": f"{sum(one < 0.1 for one in late) / sent:.2%}",
        "the daemon's CPU µs a delta": round(1e6 * cpu_s / sent),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, nargs="+", default=[500])
    sizes, rows = parser.parse_args().streams, []
    raise_descriptor_limit()
    for streams in sizes:
        cores = os.sched_getaffinity(0)
        with sealed() as folder:
            os.chdir(folder)
            rows.append(uvloop.run(measure(streams)))
        os.sched_setaffinity(0, cores)
    table(list(rows[0]), (row.values() for row in rows))


if __name__ == "__main__":
    main()
