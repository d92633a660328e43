"""The `turnlog` command. Each subcommand's module loads only when it is named, so that start-up stays quick."""

import argparse
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

# Each module has `<name>_arguments(parser)` and `<name>_command(args) -> int`.
COMMANDS = {
    "demo": ("demo", "A tour that needs no key: work, SIGKILL, resume, verify"),
    "resume": ("turns", "Finish a turn that was left open"),
    "approve": ("turns", "Let a waiting call run"),
    "deny": ("turns", "Refuse a waiting call"),
    "send": ("turns", "Queue input for a session, whoever runs it"),
    "resolve": ("turns", "Give a deferred call its result"),
    "schedule": ("schedule", "Set, list or cancel a session's timers"),
    "interrupt": ("turns", "End a session's open turn, whoever runs it"),
    "sessions": ("inspect", "List and search sessions"),
    "show": ("inspect", "Print a session's events"),
    "state": ("inspect", "Print a session's state at any event"),
    "cost": ("inspect", "Total tokens and dollars"),
    "budget": ("budget", "Show, set and raise budgets by label"),
    "query": ("query", "Run SQL over sessions, turns, requests, calls and approvals"),
    "request": ("verify", "Print a model request, to the byte"),
    "verify": ("verify", "Check the store, a session or an export"),
    "checkpoint": ("checkpoints", "Sign the whole store, in one short note"),
    "replay": ("verify", "Run today's rules over a recorded session"),
    "compare": ("compare", "Run recorded sessions under another prompt, model or rules"),
    "report": ("report", "Write a session as one HTML page"),
    "fork": ("branch", "Branch a session at any event"),
    "rewind": ("branch", "Branch, and put back the files that the agent edited"),
    "export": ("transfer", "Write a session as JSON Lines"),
    "import": ("transfer", "Read an export or a Claude Code transcript"),
    "backup": ("transfer", "Copy the store while it is in use"),
    "hold": ("holds", "Keep sessions from every erasure"),
    "follow": ("storage", "Print every session's events as they are committed"),
    "keygen": ("storage", "Make a master key, or a signing key"),
    "rekey": ("storage", "Give the store a new master key"),
    "compact": ("storage", "Return the store's free space to the system"),
    "redact": ("erase", "Erase a text or an event's content"),
    "delete": ("erase", "Erase whole sessions"),
    "trust": ("trust", "Let this folder's settings, or an imported session, run code"),
    "mcp": ("mcp", "Sign in to an MCP server, or out of it"),
    "serve": ("serve", "Run the daemon"),
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")

    def refuse(self, unknown: list[str]) -> NoReturn:
        from difflib import get_close_matches

        flags = re.findall(r"--\w[\w-]*", self.format_help())
        close = get_close_matches(unknown[0].partition("=")[0], flags, n=1, cutoff=0.75)
        self.error(f"unrecognized arguments: {' '.join(unknown)}" + (f"; did you mean {close[0]}?" if close else ""))


def main(argv: Sequence[str] | None = None) -> int:
    from turnlog.cli.terminal import complain, log_to_stderr

    if argv is None and sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:  # the C locale
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    words = _command_first(list(sys.argv[1:] if argv is None else argv))
    name = words.pop(0) if words and words[0] in COMMANDS else "agent"
    module_name, summary = COMMANDS.get(name, ("agent", ""))
    module = importlib.import_module(f"turnlog.cli.{module_name}")
    parser = Parser(prog=f"turnlog {name}" if summary else "turnlog", description=summary or None, allow_abbrev=False)
    parser.add_argument("--store", help="the store's folder or URL (default: $TURNLOG_STORE, else your data folder)")
    parser.set_defaults(usage_error=parser.error)
    getattr(module, f"{name}_arguments")(parser)
    args, unknown = parser.parse_known_args(words)
    if unknown:
        parser.refuse(unknown)

    from turnlog.events.errors import TurnlogError

    log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):  # logged text may not fit the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = getattr(module, f"{name}_command")(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (TurnlogError, OSError) as error:
        complain(f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error))
        return 1
    except KeyboardInterrupt:
        return 130


def _command_first(words: list[str]) -> list[str]:
    """Turns `turnlog --store X show ID` into `turnlog show --store X ID`."""
    skipped = 2 if words[:1] == ["--store"] else 1 if words and words[0].startswith("--store=") else 0
    if skipped and len(words) > skipped and words[skipped] in COMMANDS:
        return [words[skipped], *words[:skipped], *words[skipped + 1 :]]
    return words
