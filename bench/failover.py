"""Break a cluster of three nodes under load, in four ways, and check that nothing is lost or done twice.

    python bench/failover.py [--sessions 300] [kill freeze postgres temporal]

Every session keeps making changing calls and file writes, while input goes to random nodes. It starts its own
PostgreSQL and Temporal: see tests/servers.py for where it looks for them.
"""

import argparse
import asyncio
import itertools
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2
from common import sealed, table

from turnlog import Engine, audit, open_log, tool
from turnlog import events as ev
from turnlog.testing import ScriptedAPI, call

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from servers import Absent, Postgres, Temporal, free_port

NODES = 3
INPUTS_PER_S = 10
DOWN_S = {"postgres": 3.0, "temporal": 8.0}  # Temporal stays away until every activity has timed out
SETTLE_S = 6.0  # after a server's return, for its timeouts to fire
TOKEN = "the-benchmarks-own-token"


@tool(idempotent=True)  # a crash would run it again, and a takeover must not
async def charge(label: str, seconds: float) -> str:
    """Its effect comes in the middle, so that a fault can fall on either side."""
    await asyncio.sleep(random.uniform(0, seconds))
    with open("effects", "a") as effects:
        print(label, file=effects)
    await asyncio.sleep(random.uniform(0, seconds))
    return "Charged."


def engine() -> Engine:
    """Each node takes itself for a machine of its own, so none can see that another has died."""
    from turnlog.store.postgres import leases

    leases.pid_space = lambda: f"machine-{os.getpid()}"
    return Engine(tools=[charge, "Write"], allow=["Write"])


def until(condition, what: str, timeout_s: float = 180.0):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.25)
    return value


