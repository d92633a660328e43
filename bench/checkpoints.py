"""Labels, checkpoints and holds on a store of many sessions, in CPU time, against only listing every head.

Each is timed in the library on one copy of the store, and as a command on another. Sessions have one turn each, and
are written by the pure core to save time.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

from common import sealed, table

from turnlog import audit, open_log
from turnlog import events as ev
from turnlog.events.blocks import text_block
from turnlog.events.chain import GENESIS, Sealer
from turnlog.events.labels import as_content
from turnlog.events.machine import Machine
from turnlog.store import Batch
from turnlog.testing import Agent

TURNLOG = str(Path(sys.executable).with_name("turnlog"))
CONFIG = Agent().config()
TENANT = {"tenant": "t7"}


def add_sessions(log, numbers, tenants: int) -> None:
    def batch(number):
        machine = Machine(ev.State(), GENESIS, time.time, Sealer(os.urandom))
        labels = as_content({"plan": "pro", "tenant": f"t{number % tenants}"})
        started = ev.SessionStarted(session=f"s{number}", nonce="n", labels=labels)
        prompt = ev.InputReceived(blocks=(text_block(f"Where is order {number}?", "input"),))
        entries = [*map(machine.offer, (started, ev.Configured(config=CONFIG), prompt)), *machine.settle()]
        answer = ev.ModelResponded(request=1, blocks=(text_block("It has shipped.", "model"),), stop_reason="end_turn")
        entries += [machine.offer(answer), *machine.settle()]
        return Batch(None, [entry.record for entry in entries], machine.state)

    for start in range(0, len(numbers), 500):
        assert not any(isinstance(head, Exception) for head in log.commit([*map(batch, numbers[start : start + 500])]))


def library_ms(work) -> float:
    began = time.process_time()
    work()
    return (time.process_time() - began) * 1e3


def command_ms(words: str, output: str) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with open(output, "wb") as file:
        subprocess.run([TURNLOG, "--store", "copy", *words.split()], stdout=file, stderr=subprocess.PIPE, check=True)
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=10_000)
    sessions = parser.parse_args().sessions
    rows, made, tenants = [], {}, sessions // 100

    def step(name, work, words="", output="out"):
        took = library_ms(lambda: made.update({output: work()}))
        rows.append([name, took, f"{command_ms(words, output):,.0f}" if words else ""])

    with sealed() as folder, open_log(folder / "store") as log:
        os.chdir(folder)
        add_sessions(log, range(sessions), tenants)
        audit.backup(log, "copy")
        key = audit.generate_signing_key("key")
        step("Listing every head", lambda: list(log.sessions()))
        step("Listing a tenant's 100", lambda: list(audit.sessions(log, labels=TENANT)), "sessions --label tenant=t7")
        both = TENANT | {"plan": "pro"}
        step("The same, with a label that all have", lambda: list(audit.sessions(log, labels=both)))
        step("That tenant's cost", lambda: audit.cost(log, labels=TENANT), "cost --label tenant=t7")
        step("Every tenant's cost", lambda: audit.cost(log, by="label:tenant"), "cost --by label:tenant")
        step("The first checkpoint", lambda: audit.checkpoint(log, "key"), "checkpoint --signing-key key")
        with open_log("copy") as copy:
            for each in (log, copy):
                add_sessions(each, range(sessions, sessions + 100), tenants)
        step("Another, 100 sessions later", lambda: audit.checkpoint(log, "key"), "checkpoint --signing-key key", "cp")
        signed, flags = {"checkpoint": made["cp"], "public_key": key}, f"--checkpoint cp --public-key {key}"
        proved = "export s1 --checkpoint cp"
        step("An export with its proof", lambda: list(audit.export(log, "s1", checkpoint=made["cp"])), proved, "file")
        step("Verifying that export", lambda: audit.verify_export(made["file"], **signed), f"verify file {flags}")
        step("Verifying one session, signed", lambda: audit.verify(log, "s1", **signed), f"verify s1 {flags}")
        step("Verifying the store", lambda: list(audit.verify_all(log)), "verify")
        step("Verifying the store, signed", lambda: list(audit.verify_all(log, **signed)), f"verify {flags}")
        step("Holding a session", lambda: audit.hold(log, "s1"), "hold s1")
        step("Holding a tenant", lambda: audit.hold(log, labels={"tenant": "t2"}), "hold --label tenant=t2")
        step("Deleting another tenant", lambda: audit.delete_labelled(log, TENANT), "delete --label tenant=t7")
        step(
            "Finding all that is old and not held", lambda: audit.older_than(log, 0), "delete --older-than 0s --dry-run"
        )
    shown = [[name, f"{took:,.0f}", f"{took / rows[0][1]:,.2f}", command] for name, took, command in rows]
    table([f"{sessions:,} sessions", "Library, CPU ms", "To listing", "Command, CPU ms"], shown)


if __name__ == "__main__":
    main()
