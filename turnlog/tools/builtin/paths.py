"""Resolves the path that the model gave to the file that the rules judged."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Inspection, ToolError
from turnlog.events import prompts
from turnlog.events.content import clean
from turnlog.events.permissions import Place, Policy, Reach, may_read, reach_of
from turnlog.tools.paths import place

LOOK_ALIKES_MAX = 3
ENTRIES_COMPARED_MAX = 50_000
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u2010\u2013\u2014\u2212", "'''\"\"----")


def locate(path: str, call: CallContext) -> Place:
    """Resolves a path from the session's folder. Blocks."""
    try:
        found = place(path, call.cwd, call.policy.home)
    except ValueError as error:
        raise ToolError(str(error)) from None
    if clean(found.real) != found.real:  # the log, and so the rules, would know it by another name
        raise ToolError(f"{found.path} leads to a name that is not UTF-8, which only a shell command can reach.")
    return found


def inspection(reach: Reach, call: CallContext, **resolved: str) -> Inspection:
    """Builds a tool's inspection, which repeats the input only if resolving its paths changed it."""
    given = call.call.input
    return Inspection(reach, None if resolved.items() <= given.items() else given | resolved)


def judged_reach(call: CallContext) -> Reach:
    check = call.call.check
    return reach_of(check.reach if check else None)


def judged(path: str, call: CallContext) -> Place:
    """Returns where `path` leads, provided that it led there when the call was allowed. Blocks."""
    found, reach = locate(path, call), judged_reach(call)
    if not any(found.real == allowed.real for allowed in (*reach.reads, *reach.edits)):
        raise ToolError(prompts.TARGET_CHANGED)
    return found


def look_alikes(missing: Place, policy: Policy) -> list[str]:
    """Describes the readable files whose paths look like this one, spelling out what is hard to see. Blocks."""
    found = (place(path, "/", "/") for path in _spellings(missing.path) if clean(path) == path)
    paths = [each.path for each in found if each.path != missing.path and may_read(policy, each)]
    return [path if path.isascii() else f"{path} (with escapes: {path!a})" for path in paths]


def _spellings(path: str) -> list[str]:
    if os.path.lexists(path):
        return [path]
    parent, name = os.path.split(path)
    wanted, found = _appearance(name), []
    for folder in _spellings(parent) if path.count("/") < 100 else ():
        with suppress(OSError), os.scandir(folder) as entries:
            found += [each.path for each in islice(entries, ENTRIES_COMPARED_MAX) if _appearance(each.name) == wanted]
    return sorted(found)[:LOOK_ALIKES_MAX]


def _appearance(name: str) -> str:
    """Folds letter case, accents, invisible characters and the kinds of space, quote and dash."""
    if not name.isascii():
        parts = unicodedata.normalize("NFKD", name).translate(_PLAIN_PUNCTUATION)
        name = "".join(char for char in parts if unicodedata.category(char) not in ("Mn", "Cf"))
    return " ".join(name.casefold().split())


def below(root: Place, relative: str) -> Place:
    return Place(os.path.join(root.path, relative), os.path.join(root.real, relative))


def shortened(path: str, cwd: str) -> str:
    """Makes the path relative, in a form that the file tools read back as the same file."""
    relative = path.removeprefix(cwd.rstrip("/") + "/")
    return f"./{relative}" if relative.startswith(("~", "-")) else relative


@contextmanager
def explaining(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {verb} {path}: {error.strerror or error}.") from None
