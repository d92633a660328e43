"""Open responses, and the two ways to get one: through the SDK's own connections, or directly.

The SDK spends more on building a request than the engine does on the rest of a step. So where the credentials are
fixed and there is no proxy, it builds one request, and that one's URL and headers serve for every body.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import msgspec

from turnlog.actors.model.connections import Pool
from turnlog.actors.threads import Threads

ERROR_BYTES_MAX = 1 << 20
_PER_REQUEST = (b"content-length", b"accept-encoding")


class Response(Protocol):
    @property
    def headers(self) -> Mapping[str, str]: ...

    async def read(self, reader: Callable[[bytes], None]) -> None:
        """Gives the body to `reader` as it comes."""

    async def close(self) -> None: ...


async def read_all(response: Response) -> bytes:
    chunks: list[bytes] = []
    await response.read(chunks.append)
    return b"".join(chunks)


class SdkResponse:
    """From an async client, or from a blocking one through `threads`."""

    def __init__(self, response: Any, threads: Threads | None) -> None:
        self.headers: Mapping[str, str] = response.headers
        self._raw, self._threads = response, threads

    async def read(self, reader: Callable[[bytes], None]) -> None:
        threads = self._threads
        chunks = self._raw.iter_bytes() if threads else self._raw.aiter_bytes()
        while chunk := await (threads.run(next, chunks, b"") if threads else anext(chunks, b"")):
            reader(chunk)

    async def close(self) -> None:
        if self._raw.is_closed:
            return
        with suppress(Exception, asyncio.CancelledError):  # the exchange has ended, and its outcome is wanted
            if self._threads is None:
                await self._raw.aclose()
                return
            # Only a shutdown wakes a thread that is blocked in a read.
            self._raw.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            await self._threads.run(self._raw.close)


class Template:
    """A request as the SDK would send it, but for its body."""

    def __init__(self, pool: Pool, request: Any) -> None:
        self._pool, self._request = pool, request
        headers = [b"%b: %b" % header for header in request.headers.raw if header[0].lower() not in _PER_REQUEST]
        if any(b"\n" in line or b"\r" in line for line in headers):
            raise ValueError("a header has a line break in it")
        lines = (
            b"POST %b HTTP/1.1" % request.url.raw_path,
            *headers,
            b"Accept-Encoding: identity",
            b"Content-Length: ",
        )
        self._head = b"\r\n".join(lines)

    @classmethod
    async def of(cls, pool: Pool, sdk: Any, post: Callable[[Any], Awaitable[object]]) -> "Template":
        """Calls `post` with a copy of `sdk` that sends nothing, and keeps the request that it builds."""
        import httpx2

        built = []

        def keep(request: Any) -> Any:
            built.append(request)
            return httpx2.Response(200)

        await post(sdk.with_options(http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(keep))))
        return cls(pool, built[0])

    async def post(self, body: Sequence[bytes]) -> Response:
        """Raises what the SDK would."""
        import anthropic
        import httpx2

        try:
            response = await self._pool.send((self._head, b"%d\r\n\r\n" % sum(map(len, body)), *body))
        except OSError as error:
            raise anthropic.APIConnectionError(request=self._request) from error
        if response.status < 300:
            return response
        refusal = httpx2.Response(response.status, headers=_latin_1(response.headers), request=self._request)
        raise anthropic.APIStatusError(f"HTTP {refusal.status_code}", response=refusal, body=await _error_in(response))


def _latin_1(headers: Mapping[str, str]) -> dict[bytes, bytes]:
    return {name.encode("latin-1"): value.encode("latin-1") for name, value in headers.items()}


async def _error_in(response: Response) -> object:
    """Reads an error's body and closes the response. The status counts even if the body is cut, broken or endless."""
    said = bytearray()

    def take(chunk: bytes) -> None:
        said.extend(chunk)
        if len(said) > ERROR_BYTES_MAX:
            raise OverflowError

    try:
        with suppress(Exception):
            await response.read(take)
    finally:
        await response.close()
    try:
        return msgspec.json.decode(said)
    except (ValueError, RecursionError):
        return said.decode(errors="replace").strip()
