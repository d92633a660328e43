"""The ASGI application: its parts put together, and their start and end."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from starlette.datastructures import Headers
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from turnlog.actors import logs
from turnlog.daemon import waiting as waiting  # importing these two declares their endpoints
from turnlog.daemon.ag_ui import route as route
from turnlog.daemon.checkpoints import Checkpoints
from turnlog.daemon.cors import Origins
from turnlog.daemon.endpoints import ENDPOINTS
from turnlog.daemon.gateway import Gateway
from turnlog.daemon.grants import Grants
from turnlog.daemon.limits import Limits
from turnlog.daemon.metrics import Metrics
from turnlog.daemon.principals import Principal
from turnlog.daemon.reads import Reads
from turnlog.daemon.routes import Routes
from turnlog.daemon.runner import LocalRunner, Runner
from turnlog.daemon.streams import Streams
from turnlog.daemon.tokens import UNNAMED, Authenticate, Authenticator, principal_named, tokens_in
from turnlog.daemon.webhooks import Sender, senders_for
from turnlog.engine import Engine
from turnlog.events.content import Json
from turnlog.events.errors import EngineClosed
from turnlog.events.labels import OWNER

# Nobody waits at a terminal, and a session is not the shell's that started the daemon.
DEFAULTS = {"park_on_rate_limit": True, "inherit_env": False}
READS_AT_ONCE = 8
SLOW_READS_AT_ONCE = 2
_NOBODY_CAN_APPROVE = (
    "no token can approve a call, since none is an approver's or an admin's: "
    "set TURNLOG_ROLES_<NAME>=approver or TURNLOG_TOKEN, or give create_app a Principal with that role"
)


class Daemon:
    """An ASGI application. It starts with its lifespan or, under a mount that passes none on, its first request."""

    def __init__(
        self,
        routes: Routes,
        who: Authenticator,
        origins: Origins,
        limits: Limits,
        checkpoints: Checkpoints | None,
        senders: Sequence[Sender],
    ) -> None:
        self._routes, self._who = routes, who
        self._gateway = Gateway(ENDPOINTS, routes, who, origins, limits)
        self._http = origins.around(self._gateway)
        self._lifespan = Router(lifespan=self.lifespan)
        self._senders = senders
        self._started = False
        self._checkpoints = checkpoints
        self._signing: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # the lifespan; and a WebSocket, which a router with no routes refuses
            return await self._lifespan(scope, receive, send)
        if not self._started:
            await self.start()
        with self._routes.engine.tracer.joining(Headers(scope=scope)):
            return await self._http(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Starts and stops the daemon, for an application that mounts it. It leaves the engine open."""
        await self.start()
        try:
            yield
        finally:
            await self.stop()

    async def start(self) -> None:
        """Carry on unfinished turns, from now on."""
        if not self._started:
            self._started, self._gateway.stopping = True, False
            if self._who.nobody_can_approve:
                logs.logger().warning(_NOBODY_CAN_APPROVE)
            self._routes.engine.observe(self._routes.metrics.observe)
            if self._checkpoints:
                self._signing = asyncio.create_task(self._checkpoints.run(self._routes.engine.log))
            for sender in self._senders:
                sender.start()
            with suppress(EngineClosed):  # each request says so
                await self._routes.runner.start()

    async def stop(self) -> None:
        """Refuse requests, end streams, and take up no more turns."""
        if self._started and not self._gateway.stopping:
            self._gateway.stopping = True
            if self._signing:
                self._signing.cancel()
            self._routes.streams.end_all(EngineClosed())
            for sender in self._senders:
                await sender.stop()
            with suppress(EngineClosed):
                await self._routes.runner.stop()


def create_app(
    engine: Engine,
    *,
    tokens: Mapping[str, str] | Mapping[Principal, str] | None = None,
    authenticate: Authenticate | None = None,
    allow_origins: Collection[str] = (),
    session_options: Collection[str] = (),
    share_files: bool = False,
    limits: Limits | None = None,
    runner: Runner | None = None,
    checkpoints: Checkpoints | None = None,
    webhooks: Sequence[str] = (),
    webhook_secret: str | None = None,
) -> Daemon:
    """Serve `engine`, which takes the daemon's defaults for any of them that it was not given.

    tokens: by `Principal`, or by a user's name. By default, those in the environment.
    authenticate: gives the `Principal` of a request that has none of the tokens, or None to refuse it.
        With neither this nor any token, an admin's token is made and printed.
    allow_origins: the sites whose pages may call it from a browser, such as https://shop.example.
    session_options: options that an admin may set, besides the default ones.
    share_files: lets every tenant's and user's built-in tools work in the engine's one folder.
    runner: who runs the sessions; by default, this process.
    webhooks: URLs to tell of waits and endings. `webhook_secret` signs for them; by default, TURNLOG_WEBHOOK_SECRET.
    checkpoints: signs the store on a timer.
    """
    limits = limits or Limits()
    given = (tokens_in(os.environ) if tokens is None else tokens) or ({} if authenticate else {UNNAMED: _make_token()})
    held = {principal_named(one) if isinstance(one, str) else one: token for one, token in given.items()}
    who, grants = Authenticator(held, authenticate), Grants(engine, session_options)
    for token in held.values():
        engine.secrets.add(token)
    # `authenticate` can limit a principal by a label of any name.
    names = ["*"] if authenticate else sorted({OWNER, "tenant", *(name for one in held for name in one.labels)})
    options: Json = DEFAULTS | engine.resolver.options
    options["tenant_labels"] = [] if share_files else list(dict.fromkeys([*options.get("tenant_labels", ()), *names]))
    engine.resolver.options = options
    engine.resolver.stands_in = not engine.resolver.has_python
    read = Reads(READS_AT_ONCE)
    streams = Streams(engine, limits, read)
    routes = Routes(
        engine=engine,
        runner=runner or LocalRunner(engine, limits),
        grants=grants,
        streams=streams,
        metrics=Metrics(engine.loaded, streams),
        limits=limits,
        read=read,
        slowly=Reads(SLOW_READS_AT_ONCE),
    )
    if checkpoints:
        engine.secrets.add(checkpoints.key.secret)
        engine.resolver.hidden += checkpoints.paths
        checkpoints.register_metric(routes.metrics.registry)
    senders = senders_for(engine, webhooks, webhook_secret, limits, routes.metrics)
    return Daemon(routes, who, Origins(allow_origins), limits, checkpoints, senders)


def _make_token() -> str:
    token = secrets.token_urlsafe(24)
    print(f"No TURNLOG_TOKEN is set. This run's token, shown only now: {token}", flush=True)
    return token
