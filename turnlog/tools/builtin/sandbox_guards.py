"""Finds what the sandbox must hide or keep read-only, and catches what a command creates under a protected name.

Only a path that exists can be mounted over. One that does not is watched, and renamed if it is there when the command
ends. Every function blocks.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Policy
from turnlog.events.permissions.paths import PathPattern, PathRules, inside
from turnlog.events.permissions.protected import PROTECTED
from turnlog.events.permissions.rules import lists_of

DENIED_PATHS_MAX = 1000
ENTRIES_SEARCHED_MAX = 2_000_000
SET_ASIDE = ".from-sandbox"
# Of a repository, only what names programs for git to run, so that a command can still commit.
_OF_GIT = (".git/hooks", ".git/config", ".git/config.worktree", ".git/commondir")
_PROTECTED = (*(name for name in PROTECTED if name != ".git"), *_OF_GIT)
# What `git init`, `git clone` and `git config user.name` write. None of it runs a program.
_PLAIN_GIT_CONFIG = re.compile(
    rb'(?:\[(?:core|user|extensions|(?:remote|branch) "[\w./-]+")\]\n'
    rb"|\t(?:repositoryformatversion|filemode|bare|logallrefupdates|symlinks|ignorecase|objectformat|refstorage"
    rb"|name|email|fetch|merge|remote|url) = (?!ext::)[^\n\r\\]*\n)*+"
)


class Guards(NamedTuple):
    hidden: list[str]  # real paths that exist
    read_only: list[str]  # the same
    watched: dict[str, str | None]  # paths that are missing (None), or links (their text), as the command starts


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
    protected = [os.path.join(folder, name) for folder in folders for name in _PROTECTED]
    dot_gits = [os.path.join(folder, ".git") for folder in folders]  # in a worktree, a file that names the repository
    kept = [*protected, *filter(os.path.isfile, dot_gits), *matching(unwritable, folders)]
    watched = [_first_link(path, folders) for path in _within([*kept, *named, *dot_gits], folders)]
    return Guards(
        hidden=_outermost(_within(_existing(matching(unreadable, shown)), shown)),
        read_only=_within(_existing(kept), folders),
        watched={path: _link_text(path) for path in watched if os.path.islink(path) or not os.path.lexists(path)},
    )


def set_aside(watched: dict[str, str | None], folders: Sequence[str]) -> list[str]:
    """Renames what has appeared at the watched paths, and returns a note on each."""
    notes = []
    # Renaming through a link that the command made could reach a file outside, so the link itself is renamed.
    for path in dict.fromkeys(_first_link(path, folders) for path in watched):
        before = watched.get(path)
        if not os.path.lexists(path) or (before is not None and before == _link_text(path)) or _is_plain_git(path):
            continue
        names = (f"{path}{SET_ASIDE}{f'-{number}' if number else ''}" for number in count())
        name = next(name for name in names if not os.path.lexists(name))
        try:
            os.rename(path, name)
            outcome = f"so it was renamed to {os.path.basename(name)}"
        except OSError as error:
            outcome = f"and it could not be renamed ({error.strerror}). Tell the user"
        notes.append(f"[{path} is protected and appeared while this sandboxed command ran, {outcome}.]")
    return notes


def parents(path: str) -> list[str]:
    """Lists the folders above a path, from the top down and without the root."""
    names = path.split("/")
    return ["/".join(names[:count]) for count in range(2, len(names))]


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


def _within(paths: Sequence[str], folders: Sequence[str]) -> list[str]:
    return [path for path in paths if any(inside(path, folder) for folder in folders)]


def _outermost(paths: Sequence[str]) -> list[str]:
    distinct = set(paths)
    return ["/"] if "/" in distinct else sorted(path for path in distinct if distinct.isdisjoint(parents(path)))


def _first_link(path: str, folders: Sequence[str]) -> str:
    """Returns the first link on the way to `path` inside a working folder, or else the path."""
    return next(filter(os.path.islink, _within(parents(path), folders)), path)


def _link_text(path: str) -> str | None:
    with suppress(OSError):
        return os.readlink(path)
    return None


def _is_plain_git(path: str) -> bool:
    """Says whether it is a part of a repository as `git init` makes it."""
    with suppress(OSError):
        if os.path.islink(path):
            return False
        if path.endswith("/.git/hooks"):
            return all(name.endswith(".sample") for name in os.listdir(path))
        if path.endswith("/.git/config") and os.path.isfile(path) and os.path.getsize(path) < 1 << 16:
            with open(path, "rb") as file:
                return _PLAIN_GIT_CONFIG.fullmatch(file.read()) is not None
        return path.endswith("/.git") and os.path.isdir(path)
    return False
