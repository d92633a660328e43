"""Glob: files by name, newest first.

A pattern is matched one name at a time during the walk, so a folder that cannot lead to a match is never opened.
"""

import fnmatch
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Annotated

import msgspec
from msgspec import Meta

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Inspection, StructTool, ToolError
from turnlog.events.permissions import Place, Reach, may_read
from turnlog.events.settings import ToolSpec
from turnlog.tools.builtin import paths

FILES_SHOWN = 100
MATCHES_MAX = 1_000_000
ALTERNATIVES_MAX = 256
_WILD = re.compile(r"[*?\[{\\]")

Pattern = tuple[str, ...]  # the names that are still to be matched
Matcher = Callable[[str], object]


class GlobInput(msgspec.Struct, forbid_unknown_fields=True):
    pattern: Annotated[str, Meta(min_length=1, max_length=1024)]
    path: Annotated[str, Meta(description="The folder to search. The working folder unless given.")] = ""


class Glob(StructTool[GlobInput]):
    Input = GlobInput
    spec = ToolSpec("Glob", "builtin", read_only=True, inspects=True)
    description = (
        f"Find files by name, and list the {FILES_SHOWN} changed last. `*` stays within one folder and `**` spans "
        "any number: `**/*.py`, `src/*.{ts,tsx}`. Hidden and git-ignored files are included."
    )
    timeout_s = 60.0

    async def inspect(self, args: GlobInput, call: CallContext) -> Inspection:
        folder = await call.in_thread(paths.locate, args.path, call)
        root = await call.in_thread(paths.locate, _split(folder.path, args.pattern)[0], call)
        return paths.inspection(Reach(reads=(root,)), call, path=folder.path)

    async def run(self, args: GlobInput, call: CallContext) -> str:
        return await call.in_thread(_glob, args, call)


def _split(folder: str, pattern: str) -> tuple[str, str]:
    """Splits a pattern into its literal folder, which the rules judge, and the rest."""
    wild = _WILD.search(pattern)
    cut = pattern.rfind("/", 0, wild.start() if wild else None) + 1
    start = pattern[:cut]
    return start if start.startswith("~/") else os.path.join(folder, start), pattern[cut:] or "*"


def _glob(args: GlobInput, call: CallContext) -> str:
    start, rest = _split(args.path, args.pattern)
    root, cwd = paths.judged(start, call), os.path.realpath(call.cwd)
    with paths.explaining("search", root.path):
        os.scandir(root.real).close()
    found = list(islice(_walk(root.real, _patterns(rest), call), MATCHES_MAX + 1))
    if len(found) > MATCHES_MAX:
        raise ToolError(f"More than {MATCHES_MAX:,} files match. Use a narrower pattern or path.")
    found.sort()
    readable = (relative for _, relative in found if may_read(call.policy, _resolved(root, relative), root))
    names = [paths.shortened(os.path.join(root.real, relative), cwd) for relative in islice(readable, FILES_SHOWN + 1)]
    if len(names) > FILES_SHOWN:
        names[FILES_SHOWN] = f"[More files match than these {FILES_SHOWN} newest. Use a narrower pattern or path.]"
    return "\n".join(names) or "No files match." + ("" if "**" in rest else " Put **/ first to look in subfolders.")


def _resolved(root: Place, relative: str) -> Place:
    found = paths.below(root, relative)
    return Place(found.path, os.path.realpath(found.real)) if os.path.islink(found.real) else found


def _patterns(text: str) -> frozenset[Pattern]:
    import bracex

    try:
        spellings = bracex.expand(text, keep_escapes=True, limit=ALTERNATIVES_MAX)
    except bracex.ExpansionLimitException:
        raise ToolError(f"The pattern's braces make more than {ALTERNATIVES_MAX} alternatives.") from None
    patterns = {tuple(name for name in spelling.split("/") if name not in ("", ".")) for spelling in spellings}
    if any(".." in pattern for pattern in patterns) or any(spelling.startswith("/") for spelling in spellings):
        raise ToolError("After a wildcard or inside braces, a pattern cannot leave its folder. Use `path`.")
    return frozenset((*pattern, "*") if pattern[-1] == "**" else pattern for pattern in patterns if pattern)


def _walk(root: str, patterns: frozenset[Pattern], call: CallContext) -> Iterator[tuple[int, str]]:
    """Yields each match as its age and its path below `root`. Links to folders are not followed."""
    step_for = cache(_Step)
    pending = [("", step_for(patterns))]
    while pending and not call.cancelled.is_set():
        prefix, step = pending.pop()
        with suppress(OSError), os.scandir(folder := os.path.join(root, prefix)) as entries:
            if folder.rstrip("/") in call.policy.hidden:
                continue
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if deeper := step.into(entry.name):
                        pending.append((f"{prefix}{entry.name}/", step_for(deeper)))
                elif step.accepts(entry.name):
                    try:
                        status = entry.stat()
                    except OSError:  # a link that leads nowhere
                        continue
                    if not stat.S_ISDIR(status.st_mode):
                        yield -status.st_mtime_ns, prefix + entry.name


class _Step:
    """What the patterns ask of the entries of one folder."""

    def __init__(self, patterns: frozenset[Pattern]) -> None:
        self._recursive = set[Pattern]()
        direct = set[Pattern]()
        for pattern in patterns:
            while pattern[0] == "**":  # it may stand for no folder at all
                self._recursive.add(pattern)
                pattern = pattern[1:]
            direct.add(pattern)
        self.accepts = _matcher([pattern[0] for pattern in direct if len(pattern) == 1])
        self._folders = [(_matcher([pattern[0]]), pattern[1:]) for pattern in direct if len(pattern) > 1]

    def into(self, name: str) -> frozenset[Pattern]:
        named = [rest for matches, rest in self._folders if matches(name)]
        return frozenset(named if name == ".git" else [*named, *self._recursive])


def _matcher(names: list[str]) -> Matcher:
    """Compiles a glob for one name. It also matches itself, since web frameworks have folders called `[id]`."""
    unescaped = [re.sub(r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], n) for n in names]
    options = [*map(fnmatch.translate, unescaped), *(re.escape(name) + r"\Z" for name in names)]
    return re.compile("|".join(options) or "(?!)").match
