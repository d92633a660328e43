"""The sandbox: bubblewrap gives a command the system's programs, the working folders, and nothing else.

The root starts empty and is added to. Showing the whole disk read-only would not do: a socket, such as Docker's
or an SSH agent's, can be used through a read-only mount and without a network.
"""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from weakref import WeakSet

from turnlog.actors.processes.planted import parents, set_aside
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Policy
from turnlog.events.permissions.paths import inside
from turnlog.tools.builtin.sandbox_guards import guards_for

CHECK_TIMEOUT_S = 20.0
_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
_FRESH = ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store")
_IN_HOME = (".gitconfig", ".pyenv", ".nvm", ".rustup", ".local/share/uv/python")
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
_RUNNING: "WeakSet[Confinement]" = WeakSet()
_RUNNING_LOCK = threading.Lock()


def check_sandbox() -> None:
    """Raises `ConfigError` unless a command can be confined here. Blocks until it has once succeeded."""
    _bubblewrap()


@cache
def _bubblewrap() -> str:
    program = shutil.which("bwrap") if sys.platform == "linux" else None
    if program is None:
        raise ConfigError("the sandbox needs Linux and bubblewrap (bwrap), which was not found")
    trial = [program, *_ISOLATION, *_FRESH, *_mounts(_SYSTEM, ()), "--", "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(trial, env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=CHECK_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConfigError(f"the sandbox cannot start: {error}") from None
    if done.returncode:
        raise ConfigError(f"the sandbox cannot start: {' '.join(done.stderr.decode(errors='replace').split())}")
    return os.path.abspath(program)


class Confinement:
    """The sandbox of one command. Making one and closing it both block."""

    def __init__(self, policy: Policy, cwd: str, env: Mapping[str, str]) -> None:
        self._folders = folders = sorted(folder for folder in policy.folders if os.path.isdir(folder))
        # A command could turn a path in a working folder into a link to anywhere, so none is followed from there.
        readable = [*_SYSTEM, *(path for path in _programs(policy.home, env) if not _passes_through(path, folders))]
        reals = [os.path.realpath(path) for path in readable if os.path.exists(path)]
        stores = [
            store
            for store in map(os.path.realpath, policy.hidden)
            if any(inside(store, path) or inside(path, store) for path in (*folders, *reals))
        ]
        guards = guards_for(policy, folders, reals)
        denied = [path for path in guards.hidden if not any(inside(path, store) for store in stores)]
        self.watch = guards.watch
        with _RUNNING_LOCK:
            self._pinned = self._pins(guards.read_only, stores, denied)
            _RUNNING.add(self)

        mounts = _mounts(readable, folders, aliases=[policy.cwd])
        mounts += [word for path, option in self._pinned.items() for word in (option, path, path)]
        files = list(filter(os.path.isfile, stores))  # the master key's
        sealed = [word for store in stores if store not in files for word in ("--tmpfs", store, "--remount-ro", store)]
        sealed += [word for path in (*files, *denied) for word in _covered(path)]
        if "/" not in folders:
            sealed += ["--remount-ro", "/"]  # or a write outside would seem to succeed
        order = [*mounts, *_FRESH[:4]] if "/" in folders else [*_FRESH, *mounts]
        self.prefix = [_bubblewrap(), *_ISOLATION, *order, *sealed, "--setenv", "TMPDIR", "/tmp", "--chdir", cwd, "--"]

    def close(self) -> list[str]:
        """Sets aside the protected files that the command created, and returns a note on each."""
        try:
            return set_aside(self.watch)
        finally:
            with _RUNNING_LOCK:
                _RUNNING.discard(self)

    def _pins(self, read_only: list[str], stores: list[str], denied: list[str]) -> dict[str, str]:
        """Returns the paths to mount on themselves, each with its option.

        Their parents are among them. A mount point cannot be renamed, so nothing can be swapped for a link or a copy.
        """
        folders, guarded = self._folders, set(filter(_is_settled, read_only))
        wanted = {*folders, *guarded, *(parent for path in (*folders, *guarded, *stores) for parent in parents(path))}
        wanted |= set(filter(_is_settled, {parent for path in denied for parent in parents(path)}))
        pins = {}
        for path in sorted(wanted):
            if path in guarded or any(inside(path, folder) and path != folder for folder in folders):
                innermost = next(up for up in (path, *parents(path)[::-1], "/") if up in guarded or up in folders)
                pins[path] = "--ro-bind" if innermost in guarded else "--bind"
        return pins

    def could_replace(self, path: str) -> bool:
        """Says whether this sandbox's command could swap the path for a link."""
        if path in self._pinned or path in self._folders:
            return False
        above = next((up for up in (*parents(path)[::-1], "/") if up in self._pinned or up in self._folders), None)
        return above is not None and self._pinned.get(above) != "--ro-bind"


def _is_settled(path: str) -> bool:
    """Says whether it is safe to mount. A running command could swap it for a link to anywhere just then."""
    return not any(other.could_replace(path) for other in _RUNNING) and os.path.realpath(path) == path


def _covered(path: str) -> tuple[str, ...]:
    """Returns the options that make opening it fail. If it seemed empty, git would take its files for deleted."""
    if os.path.isdir(path):
        return ("--perms", "0000", "--tmpfs", path, "--remount-ro", path)
    return ("--ro-bind", os.devnull, path)


def _programs(home: str, env: Mapping[str, str]) -> Iterator[str]:
    """Yields what the commands on PATH need in order to run, short of the whole home folder."""
    yield from (os.path.join(home, name) for name in _IN_HOME)
    for entry in [*env.get("PATH", "").split(os.pathsep), os.path.join(sys.base_prefix, "bin")]:
        if os.path.isabs(entry) and not inside(os.path.realpath(home), os.path.realpath(entry)):
            yield (entry := os.path.normpath(entry))
            prefix, name = os.path.split(entry)
            if name == "bin" and prefix != home:
                yield from (os.path.join(prefix, sibling) for sibling in _BESIDE_BIN)


def _mounts(readable: Iterable[str], writable: Iterable[str], aliases: Iterable[str] = ()) -> list[str]:
    """Mounts each path once, where it really is, and makes its other names links."""
    words: list[str] = []
    present: list[str] = []
    reals = {path: os.path.realpath(path) for path in readable if os.path.exists(path)}
    for real in sorted(set(reals.values())):
        if not any(inside(real, path) for path in present):
            words += ["--ro-bind", real, real]
            present.append(real)
    for folder in writable:
        words += ["--bind", folder, folder]
        present.append(folder)
    for name, real in sorted((reals | {alias: os.path.realpath(alias) for alias in aliases}).items()):
        if not any(inside(name, path) for path in present):
            words += ["--symlink", real, name]
            present.append(name)
    return words


def _passes_through(path: str, folders: list[str]) -> bool:
    return any(inside(real, folder) for real in map(os.path.realpath, (*parents(path), path)) for folder in folders)
