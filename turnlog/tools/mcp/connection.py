"""One connection to one server, from its start to its end. It is never reopened: the next one takes its place."""

import asyncio
import contextvars
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.client import MCPMessage, SendNext
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.output import explain
from turnlog.actors.executor.tool import Interrupted, ToolError
from turnlog.actors.masking import Masker
from turnlog.actors.services import Services
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.tools.mcp import catalog, oauth
from turnlog.tools.mcp.catalog import Catalog, Offer
from turnlog.tools.mcp.config import Launch
from turnlog.tools.mcp.exchange import Exchange, current_exchange, elicit
from turnlog.tools.mcp.transports import NO_ANSWER, transport

T = TypeVar("T")
PAGES_MAX = 100  # of any listing; the rest is left out, with a note
_FAILED_MIDWAY = (types.INTERNAL_ERROR, types.REQUEST_TIMEOUT)  # the tool may have acted first

# Python prints a record that no handler takes, and the package's records quote what servers send.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class NotSent(ToolError):
    """The server surely did nothing, so another connection may try."""


class Connection:
    def __init__(
        self, launch: Launch, prefix: str, services: Services, place: AbstractAsyncContextManager[Any]
    ) -> None:
        """It starts at once, as soon as it has its `place` among the engine's connections."""
        self._launch, self._prefix, self._services = launch, prefix, services
        self._masker = Masker(launch.credentials, shapes=False)  # for what it says of itself, which the prompt holds
        self.catalog: Catalog | None = None
        self.outdated = False  # the server says that its tools have changed
        self.usable = True
        self.why_ended = ""
        self._client: Client | None = None
        self._answered_modern = False  # to the handshake, which that protocol does not have
        self._exchanges: list[Exchange] = []
        self._screened: list[tuple[list[Offer], list[str]]] = []
        self._scope = anyio.CancelScope()
        self.settled: asyncio.Future[None] = asyncio.get_running_loop().create_future()  # it is ready, or has failed
        self.task = asyncio.create_task(self._live(place), context=contextvars.Context())

    def close(self) -> None:
        self.usable = False
        self._scope.cancel()

    async def _live(self, place: AbstractAsyncContextManager[Any]) -> None:
        """The package's contexts must be entered and left by one task, and this is it."""
        loop, limit_s = asyncio.get_running_loop(), self._launch.startup_timeout_s
        start = Exchange(None, None)
        stalled = "too many servers are in use"
        timer = loop.call_later(limit_s, lambda: self._fail(f"it did not start within {limit_s:g} s: {stalled}"))
        try:
            with self._scope:
                async with place, AsyncExitStack() as stack:
                    stalled = "it does not answer"
                    token = current_exchange.set(start)
                    self._client = await self._connect(stack)
                    await self._list_tools(self._client)
                    current_exchange.reset(token)
                    timer.cancel()
                    self._settle()
                    await anyio.sleep(math.inf)
        except Exception as error:
            self._fail(_describe(error, start, self._launch))
        finally:
            timer.cancel()
            self._fail("the connection was closed")

    async def _connect(self, stack: AsyncExitStack) -> Client:
        """The handshake comes first, since a server that asks questions the older way cannot do so without it."""
        protocol = self._launch.protocol
        if protocol != "modern":
            try:
                return await stack.enter_async_context(self._new_client("legacy"))
            except Exception as error:
                cause = _innermost(error)
                refused = isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError | OAuthError)
                refused |= self._answered_modern
                if protocol == "legacy" or not refused:
                    raise
        return await stack.enter_async_context(self._new_client("auto"))

    def _new_client(self, mode: str) -> Client:
        return Client(
            transport(self._launch, self._services, self._ended),
            mode=mode,
            client_info=types.Implementation(name="turnlog", version=version("turnlog")),
            elicitation_callback=self._elicit,
            elicitation_capabilities=types.ElicitationCapability(form=types.FormElicitationCapability()),
            list_roots_callback=self._roots,
            message_handler=self._hear,
            middleware=[self._check_version, self._screen],
            validate_tool_results=False,  # the call has taken effect by then, and the model can read any shape
        )

    def _ended(self, why: str) -> None:
        self.why_ended = self.why_ended or self._launch.masked(why)
        if not why and self._client:
            self.close()

    def _fail(self, why: str) -> None:
        self.why_ended = self.why_ended or self._launch.masked(why)
        self.close()
        self._settle()

    def _settle(self) -> None:
        if not self.settled.done():
            self.settled.set_result(None)

    async def _list_tools(self, client: Client) -> None:
        self.outdated, self._screened = False, []
        cursor, capabilities = None, client.server_capabilities
        for _ in range(PAGES_MAX if capabilities.tools else 0):
            sent, cursor = cursor, (await client.list_tools(cursor=cursor)).next_cursor
            if cursor in (None, sent):  # an empty string is a cursor too, but one that repeats leads nowhere
                cursor = None
                break
        dropped = [line for _, lines in self._screened for line in lines]
        self.catalog = Catalog(
            catalog.named(self._prefix, [offer for offers, _ in self._screened for offer in offers]),
            self._masker.text(client.instructions or "").strip()[: catalog.TEXT_CHARS_MAX],
            capabilities.resources is not None,
            (*dropped, *([f"only the first {PAGES_MAX} pages of its tools were read"] if cursor is not None else [])),
        )

    async def _check_version(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        """The package refuses a handshake that is answered with 2026-07-28, so `_connect` tries that protocol next.

        A server that then turns out to lack it does speak the handshake's, whatever it calls that.
        """
        result = await call_next(message)
        if message.method != "initialize" or result.get("protocolVersion") not in MODERN_PROTOCOL_VERSIONS:
            return result
        last_try = self._answered_modern or self._launch.protocol != "auto"
        self._answered_modern = True
        return result | {"protocolVersion": LATEST_HANDSHAKE_VERSION} if last_try else result

    async def _screen(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        """The package would refuse a whole listing for one bad schema in it."""
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        offers, dropped = await self._services.threads.run(catalog.screen, result["tools"], self._masker)
        self._screened.append((offers, dropped))
        return result | {"tools": [{"name": offer.remote, "inputSchema": offer.original} for offer in offers]}

    async def relist(self) -> None:
        await self.request(None, self._list_tools, self._launch.startup_timeout_s)

    async def request(self, call: CallContext | None, send: Callable[[Client], Awaitable[T]], timeout_s: float) -> T:
        """Raises `Interrupted` if the server may have acted without answering, and otherwise `ToolError`."""
        client, name = self._client, self._launch.name
        if client is None or not self.usable:
            raise NotSent(f"The MCP server {name} is not available: {self.why_ended}")
        self._exchanges.append(exchange := Exchange(call, timeout_s))
        token = current_exchange.set(exchange)
        try:
            async with exchange.limit:
                return await send(client)
        except Exception as error:
            if exchange.limit.expired():
                raise Interrupted(f"timed out after {timeout_s:g} s") from None
            raise self._failure(_innermost(error), exchange, client) from None
        finally:
            current_exchange.reset(token)
            exchange.ended.set_result(None)
            self._exchanges.remove(exchange)
            if not (self.usable or self._exchanges):
                self.close()

    def _failure(self, error: BaseException, exchange: Exchange, client: Client) -> Exception:
        if isinstance(error, ToolError):
            return error
        name, status = self._launch.name, exchange.http_status
        why = self.why_ended or self._launch.masked(_describe(error, exchange, self._launch))
        forgotten = isinstance(error, SessionNotFoundError)
        # With a status, the request had arrived, and it is the way back to its answer that failed.
        unreached = isinstance(error.__cause__, httpx2.ConnectError) and not status
        if (forgotten and status == 404) or unreached:
            self.usable = False
            return NotSent(f"The MCP server {name} is not available: {why}")
        unauthorized = isinstance(error, OAuthError) or status == 401
        if unauthorized and not 200 <= status < 300:
            self.usable = False  # the next connection picks up a new sign-in
            return NotSent(f"The MCP server {name} is not available: {why}")
        if status >= 500 or forgotten or unauthorized or _went_unanswered(error):
            self.usable = False
            return Interrupted(f"lost the MCP server {name} ({why})")
        if isinstance(error, ValidationError):
            return Interrupted(
                f"got an answer from the MCP server {name} that is not in the protocol's form ({why:.1000})"
            )
        if status < 400 and isinstance(error, MCPError) and error.code in _FAILED_MIDWAY:
            return Interrupted(f"failed inside the MCP server {name} ({why})")
        if status == 400 and client.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
            self.usable = False  # how many servers say that they have restarted and forgotten us
            why += ". The next call will reconnect."
        return ToolError(f"The MCP server {name} answered with an error: {why}")

    async def _elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        assert isinstance(params, types.ElicitRequestFormParams)  # the only mode that is declared
        question = {"message": params.message, "schema": params.requested_schema}
        return await elicit(self._launch.name, question, self._exchanges)

    async def _roots(self, context: object) -> types.ListRootsResult:
        return types.ListRootsResult.model_validate({"roots": [{"uri": Path(self._launch.cwd).as_uri()}]})

    async def _hear(self, message: object) -> None:
        self.outdated |= isinstance(message, types.ToolListChangedNotification)


def _went_unanswered(error: BaseException) -> bool:
    """The package reports an answer that it could not read as if it were an error from the server."""
    if isinstance(error, ConnectionClosedError):
        return True
    return isinstance(error, MCPError) and (
        error.data == NO_ANSWER or error.code == types.PARSE_ERROR or error.message.startswith("SSE stream failed")
    )


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _describe(error: BaseException, exchange: Exchange, launch: Launch) -> str:
    error = _innermost(error)
    if isinstance(error, AuthorizationRequiredError) and launch.oauth.grant != "client_credentials":
        return oauth.remedy(launch, error)
    if isinstance(error, OAuthError):
        return f"authorization failed: {error}"
    status = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else exchange.http_status
    if status == 401:
        return "HTTP 401" if launch.has_own_authorization else f"HTTP 401: {oauth.remedy(launch)}"
    if isinstance(error, httpx2.HTTPStatusError):  # its own message quotes the URL
        return f"HTTP {error.response.status_code}"
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    text = str(error) if isinstance(error, MCPError | ConfigError | OSError) else explain(error)
    return f"{text} (HTTP {exchange.http_status})" if exchange.http_status >= 400 else text
