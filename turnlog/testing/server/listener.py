"""An aiohttp server on loopback, on a thread of its own."""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable

from aiohttp import web

BACKLOG = 2048
STOP_SECONDS_MAX = 10.0


class Listener:
    """Listens from the moment it is made. A handler is cancelled when its client hangs up."""

    def __init__(self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], port: int) -> None:
        self._handler = handler
        self._socket = socket.create_server(("127.0.0.1", port), backlog=BACKLOG)
        self.port: int = self._socket.getsockname()[1]
        self._loop = asyncio.SelectorEventLoop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="turnlog-test-server", daemon=True)
        self._thread.start()

    @property
    def stopping(self) -> bool:
        return self._stopping.is_set()

    def stop(self) -> None:
        """Break every connection and wait for the thread to end."""
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(STOP_SECONDS_MAX)
        if self._thread.is_alive():
            raise TimeoutError("the test server did not stop: a script function is blocking it. Use Stall to wait")

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        server = web.Server(self._handler, handler_cancellation=True, access_log=None)
        listening = await self._loop.create_server(server, sock=self._socket, backlog=BACKLOG)
        await self._stopping.wait()
        self._loop.remove_reader(self._socket)
        # A connection that was only just accepted needs a few rounds of the loop to show up.
        while len(asyncio.all_tasks()) > 1 or server.connections:
            for connection in server.connections:
                if connection.transport:
                    connection.transport.abort()
            await asyncio.sleep(0)
        listening.close()
