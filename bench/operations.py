"""The audit commands, /compact and the daemon's routes, on a session of a usual length and on one ten times as long.

Commands are timed as whole processes. Routes are timed by a client, on a store with that many other sessions too.
"""

import os
import subprocess
import sys
import time
from itertools import chain, pairwise
from pathlib import Path
from statistics import median

import httpx2
from common import sealed, table
from logs import real_session
from serving import TOKEN, Daemon
from soak import fill_store

from turnlog import Engine
from turnlog.testing import ScriptedAPI

SIZES = (2_000, 20_000)
TURNLOG = str(Path(sys.executable).with_name("turnlog"))
COMMANDS = [
    "sessions",
    "sessions no-such-words",
    "show real",
    "show real --profile",
    "state real --at 1500",
    "cost",
    "request real 100",
    "verify real",
    "replay real",
    "export real",
    "import exported --store other",
    "report real",
    "backup copy",
    "fork real",
    "rewind real --to 100 --dry-run",
    "redact real --text Raise",
    "delete short",
]
ROUTES = [
    "GET /v1/sessions",
    "GET /v1/approvals",
    "GET /v1/sessions/real",
    "GET /v1/sessions/real/verdict",
    "GET /v1/sessions/real/profile",
    "GET /metrics",
    "POST /v1/sessions/real/fork",
    "POST /v1/sessions/real/messages",
]


def ms(work) -> float:
    began = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - began)


def run(command: str, output: str = os.devnull) -> None:
    with open(output, "wb") as file:
        ran = subprocess.run([TURNLOG, *command.split()], stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE)
    assert ran.returncode == 0, ran.stderr


def commands() -> dict[str, float]:
    return {f"`turnlog {c}`": ms(lambda c=c: run(c, "exported" if "export " in c else os.devnull)) for c in COMMANDS}


def compact() -> dict[str, float]:
    with Engine(context_window=200_000, slash_commands=True) as engine:
        engine.session("real").run("Hello.")
        return {"`/compact`": ms(lambda: engine.session("real").run("/compact"))}


def routes() -> dict[str, float]:
    (daemon := Daemon("soak:engine")).start()
    headers = {"Authorization": f"Bearer {TOKEN}"}
    transport = httpx2.HTTPTransport(retries=6)
    try:
        with httpx2.Client(base_url=f"http://127.0.0.1:{daemon.port}", headers=headers, transport=transport) as client:

            def ask(route: str) -> None:
                body = {"content": "Hello."} if route.endswith("messages") else {} if "POST" in route else None
                client.request(*route.split(), json=body, timeout=60).raise_for_status()

            def follow() -> None:
                with client.stream("GET", "/v1/sessions/real/events") as events:
                    next(
                        pair
                        for pair in pairwise(chain([b""], events.iter_bytes()))
                        if b"id: %d\n" % last in b"".join(pair)
                    )

            last = client.get("/v1/sessions/real").json()["seq"]
            figures = {"`GET /v1/sessions/real/events`, from the first to the last": ms(follow)}
            return figures | {f"`{r}`": median(ms(lambda r=r: ask(r)) for _ in range(5)) for r in ROUTES}
    finally:
        daemon.kill()


def measure(size: int) -> dict[str, float]:
    with sealed() as folder, ScriptedAPI("Done.", keep=False) as api:
        os.chdir(folder)
        os.environ.update(api.env, TURNLOG_STORE=str(folder / "store"))
        real_session(folder, size)
        figures = commands() | compact()
        fill_store(size)
        return figures | routes()


if __name__ == "__main__":
    usual, large = map(measure, SIZES)
    rows = [[name, f"{usual[name]:,.1f}", f"{large[name]:,.1f}", f"{large[name] / usual[name]:.1f}"] for name in usual]
    table(["ms", *(f"{size:,} events" for size in SIZES), "Ratio"], rows)
