"""`turnlog` alone: a chat in the terminal. It shows a session's log and passes on keys, and has no turn logic."""

import argparse
import os
import sys

from turnlog.events.errors import ConfigError


def run(args: argparse.Namespace) -> int:
    for name, stream in (("stdin", sys.stdin), ("stdout", sys.stdout)):
        if stream is None or not stream.isatty():
            raise ConfigError(f"the chat needs a terminal, and {name} is not one: use -p PROMPT for one turn")
    if os.environ.get("TERM") == "dumb":
        raise ConfigError("the chat needs a terminal that can move its cursor, and TERM is dumb: use -p PROMPT")

    from turnlog.chat.process import converse

    return converse(args)
