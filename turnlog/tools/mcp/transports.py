"""The ways to reach a server, each as a pair of message streams."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, Self

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import CONNECTION_CLOSED, JSONRPCRequest

from turnlog.actors.executor.output import explain
from turnlog.actors.services import Services
from turnlog.events.errors import ConfigError
from turnlog.store import master_key
from turnlog.store.sealed import SealedBackend
from turnlog.tools.mcp import hosted, oauth
from turnlog.tools.mcp.config import MESSAGE_BYTES_MAX, Launch
from turnlog.tools.mcp.exchange import current_exchange
from turnlog.tools.mcp.stdio import Incoming, Streams, message_from, stdio_transport

Ended = Callable[[str], None]
NO_ANSWER = "turnlog: no answer"  # marks an error that we made up, in place of the server's response


@asynccontextmanager
async def transport(launch: Launch, services: Services, ended: Ended) -> AsyncIterator[tuple[Any, Any]]:
    """`ended` is called once the server can send no more, and before that with the reason, if one is known."""
    async with AsyncExitStack() as stack:
        streams: tuple[Any, Any]
        if launch.kind == "stdio":
            streams = await stack.enter_async_context(stdio_transport(launch, services.threads, ended))
        elif launch.kind == "sdk":
            if services not in hosted.senders:
                raise ConfigError("it is of type sdk, and no SDK client is attached")
            streams = await stack.enter_async_context(_relay(launch.name, hosted.senders[services]))
        elif launch.kind == "http":
            http = await stack.enter_async_context(await _http_client(launch, services))
            streams = await stack.enter_async_context(
                streamable_http_client(
                    launch.url, http_client=http, max_sse_event_size=MESSAGE_BYTES_MAX, keep_open_on_network_error=True
                )
            )
        elif launch.kind == "sse":
            http = await _http_client(launch, services)
            streams = await stack.enter_async_context(
                sse_client(launch.url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=MESSAGE_BYTES_MAX)
            )
        else:
            raise ConfigError(f"its type is {launch.kind!r:.40}, and turnlog knows stdio, http, sse and sdk")
        yield _Watched(streams[0], ended), streams[1]


async def _http_client(launch: Launch, services: Services) -> httpx2.AsyncClient:
    """Reads have no limit, since a person may take days over a question."""
    backend = services.log.backend
    # A key that has no file may end with this process, and would take the sign-in with it.
    master = backend.master if isinstance(backend, SealedBackend) and backend.key_file else master_key()
    make = partial(
        httpx2.AsyncClient,
        headers=launch.headers,
        auth=await oauth.auth_for(launch, services.secrets, master),
        timeout=httpx2.Timeout(launch.startup_timeout_s, read=None),
        event_hooks={"response": [_note_status]},
    )
    return await services.threads.run(make)  # it blocks, to load certificates


async def _note_status(response: httpx2.Response) -> None:
    """The package reports an HTTP error without its status, which is what tells a refusal from a lost answer."""
    if (exchange := current_exchange.get()) and response.request.method == "POST":
        exchange.http_status = response.status_code


@asynccontextmanager
async def _relay(name: str, send: hosted.Send) -> AsyncIterator[Streams]:
    to_client, incoming = anyio.create_memory_object_stream[Incoming]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    waiting: dict[object, anyio.CancelScope] = {}

    async def ask(request: dict[str, Any]) -> None:
        with anyio.CancelScope() as waiting[request["id"]], suppress(anyio.BrokenResourceError):
            try:
                answer = message_from({"jsonrpc": "2.0", **(await send(name, request) or {}), "id": request["id"]})
            except Exception as error:
                lost = {"code": CONNECTION_CLOSED, "message": explain(error), "data": NO_ANSWER}
                answer = message_from({"jsonrpc": "2.0", "id": request["id"], "error": lost})
            await to_client.send(answer)
        del waiting[request["id"]]

    async def pump() -> None:
        async for item in from_client:
            message = item.message.model_dump(by_alias=True, mode="json", exclude_unset=True)
            if isinstance(item.message, JSONRPCRequest):
                group.start_soon(ask, message)
                continue
            if scope := waiting.get(message.get("params", {}).get("requestId")):  # a cancellation
                scope.cancel()
            group.start_soon(tell, message)

    async def tell(notification: dict[str, Any]) -> None:
        with suppress(Exception):  # nothing waits for it, and the next request meets the same fault
            await send(name, notification)

    with to_client, incoming, outgoing, from_client:
        async with anyio.create_task_group() as group:
            group.start_soon(pump)
            try:
                yield incoming, outgoing
            finally:
                group.cancel_scope.cancel()


class _Watched:
    """A stream of incoming messages that reports its end. Otherwise only the next call would find out."""

    def __init__(self, stream: Any, ended: Ended) -> None:
        self._stream, self._ended = stream, ended

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await anext(self._stream)
        except StopAsyncIteration:
            self._ended("")
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stream.aclose()
