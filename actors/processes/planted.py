"""Finds the protected files that a sandboxed command has created, and renames them so that nothing outside runs them.

A `Watch` is logged with the command's process, so that a resume can do this after a crash. Every function blocks.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import count

import msgspec

from turnlog.events.errors import ConfigError, ContentUnavailable
from turnlog.events.permissions.paths import inside
from turnlog.events.types import ProcessStarted

SET_ASIDE = ".from-sandbox"
_IN_ANY_FOLDER = frozenset({".claude", ".mcp.json", ".envrc", "config.worktree"})  # the others act only in a home
_VIRTUAL = ("/proc", "/dev", "/sys")
# What `git init`, `git clone` and `git config user.name` write. None of it runs a program.
_PLAIN_GIT_CONFIG = re.compile(
    rb'(?:\[(?:core|user|extensions|(?:remote|branch) "[\w./-]+")\]\n'
    rb"|\t(?:repositoryformatversion|filemode|bare|logallrefupdates|symlinks|ignorecase|objectformat|refstorage"
    rb"|name|email|fetch|merge|remote|url) = (?!ext::)[^\n\r\\]*\n)*+"
)


class Watch(msgspec.Struct, frozen=True):
    """What the working folders held as a command started."""

    folders: dict[str, int]  # each real path with its inode, since on another disk that path is another folder
    paths: dict[str, str | None]  # those that were missing (None), or links (their text)
    present: tuple[str, ...]  # digests of what `protected_in` found. Masking or redacting could change a path


def digest(path: str) -> str:
    return sha256(os.fsencode(path)).hexdigest()[:16]


def protected_in(
    folders: Iterable[str], is_read_only: Callable[[str], bool], entries_max: float = float("inf")
) -> Iterator[str]:
    """Yields the files at any depth that would take effect where they are. It follows no link."""
    waiting, entries_seen = list(folders), 0
    while waiting:
        try:
            with os.scandir(folder := waiting.pop()) as listing:
                entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
        except OSError:
            with suppress(OSError):
                if os.lstat(folder).st_uid == os.getuid():  # a command may have locked it to hide what it holds
                    yield folder
            continue
        if (entries_seen := entries_seen + len(entries)) > entries_max:
            raise ConfigError(f"the sandbox cannot guard working folders that hold over {entries_max:,} files")
        # Packages ship such files by mistake, and nobody works in their folders.
        names = set() if "/node_modules/" in f"{folder}/" else entries.keys() & _IN_ANY_FOLDER
        if "objects" in entries and "refs" in entries:  # git takes it for a repository, whatever its name
            names |= {name for name in ("config", "hooks") if name in entries and not _is_plain(f"{folder}/{name}")}
        above = folder.rstrip("/")
        yield from (f"{above}/{name}" for name in names)
        for name, is_folder in entries.items():
            if is_folder and (path := f"{above}/{name}") not in _VIRTUAL and not (name in names and is_read_only(path)):
                waiting.append(path)


def set_aside(watch: Watch) -> list[str]:
    """Renames the protected files that have appeared, and returns a note on each."""
    folders, present = [path for path, inode in watch.folders.items() if _inode(path) == inode], set(watch.present)
    found = protected_in(folders, lambda path: digest(path) in present)
    appeared = {path for path in found if digest(path) not in present}
    # Renaming through a link that the command made could reach a file outside, so the link itself is renamed.
    appeared |= {first_link(path, folders) for path in within(watch.paths, folders)}
    notes = []
    for path in sorted(appeared, reverse=True):  # what is in a folder goes before the folder
        before = watch.paths.get(path)
        if not os.path.lexists(path) or (before is not None and before == link_text(path)) or _is_new_repository(path):
            continue
        names = (f"{path}{SET_ASIDE}{f'-{number}' if number else ''}" for number in count())
        name = next(name for name in names if not os.path.lexists(name))
        try:
            os.rename(path, name)
            outcome = f"so it was renamed to {os.path.basename(name)}"
        except OSError as error:
            outcome = f"and it could not be renamed ({error.strerror}). Tell the user"
        notes.append(f"[{path} is protected and appeared after a sandboxed command began, {outcome}.]")
    return notes


def after_crash(orphans: Iterable[ProcessStarted]) -> list[str]:
    """Does what the sandboxes of a dead owner's commands would have done as they closed."""
    notes = []
    for watch in filter(None, (orphan.watch for orphan in orphans)):
        try:
            notes += set_aside(msgspec.json.decode(watch.data, type=Watch))
        except (ContentUnavailable, msgspec.ValidationError):  # a redaction has changed it
            notes.append("[A sandboxed command was lost, and may have created protected files. Tell the user.]")
    return notes


def parents(path: str) -> list[str]:
    """Lists the folders above a path, from the top down and without the root."""
    names = path.split("/")
    return ["/".join(names[:count]) for count in range(2, len(names))]


def within(paths: Iterable[str], folders: Collection[str]) -> list[str]:
    return [path for path in paths if any(inside(path, folder) for folder in folders)]


def first_link(path: str, folders: Collection[str]) -> str:
    """Returns the first link on the way to `path` inside a working folder, or else the path."""
    return next(filter(os.path.islink, within(parents(path), folders)), path)


def link_text(path: str) -> str | None:
    with suppress(OSError):
        return os.readlink(path)
    return None


def _inode(path: str) -> int | None:
    with suppress(OSError):
        return os.lstat(path).st_ino
    return None


def _is_new_repository(path: str) -> bool:
    """Says whether it is `.git`, or a part of it as `git init` makes it."""
    if path.endswith("/.git"):
        return os.path.isdir(path) and not os.path.islink(path)
    return path.endswith(("/.git/hooks", "/.git/config")) and _is_plain(path)


def _is_plain(path: str) -> bool:
    """Says whether a repository's `hooks` or `config` runs no program."""
    with suppress(OSError):
        if os.path.islink(path):
            return False
        if path.endswith("/hooks"):
            return all(name.endswith(".sample") for name in os.listdir(path))
        if os.path.isdir(path):
            return True
        if os.path.isfile(path) and os.path.getsize(path) < 1 << 16:
            with open(path, "rb") as file:
                return _PLAIN_GIT_CONFIG.fullmatch(file.read()) is not None
    return False
