"""`turnlog serve`."""

import argparse
import os
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from turnlog.cli.apps import load_app, load_function
from turnlog.cli.flags import DEFAULT_OPTIONS, add_engine_flags, options_from
from turnlog.cli.printing import age
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import split_rules

if TYPE_CHECKING:
    import socket

    from turnlog.engine import Engine

PORT = 8765
GRACE_S = 15.0
TOKEN_CHARS_MIN = 16  # beyond loopback


def serve_arguments(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("the daemon").add_argument
    flag("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    flag("--port", type=_bounded(int, 0, 65535), default=PORT, help="0: any free one (default: %(default)s)")
    flag("--app", metavar="MODULE:NAME", help="serve your own Engine, or a function that makes one")
    flag("--authenticate", metavar="MODULE:NAME", help="your function from a request to a Principal or None")
    flag("--allow-origin", action="append", default=[], metavar="URL", help="a site whose pages may call the daemon")
    flag("--grace", type=_bounded(float, 0, 86400), default=GRACE_S, metavar="SECONDS",
         help="for running calls to finish after SIGTERM (default: %(default)s)")  # fmt: skip
    flag("--session-options", type=split_rules, action="extend", default=[], metavar="NAME,...",
         help="more options that an admin may set")  # fmt: skip
    flag("--model-requests-max", type=_bounded(int, 1, 10**6), metavar="N", help="at once (default: 1000)")
    flag("--inherit-env", action="store_true", help="give sessions this process's environment")
    flag("--share-files", action="store_true", help="let all tenants' file and shell tools work in one folder")
    flag("--signing-key", metavar="FILE", help="sign checkpoints with this key, from `turnlog keygen --signing`")
    flag("--checkpoints", metavar="DIR", help="with --signing-key: the folder to write them to")
    flag("--checkpoint-every", type=age, metavar="AGE", help="such as 10min (default: 1h)")
    flag("--webhook", action="append", default=[], metavar="URL",
         help="tell it of waits and endings, signed with TURNLOG_WEBHOOK_SECRET; may be repeated")  # fmt: skip
    flag("--temporal", metavar="HOST:PORT", help="be one node of a cluster, with a postgresql:// store")
    flag("--task-queue", metavar="NAME", help="with --temporal: sessions made here run only on nodes with this name")
    flag("--temporal-heartbeat", type=_bounded(float, 1, 300), metavar="SECONDS",
         help="with --temporal: longer costs less, and moves a dead node's sessions later (default: 2)")  # fmt: skip
    add_engine_flags(parser)


def serve_command(args: argparse.Namespace) -> int:
    import asyncio

    import uvloop

    from turnlog import daemon

    daemon.check_installed()
    from turnlog.daemon import server

    options = options_from(args)
    options |= {"inherit_env": True} if args.inherit_env else {}
    options |= {"requests_max": args.model_requests_max} if args.model_requests_max else {}
    if args.app and options:
        raise ConfigError(f"with --app, the module makes the engine, so set the option {next(iter(options))} there")
    if args.task_queue is not None and args.temporal is None:
        raise ConfigError("--task-queue needs --temporal")
    if args.temporal_heartbeat is not None and args.temporal is None:
        raise ConfigError("--temporal-heartbeat needs --temporal")
    if (args.signing_key is None) != (args.checkpoints is None):
        raise ConfigError("--signing-key and --checkpoints go together")
    if args.checkpoint_every is not None and args.signing_key is None:
        raise ConfigError("--checkpoint-every needs --signing-key and --checkpoints")
    server.raise_descriptor_limit()
    with server.listen(args.host, args.port) as listener, asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(_serve(args, options, listener))
    return 0


async def _serve(args: argparse.Namespace, options: Json, listener: "socket.socket") -> None:
    import asyncio

    from turnlog.actors import logs
    from turnlog.daemon import create_app, server
    from turnlog.daemon.checkpoints import EVERY_S, Checkpoints
    from turnlog.tracing import environment

    host, port = listener.getsockname()[:2]
    _check_tokens(host)
    every_s = EVERY_S if args.checkpoint_every is None else args.checkpoint_every
    checkpoints = None if args.signing_key is None else Checkpoints(args.signing_key, args.checkpoints, every_s)
    provider = environment.provider_from_environment()
    async with AsyncExitStack() as stack:
        if provider:
            stack.callback(provider.shutdown)  # it sends what is left, once the engine has closed
        engine = await load_app(args.app, args.store, stack) if args.app else _engine_from_flags(args.store, options)
        stack.push_async_callback(engine.aclose, args.grace)
        if provider and engine.tracer.provider is None:  # the application's own comes first
            environment.make_global(provider)
        await engine.awarm_up()
        runner = None
        if args.temporal is not None:
            from turnlog.cluster import HEARTBEAT_S, join

            heartbeat_s = args.temporal_heartbeat or HEARTBEAT_S
            runner = await join(engine, args.temporal, args.task_queue, grace_s=args.grace, heartbeat_s=heartbeat_s)
        app = create_app(
            engine,
            authenticate=load_function(args.authenticate, "--authenticate") if args.authenticate is not None else None,
            allow_origins=args.allow_origin,
            session_options=args.session_options,
            share_files=args.share_files,
            runner=runner,
            webhooks=args.webhook,
            checkpoints=checkpoints,
        )
        server.log_as_json(engine.secrets.mask)
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        logs.logger().info("listening", url=url, store=engine.log.backend.location, pid=os.getpid())
        stack.callback(asyncio.create_task(server.give_back_memory(engine.loaded)).cancel)
        server.shorten_collections()
        await server.Server(app, args.grace).serve_until_signal(listener)
    logs.logger().info("stopped")


def _check_tokens(host: str) -> None:
    from ipaddress import ip_address

    from turnlog.daemon.tokens import tokens_in

    for principal, token in tokens_in(os.environ).items():
        if len(token) < TOKEN_CHARS_MIN and not ip_address(host).is_loopback:
            raise ConfigError(
                f"the token {principal.name!r} is too short to guard {host}: use {TOKEN_CHARS_MIN} characters or more"
            )


def _engine_from_flags(store: str | None, options: Json) -> "Engine":
    from turnlog.config.options import merged
    from turnlog.daemon.application import DEFAULTS
    from turnlog.engine import Engine

    engine = Engine(store, **DEFAULT_OPTIONS | options)

    def options_for(logged: Json) -> Json:
        """A daemon's session follows today's flags. Any other keeps its own, and gains only the flags' limits."""
        ours = engine.resolver.options
        if DEFAULTS.keys() <= logged.keys():
            return ours
        limits = ("deny", "ask", "inherit_env", "sandbox", "tenant_labels")
        return merged(logged, {name: ours[name] for name in limits if name in ours})

    engine.resolver.options_for, engine.resolver.stands_in = options_for, True
    return engine


def _bounded(kind: type[int] | type[float], least: int, most: int) -> Any:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not from {least} to {most}")
        return value

    return number
