"""python -m turnlog.testing.simulator [SESSIONS [FIRST_SEED]]"""

import argparse
import sys
from collections import Counter

from turnlog.testing.simulator import SimulationFailed, simulate

parser = argparse.ArgumentParser(description="Simulate sessions, checking every invariant after every event.")
parser.add_argument("sessions", type=int, nargs="?", default=1000)
parser.add_argument("first_seed", type=int, nargs="?", default=0)
args = parser.parse_args()

seen: Counter[str] = Counter()
failures = 0
for done, seed in enumerate(range(args.first_seed, args.first_seed + args.sessions), 1):
    try:
        seen.update(event.type for event in simulate(seed).events)
    except SimulationFailed as failure:
        failures += 1
        print(str(failure).splitlines()[0], flush=True)
    if done % 100 == 0 and sys.stderr.isatty():
        print(f"{done:,} of {args.sessions:,}", end="\r", file=sys.stderr)
print(
    f"{args.sessions:,} sessions, {failures} failed: {seen.total():,} events of {len(seen)} types, "
    f"{seen['work_lost']:,} recoveries, {seen['history_rewritten']:,} boundaries"
)
sys.exit(bool(failures))
