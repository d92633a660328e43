"""SQL over a million events, through the command, against only reading those events with their hashes checked.

The store has one long session and many short ones, half of the events in each, written by the pure core to save time.
"""

import argparse
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import psutil
from common import sealed, table
from logs import made_up_session

from turnlog import open_log

TURNLOG = str(Path(sys.executable).with_name("turnlog"))
SHORT_EVENTS = 200
READ = """
import sys
from turnlog import open_log
log = open_log(sys.argv[1])
for head in log.sessions():
    for _ in log.events(head.session, content=False): pass
"""
QUERIES = {
    "Calls by tool and outcome": ["SELECT tool, outcome, count(*) FROM calls GROUP BY ALL"],
    "Calls by a field of their input": ["SELECT count(*) FROM calls WHERE input.cents > 10000"],
    "Cost by day": ["SELECT at::date, sum(cost_usd) FROM requests GROUP BY 1"],
    "Every column of `calls`, to Parquet": ["FROM calls", "--format=parquet"],
    "The newest ten sessions, with `--since`": ["SELECT count(*) FROM calls", "--since={recent}"],
}


def measured(*command: str) -> tuple[float, float, float]:
    """Runs a process, and returns its CPU seconds, wall seconds and peak megabytes, less the mapped store."""
    began, before, peak = time.perf_counter(), os.times(), 0
    with psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            used = child.memory_info()
            peak = max(peak, used.rss - getattr(used, "shared", 0))
            time.sleep(0.02)
    assert child.returncode == 0, command
    after = os.times()
    cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
    return cpu_s, time.perf_counter() - began, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    events = parser.parse_args().events
    with sealed() as folder:
        with open_log(store := str(folder / "store")) as log:
            made_up_session(log, events // 2)
            for left in range(events // 2 // SHORT_EVENTS, 0, -1):
                if left == 10:
                    recent = time.time()
                made_up_session(log, SHORT_EVENTS, f"short-{left}")
            total = sum(head.seq for head in log.sessions())
        recent_iso = datetime.fromtimestamp(recent, UTC).isoformat()
        figures = {"Only reading the events": measured(sys.executable, "-c", READ, store)}
        for name, words in QUERIES.items():
            words = [word.format(recent=recent_iso) for word in words]
            figures[name] = measured(TURNLOG, "query", "--store", store, *words)
    read_s = figures["Only reading the events"][0]
    rows = [
        [name, f"{cpu_s:.1f}", f"{wall_s:.1f}", f"{cpu_s / read_s:.2f}", f"{mb:,.0f}"]
        for name, (cpu_s, wall_s, mb) in figures.items()
    ]
    table([f"{total:,} events", "CPU s", "Wall s", "CPU, to reading", "Peak MB"], rows)


if __name__ == "__main__":
    main()