class Drill:
    def __init__(self, stack: ExitStack, folder: Path, postgres: Postgres, temporal: Temporal, args) -> None:
        self.call_s = args.call_s
        self.folder, self.postgres, self.temporal = folder, postgres, temporal
        self.ids, self.url = [f"s{number}" for number in range(args.sessions)], postgres.new_database()
        self.finishing, self.acknowledged = False, set()
        self.api = stack.enter_context(ScriptedAPI(self.reply, think=True, keep=False))
        self.http = stack.enter_context(httpx2.Client(headers={"authorization": f"Bearer {TOKEN}"}, timeout=5))
        self.ports = [free_port() for _ in range(NODES)]
        self.nodes = [stack.enter_context(self.node(port)) for port in self.ports]
        until(lambda: all(map(self.healthy, self.ports)), "the nodes answer")
        self.log = stack.enter_context(open_log(self.url))

    @contextmanager
    def node(self, port: int):
        command = [sys.executable, "-m", "turnlog", "serve", "--app", "failover:engine", "--port", str(port)]
        env = os.environ | self.api.env | {"TURNLOG_STORE": self.url, "TURNLOG_TOKEN": TOKEN}
        env |= {"PYTHONPATH": str(Path(__file__).resolve().parent)}
        with (
            open(self.folder / f"{port}.log", "w") as output,
            subprocess.Popen(
                [*command, "--temporal", self.temporal.address], env=env, cwd=self.folder, stderr=output
            ) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def healthy(self, port: int) -> bool:
        with suppress(httpx2.TransportError):
            return self.http.get(f"http://127.0.0.1:{port}/healthz").is_success
        return False

    def reply(self, request):
        """It never asks for the same thing twice, so a repeated effect is the engine's doing."""
        if self.finishing:
            return "Finished."
        step = sum(message["role"] == "assistant" for message in request.messages)
        label = f"{re.search(r'I am (s[0-9]+)', str(request.messages[0]))[1]}-{step}"
        return (
            call("Write", file_path=f"files/{label}", content=label)
            if step % 3 == 2
            else call("charge", label=label, seconds=self.call_s)
        )

    def say(self, session: str, key: str) -> bool:
        url = f"http://127.0.0.1:{random.choice(self.ports)}/v1/sessions/{session}/messages"
        with suppress(httpx2.TransportError):
            if self.http.post(url, json={"content": f"I am {session}: <{key}>", "key": key, "when": "now"}).is_success:
                self.acknowledged.add((session, key))
        return (session, key) in self.acknowledged

    @contextmanager
    def chatter(self):
        quiet = threading.Event()

        def keep_sending():
            with ThreadPoolExecutor(64) as senders:
                for number in itertools.takewhile(lambda _: not quiet.wait(1 / INPUTS_PER_S), itertools.count()):
                    senders.submit(self.say, random.choice(self.ids), f"k{number}")

        (thread := threading.Thread(target=keep_sending)).start()
        try:
            yield
        finally:
            quiet.set()
            thread.join()

    def owners(self) -> dict[str, tuple[int, int]]:
        """The process and the epoch."""
        sql = "SELECT name, split_part(process, '/', 2)::integer, epoch FROM turnlog.locks"
        return {name: (pid, epoch) for name, pid, epoch in self.postgres.sql(sql, url=self.url)}

    def all_ran_since(self, moment: float) -> bool:
        return sum(head.updated_at > moment for head in self.log.backend.roots("running", None, 10**6)) == len(self.ids)

    def run(self, fault: str) -> list:
        with ThreadPoolExecutor(4) as senders:
            list(senders.map(lambda id: until(lambda: self.say(id, "first"), "input is taken"), self.ids))
        until(lambda: self.all_ran_since(0), "every session runs")
        with self.chatter():
            time.sleep(self.call_s)
            moved_s = self.restart(fault) if fault in DOWN_S else self.strike(fault)
        self.finishing = True
        backend = self.log.backend
        until(lambda: not (backend.sessions_with_inbox() or backend.roots("running", None, 1)), "every session ends")
        tally = self.check()
        took = [f"{pick(moved_s):.1f} s" if moved_s else "-" for pick in (statistics.median, max)]
        return [fault, len(moved_s), *took, len(self.acknowledged), tally["done"], tally["unknown"]]

    def strike(self, fault: str) -> list[float]:
        """Gives the time from the signal to each of the node's sessions' first event on another."""
        busiest = Counter(pid for pid, _ in self.owners().values()).most_common(1)[0][0]
        node = next(node for node in self.nodes if node.pid == busiest)

        def held() -> list[str]:
            return [session for session, (pid, _) in self.owners().items() if pid == busiest]

        node.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        struck, victims = time.time(), held()
        until(lambda: not held(), "its sessions have moved")
        if fault == "freeze":
            node.send_signal(signal.SIGCONT)
            until(lambda: self.healthy(self.ports[self.nodes.index(node)]), "the thawed node answers")
        later = time.time() + self.call_s
        until(lambda: self.all_ran_since(later), "every session runs again")
        logs = (self.log.events(session, content=False) for session in victims)
        losses = [next(e for e in events if isinstance(e, ev.WorkLost) and e.at > struck) for events in logs]
        assert {loss.cause for loss in losses} == {"takeover"}
        return [loss.at - struck for loss in losses]

    def restart(self, fault: str) -> list[float]:
        """Gives the time from the server's return to each change of a session's owner."""
        server, before, moved_s = getattr(self, fault), self.owners(), {}
        server.stop()
        time.sleep(DOWN_S[fault])
        server.start()
        back = time.time()

        def settled() -> bool:
            owners = self.owners()
            for session in {session for session, owner in owners.items() if owner != before.get(session)}:
                moved_s.setdefault(session, time.time() - back)
            return len(owners) == len(self.ids) and self.all_ran_since(back + SETTLE_S)

        until(settled, "every session runs again")
        return list(moved_s.values())

    def check(self) -> Counter[str]:
        verdicts = list(audit.verify_all(self.log))
        assert len(verdicts) == len(self.ids) and all(verdict.ok for verdict in verdicts), verdicts
        assert self.api.refused == []
        effects, tally = Counter((self.folder / "effects").read_text().split()), Counter()
        assert max(effects.values()) == 1, f"repeated: {effects.most_common(3)}"
        for session in self.ids:
            events, state = list(self.log.events(session, content=False)), self.log.state(session)
            assert {event.reason for event in events if isinstance(event, ev.TurnEnded)} == {"completed"}, session
            assert not any(isinstance(event, ev.CallReopened | ev.ReconcileRequested) for event in events), session
            self.check_input(session, state)
            tally += self.check_calls(state, effects)
        return tally

    def check_input(self, session: str, state: ev.State) -> None:
        heard = Counter(re.findall(r"<(first|k\d+)>", " ".join(b.text for b in state.view if b.origin == "input")))
        assert max(heard.values()) == 1, f"{session} heard input twice"
        lost = {key for owner, key in self.acknowledged if owner == session} - heard.keys()
        assert not lost, f"{session} never heard {lost}"

    def check_calls(self, state: ev.State, effects: Counter[str]) -> Counter[str]:
        calls, results = (
            [b.content.value for b in state.view if b.kind == kind] for kind in ("tool_use", "tool_result")
        )
        tally = Counter()
        for asked, result in zip(calls, results, strict=True):
            given = asked["input"]
            if result.get("is_error"):
                assert "Outcome unknown" in str(result), result
            elif asked["name"] == "charge":
                assert effects[given["label"]] == 1, f"{given} is logged as done"
            else:
                assert (self.folder / given["file_path"]).read_text() == given["content"]
            tally["unknown" if result.get("is_error") else "done"] += 1
        return tally


def main() -> None:
    faults = ["kill", "freeze", *DOWN_S]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=f"any of {', '.join(faults)} (default: all)")
    parser.add_argument("--sessions", type=int, default=300)
    parser.add_argument("--call-s", type=float, default=4.0, help="how long a charge takes, on average")
    args = parser.parse_args()
    if unknown := set(args.faults) - set(faults):
        parser.error(f"there is no fault {unknown.pop()}")
    try:
        postgres, temporal = Postgres(fsync=True), Temporal()
    except Absent as absent:
        sys.exit(str(absent))
    rows = []
    with sealed() as home, postgres, temporal:
        for fault in args.faults or faults:
            (folder := home / f"{len(rows)}").mkdir()
            try:
                with ExitStack() as stack:
                    rows.append(Drill(stack, folder, postgres, temporal, args).run(fault))
            except BaseException:
                for path in folder.glob("*.log"):
                    lines = (line for line in path.read_text().splitlines() if '"level": "info"' not in line)
                    print(f"{fault}: the node on port {path.stem}", *list(lines)[-15:], sep="\n", file=sys.stderr)
                raise
    headings = ["Fault", "Sessions moved", "Median", "Slowest", "Inputs acknowledged", "Calls done", "Outcome unknown"]
    table(headings, rows)
    print("Every session finished, every log verified, no acknowledged input was lost, and no effect was repeated.")


if __name__ == "__main__":
    main()
