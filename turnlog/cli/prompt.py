"""The prompt of a run without a terminal: the argument, then whatever is piped in."""

import argparse
import io
import select
import sys

from turnlog.cli.terminal import complain
from turnlog.events.errors import Refused
from turnlog.messages import Input, TypedWithData

STDIN_BYTES_MAX = 10_000_000
SILENT_STDIN_S = 3.0  # until it says what it waits for: a parent may have left its pipe open


def read_prompt(args: argparse.Namespace) -> Input:
    typed, piped = args.prompt, _piped()
    if not piped.strip():
        if not typed.strip():
            args.usage_error("give a prompt, as an argument or on stdin; after a flag that takes a list, put -- first")
        return str(typed)
    if not typed.strip():
        return piped
    return TypedWithData({"type": "text", "text": text} for text in (typed, piped))


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if _stays_silent():
        complain("waiting for stdin to end; if nothing is to be piped in, run it with </dev/null")
    data = sys.stdin.buffer.read(STDIN_BYTES_MAX + 1)
    if len(data) > STDIN_BYTES_MAX:
        raise Refused(
            f"stdin holds more than {STDIN_BYTES_MAX:,} bytes: save it as a file, and name that in the prompt"
        )
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise Refused(f"stdin is not UTF-8 text (see byte {error.start:,})") from None


def _stays_silent() -> bool:
    try:
        return not select.select([sys.stdin], [], [], SILENT_STDIN_S)[0]
    except io.UnsupportedOperation:  # it is in memory
        return False
