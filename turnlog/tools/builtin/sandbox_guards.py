"""Finds what the sandbox must hide or keep read-only, and what it must watch for.

Only a path that exists can be mounted over. One that does not is watched, and renamed if it is there when the command
ends. Every function blocks.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from turnlog.actors.processes.planted import Watch, digest, first_link, link_text, parents, protected_in, within
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Policy
from turnlog.events.permissions.paths import PathPattern, PathRules
from turnlog.events.permissions.protected import PROTECTED
from turnlog.events.permissions.rules import lists_of

DENIED_PATHS_MAX = 1000
ENTRIES_SEARCHED_MAX = 2_000_000
# Of a repository, only what names programs for git to run, so that a command can still commit.
_OF_GIT = (".git/hooks", ".git/config", ".git/config.worktree", ".git/commondir")
_PROTECTED = (*(name for name in PROTECTED if name != ".git"), *_OF_GIT)


class Guards(NamedTuple):
    hidden: list[str]  # real paths that exist
    read_only: list[str]  # the same
    watch: Watch


def guards_for(policy: Policy, folders: Sequence[str], readable: Sequence[str]) -> Guards:
    """`folders` are the writable real paths, and `readable` the others that the sandbox shows."""
    for name in (".claude", ".git/hooks"):  # turnlog and git write there later, which must not be taken for a command
        with suppress(OSError):
            if os.path.realpath(path := os.path.join(os.path.realpath(policy.cwd), name)) == path:
                os.mkdir(path)
    rules = [rule for rule in lists_of(policy)[0].rules if not rule.whole]
    unreadable = [pattern for rule in rules for pattern in rule.reads]
    unwritable = [pattern for rule in rules if not rule.reads for pattern in rule.edits]
    shown = [*folders, *readable]
    named = [pinned.base for pattern in unwritable if not (pinned := pattern.pinned()).names]
    tops = dict.fromkeys([*folders, *within([os.path.realpath(policy.home)], folders)])
    protected = [os.path.join(folder, name) for folder in tops for name in _PROTECTED]
    present = sorted(set(protected_in(folders, lambda path: True, ENTRIES_SEARCHED_MAX)))
    if len(present) > DENIED_PATHS_MAX:
        raise ConfigError(f"the sandbox cannot guard over {DENIED_PATHS_MAX} protected files, such as {present[-1]}")
    dot_gits = [os.path.join(folder, ".git") for folder in folders]  # in a worktree, a file that names the repository
    kept = [*protected, *present, *filter(os.path.isfile, dot_gits), *matching(unwritable, folders)]
    watched = [first_link(path, folders) for path in within([*kept, *named, *dot_gits], folders)]
    return Guards(
        hidden=_outermost(within(_existing(matching(unreadable, shown)), shown)),
        read_only=within(_existing(kept), folders),
        watch=Watch(
            folders={folder: os.lstat(folder).st_ino for folder in folders},
            paths={path: link_text(path) for path in watched if os.path.islink(path) or not os.path.lexists(path)},
            present=tuple(map(digest, present)),
        ),
    )


def matching(patterns: Sequence[PathPattern], roots: Sequence[str]) -> list[str]:
    """Returns the topmost paths that the patterns cover. It enters only folders that could hold one."""
    rules = PathRules((("denied", pattern) for pattern in patterns), restricts=True)
    found = [root for root in _outermost(roots) if rules.covers(root)]
    waiting = [root for root in _outermost(roots) if root not in found]
    entries_left = ENTRIES_SEARCHED_MAX
    while waiting:
        if (folder := waiting.pop()) in ("/proc", "/dev") or not any(rules.below(folder)):
            continue
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    entries_left -= 1
                    if rules.covers(entry.path):
                        found.append(entry.path)
                    elif entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:  # a command could still open a file in it by name
            found.append(folder)
        if len(found) > DENIED_PATHS_MAX:
            raise ConfigError(f"deny rules cover over {DENIED_PATHS_MAX} paths in the sandbox; deny their folders")
        if entries_left < 0:
            raise ConfigError(f"deny rules make the sandbox search over {ENTRIES_SEARCHED_MAX} files; narrow them")
    return found


def _existing(paths: Sequence[str]) -> list[str]:
    return [os.path.realpath(path) for path in paths if os.path.exists(path)]


def _outermost(paths: Sequence[str]) -> list[str]:
    distinct = set(paths)
    return ["/"] if "/" in distinct else sorted(path for path in distinct if distinct.isdisjoint(parents(path)))
