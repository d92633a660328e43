"""A timeout whose deadline can be moved at every chunk for the cost of an assignment."""

import asyncio


class Watchdog:
    """Expires an `asyncio.timeout` once `deadline` has passed. Its timer is set again only when it rings early."""

    def __init__(self, timeout: asyncio.Timeout, deadline: float) -> None:
        self._timeout, self._loop = timeout, asyncio.get_running_loop()
        self._deadline = self._rings_at = deadline
        self._timer = self._loop.call_at(deadline, self._ring)

    def move(self, deadline: float) -> None:
        self._deadline = deadline
        if deadline < self._rings_at:
            self._timer.cancel()
            self._set()

    def close(self) -> None:
        self._timer.cancel()

    def _set(self) -> None:
        self._rings_at, self._timer = self._deadline, self._loop.call_at(self._deadline, self._ring)

    def _ring(self) -> None:
        if self._deadline > self._rings_at:
            self._set()
        else:
            self._timeout.reschedule(self._loop.time())
