"""What every request goes through: authentication, authorization, the limits, its endpoint, and a line in the log."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, aclosing, contextmanager
from typing import Any

from sse_starlette.sse import EventSourceResponse, SendTimeoutError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from turnlog.actors import logs
from turnlog.daemon.access import Access
from turnlog.daemon.cors import Origins
from turnlog.daemon.endpoints import Endpoint
from turnlog.daemon.limits import Limits
from turnlog.daemon.principals import Principal
from turnlog.daemon.problems import Problem, invalid
from turnlog.daemon.routes import Routes
from turnlog.daemon.tokens import Authenticator
from turnlog.events.content import encode
from turnlog.events.errors import EngineClosed, TurnlogError

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


class Gateway:
    def __init__(
        self, endpoints: Sequence[Endpoint], routes: Routes, who: Authenticator, origins: Origins, limits: Limits
    ) -> None:
        self.stopping = False
        self._table = [(Route(one.path, one.handler, methods=[one.method]), one) for one in endpoints]
        self._routes, self._who, self._limits = routes, who, limits
        self._origins = origins
        self._requests = self._body_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, endpoint = time.monotonic(), self._match(scope)
        request = Request(scope, receive)
        request.state.by = request.state.access = None
        try:
            response = await self._answer(request, endpoint)
        except Exception as error:
            response = _failed(error, request)
        response.headers.update(_HEADERS)
        self._note(request, endpoint, response.status_code, time.monotonic() - began)
        try:
            await response(scope, receive, send)
        except SendTimeoutError:
            self._routes.metrics.dropped.inc()
            logs.logger().warning("dropped a subscriber that stopped reading", session=request.path_params.get("id"))

    def _match(self, scope: Scope) -> Endpoint | HTTPException:
        allowed: set[str] = set()
        for route, endpoint in self._table:
            match, found = route.matches(scope)
            if match is Match.FULL:
                scope["path_params"] = {name: found["path_params"][name] for name in route.param_convertors}
                return endpoint
            if match is Match.PARTIAL:
                allowed |= route.methods or set()
        return HTTPException(405, headers={"allow": ", ".join(sorted(allowed))}) if allowed else HTTPException(404)

    async def _answer(self, request: Request, endpoint: Endpoint | HTTPException) -> Response:
        if isinstance(endpoint, HTTPException):
            await self._authenticate(request)
            raise endpoint
        began = time.monotonic()
        access = None if endpoint.open else Access.granted(await self._authenticate(request), endpoint)
        request.state.access = access
        if self.stopping:
            raise EngineClosed
        with self._counted(), ExitStack() as held:
            body = await self._body(request, held) if endpoint.body else b""
            routes, arguments = self._routes, endpoint.arguments(request, body)
            if access and access.scope and (id := endpoint.session(arguments)):
                await routes.read(access.check_session, routes.engine.log, id, may_be_new=endpoint.creates)
            given = await endpoint.handler(routes, request, **arguments)
        if access and isinstance(given, EventSourceResponse):
            given.body_iterator = self._while_authenticated(request, access.principal, began, given.body_iterator)
        if isinstance(given, Response):
            return given
        return Response(encode(given), endpoint.status, media_type="application/json")

    async def _authenticate(self, request: Request) -> Principal:
        try:
            principal = await self._who.principal(request)
        except Exception as error:  # the application's fault, whatever its type would mean from a route
            raise RuntimeError("authenticate failed") from error
        if principal is None or principal.expired:
            headers = {"www-authenticate": "Bearer", "connection": "close"}
            raise Problem(401, "unauthorized", "give a valid token as Authorization: Bearer TOKEN", headers)
        request.state.by = principal.name
        self._origins.check(request)
        return principal

    async def _while_authenticated(
        self, request: Request, principal: Principal, checked: float, chunks: Any
    ) -> AsyncIterator[bytes]:
        """Ends a stream whose credential has expired, been revoked, or lost a role or a label."""
        async with aclosing(chunks):
            async for chunk in chunks:
                if principal.expired or time.monotonic() - checked >= self._limits.reauthenticate_s:
                    found = await self._who.principal(request)
                    if found is None or found != principal or found.expired:
                        return
                    principal, checked = found, time.monotonic()  # a cookie's session may have been extended
                yield chunk

    @contextmanager
    def _counted(self) -> Iterator[None]:
        if self._requests >= self._limits.requests_max:
            raise Problem(503, "too_many_requests", f"{self._requests} requests are in progress, which is the limit")
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    async def _body(self, request: Request, held: ExitStack) -> bytes:
        """Reads the body, whose bytes count against the shared limit until `held` closes."""
        limits, body = self._limits, bytearray()
        too_large = Problem(413, "too_large", f"the body is over the limit of {limits.body_bytes_max:,} bytes")
        if (length := request.headers.get("content-length", "")).isdecimal() and int(length) > limits.body_bytes_max:
            raise too_large
        held.callback(self._let_go, body)
        try:
            async with asyncio.timeout(limits.body_timeout_s):
                async for chunk in request.stream():
                    body += chunk
                    self._body_bytes += len(chunk)
                    if len(body) > limits.body_bytes_max:
                        raise too_large
                    if self._body_bytes > limits.bodies_bytes_max:
                        raise Problem(503, "too_many_requests", "too many large bodies are in progress")
        except TimeoutError:
            message = f"the body took more than {limits.body_timeout_s:g} s"
            raise Problem(408, "too_slow", message, {"connection": "close"}) from None
        except ClientDisconnect:
            raise invalid("the body was cut short") from None
        return bytes(body)

    def _let_go(self, body: bytearray) -> None:
        self._body_bytes -= len(body)

    def _note(self, request: Request, endpoint: Endpoint | HTTPException, status: int, took_s: float) -> None:
        """Counts and logs a request, without its path and query, in case a client has put a token there."""
        name, metrics = endpoint.name if isinstance(endpoint, Endpoint) else "none", self._routes.metrics
        metrics.requests.labels(name, status).inc()
        metrics.latency.labels(name).observe(took_s)
        by, logger = request.state.by, logs.logger()
        say = logger.debug if request.method == "GET" and status < 400 else logger.info
        session = request.path_params.get("id") if by and status < 400 else None
        say("request", route=name, status=status, by=by, session=session, ms=round(took_s * 1000, 1))


def _failed(error: Exception, request: Request) -> Response:
    access: Access | None = request.state.access
    problem = access.problem(error) if access else Problem.of(error)
    if problem.status == 500 or problem.type == "store_failed":
        expected = isinstance(error, TurnlogError)
        logs.logger().error("request failed", error=str(error), exc_info=None if expected else error)
    return (problem.without_detail() if access is None and problem.status >= 500 else problem).response()
