"""Start-up: from spawning a process to its first request, beside a bare script on the SDK; and the quick commands."""

import compileall
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from common import sealed, table
from measure import fetch, mock

RUNS = 15
TURNLOG = [str(Path(sys.executable).with_name("turnlog"))]
BARE = """
import anthropic
tools = [{"name": "work", "input_schema": {"type": "object"}}]
with anthropic.Anthropic().messages.stream(model="claude-sonnet-5-6", max_tokens=100, tools=tools, messages=[{"role": "user", "content": "Go"}]) as stream:
    stream.until_done()
"""  # noqa: E501
LIBRARY = """
from turnlog import Engine
def work(): pass
with Engine(tools=[work]) as engine:
    engine.session().run("Go")
"""
# The mock times only requests that offer a tool named "work".
CLI = [*TURNLOG, "-p", "Go", "--set", 'server_tools=[{"name":"work","input_schema":{"type":"object"}}]']


def first_request_s(url: str, command: list[str]) -> float:
    fetch(f"{url}/_script", b'{"steps": 0}').close()
    began = time.monotonic()
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    with fetch(f"{url}/_log") as response:
        return json.load(response)[0]["at"] - began


def whole_s(command: list[str]) -> float:
    began = time.monotonic()
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return time.monotonic() - began


for layer in ("turnlog", "actors", "events", "store"):  # as an installed wheel would be
    compileall.compile_dir(Path(__file__).parents[1] / layer, quiet=1)
with sealed() as folder, mock() as url:
    os.chdir(folder)
    os.environ["ANTHROPIC_BASE_URL"] = url
    starters = {
        "The bare SDK": [sys.executable, "-c", BARE],
        "The library": [sys.executable, "-c", LIBRARY],
        "`turnlog -p`": CLI,
    }
    rounds = [[first_request_s(url, command) for command in starters.values()] for _ in range(RUNS)]
    times = dict(zip(starters, map(median, zip(*rounds, strict=True)), strict=True))
    table(
        ["To the first request", "s", "÷ the bare SDK"],
        [[n, f"{s:.2f}", f"{s / times['The bare SDK']:.2f}"] for n, s in times.items()],
    )
    subprocess.run([*CLI, "--session-id", "s"], check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    quick = [
        "--help",
        "sessions",
        "show s",
        "state s",
        "cost",
        "request s 1",
        "verify s",
        "replay s",
        "export s",
        "fork s",
    ]
    print()
    table(
        ["Command", "s"],
        [[f"`turnlog {c}`", f"{median(whole_s(TURNLOG + c.split()) for _ in range(5)):.2f}"] for c in quick],
    )
