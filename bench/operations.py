"""Each operation through the library, the command and the daemon, at a usual size and at ten times that.

A usual store has one session of 2,000 events, and 400 of one turn each, of which 40 are one tenant's at either size.
Each interface works on its own copy. A figure is the CPU time of the process that does the work, so a command's
includes its start-up, and the library's includes the test server where a model is called. A process caches a
log of the usual size whole, which lifts the ratios of reading one above ten. It needs Linux.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from shlex import split
from typing import NamedTuple

import httpx2
from checkpoints import TENANT, add_sessions
from common import sealed, table
from logs import real_session
from serving import TOKEN, Daemon

from turnlog import Defer, Engine, audit, open_log, tool
from turnlog.testing import ScriptedAPI, call, crash_test

EVENTS, SESSIONS, TENANTS_SESSIONS = 2_000, 400, 40
TURNS, CALLS, WEBHOOKS = 10, 1, 100  # that are compared, crash-tested and delivered
TURNLOG = str(Path(sys.executable).with_name("turnlog"))
AUDITOR = "the-token-of-one-tenants-auditor"
LATER = datetime(2099, 1, 1, tzinfo=UTC)
BY_TOOL = "SELECT tool, outcome, count(*) FROM calls GROUP BY ALL"
OLD_CALLS = "SELECT count(*) FROM calls WHERE at < '2020-01-01'"


@tool
def pay() -> str:
    return "Paid."


@tool
def ship() -> str:
    raise Defer


def shop(**options) -> Engine:
    for name in dir(audit):  # so that no operation pays for an import
        getattr(audit, name)
    return Engine(tools=[pay, ship], context_window=200_000, slash_commands=True, **options)


def model(request):
    if request.text.endswith(("Pay.", "Ship.")) and not request.results:
        return call("pay") if request.text.endswith("Pay.") else call("ship") | {"id": "toolu_ship"}
    return "Done."


class Operation(NamedTuple):
    name: str
    library: Callable[[Engine], object] | None
    command: str = ""  # after `turnlog`
    route: str = ""
    body: object = None
    token: str = TOKEN


def drain(items) -> None:
    deque(items, 0)


def import_export(_) -> None:
    with open_log("other-library") as other, open("export", "rb") as lines:
        audit.import_session(other, lines)


REAL = "/v1/sessions/real"
# They run in this order, and some change the store.
# fmt: off
OPERATIONS = [
    Operation("Its state †", lambda e: e.session("real").state, "state real", f"GET {REAL}"),
    Operation("Its timers", lambda e: e.session("real").schedules, "schedule real", f"GET {REAL}/schedules"),
    Operation("Setting a schedule †", lambda e: e.session("real").schedule("yearly", "Hi.", cron="@yearly"),
              "schedule real yearly Hi. --cron @yearly", f"PUT {REAL}/schedules/yearly",
              {"content": "Hi.", "cron": "@yearly"}),
    Operation("Sending for later", lambda e: e.session("real").send("Hi.", at=LATER),
              f"send real Hi. --at {LATER.isoformat()}", f"POST {REAL}/messages",
              {"content": "Hi.", "at": LATER.isoformat()}),
    Operation("What waits", lambda e: e.session("real").pending, "sessions --mark waiting", "GET /v1/approvals"),
    Operation("Resolving a call", lambda e: e.session("real").resolve("toolu_ship", "Shipped."),
              "resolve real toolu_ship Shipped. --no-run", f"POST {REAL}/results/toolu_ship", {"result": "Shipped."}),
    Operation("Forking †", lambda e: e.session("real").fork(id="branch"), "fork real --id branch", f"POST {REAL}/fork",
              {"id": "branch"}),
    Operation("Deleting that fork", lambda e: audit.delete(e.log, "branch"), "delete branch",
              "DELETE /v1/sessions/branch"),
    Operation("Listing the newest 100", lambda e: list(zip(range(100), audit.sessions(e.log), strict=False)),
              "sessions --limit 100", "GET /v1/sessions"),
    Operation("Listing by a label", lambda e: drain(audit.sessions(e.log, labels=TENANT)),
              "sessions --label tenant=t7", "GET /v1/sessions?label=tenant=t7"),
    Operation("Listing as a tenant's auditor", None, "", "GET /v1/sessions", token=AUDITOR),
    Operation("A page of that tenant's feed", None, "", "GET /v1/events", token=AUDITOR),
    Operation("A query of that tenant", lambda e: audit.query(e.log, BY_TOOL, labels=TENANT),
              f'query "{BY_TOOL}" --label tenant=t7', "POST /v1/query", {"sql": BY_TOOL}, AUDITOR),
    Operation("A query of a day with no events", lambda e: audit.query(e.log, OLD_CALLS), f'query "{OLD_CALLS}"',
              "POST /v1/query", {"sql": OLD_CALLS}),
    Operation("The feed, from now", lambda e: drain(e.log.follow(e.log.cursor(), wait=False)),
              "follow --after now --no-wait", "GET /v1/events?after=now"),
    Operation("A hold", lambda e: audit.hold(e.log, "s1"), "hold s1", "POST /v1/holds", {"session": "s1"}),
    Operation("Redacting a short session", lambda e: audit.redact(e.log, "s2", text="order"), "redact s2 --text order"),
    Operation("Deleting a tenant", lambda e: audit.delete_labelled(e.log, TENANT), "delete --label tenant=t7",
              "DELETE /v1/sessions?label=tenant=t7"),
    Operation("Its messages *", lambda e: e.session("real").messages(), "show real --calls", f"GET {REAL}/messages"),
    Operation("Its events *", lambda e: e.session("real").events(), "show real --json",
              f"GET {REAL}/events?follow=false"),
    Operation("Its profile *", lambda e: drain(audit.profile(e.log, "real")), "show real --profile",
              f"GET {REAL}/profile"),
    Operation("Verifying it *", lambda e: audit.verify(e.log, "real"), "verify real", f"GET {REAL}/verdict"),
    Operation("Replaying it *", lambda e: audit.replay(e.log, "real"), "replay real"),
    Operation("Its report *", lambda e: audit.report(e.log, "real"), "report real"),
    Operation("Exporting it *", lambda e: drain(audit.export(e.log, "real")), "export real"),
    Operation("Importing it *", import_export, "import export --store other-command"),
    Operation("Listing all *", lambda e: drain(audit.sessions(e.log)), "sessions"),
    Operation("Searching all *", lambda e: drain(audit.sessions(e.log, search="no-such")), "sessions no-such"),
    Operation("Cost by day *", lambda e: audit.cost(e.log, by="day"), "cost --by day", "GET /v1/costs?by=day"),
    Operation("A query of all calls *", lambda e: audit.query(e.log, BY_TOOL), f'query "{BY_TOOL}"', "POST /v1/query",
              {"sql": BY_TOOL}),
    Operation("The whole feed *", lambda e: drain(e.log.follow(wait=False)), "follow --no-wait",
              "GET /v1/events?limit=1000"),
    Operation("A checkpoint *", lambda e: audit.checkpoint(e.log, "key"), "checkpoint --signing-key key"),
    Operation("A backup *", lambda e: audit.backup(e.log, "backup-library"), "backup backup-command"),
    Operation("Redacting the long session *", lambda e: audit.redact(e.log, "real", text="Raise"),
              "redact real --text Raise"),
    Operation("Deleting it *", lambda e: audit.delete(e.log, "real"), "delete real", f"DELETE {REAL}"),
    Operation(f"Comparing {TURNS} turns *", lambda e: audit.compare(e.log, "paid", e, budget_usd=None),
              "compare paid --app operations:shop --budget none"),
]
# fmt: on


def cpu_ms(work, clock=time.process_time) -> float:
    began = clock()
    work()
    return 1e3 * (clock() - began)


def fill_store(folder: Path, scale: int) -> None:
    """Leaves the long session waiting for a result, under the shop's tools."""
    real_session(folder, EVENTS * scale)
    with shop(store="store") as engine:
        add_sessions(engine.log, range(SESSIONS * scale), SESSIONS * scale // TENANTS_SESSIONS)
        for _ in range(TURNS * scale):
            engine.session("paid").run("Pay.")
        assert engine.session("real").run("Ship.").parked_for == "result"
        Path("export").write_bytes(b"".join(audit.export(engine.log, "real")))
    audit.generate_signing_key("key")


def in_library(scale: int) -> dict[str, float]:
    figures = {}
    with shop(store="library") as engine:
        engine.session().run("Hello.")
        for name, work, *_ in OPERATIONS:
            if work:
                figures[name] = cpu_ms(partial(work, engine))
            if name == "Resolving a call":
                engine.session("real").resume()
    script = [*(call("pay") for _ in range(CALLS * scale)), "Done."]
    crashes = partial(crash_test, shop, "Go.", script, check=lambda _: True, reset=lambda: None)
    return figures | {f"Crash-testing {CALLS} call *": cpu_ms(crashes)}


def as_commands() -> dict[str, float]:
    def run(words: str) -> None:
        env = os.environ | {"TURNLOG_STORE": "command", "PYTHONPATH": str(Path(__file__).parent)}
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        ran = subprocess.run([TURNLOG, *split(words)], env=env, **quiet)
        assert ran.returncode == 0, (words, ran.stderr)

    def children_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    return {one.name: cpu_ms(partial(run, one.command), children_s) for one in OPERATIONS if one.command}


@contextmanager
def serving(*flags: str):
    roles = {"TURNLOG_TOKEN_MIA": AUDITOR, "TURNLOG_ROLES_MIA": "auditor", "TURNLOG_LABELS_MIA": "tenant=t7"}
    secret = {"TURNLOG_WEBHOOK_SECRET": "whsec_" + "A" * 32}
    (daemon := Daemon("operations:shop", "--store=daemon", *flags, env=roles | secret)).start()
    transport = httpx2.HTTPTransport(retries=8)
    try:
        with httpx2.Client(base_url=f"http://127.0.0.1:{daemon.port}", transport=transport, timeout=120) as client:

            def ask(route: str, body: object = None, token: str = TOKEN) -> httpx2.Response:
                reply = client.request(*route.split(), json=body, headers={"Authorization": f"Bearer {token}"})
                assert reply.is_success, (route, reply.text)
                return reply

            ask("GET /healthz")
            yield daemon, ask
    finally:
        daemon.kill()


def through_daemon() -> dict[str, float]:
    def until_idle(id: str) -> None:
        while ask(f"GET /v1/sessions/{id}").json()["status"] != "idle":
            time.sleep(0.1)

    def run(one: Operation) -> None:
        reply = ask(one.route, one.body, one.token)
        while one.name == "The whole feed *" and (page := reply.json())["events"]:
            reply = ask(f"{one.route}&after={page['next']}")

    figures = {}
    with serving() as (daemon, ask):
        ask("POST /v1/sessions/first/messages", {"content": "Hello."})
        until_idle("first")
        for one in OPERATIONS:
            if one.route:
                figures[one.name] = cpu_ms(partial(run, one), daemon.cpu_s)
            if one.name == "Resolving a call":
                until_idle("real")
    return figures


def webhooks(count: int) -> tuple[float, float]:
    """Ends this many turns at once in another process. Returns the daemon's CPU ms, and its deliveries a second."""
    times, done = [], threading.Event()

    class Receiver(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")
            times.append((time.perf_counter(), daemon.cpu_s()))
            if len(times) > count:
                self.close_connection = True
                done.set()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.handle_request, daemon=True).start()
        with serving(f"--webhook=http://127.0.0.1:{receiver.server_port}") as (daemon, _), open_log("daemon") as log:
            add_sessions(log, range(-count - 1, 0), 1)
            assert done.wait(120), f"{len(times)} webhooks came"
    wall_s, cpu_s = (last - first for first, last in zip(times[0], times[-1], strict=True))
    return 1e3 * cpu_s, count / wall_s


def measure(scale: int) -> tuple[list[dict[str, float]], float]:
    with sealed() as folder, ScriptedAPI(model, keep=False) as api:
        os.chdir(folder)
        os.environ.update(api.env)
        fill_store(folder, scale)
        for copy in ("library", "command", "daemon"):
            shutil.copytree("store", copy)
        figures = [in_library(scale), as_commands(), through_daemon()]
        figures[-1][f"Delivering {WEBHOOKS} webhooks *"], rate = webhooks(WEBHOOKS * scale)
        return figures, rate


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    (usual, _), (large, rate) = measure(1), measure(10)

    def cell(name: str, small: dict[str, float], big: dict[str, float]) -> str:
        return f"{small[name]:,.0f} → {big[name]:,.0f} ({big[name] / small[name]:.1f}x)" if name in small else ""

    names = dict.fromkeys([*(one.name for one in OPERATIONS), *(name for figures in usual for name in figures)])
    rows = [[name, *map(partial(cell, name), usual, large)] for name in names]
    table(["CPU ms, usual → ten times that", "Library", "Command", "Daemon"], rows)
    print("\n\\* Its job grows tenfold. † It reads the model's context, which grows until it is compacted.")
    print(f"One receiver got {rate:,.0f} webhooks a second.")


if __name__ == "__main__":
    main()
