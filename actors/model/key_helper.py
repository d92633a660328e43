"""Keys from `apiKeyHelper`: a command of the user's that prints one."""

import asyncio
import os
import re
import signal
import subprocess
import time

from turnlog.actors.secrets import Secrets
from turnlog.actors.threads import Threads
from turnlog.events.errors import ConfigError

TIMEOUT_S = 30.0
DEFAULT_TTL_MS = 300_000
_TTL_VARIABLE = "CLAUDE_CODE_API_KEY_HELPER_TTL_MS"
_KEY = re.compile(r"[!-~]{1,16384}")


class KeyHelper:
    """Runs the command once for all requests, and again when its key is old or has been rejected."""

    def __init__(self, command: str, threads: Threads, secrets: Secrets) -> None:
        ttl_ms = os.environ.get(_TTL_VARIABLE, "").strip() or str(DEFAULT_TTL_MS)
        if not ttl_ms.isdecimal():
            raise ConfigError(f"{_TTL_VARIABLE} must be a number of milliseconds")
        self._command, self._threads, self._secrets, self._ttl_s = command, threads, secrets, int(ttl_ms) / 1000
        self._key, self._expires = "", 0.0
        self._running: asyncio.Future[str] | None = None

    async def key(self, rejected: str = "") -> str:
        if self._key != rejected and time.monotonic() < self._expires:
            return self._key
        if self._running is None:
            self._running = self._threads.run(self._run)
            self._running.add_done_callback(self._keep)
        return await asyncio.shield(self._running)

    def _keep(self, ran: asyncio.Future[str]) -> None:
        self._running = None
        if not ran.exception():
            self._key, self._expires = ran.result(), time.monotonic() + self._ttl_s
            self._secrets.add_rotating(self._command, self._key)

    def _run(self) -> str:
        """The command's output may hold the key, so no error repeats it."""
        # It runs in the home folder, where no project can put a program of the same name in its way.
        with subprocess.Popen(
            self._command, shell=True, cwd=os.path.expanduser("~"), start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
        ) as process:  # fmt: skip
            try:
                printed = process.communicate(timeout=TIMEOUT_S)[0].decode("utf-8-sig", "replace").strip()
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise ConfigError(f"apiKeyHelper did not finish in {TIMEOUT_S:g} s") from None
        if process.returncode:
            raise ConfigError(f"apiKeyHelper failed with status {process.returncode}; run it by hand to see why")
        if not _KEY.fullmatch(printed):
            raise ConfigError("apiKeyHelper must print one key and nothing else")
        return printed
