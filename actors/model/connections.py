"""Kept-alive HTTP/1.1 connections to one server, on httptools' parser.

A general client wakes a task for each packet, and a live model sends each delta in a packet of its own. Here the
body goes to its reader straight from the socket's callback. There are no proxies, redirects or cookies.
"""

import asyncio
import socket
import ssl
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import aiohappyeyeballs
import httptools

CONNECT_TIMEOUT_S = 10.0
IDLE_S = 5.0  # a connection that stays unused for between this and twice as long is closed
HEAD_BYTES_MAX = 256 << 10
_NEXT_ADDRESS_S = 0.25
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Connection(asyncio.Protocol):
    """One request at a time: `send`, then `read`, then `close`. A failure of any kind is an `OSError`."""

    def __init__(self, pool: "Pool") -> None:
        self.status = 0
        self.headers: dict[str, str] = {}  # by name, in lower case
        self._pool = pool
        self._transport: Any = None
        self._chunks: list[bytes] = []
        self._reader: Callable[[bytes], None] | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._error: Exception | None = None
        self._head_room = 0  # how many more bytes of status and headers are wanted
        self._in_body = self._ended = self._reusable = False
        self.on_body = self._chunks.append
        self._parser = httptools.HttpResponseParser(self)  # last, since it looks up its callbacks now

    async def send(self, pieces: Sequence[bytes]) -> None:
        """Returns once the response's headers have come."""
        self.status, self.headers = 0, {}
        self._head_room, self._ended, self._reusable = HEAD_BYTES_MAX, False, False
        try:
            self._transport.writelines(pieces)
            await self._wait()
        except BaseException:
            self.drop()
            raise

    async def read(self, reader: Callable[[bytes], None]) -> None:
        """Gives the body to `reader` as it comes, and raises what that raises."""
        self._reader = reader
        if self.headers.get("content-encoding", "").lower() not in ("", "identity"):  # though none was asked for
            inflate = zlib.decompressobj(_GZIP_OR_ZLIB).decompress
            self._reader = lambda packed: reader(inflate(packed))
        try:
            self._pass_on()
            if not self._ended:
                await self._wait()
        finally:
            self._reader = None

    async def close(self) -> None:
        if self._reusable and not (self._transport.is_closing() or self._transport.get_write_buffer_size()):
            self._chunks.clear()
            self._pool.put_back(self)
        else:
            self.drop()

    def drop(self) -> None:
        self._pool.forget(self)
        self._transport.abort()

    async def _wait(self) -> None:
        if not self._error:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        if self._error and (self._reader or not self.status):  # what came before the error is still to be read
            raise self._error

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _pass_on(self) -> None:
        if self._chunks and self._reader:
            body = b"".join(self._chunks)
            self._chunks.clear()
            self._reader(body)

    def _fail(self, error: Exception) -> None:
        self._error, self._reusable = self._error or error, False
        self.drop()
        self._wake()

    # What the loop and the parser call

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        if not self._in_body:
            if self._head_room <= 0:  # if nothing was asked, this must not pass for the next answer
                self._fail(ConnectionError("the server sent too many headers, or an answer to no request"))
                return
            self._head_room -= len(data)
        broken = None
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            broken = ConnectionError(f"the response is not HTTP: {error}")
        try:
            self._pass_on()
        except Exception as error:
            self._fail(error)
        if broken:
            self._fail(broken)

    def connection_lost(self, error: Exception | None) -> None:
        ends_at_close = self.status and self.headers.keys().isdisjoint(("content-length", "transfer-encoding"))
        self._ended |= bool(ends_at_close and not error)
        if not self._ended:
            self._error = self._error or error or ConnectionError("the server closed the connection")
        self._pool.forget(self)
        self._wake()

    def on_message_begin(self) -> None:
        if self._ended:
            raise ConnectionError("a second response")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self._head_room, self._in_body = status, 0, True
            self._wake()

    def on_message_complete(self) -> None:
        if self.status:
            self._in_body, self._ended, self._reusable = False, True, self._parser.should_keep_alive()
            self._wake()


class Pool:
    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        self._host, self._port, self._tls = host, port, tls
        self._idle: dict[Connection, bool] = {}  # the newest last, each with whether a sweep has seen it
        self._sweeper: asyncio.TimerHandle | None = None
        self._lookup: asyncio.Task[Any] | None = None

    async def send(self, pieces: Sequence[bytes]) -> Connection:
        connection = self._idle.popitem()[0] if self._idle else await self._connect()
        await connection.send(pieces)
        return connection

    async def _connect(self) -> Connection:
        loop = asyncio.get_running_loop()
        if self._lookup is None or self._lookup.done():  # a burst shares one, since the loop makes only two at a time
            self._lookup = loop.create_task(loop.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM))
            self._lookup.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody may be waiting
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            addresses = await asyncio.shield(self._lookup)
            connected = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_S)
            name = self._host if self._tls else None
            made = await loop.create_connection(
                lambda: Connection(self), sock=connected, ssl=self._tls, server_hostname=name
            )
        return made[1]

    def put_back(self, connection: Connection) -> None:
        self._idle[connection] = False
        self._sweeper = self._sweeper or asyncio.get_running_loop().call_later(IDLE_S, self._sweep)

    def forget(self, connection: Connection) -> None:
        self._idle.pop(connection, None)

    def _sweep(self) -> None:
        for connection in [connection for connection, seen in self._idle.items() if seen]:
            connection.drop()
        self._idle = dict.fromkeys(self._idle, True)
        self._sweeper = asyncio.get_running_loop().call_later(IDLE_S, self._sweep) if self._idle else None

    def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        for connection in list(self._idle):
            connection.drop()
