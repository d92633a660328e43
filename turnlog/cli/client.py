"""`--input-format stream-json`: the process's pipes and signals, given over to one client."""

import argparse
import asyncio
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from turnlog.cli import signals
from turnlog.cli.headless import FAILED, extras_from
from turnlog.cli.launch import Launch, NothingToContinue, open_session
from turnlog.cli.notes import Notes
from turnlog.cli.terminal import complain
from turnlog.events.errors import ConfigError, TurnlogError
from turnlog.protocol.server import Server
from turnlog.protocol.wire import Wire
from turnlog.store.errors import UnknownSession

RESULT_WAIT_S = 0.5  # after Ctrl-C, for the ended turn's lines to be written


def serve_client(args: argparse.Namespace, problem: str) -> int:
    """Serves one client, and returns the exit status. `problem` is what is wrong with the flags, if anything."""
    # Files of our own: Python aborts if it exits while a thread is blocked on sys.stdin or sys.stdout.
    source = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
    sink = open(sys.stdout.fileno(), "wb", closefd=False)  # noqa: SIM115

    @contextmanager
    def opening(**how: Any) -> Iterator[Launch]:
        if problem:  # raised here, it reaches the client as the answer to `initialize`
            raise ConfigError(problem)
        with ExitStack() as stack:
            try:
                launch = stack.enter_context(open_session(args, on_ask="deny", takes_over=True, **how))
            except NothingToContinue:  # a program passes --continue on its first run too
                args.latest = args.fork_session = False
                launch = stack.enter_context(open_session(args, on_ask="deny", takes_over=True, **how))
            except UnknownSession as error:  # clients know it by these words
                raise ConfigError(f"No conversation found with session ID: {args.resume} ({error})") from None
            yield launch

    server = Server(
        wire=Wire(source, sink, args.max_line_bytes),
        open_session=opening,
        extras=extras_from(args),
        asks_client=args.permission_prompt_tool == "stdio" and args.permission_prompts != "none",
        observe=Notes(args).observe,
        warn=complain,
    )
    heeded = signals.heeded()
    return asyncio.run(_until_signalled(server, heeded))


async def _until_signalled(server: Server, heeded: list[signal.Signals]) -> int:
    loop = asyncio.get_running_loop()
    serving = loop.create_task(server.serve())
    signalled: asyncio.Queue[int] = asyncio.Queue()
    for number in heeded:
        loop.add_signal_handler(number, signalled.put_nowait, number)
    first = loop.create_task(signalled.get())
    await asyncio.wait([serving, first], return_when=asyncio.FIRST_COMPLETED)
    if serving.done():
        return 0 if serving.result() else FAILED
    if first.result() == signal.SIGINT and server.conversation:
        with suppress(TurnlogError, TimeoutError):
            await server.conversation.interrupt()
            await asyncio.wait_for(server.conversation.settled(), RESULT_WAIT_S)
    serving.cancel()
    await asyncio.wait([serving])
    return 128 + first.result()
