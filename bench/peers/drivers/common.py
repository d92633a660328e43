"""Shared by all drivers. Usage: DRIVER.py MODE STATE_DIR SESSIONS VARIANT

MODE is `run` (new sessions), `resume` (reopen, and send a new message) or `replay` (read a stored session back).
A driver prints how many text deltas or events it saw, and the seconds that took, imports and exit left out.
"""

import asyncio
import os
import sys
import time
import uuid
from pathlib import Path

MODE, STATE, SESSIONS, VARIANT = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
MODEL = "claude-sonnet-4-6"
MAX_TOKENS = 4096
SYSTEM = "You are a benchmark agent."
PROMPT = "Do the job." if MODE == "run" else "Continue."
RESULT_CHARS = int(os.environ["BENCH_RESULT_CHARS"])
CORPUS = Path(os.environ["BENCH_CORPUS"]).read_text(encoding="ascii")


def do_work(i: int) -> str:
    """The tool: another stretch of real source text at each step."""
    start = i * RESULT_CHARS % (len(CORPUS) - RESULT_CHARS)
    return CORPUS[start : start + RESULT_CHARS]


async def run_sessions(session) -> None:
    ids = (uuid.UUID(int=n + 1, version=4) for n in range(SESSIONS))
    start = sum(os.times()[:4])
    deltas = sum(await asyncio.gather(*map(session, ids)))
    print(deltas, sum(os.times()[:4]) - start, flush=True)


def time_replay(replay) -> None:
    timings = []
    for _ in range(5):
        start = time.perf_counter()
        events = replay()
        timings.append(time.perf_counter() - start)
    print(events, min(timings), flush=True)
