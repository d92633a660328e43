"""A daemon in a process of its own, for the benchmarks that load one. It needs Linux."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import aiohttp
import psutil

TOKEN = "the-benchmarks-own-token"


class Daemon:
    def __init__(self, app: str, *flags: str, env: dict[str, str] | None = None) -> None:
        self.flags, self.env = ["--app", app, *flags], env or {}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.peak_mb = 0.0

    def start(self) -> None:
        command = [sys.executable, "-m", "turnlog", "serve", *self.flags, "--port", str(self.port)]
        env = os.environ | {"TURNLOG_TOKEN": TOKEN, "TURNLOG_LOG": "warning", "PYTHONPATH": str(Path(__file__).parent)}
        self.process = subprocess.Popen(command, env=env | self.env)

    def cpu_s(self) -> float:
        """Reads the clock that clock_getcpuclockid(3) would give, since /proc counts only whole ticks."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def megabytes(self, field: str) -> float:
        return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024

    def held(self) -> tuple[int, int, int]:
        """Threads, descriptors, and memory other than the store's mapped pages."""
        process = psutil.Process(self.process.pid)
        return process.num_threads(), process.num_fds(), round(self.megabytes("RssAnon"))

    def kill(self) -> None:
        with suppress(FileNotFoundError, TypeError):
            self.peak_mb = max(self.peak_mb, self.megabytes("VmHWM"))
        self.process.kill()
        self.process.wait()


def connect(daemon: Daemon) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        f"http://127.0.0.1:{daemon.port}",
        headers={"authorization": f"Bearer {TOKEN}"},
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=None),
    )
