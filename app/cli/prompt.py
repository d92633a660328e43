"""The prompt of a run without a terminal: the argument, then whatever is piped in."""

import argparse
import io
import sys
import threading

from turnlog.cli.flags import Json
from turnlog.cli.terminal import complain
from turnlog.events.errors import Refused

STDIN_BYTES_MAX = 10_000_000
QUIET_STDIN_S = 3.0  # then the user is told what we are waiting for. Giving up would lose a slow command's output


def read_prompt(args: argparse.Namespace) -> str | list[Json]:
    typed, piped = args.prompt, _piped()
    if not piped.strip():
        if not typed.strip():
            args.usage_error("give a prompt, as an argument or on stdin; after a flag that takes a list, put -- first")
        return str(typed)
    if not typed.strip():
        return piped
    if typed.lstrip().startswith("/") or "@" in typed:
        return f"{typed}\n\n{piped}"
    return [{"type": "text", "text": text} for text in (typed, piped)]  # as blocks, an @path in the data stays text


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    hint = threading.Timer(QUIET_STDIN_S, complain, ["waiting for stdin to end; if nothing is to come, add </dev/null"])
    hint.start()
    try:
        data = sys.stdin.buffer.read(STDIN_BYTES_MAX + 1)
    finally:
        hint.cancel()
    if len(data) > STDIN_BYTES_MAX:
        raise Refused(
            f"stdin holds more than {STDIN_BYTES_MAX:,} bytes: save it as a file, and name that in the prompt"
        )
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise Refused(f"stdin is not UTF-8 text (see byte {error.start:,})") from None
