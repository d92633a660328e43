"""What every request goes through: its token, the limits, its endpoint, and a line in the log."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from sse_starlette.sse import SendTimeoutError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from turnlog.actors import logs
from turnlog.daemon.endpoints import Endpoint
from turnlog.daemon.limits import Limits
from turnlog.daemon.problems import Problem, invalid
from turnlog.daemon.routes import Routes
from turnlog.daemon.tokens import Tokens
from turnlog.events.content import encode
from turnlog.events.errors import EngineClosed, TurnlogError

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


class Gateway:
    def __init__(self, endpoints: Sequence[Endpoint], routes: Routes, tokens: Tokens, limits: Limits) -> None:
        self.stopping = False
        self._table = [(Route(one.path, one.handler, methods=[one.method]), one) for one in endpoints]
        self._routes, self._tokens, self._limits = routes, tokens, limits
        self._requests = self._body_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, endpoint = time.monotonic(), self._match(scope)
        request = Request(scope, receive)
        request.state.by = self._tokens.holder(request.headers.get("authorization", ""))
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
        if request.state.by is None and not (isinstance(endpoint, Endpoint) and endpoint.open):
            headers = {"www-authenticate": "Bearer", "connection": "close"}
            raise Problem(401, "unauthorized", "give the daemon's token as Authorization: Bearer TOKEN", headers)
        if isinstance(endpoint, HTTPException):
            raise endpoint
        if self.stopping:
            raise EngineClosed
        with self._counted(), ExitStack() as held:
            body = await self._body(request, held) if endpoint.body else b""
            given = await endpoint.handler(self._routes, request, **endpoint.arguments(request, body))
        if isinstance(given, Response):
            return given
        return Response(encode(given), endpoint.status, media_type="application/json")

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
        """Its bytes count against the shared limit until `held` closes."""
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
        """The path and the query stay out of the log, in case a client has put a token there."""
        name, metrics = endpoint.name if isinstance(endpoint, Endpoint) else "none", self._routes.metrics
        metrics.requests.labels(name, status).inc()
        metrics.latency.labels(name).observe(took_s)
        by, logger = request.state.by, logs.logger()
        say = logger.debug if request.method == "GET" and status < 400 else logger.info
        session = request.path_params.get("id") if by and status < 400 else None
        say("request", route=name, status=status, by=by, session=session, ms=round(took_s * 1000, 1))


def _failed(error: Exception, request: Request) -> Response:
    problem = Problem.of(error)
    if problem.status == 500 or problem.type == "store_failed":
        expected = isinstance(error, TurnlogError)
        logs.logger().error("request failed", error=str(error), exc_info=None if expected else error)
    if request.state.by is None and problem.status >= 500:  # it may name the store's path
        problem = Problem(problem.status, problem.type, "the daemon cannot serve just now")
    return problem.response()
