"""From the path that the model gave, to the file that the rules judged."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Inspection, ToolError
from turnlog.events import prompts
from turnlog.events.content import clean
from turnlog.events.permissions import Place, Reach, reach_of
from turnlog.tools.paths import place


def locate(path: str, call: CallContext) -> Place:
    """Blocks."""
    try:
        found = place(path, call.cwd, call.policy.home)
    except ValueError as error:
        raise ToolError(str(error)) from None
    if clean(found.real) != found.real:  # the log, and so the rules, would know it by another name
        raise ToolError(f"{found.path} leads to a name that is not UTF-8, which only a shell command can reach.")
    return found


def inspection(reach: Reach, call: CallContext, **resolved: str) -> Inspection:
    """The input is logged again only if resolving it changed something."""
    given = call.call.input
    return Inspection(reach, None if resolved.items() <= given.items() else given | resolved)


def judged_reach(call: CallContext) -> Reach:
    check = call.call.check
    return reach_of(check.reach if check else None)


def judged(path: str, call: CallContext) -> Place:
    """Where `path` leads, provided that it led there when the call was allowed. Blocks."""
    found, reach = locate(path, call), judged_reach(call)
    if not any(found.real == allowed.real for allowed in (*reach.reads, *reach.edits)):
        raise ToolError(prompts.TARGET_CHANGED)
    return found


def below(root: Place, relative: str) -> Place:
    return Place(os.path.join(root.path, relative), os.path.join(root.real, relative))


def shortened(path: str, cwd: str) -> str:
    """As the file tools will take it back."""
    relative = path.removeprefix(cwd.rstrip("/") + "/")
    return f"./{relative}" if relative.startswith(("~", "-")) else relative


@contextmanager
def explaining(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {verb} {path}: {error.strerror or error}.") from None
