"""The sandbox: bubblewrap gives a command the system's programs, the working folders, and nothing else.

The root starts empty and is added to. Showing the whole disk read-only would not do: a socket, such as Docker's
or an SSH agent's, can be used through a read-only mount and without a network.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache

from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Policy
from turnlog.events.permissions.paths import inside
from turnlog.events.permissions.protected import PROTECTED

CHECK_TIMEOUT_S = 20.0
_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
_FRESH = ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store")
_IN_HOME = (".gitconfig", ".pyenv", ".nvm", ".rustup", ".local/share/uv/python")
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
# Of a repository, only what names programs for git to run, so that a command can still commit.
_READ_ONLY = (*(name for name in PROTECTED if name != ".git"), ".git/hooks", ".git/config")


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


def confinement(policy: Policy, cwd: str, env: Mapping[str, str]) -> list[str]:
    """The words to put before a command. Blocks."""
    folders = sorted(folder for folder in policy.folders if os.path.isdir(folder))
    # A command could turn a path in a working folder into a link to anywhere, so none is followed from there.
    programs = [path for path in _programs(policy.home, env) if not _passes_through(path, folders)]
    mounts = _mounts([*_SYSTEM, *programs], folders, aliases=[policy.cwd])
    shown = [*folders, *map(os.path.realpath, (*_SYSTEM, *programs))]
    hidden = map(os.path.realpath, policy.hidden)
    stores = [store for store in hidden if any(inside(store, path) or inside(path, store) for path in shown)]
    mounts += _inner_mounts(folders, _guarded(policy.cwd, folders), stores)
    sealed = [word for store in stores for word in ("--tmpfs", store, "--remount-ro", store)]
    if "/" not in folders:
        sealed += ["--remount-ro", "/"]  # or a write outside would seem to succeed
    order = [*mounts, *_FRESH[:4]] if "/" in folders else [*_FRESH, *mounts]
    return [_bubblewrap(), *_ISOLATION, *order, *sealed, "--setenv", "TMPDIR", "/tmp", "--chdir", cwd, "--"]


def _inner_mounts(folders: list[str], guarded: list[str], stores: list[str]) -> Iterator[str]:
    """Each parent is mounted too. A mount point cannot be renamed, so nothing can be swapped for a link or a copy."""
    parents = (parent for path in (*folders, *guarded, *stores) for parent in _parents(path))
    for path in sorted({*folders, *guarded, *parents}):
        if any(inside(path, folder) and path != folder for folder in folders):
            innermost = max((above for above in (*folders, *guarded) if inside(path, above)), key=len)
            yield from ("--bind" if innermost in folders else "--ro-bind", path, path)


def _guarded(cwd: str, folders: list[str]) -> list[str]:
    """What, in the working folders, would let a command have something run outside the sandbox."""
    for name in (".claude", ".git/hooks"):  # only what exists can be made read-only
        with suppress(OSError):
            if os.path.realpath(path := os.path.join(os.path.realpath(cwd), name)) == path:
                os.mkdir(path)
    return [path for folder in folders for path in _first_found(folder) if _is_itself(path)]


@lru_cache(maxsize=4096)
def _first_found(folder: str) -> list[str]:
    """What appears later may be a running command's, which could swap it for a link just as it is mounted."""
    return [path for name in _READ_ONLY if _is_itself(path := os.path.join(folder, name))]


def _is_itself(path: str) -> bool:
    return os.path.exists(path) and os.path.realpath(path) == path


def _programs(home: str, env: Mapping[str, str]) -> Iterator[str]:
    """What the commands on PATH need in order to run, short of the whole home folder."""
    yield from (os.path.join(home, name) for name in _IN_HOME)
    for entry in [*env.get("PATH", "").split(os.pathsep), os.path.join(sys.base_prefix, "bin")]:
        if os.path.isabs(entry) and not inside(os.path.realpath(home), os.path.realpath(entry)):
            yield (entry := os.path.normpath(entry))
            prefix, name = os.path.split(entry)
            if name == "bin" and prefix != home:
                yield from (os.path.join(prefix, sibling) for sibling in _BESIDE_BIN)


def _mounts(readable: Iterable[str], writable: Iterable[str], aliases: Iterable[str] = ()) -> list[str]:
    """Each thing is mounted once, at its real path, and its other names are links."""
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
    return any(inside(real, folder) for real in map(os.path.realpath, (*_parents(path), path)) for folder in folders)


def _parents(path: str) -> list[str]:
    """From the top down."""
    names = path.split("/")
    return ["/".join(names[:count]) for count in range(2, len(names))]
