"""What sessions that wait cost a process with `recover=True`, and how soon those that fall due together start.

    python bench/timers.py [--sessions 100000]

Each measurement is a process of its own. "Foreign" sessions need a tool that this process lacks, so it must leave them.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import psutil
from common import sealed, table
from msgspec.structs import replace

from turnlog import Engine, open_log, tool
from turnlog import events as ev
from turnlog.events.blocks import text_block
from turnlog.events.chain import GENESIS, Sealer
from turnlog.events.content import Content, map_content
from turnlog.events.machine import Machine
from turnlog.store.log import Batch
from turnlog.testing import ScriptedAPI

TOGETHER = 1000
WATCH_S = 20


def fill(store: Path, prefix: str, count: int, due: float, **options) -> None:
    """One real session's timer, played through the core under each id."""
    with Engine(store.with_name(f"pattern-{prefix}"), **options) as seeder:
        seeder.session("s").send("Any news?", at=datetime(2100, 1, 1, tzinfo=UTC))
        given = [map_content(event, lambda one: Content.encoded(one.data)) for event in seeder.session("s").events()]

    def batch(id: str) -> Batch:
        machine = Machine(ev.State(), GENESIS, lambda: time.time() - 3600, Sealer(os.urandom))
        events = (replace(given[0], session=id), *given[1:-1], replace(given[-1], due=due))
        return Batch(None, [machine.offer(replace(event, at=0.0)).record for event in events], machine.state)

    with open_log(store) as log:
        for start in range(0, count, 2000):
            log.commit([batch(f"{prefix}-{number}") for number in range(start, min(count, start + 2000))])


def settle() -> None:
    """Waits until the engine has tried each foreign session, as it does once when it starts."""
    spent_s = -1.0
    while time.process_time() - spent_s > 0.1:
        spent_s = time.process_time()
        time.sleep(3)


def idle(store: str) -> list[float]:
    """Returns the share of a core, and the megabytes of memory that are not the store's mapped pages."""
    with Engine(store, recover=True):
        settle()
        began = time.process_time()
        time.sleep(WATCH_S)
        memory = psutil.Process().memory_info()
        return [(time.process_time() - began) / WATCH_S, (memory.rss - memory.shared) / 2**20]


def burst(store: str, due: str) -> list[float]:
    """Returns how many turns completed, how late the first and the last began, and the processor time for each."""
    started, ended, skew_s = [], [], 0.0

    def observe(session, items):
        started.extend(time.time() for item in items if isinstance(item, ev.TurnStarted))
        ended.extend(item for item in items if isinstance(item, ev.TurnEnded))

    with Engine(store, recover=True, clock=lambda: time.time() + skew_s) as engine:
        engine.session().run("Warm up.")
        engine.observe(observe)
        settle()
        at = time.time() + 10
        skew_s = float(due) - at  # the engine's clock jumps to ten seconds before
        time.sleep(10)
        began = time.process_time()
        while len(ended) < TOGETHER and time.time() < at + 300:
            time.sleep(0.05)
        spent_s = time.process_time() - began
    return [
        sum(not end.is_error for end in ended),
        started[0] - at,
        started[-1] - at,
        spent_s / TOGETHER,
    ]


def measured(*words: object) -> list[float]:
    return json.loads(subprocess.check_output([sys.executable, __file__, "--child", *map(str, words)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sessions", type=int, default=100_000)
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        logging.disable(logging.WARNING)  # one for each foreign session
        return print(json.dumps({"idle": idle, "burst": burst}[args.child[0]](*args.child[1:])))
    with sealed() as folder, ScriptedAPI("Done.", keep=False) as api:
        os.environ.update(api.env)
        store, tomorrow, rows = folder / "store", time.time() + 86_400, []
        foreign = {"tools": [tool(name="theirs")(lambda: None)]}

        def measure(what: str) -> None:
            share, megabytes = measured("idle", store)
            rows.append([what, f"{share:.2%}", f"{megabytes:.1f}"])

        measure("Nothing")
        fill(store, "waiting", args.sessions, tomorrow)
        measure(f"{args.sessions:,} sessions with a timer")
        fill(store, "posted", TOGETHER, tomorrow, **foreign)
        with open_log(store) as log:
            for number in range(TOGETHER):
                log.post(f"posted-{number}", ev.InputReceived(blocks=(text_block("Hello", "input"),)))
        measure(f"And {TOGETHER:,} foreign ones with a message in the inbox")
        fill(store, "overdue", TOGETHER, time.time(), **foreign)
        measure(f"And {TOGETHER:,} foreign ones that are overdue")
        table(["The store holds", "Of one core", "Private memory, MB"], rows)
        fill(store, "due", TOGETHER, due := tomorrow - 3600)
        done, first_s, last_s, each_s = measured("burst", store, due)
    print(f"\nOf {TOGETHER:,} that fell due together in that store, {done:,} completed a turn.")
    print(f"The first began {first_s:.3f} s late and the last {last_s:.1f} s, at {each_s * 1000:.1f} ms of CPU each.")
    return None


if __name__ == "__main__":
    main()
