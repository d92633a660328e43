"""Each session's servers. They outlast its turns, within bounds on their idle time and their number."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from mcp import Client

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Interrupted, ToolError
from turnlog.actors.services import Services
from turnlog.events.errors import EngineClosed
from turnlog.tools.mcp.catalog import Catalog
from turnlog.tools.mcp.config import Launch
from turnlog.tools.mcp.connection import Connection, NotSent

T = TypeVar("T")
IDLE_S = 600.0
IDLE_SERVERS_MAX = 64  # past this, the one idle for longest is closed
CONNECTIONS_MAX = 256  # past this, a server waits for a place, and fails if its time to start runs out
RETRY_EVERY_S = 10.0  # how often a load tries a server that failed. A call always does
RETRY_WAIT_S = 2.0  # and how long the load waits for it

_pools: dict[Services, "Pool"] = {}


class Server:
    """One server of one session, over however many connections."""

    def __init__(self, pool: "Pool", session: str, launch: Launch, prefix: str) -> None:
        self.session, self.launch, self.prefix = session, launch, prefix
        self.holders = 0
        self._pool = pool
        self._connection: Connection | None = None
        self._earlier: Catalog | None = None
        self._failure = launch.problem
        self._retry_at = 0.0

    @property
    def catalog(self) -> Catalog | None:
        """As last seen."""
        return (self._connection and self._connection.catalog) or self._earlier

    @property
    def failure(self) -> str:
        """Why the last try to start it failed, if it did."""
        connection = self._connection
        if connection is None or not connection.settled.done():
            return self._failure
        return "" if connection.catalog else connection.why_ended

    @property
    def is_current(self) -> bool:
        return self._is_up and not (self._connection and self._connection.outdated)

    @property
    def _is_up(self) -> bool:
        return bool(self._connection and self._connection.usable and self._connection.catalog)

    async def refresh(self) -> None:
        """Connects as a session loads. Only the first failure costs a turn the server's whole time to start."""
        if self.failure and (self.launch.problem or time.monotonic() < self._retry_at):
            return
        patience_s = RETRY_WAIT_S if self.failure else None
        connection = self._connect()
        await asyncio.wait([connection.settled], timeout=patience_s)
        self._retry_at = time.monotonic() + RETRY_EVERY_S
        if connection.outdated and connection.usable and connection.catalog:
            with suppress(ToolError, Interrupted):  # the list stays as it was
                await connection.relist()

    async def request(self, call: CallContext, send: Callable[[Client], Awaitable[T]]) -> T:
        """Sends a request. It is sent again only if the server surely never took it up, as after a restart."""
        was_up = self._is_up
        try:
            return await self._request(call, send)
        except NotSent:
            if not was_up:
                raise
        return await self._request(call, send)

    async def _request(self, call: CallContext, send: Callable[[Client], Awaitable[T]]) -> T:
        if self.launch.problem:
            raise NotSent(f"The MCP server {self.launch.name} is not available: {self.launch.problem}")
        connection = self._connect()
        await asyncio.shield(connection.settled)
        return await connection.request(call, send, self.launch.call_timeout_s)

    def _connect(self) -> Connection:
        if self._connection is None or not self._connection.usable:
            self._earlier, self._failure = self.catalog, self.failure
            self._connection = self._pool.open(self)
        return self._connection

    def close(self) -> "asyncio.Task[None] | None":
        if self._connection is None:
            return None
        self._connection.close()
        return self._connection.task


class Pool:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._servers: dict[str, dict[str, Server]] = {}  # by session, then by name
        self._idle: dict[Server, asyncio.TimerHandle] = {}  # oldest first
        self._connections: set[Connection] = set()
        self._places = asyncio.Semaphore(CONNECTIONS_MAX)
        self._waiting = 0
        self._closed = False
        services.on_session_end.append(self._end_session)
        services.on_close.append(self._close)

    @staticmethod
    def of(services: Services) -> "Pool":
        if services not in _pools:
            _pools[services] = Pool(services)
        return _pools[services]

    def hold(self, session: str, launch: Launch, prefix: str) -> Server:
        """Returns the session's server, which stays up until `release`."""
        server = self._servers.get(session, {}).get(launch.name)
        if server is None or (server.launch, server.prefix) != (launch, prefix):
            if server:
                self._retire(server)
            server = self._servers.setdefault(session, {})[launch.name] = Server(self, session, launch, prefix)
        if timer := self._idle.pop(server, None):
            timer.cancel()
        server.holders += 1
        return server

    def release(self, server: Server) -> None:
        server.holders -= 1
        if server.holders:
            return
        if self._closed or self._servers.get(server.session, {}).get(server.launch.name) is not server:
            server.close()
            return
        self._idle[server] = asyncio.get_running_loop().call_later(IDLE_S, self._retire, server)
        if self._waiting or len(self._idle) > IDLE_SERVERS_MAX:
            self._retire(next(iter(self._idle)))

    def _retire(self, server: Server) -> "asyncio.Task[None] | None":
        """Removes a server from the pool and closes it. One that is still held closes when it is released."""
        named = self._servers[server.session]
        del named[server.launch.name]
        if not named:
            del self._servers[server.session]
        if timer := self._idle.pop(server, None):
            timer.cancel()
        return None if server.holders else server.close()

    def open(self, server: Server) -> Connection:
        if self._closed:
            raise EngineClosed
        self._connections.add(connection := Connection(server.launch, server.prefix, self._services, self._place()))
        connection.task.add_done_callback(lambda _: self._connections.discard(connection))
        return connection

    @asynccontextmanager
    async def _place(self) -> AsyncIterator[None]:
        if self._places.locked() and (oldest := next((idle for idle in self._idle if not idle.failure), None)):
            self._retire(oldest)
        self._waiting += 1
        try:
            await self._places.acquire()
        finally:
            self._waiting -= 1
        try:
            yield
        finally:
            self._places.release()

    async def _end_session(self, session: str) -> None:
        if ending := list(filter(None, map(self._retire, list(self._servers.get(session, {}).values())))):
            await asyncio.wait(ending)

    async def _close(self) -> None:
        self._closed = True
        del _pools[self._services]
        for timer in self._idle.values():
            timer.cancel()
        for connection in self._connections:
            connection.close()
        if self._connections:
            await asyncio.wait([connection.task for connection in self._connections])
