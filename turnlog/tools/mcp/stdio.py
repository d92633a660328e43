"""A server as a child process.

The package's own stdio transport hides the process, so it could not be ended if we were killed, nor say why it
died. It also loses a whole result to one broken surrogate pair, and buffers a line of any length.
"""

import asyncio
import json
import os
import subprocess
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from turnlog.actors.masking import Masker
from turnlog.actors.processes import Capture, groups
from turnlog.actors.processes.pipes import Outlet
from turnlog.actors.threads import Threads
from turnlog.events.content import encode
from turnlog.tools.mcp.config import MESSAGE_BYTES_MAX, Launch

EXIT_GRACE_S = 1.0  # between the end of its input and SIGTERM
PIPE_GRACE_S = 0.25  # for what it wrote just before it exited, if a child of its own holds the pipe open
STDERR_BYTES_KEPT = 2000
# Its input is a pipe that only we hold, so the read returns when we die, however we die.
_WATCHDOG = 'read _; sleep 1; kill -TERM -"$1" && sleep 1 && kill -KILL -"$1"'

Incoming = SessionMessage | Exception
Streams = tuple[MemoryObjectReceiveStream[Incoming], MemoryObjectSendStream[SessionMessage]]


@asynccontextmanager
async def stdio_transport(launch: Launch, threads: Threads, explain: Callable[[str], None]) -> AsyncIterator[Streams]:
    """Runs a server, and yields its streams. `explain` is told why it has gone, before its stream ends."""
    loop, stderr = asyncio.get_running_loop(), Capture(STDERR_BYTES_KEPT, Masker(launch.secrets))
    with ExitStack() as stack:
        outlet = Outlet(stderr)
        stack.callback(outlet.close)
        with anyio.CancelScope(shield=True):
            server, watchdog = await threads.run(_spawn, launch, outlet.far_end)
        exited = threads.run(server.wait)
        try:
            stdout = asyncio.StreamReader(MESSAGE_BYTES_MAX)
            with anyio.CancelScope(shield=True):
                reading, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdout), server.stdout)
                stack.callback(reading.close)
                stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, server.stdin)
            exited.add_done_callback(lambda _: loop.call_later(PIPE_GRACE_S, reading.close))
            to_client, incoming = anyio.create_memory_object_stream[Incoming]()
            outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()

            async def read() -> None:
                with to_client, suppress(anyio.BrokenResourceError):
                    if problem := await _pass_on(stdout, to_client):
                        explain(problem)
                        return
                    await asyncio.wait([exited], timeout=PIPE_GRACE_S)
                    outlet.close()
                    explain(_last_words(server.returncode, stderr))

            async def write() -> None:
                with from_client:
                    async for item in from_client:
                        if not stdin.is_closing():
                            stdin.write(
                                item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
                            )

            with incoming, outgoing:
                async with anyio.create_task_group() as group:
                    group.start_soon(read)
                    group.start_soon(write)
                    try:
                        yield incoming, outgoing
                    finally:
                        group.cancel_scope.cancel()
                        stdin.abort()
        finally:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([exited], timeout=EXIT_GRACE_S)
                await threads.run(_end, server, watchdog)


def _spawn(launch: Launch, stderr: int) -> tuple["subprocess.Popen[bytes]", "subprocess.Popen[bytes]"]:
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    try:
        server = subprocess.Popen(
            launch.argv, 0, stdin=pipe, stdout=pipe, stderr=stderr, cwd=launch.cwd, env=launch.env,
            start_new_session=True,
        )  # fmt: skip
    finally:
        os.close(stderr)
    try:
        watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "turnlog-mcp-watchdog", str(server.pid)],
            stdin=pipe, stdout=nowhere, stderr=nowhere, cwd="/", env={"PATH": os.defpath}, start_new_session=True,
        )  # fmt: skip
    except BaseException:
        with server:
            groups.kill_group(server.pid)
        raise
    return server, watchdog


def _end(server: "subprocess.Popen[bytes]", watchdog: "subprocess.Popen[bytes]") -> None:
    with watchdog:
        groups.end(server.pid)
        watchdog.kill()


async def _pass_on(stdout: asyncio.StreamReader, to_client: MemoryObjectSendStream[Incoming]) -> str:
    """Passes the server's messages to the client. Returns the problem that stopped it, or "" at their end."""
    while True:
        try:
            line = await stdout.readline()
        except ValueError:
            return f"it sent a message of more than {MESSAGE_BYTES_MAX >> 20} MB"
        if not line:
            return ""
        try:
            await to_client.send(message_from(json.loads(line.decode("utf-8-sig", "replace"))))
        except (ValueError, RecursionError):  # a banner, or a stray print
            await asyncio.sleep(0)  # a flood of them must not hold the loop


def message_from(value: object) -> SessionMessage:
    """Raises `ValueError` for what is not a JSON-RPC message."""
    return SessionMessage(jsonrpc_message_adapter.validate_json(encode(value), by_name=False))


def _last_words(code: int | None, stderr: Capture) -> str:
    how = "closed its output" if code is None else f"exited with code {code}"
    if code and code < 0:
        how = f"was ended by signal {-code}"
    said = stderr.text().strip()
    return f"it {how}, saying {said!r}" if said else f"it {how}"
