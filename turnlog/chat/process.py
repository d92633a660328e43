"""The chat as a process: its session, its signals, its log records and its last words."""

import argparse
import asyncio
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from prompt_toolkit.application import get_app_session

from turnlog.chat.chat import Chat
from turnlog.cli.launch import open_session
from turnlog.cli.notes import command_line
from turnlog.cli.signals import ENDINGS, heeded
from turnlog.session import Session

HUNG_UP = 128 + signal.SIGHUP


def converse(args: argparse.Namespace) -> int:
    """Runs the chat on prompt_toolkit's current input and output."""
    with ExitStack() as handlers, open_session(args, on_ask="park") as launch, asyncio.Runner() as runner:
        chat, loop = Chat(launch, get_app_session().output, args.verbose), runner.get_loop()
        handlers.enter_context(_ending_on_signals(chat, loop))  # they outlast the engine, so that it closes in peace
        status = HUNG_UP
        try:
            with _showing_records(chat, loop):
                status = runner.run(chat.run(args.prompt))
        except (EOFError, OSError):
            if not _terminal_is_gone():
                raise
        finally:
            if not _terminal_is_gone():
                _say_what_is_dropped(chat)
            _close(launch.session, by_choice=not status)
            if not (_terminal_is_gone() or args.temporary):
                _say_how_to_go_on(chat, launch.session, args)
        if _terminal_is_gone():  # or flushing them on the way out would fail
            for stream in (sys.stdout, sys.stderr):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return status


def _say_what_is_dropped(chat: Chat) -> None:
    state, transcript = chat.connection.state, chat.transcript
    for text in chat.unsent:
        transcript.warn(f"Not sent: {text}")
    if commands := sum(not task.delegates for task in state.tasks) * (not chat.connection.owner):
        transcript.note(f"Background commands end with the chat: {commands}.")
    chat.screen.flush()


def _close(session: Session, by_choice: bool) -> None:
    if by_choice and session.state.status == "idle":
        session.close("prompt_input_exit")
    session.engine.close()


def _say_how_to_go_on(chat: Chat, session: Session, args: argparse.Namespace) -> None:
    state = session.state  # the chat's own view may be a frame behind, and the turn may have ended as the engine closed
    if state.turns + len(state.queue):
        what = "To go on" if state.status == "idle" else "The turn is still open. To finish it"
        chat.transcript.instruct(f"{what}:", command_line(args, "--resume", session.id))
        chat.screen.flush()


def _terminal_is_gone() -> bool:
    try:
        os.write(sys.stdout.fileno(), b"")
    except OSError:
        return True
    return False


@contextmanager
def _ending_on_signals(chat: Chat, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    def end(number: int, _frame: object) -> None:
        with suppress(RuntimeError):  # the chat has ended already
            loop.call_soon_threadsafe(chat.stop, 128 + number)

    before = {number: signal.signal(number, end) for number in heeded() if number in ENDINGS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _showing_records(chat: Chat, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Written to stderr, they would land in the middle of the prompt."""
    logger = logging.getLogger("turnlog")
    handlers = logger.handlers

    class Shown(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            told = record.getMessage().startswith(("hook: ", "mcp: ", "session failed"))  # the transcript has these
            if not told or record.exc_info:
                loop.call_soon_threadsafe(chat.transcript.warn, (handlers[0] if handlers else self).format(record))

    logger.handlers = [Shown()]
    try:
        yield
    finally:
        logger.handlers = handlers
