"""Running the application as a process: its socket, its logs, its limits and its end."""

import asyncio
import ctypes
import gc
import logging
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sized
from contextlib import suppress
from types import FrameType
from typing import Any

import structlog
import uvicorn

from turnlog.actors import logs
from turnlog.daemon.application import Daemon
from turnlog.events.errors import TurnlogError

REQUESTS_GRACE_S = 2  # for requests in progress, once a signal has come
ENDING_S = 10.0  # besides the grace for running calls: for those requests, for cancelled work and for hooks
DESCRIPTORS_WANTED = 65_536
BURST_SESSIONS = 32
QUIET_S = 20  # longer than unused connections and unloaded sessions are kept
YOUNG_OBJECTS_MAX = 100_000
_BACKLOG = 4096
_UNREAD_MS = 60_000


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        raise TurnlogError(f"cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # or a peer that never reads would keep its descriptor after it is dropped
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_MS)
    return listener


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = DESCRIPTORS_WANTED if hard == resource.RLIM_INFINITY else min(hard, DESCRIPTORS_WANTED)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def shorten_collections() -> None:
    """Keeps what start-up made out of the cycle collector's way. Every stream pauses while it looks through that."""
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS_MAX)


async def give_back_memory(loaded: Sized) -> None:
    """Frees memory after a burst of sessions. A quiet process collects no cycles, and malloc keeps what is freed."""
    peak = quiet_s = 0
    while True:
        await asyncio.sleep(1)
        peak = max(peak, len(loaded))
        quiet_s = quiet_s + 1 if peak >= BURST_SESSIONS and len(loaded) <= peak // 10 else 0
        if quiet_s >= QUIET_S:
            peak = quiet_s = 0
            gc.collect()
            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc's
                trim(0)


def log_as_json(mask: Callable[[bytes], bytes]) -> None:
    """Sends every library's logs to stderr as JSON lines. turnlog's own level is TURNLOG_LOG, or info."""
    formatter = structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=[
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.stdlib.add_log_level,
            structlog.stdlib.add_logger_name,
            structlog.stdlib.ExtraAdder(),
        ],
        processors=[
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
            lambda _logger, _method, line: mask(str(line).encode()).decode(),
        ],
    )
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logs.standard.handlers.clear()
    if not os.environ.get("TURNLOG_LOG"):
        logs.standard.setLevel(logging.INFO)


class Server(uvicorn.Server):
    """Ends its streams before it waits for its connections, and has a deadline for the whole process to exit."""

    def __init__(self, daemon: Daemon, grace_s: float) -> None:
        options: dict[str, Any] = {"log_config": None, "access_log": False, "server_header": False, "ws": "none"}
        super().__init__(
            uvicorn.Config(daemon, backlog=_BACKLOG, timeout_graceful_shutdown=REQUESTS_GRACE_S, **options)
        )
        self._daemon = daemon
        self._deadline = threading.Timer(grace_s + ENDING_S, _give_up, ["the deadline for stopping has passed"])
        self._deadline.daemon = True

    async def serve_until_signal(self, listener: socket.socket) -> None:
        """Serves until a signal comes. After that, a second signal or the deadline ends the process."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        await self.serve([listener])

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit:
            _give_up("a second signal came")
        self.should_exit = True
        self._deadline.start()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        logs.logger().info("stopping")
        await asyncio.gather(self._daemon.stop(), super().shutdown(sockets))


def _give_up(why: str) -> None:
    """Exits at once, which is as safe as any crash: the log has all that was acknowledged."""
    logs.logger().error(f"exiting at once: {why}")
    sys.stderr.flush()
    os._exit(1)
