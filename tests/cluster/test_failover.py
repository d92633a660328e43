"""Real node processes: the benchmark's drills at a small size, and a signal to stop."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from daemon.serving import spawned
from servers import PASSWORD

from turnlog.testing import Stall

pytestmark = pytest.mark.cluster
DRILLS = Path(__file__).parents[2] / "bench" / "failover.py"


@pytest.mark.timeout(300)
def test_no_fault_loses_input_or_repeats_an_effect(postgres, temporal):
    """The fixtures only say whether servers can be had: the drills break their own."""
    command = [sys.executable, DRILLS, "--sessions", "9", "--call-s", "0.5"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    moved = {row[1].strip(): int(row[2]) for row in (line.split("|") for line in done.stdout.splitlines()[2:-1])}
    assert moved["kill"] >= 3 and moved["freeze"] >= 3 and len(moved) == 4


def test_sigterm_hands_a_turn_to_another_node_and_exits_cleanly(api, store, temporal):
    api.add(Stall(), "Done.")
    flags = ("--store", store, "--temporal", temporal.address)
    with spawned(*flags) as first:
        first.say("s")
        api.wait_for(1, 30)
        first.process.send_signal(signal.SIGTERM)
        assert first.process.wait(20) == 0
        logs = first.logs()
    assert logs[-1]["event"] == "stopped" and PASSWORD not in str(logs)
    assert {line["level"] for line in logs} == {"info"}, logs
    with spawned(*flags) as second:
        assert second.until("s")["result"]["text"] == "Done."
        assert [event["cause"] for event in second.log("s", "work_lost")] == ["shutdown"]
