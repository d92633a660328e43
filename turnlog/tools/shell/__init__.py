"""Finds what a shell command line would run and touch, without running it.

`syntax` reads the line, `walk` follows it as the shell would, and `calls` turns each simple command into a part, with
what `programs` knows of it. Nothing here sees the rules, so the result can be logged and judged again under others.
"""

from collections.abc import Callable

from turnlog.events.permissions import Reach
from turnlog.tools.shell.changes import allowing_for_changes
from turnlog.tools.shell.nodes import COMMAND_CHARS_MAX, NOT_TEXT, Effort, TooMuch
from turnlog.tools.shell.syntax import parse
from turnlog.tools.shell.walk import Walk


def command_reach(command: str, cwd: str, home: str, is_read: Callable[[str], bool] = lambda path: False) -> Reach:
    """Describes a command line. `is_read` says whether the model has seen all of the file at a real path."""
    if len(command) > COMMAND_CHARS_MAX:
        return Reach(opaque=f"it is longer than {COMMAND_CHARS_MAX} characters")
    if NOT_TEXT.search(command):
        return Reach(opaque="it contains characters that are not text")
    effort = Effort()
    walk = Walk(cwd, home, effort, trusting=True)
    try:
        block = parse(command, effort)
        walk.run(block)
        if not walk.variables.settled():
            walk = Walk(cwd, home, effort, trusting=False)
            walk.run(block)
            walk.variables.settled()
    except TooMuch as limit:
        effort.doubt(str(limit))
    parts = tuple(dict.fromkeys(allowing_for_changes(walk.found, effort, is_read)))
    return Reach(command=command, parts=parts, opaque=effort.doubts)
