"""The two directions of a child's pipes, served by the event loop without ever blocking it."""

import asyncio
import os
from contextlib import suppress

from turnlog.actors.processes.capture import Capture

# Output past a capture's bound is mostly thrown away, so it is not worth a core that every session shares.
FLOOD_BYTES_PER_S = 32 << 20
_FLOOD_BURST_BYTES = 1 << 20
_READ_BYTES = 1 << 16
_PIPE_BYTES_MAX = 1 << 20


class Outlet:
    """Reads what is written to `far_end` into a capture."""

    def __init__(self, capture: Capture) -> None:
        self._loop = asyncio.get_running_loop()
        self._capture = capture
        self._fd, self.far_end = os.pipe()
        self._burst = 0
        self._pause: asyncio.TimerHandle | None = None
        self.closed: asyncio.Future[None] = self._loop.create_future()
        os.set_blocking(self._fd, False)
        self._listen()

    def close(self) -> None:
        """Take what the pipe holds now, and wait for no more."""
        until = self._capture.total + _PIPE_BYTES_MAX
        while not self.closed.done() and self._capture.total < until and self._read():
            pass
        self._release()

    def _listen(self) -> None:
        self._loop.add_reader(self._fd, self._readable)

    def _readable(self) -> None:
        size = self._read()
        if self._capture.dropped and size:
            self._burst += size
            if self._burst >= _FLOOD_BURST_BYTES:
                self._loop.remove_reader(self._fd)
                self._pause, self._burst = self._loop.call_later(self._burst / FLOOD_BYTES_PER_S, self._listen), 0

    def _read(self) -> int:
        try:
            data = os.read(self._fd, _READ_BYTES)
        except BlockingIOError:
            return 0
        self._capture.add(data)
        if not data:
            self._release()
        return len(data)

    def _release(self) -> None:
        if not self.closed.done():
            self.closed.set_result(None)
            if self._pause:
                self._pause.cancel()
            self._loop.remove_reader(self._fd)
            os.close(self._fd)


class Inlet:
    """Writes one message for `far_end` to read, then closes. The reader is free to ignore it."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.far_end, self._fd = os.pipe()
        self._unsent = memoryview(b"")
        os.set_blocking(self._fd, False)

    def send(self, data: bytes) -> None:
        self._unsent = memoryview(data)
        self._write()
        if self._fd >= 0:
            self._loop.add_writer(self._fd, self._write)

    def close(self) -> None:
        if self._fd >= 0:
            self._loop.remove_writer(self._fd)
            os.close(self._fd)
            self._fd = -1

    def _write(self) -> None:
        with suppress(BlockingIOError):
            try:
                self._unsent = self._unsent[os.write(self._fd, self._unsent) :]
            except BrokenPipeError:
                self._unsent = memoryview(b"")
        if not self._unsent:
            self.close()
