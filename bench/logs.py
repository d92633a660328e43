"""Long logs: folding one, opening one, and verifying a million events, in CPU time.

The first log is a real session with the built-in tools. The second is written by the pure core alone, to save time.
"""

import argparse
import os
import subprocess
import sys
import time
from itertools import count

from common import sealed, source_text, table

from turnlog import Engine, open_log
from turnlog import events as ev
from turnlog.events.blocks import Block, result_block, text_block
from turnlog.events.chain import GENESIS, Sealer
from turnlog.events.machine import Machine
from turnlog.events.settings import ToolSpec
from turnlog.store import Batch
from turnlog.testing import Agent, ScriptedAPI, call

TEXT = source_text()
VERIFY = """
import sys, threading, time, psutil
from turnlog import audit, open_log
def private_mb():
    used = psutil.Process().memory_info()
    return (used.rss - getattr(used, "shared", 0)) / 1e6
peak = [0]
def watch():
    while True:
        peak[0] = max(peak[0], private_mb())
        time.sleep(0.2)
threading.Thread(target=watch, daemon=True).start()
began = time.process_time()
assert audit.verify(open_log(sys.argv[1]), sys.argv[2]).ok
print(time.process_time() - began, max(peak[0], private_mb()))
"""


def real_session(folder, events: int) -> None:
    for n in range(50):
        (folder / f"{n}.py").write_text(f"version = 0\n{TEXT[n * 3000 : (n + 1) * 3000]}")
    steps = count()

    def script(_):
        turn, step = divmod(next(steps), 8)
        path, version = f"{turn % 50}.py", turn // 50
        return [
            ["I will look.", call("Read", file_path=path), call("Glob", pattern="1*.py")],
            call("Read", file_path=f"{(turn + 7) % 50}.py"),
            call("Read", file_path=f"{(turn + 9) % 50}.py"),
            call("Edit", file_path=path, old_string=f"version = {version}\n", new_string=f"version = {version + 1}\n"),
            ["Now to check it.", call("Bash", command=f"head -n 20 {path}")],
            call("Read", file_path=path, limit=10),
            call("TodoWrite", todos=[{"content": "Check", "status": "completed", "activeForm": "Checking"}]),
            "It is done.",
        ][step]

    tools = ["Read", "Glob", "Edit", "Bash", "TodoWrite", "Recall"]
    options = {"tools": tools, "cwd": folder, "allow": ["Edit", "Bash"], "context_window": 200_000}
    with (
        ScriptedAPI(script, think=True, keep=False) as api,
        Engine(folder / "store", client=api.client(), **options) as engine,
    ):
        engine.session("short").run("Raise the version.")
        while not engine.session("real").run("Raise the version.").is_error and engine.log.head("real").seq < events:
            pass
        assert not api.refused


def made_up_session(log, events: int, id: str = "long") -> None:
    machine, head = Machine(ev.State(), GENESIS, time.time, Sealer(os.urandom)), None
    config = Agent(tools=[ToolSpec("work")], settings={"context_window": 100_000}).config()
    opening = (ev.SessionStarted(session=id, nonce="n"), ev.Configured(config=config))
    entries = [machine.offer(event) for event in (*opening, ev.InputReceived(blocks=(text_block("Go", "input"),)))]
    work = []
    while machine.state.seq < events:
        entries += (decided := machine.settle())
        work += [entry.event for entry in decided if isinstance(entry.event, ev.ModelRequested | ev.ToolStarted)]
        intent, start = work.pop(), machine.state.seq * 31 % (len(TEXT) - 1000)
        if isinstance(intent, ev.ToolStarted):
            result = result_block(machine.state.call(intent.call).block.id, TEXT[start : start + 1000])
            outcome = ev.ToolFinished(call=intent.call, tool="work", outcome="ok", result=result)
        elif intent.purpose == "summary":
            outcome = ev.ModelResponded(
                request=intent.request, blocks=(text_block("Work.", "model"),), stop_reason="end_turn"
            )
        else:
            use = Block.of({"type": "tool_use", "id": f"toolu_{intent.seq}", "name": "work", "input": {}}, "model")
            outcome = ev.ModelResponded(request=intent.request, blocks=(use,), stop_reason="tool_use")
        entries.append(machine.offer(outcome))
        if len(entries) > 200 or machine.state.seq >= events:
            head, entries = log.append(Batch(head, [entry.record for entry in entries], machine.state)), []


def best_s(work, times=5) -> float:
    def once():
        began = time.process_time()
        work()
        return time.process_time() - began

    return min(once() for _ in range(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--events", type=int, default=100_000, help="in the real session; the other has ten times as many"
    )
    events = parser.parse_args().events
    rows = []
    with sealed() as folder:
        real_session(folder, events)
        with open_log(folder / "store") as log:
            real = log.head("real").seq
            for name, content in (("envelopes, hashes checked", False), ("with all content checked too", True)):
                seconds = best_s(lambda content=content: ev.fold(log.events("real", content=content)), 3)
                rows.append([f"Fold of {real:,} events, no snapshot: {name}", f"{real / seconds:,.0f} events a second"])
            added_s = best_s(lambda: log.state("real")) - best_s(lambda: log.state("short"))
            rows.append([f"Opening those {real:,} events, beyond a one-turn session", f"{added_s * 1e3:.0f} ms"])
            made_up_session(log, events * 10)
            lengths = {session: log.head(session).seq for session in ("real", "long")}
        for session, length in lengths.items():
            printed = subprocess.check_output([sys.executable, "-c", VERIFY, folder / "store", session])
            seconds, peak_mb = map(float, printed.split())
            rows.append(
                [f"Verifying {length:,} events", f"{length / seconds:,.0f} events a second, in {peak_mb:.0f} MB"]
            )
    table(["", ""], rows)


if __name__ == "__main__":
    main()
