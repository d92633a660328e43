"""One child process, from its start until nothing of it is left.

It leads a new session, so it has no terminal to ask on and can be ended with all that it started. A thread of
its own starts it and waits for it: both can block, and a sandbox dies with the thread that started it.
"""

import asyncio
import os
import subprocess
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from turnlog.actors.processes import groups
from turnlog.actors.processes.capture import Capture
from turnlog.actors.processes.pipes import Inlet, Outlet

T = TypeVar("T")
Gate = Callable[[int, str], Awaitable[None]]  # given the process's id and identity

OUTPUT_BYTES_MAX = 1 << 20
PIPE_GRACE_S = 0.25  # spent only if something still holds a pipe when the child has exited
_DYING_S = 0.05  # a process that was told to stop just before the exit is no leftover
_END_WAIT_S = groups.TERM_GRACE_S + groups.KILL_WAIT_S + 0.2


@dataclass(frozen=True, slots=True)
class Exit:
    code: int | None  # negative for a signal; None if it timed out
    stdout: Capture
    stderr: Capture  # empty if merged
    ended_leftovers: bool = False

    @property
    def timed_out(self) -> bool:
        return self.code is None


async def run(
    argv: Sequence[str],
    *,
    cwd: str,
    env: Mapping[str, str],
    timeout_s: float | None,
    stdin: bytes = b"",
    output_bytes_max: int = OUTPUT_BYTES_MAX,
) -> Exit:
    """Run a program until it exits. What it leaves in the background stays, unless it timed out or was cancelled.

    Raises `OSError` if it cannot start, and `ValueError` for a NUL in its arguments or environment.
    """
    return await Child(argv, cwd, env, Capture(output_bytes_max), Capture(output_bytes_max)).run(stdin, timeout_s)


class Child:
    """For callers that watch the output as it comes, or must record the process before it does anything."""

    def __init__(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str], stdout: Capture, stderr: Capture | None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._mark = os.urandom(8).hex()
        self._argv, self._cwd, self._env = argv, cwd, {**env, groups.MARK_VARIABLE: self._mark}
        self._stdout, self._stderr = stdout, stderr
        self._pid = 0
        self._unwanted = False
        self._started: asyncio.Future[str | Exception] = self._loop.create_future()
        self._exited: asyncio.Future[tuple[int, bool]] = self._loop.create_future()

    async def run(
        self, stdin: bytes, timeout_s: float | None, *, gate: Gate | None = None, end_leftovers: bool = False
    ) -> Exit:
        """Runs the process to its end. `gate` is awaited between the start and the first byte of `stdin`."""
        pipes: list[Inlet | Outlet] = []
        code, leftovers = None, False
        try:
            inlet, outlets = self._launch(pipes, identified=gate is not None, watched=end_leftovers)
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    if isinstance(identity := await asyncio.shield(self._started), Exception):
                        raise identity
                    if gate:
                        await gate(self._pid, identity)
                    inlet.send(stdin)
                    code, leftovers = await asyncio.shield(self._exited)
            if code is not None and (held := [outlet.closed for outlet in outlets if not outlet.closed.done()]):
                await asyncio.wait(held, timeout=PIPE_GRACE_S)
            leftovers = leftovers and await self._aside(groups.lingers, self._pid, _DYING_S)
        except BaseException:
            code = None
            raise
        finally:
            try:
                if code is None or leftovers:
                    await self._end()
            finally:
                for pipe in pipes:
                    pipe.close()
        return Exit(code, self._stdout, self._stderr or Capture(0), leftovers)

    def _launch(self, pipes: list[Inlet | Outlet], *, identified: bool, watched: bool) -> tuple[Inlet, list[Outlet]]:
        outlets: list[Outlet] = []
        try:
            pipes.append(inlet := Inlet())
            for capture in filter(None, (self._stdout, self._stderr)):
                outlets.append(Outlet(capture))
                pipes.append(outlets[-1])
            _thread(self._live, [pipe.far_end for pipe in pipes], identified, watched)
        except BaseException:  # out of descriptors or threads
            self._started.cancel()
            for pipe in pipes:
                os.close(pipe.far_end)
            raise
        return inlet, outlets

    def _live(self, ends: list[int], identified: bool, watched: bool) -> None:
        try:
            process = subprocess.Popen(
                self._argv, stdin=ends[0], stdout=ends[1], stderr=ends[-1], cwd=self._cwd, env=self._env,
                start_new_session=True,
            )  # fmt: skip
        except Exception as error:
            self._tell(self._started, error)
            return
        finally:
            for end in ends:
                os.close(end)
        self._pid = process.pid
        if self._unwanted:  # it was given up while it was starting
            groups.kill_group(process.pid)
        self._tell(self._started, groups.identify(process.pid, self._mark) if identified else "")
        code = process.wait()
        self._tell(self._exited, (code, watched and bool(groups.members(process.pid))))

    async def _end(self) -> None:
        try:
            await asyncio.wait([self._started], timeout=_END_WAIT_S)  # it may be running before its id is known
            self._unwanted = True
            if self._pid:
                both: list[asyncio.Future[Any]] = [self._aside(groups.end, self._pid), self._exited]
                await asyncio.wait(both, timeout=_END_WAIT_S)
        except BaseException:  # cancelled again, or no thread to be had
            self._unwanted = True
            if self._pid:
                groups.kill_group(self._pid)
            raise

    def _aside(self, function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = self._loop.create_future()
        _thread(lambda: self._tell(future, function(*args)))
        return future

    def _tell(self, future: "asyncio.Future[T]", value: T) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(lambda: None if future.done() else future.set_result(value))


def _thread(function: Callable[..., None], *args: Any) -> None:
    threading.Thread(target=function, args=args, name="turnlog-child", daemon=True).start()
