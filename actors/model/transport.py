"""Open responses, and the short way to send a request that differs from the last only in its body.

The SDK spends more on building a request than the engine does on the rest of a step. So once it has sent one with
fixed credentials, its URL and headers are used again directly, on the SDK's own connections.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol

import msgspec

from turnlog.actors.threads import Threads

CONNECT_TIMEOUT_S = 10.0


class Response(Protocol):
    @property
    def headers(self) -> Mapping[str, str]: ...

    def read(self) -> Awaitable[bytes]:
        """The next bytes of the body; empty at its end."""

    async def close(self) -> None: ...

    async def read_all(self) -> bytes:
        chunks = []
        while chunk := await self.read():
            chunks.append(chunk)
        return b"".join(chunks)


class SdkResponse(Response):
    """From an async client, or from a blocking one through `threads`."""

    def __init__(self, response: Any, threads: Threads | None) -> None:
        self.raw = response
        self._threads = threads
        self._chunks = response.iter_bytes() if threads else response.aiter_bytes()

    @property
    def headers(self) -> Mapping[str, str]:
        headers: Mapping[str, str] = self.raw.headers
        return headers

    def read(self) -> Awaitable[bytes]:
        return self._threads.run(next, self._chunks, b"") if self._threads else anext(self._chunks, b"")

    async def close(self) -> None:
        if self.raw.is_closed:
            return
        with suppress(Exception, asyncio.CancelledError):  # the exchange has ended, and its outcome is wanted
            if self._threads is None:
                await self.raw.aclose()
                return
            # Only a shutdown wakes a thread that is blocked in a read.
            self.raw.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            await self._threads.run(self.raw.close)


class _DirectResponse(Response):
    def __init__(self, response: Any) -> None:
        self._response = response
        self._read: Callable[[], Awaitable[bytes]] = response.content.readany

    @property
    def headers(self) -> Mapping[str, str]:
        headers: Mapping[str, str] = self._response.headers
        return headers

    def read(self) -> Awaitable[bytes]:
        return self._read()

    async def close(self) -> None:
        self._response.release()  # which closes a connection whose body has not ended


class Template:
    """A request that the SDK sent with success, to be sent again with other bodies."""

    def __init__(self, session: Any, request: Any) -> None:
        import aiohttp
        import yarl

        self._session, self._request = session, request.__class__(request.method, request.url)
        self._url = yarl.URL(str(request.url), encoded=True)
        self._headers = [(name, value) for name, value in request.headers.multi_items() if name not in _PER_REQUEST]
        self._timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S)

    @classmethod
    def of(cls, sdk: Any, response: SdkResponse) -> "Template | None":
        """Makes a template of this request, unless the SDK has more to do: a token, a proxy, a redirect or a cookie."""
        raw = response.raw
        transport = sdk._client._transport_for_url(raw.request.url)
        if sdk.credentials or raw.history or "set-cookie" in raw.headers or getattr(transport, "proxy", True):
            return None
        return cls(transport.client, raw.request)

    async def post(self, body: bytes) -> Response | None:
        """Raises what the SDK would. None for a redirect, which the SDK must follow."""
        import aiohttp
        import anthropic
        import httpx2

        try:
            response = await self._session.post(
                self._url, data=body, headers=self._headers, allow_redirects=False, timeout=self._timeout
            )
            if response.status < 300:
                return _DirectResponse(response)
            async with response:
                said = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise anthropic.APIConnectionError(request=self._request) from error
        if response.status < 400:
            return None
        refusal = httpx2.Response(response.status, headers=response.raw_headers, request=self._request)
        raise anthropic.APIStatusError(f"HTTP {response.status}", response=refusal, body=_body_of(said))


_PER_REQUEST = ("content-length", "accept-encoding")  # aiohttp sets these, and decodes what it asked for


def _body_of(data: bytes) -> object:
    try:
        return msgspec.json.decode(data)
    except ValueError:
        return data.decode(errors="replace").strip()
