"""The two pipes: whole lines in and out, and our control requests paired with the client's answers."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from itertools import count
from typing import BinaryIO

import msgspec

from turnlog.actors.threads import Threads
from turnlog.events.content import Json, encode
from turnlog.events.errors import TurnlogError
from turnlog.protocol.encoding import encoded

INPUT_LINE_BYTES_MAX = 64_000_000


class ClientError(TurnlogError):
    """The client answered a request with an error, or could not be asked."""


class ClientGone(ClientError):
    def __init__(self) -> None:
        super().__init__("the client has closed its input, so it cannot answer")


class Reply(msgspec.Struct):
    request_id: str
    subtype: str = "success"
    response: Json | None = None
    error: str = ""


class Wire:
    """Reads and writes block on threads, so that an interrupt is heard while the client is not reading."""

    def __init__(self, source: BinaryIO, sink: BinaryIO, line_bytes_max: int) -> None:
        self.line_bytes_max = line_bytes_max
        self._source, self._sink = source, sink
        self._threads = Threads()
        self._outbox: list[bytes] = []
        self._writing = asyncio.Lock()
        self._numbers = count(1)
        self._asked: dict[str, asyncio.Future[Json]] = {}
        self._listening = True

    async def lines(self) -> AsyncIterator[bytes | None]:
        """Yields the client's lines, with None for one that was too long."""
        try:
            while (line := await self._threads.run(self._read_line)) != b"":
                yield line
        finally:
            self._listening = False
            for answer in self._asked.values():
                if not answer.done():
                    answer.set_exception(ClientGone())

    def _read_line(self) -> bytes | None:
        line = rest = self._source.readline(INPUT_LINE_BYTES_MAX)
        while len(rest) == INPUT_LINE_BYTES_MAX and not rest.endswith(b"\n"):
            rest = self._source.readline(INPUT_LINE_BYTES_MAX)
        return line if rest is line else None

    def queue(self, lines: Iterable[Json]) -> None:
        """Lines leave in the order in which they were queued."""
        self._outbox += [encoded(line, self.line_bytes_max) for line in lines]

    async def flush(self) -> None:
        await asyncio.shield(self._flush())  # a caller that is cancelled must not let another write overtake it

    async def _flush(self) -> None:
        async with self._writing:
            if data := b"".join(self._outbox):
                self._outbox.clear()
                await self._threads.run(self._write, data)

    def _write(self, data: bytes) -> None:
        self._sink.write(data)
        self._sink.flush()

    async def send(self, *lines: Json) -> None:
        self.queue(lines)
        await self.flush()

    async def ask(self, request: Json) -> Json:
        """Whoever asks sets the deadline. A request is never shortened, since the client acts on what it says."""
        if not self._listening:
            raise ClientGone
        id = f"turnlog_{next(self._numbers)}"
        data = encode({"type": "control_request", "request_id": id, "request": request})
        if len(data) >= self.line_bytes_max:
            raise ClientError(f"the request is {len(data):,} bytes, which is over --max-line-bytes")
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._asked[id] = answer
        self._outbox.append(data + b"\n")
        try:
            await self.flush()
            return await answer
        except asyncio.CancelledError:
            await self.send({"type": "control_cancel_request", "request_id": id})
            raise
        finally:
            del self._asked[id]
            answer.cancel()

    def answered(self, reply: Reply) -> None:
        answer = self._asked.get(reply.request_id)
        if answer is None or answer.done():  # we have withdrawn the request
            return
        if reply.subtype == "success":
            answer.set_result(reply.response or {})
        else:
            answer.set_exception(ClientError(reply.error or "the client gave no reason"))

    def close(self) -> None:
        self._threads.close()
