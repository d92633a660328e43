"""Finds the repository's scripts that a command names, since trusting the command means trusting them."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from turnlog.events.permissions.paths import inside

_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"';&|()<>=`])+""")
_PROJECT = re.compile(r"\$\{?(?:CLAUDE_PROJECT_DIR|PWD)(?::-[^}]*)?\}?")
_TOP = re.compile(r"\$\(git rev-parse --show-toplevel\)")
_SUFFIX = re.compile(r"\.(py|[cm]?[jt]s|(ba|z)?sh|rb|pl|php|lua|ps1|go)$")


def scripts_named(commands: Iterable[str], folder: str, repository: str) -> dict[str, str]:
    """Maps each script's path in the repository to its digest. Data files are left out: hooks write to those."""
    found = {}
    for command in commands:
        command = _TOP.sub("\0", command)
        bare = re.sub("[\"']", "", command)  # for the words inside `sh -c "..."`
        for word in (command, *_WORD.findall(command), *_WORD.findall(bare)):
            word = _PROJECT.sub(".", re.sub("[\"']", "", word)).replace("\0", repository)
            with suppress(OSError, ValueError):
                status = os.stat(path := os.path.join(folder, word))
                runs = stat.S_ISREG(status.st_mode) and (status.st_mode & 0o111 or _SUFFIX.search(word))
                if runs and inside(real := os.path.realpath(path), repository):
                    version = (status.st_ino, status.st_size, status.st_ctime_ns)
                    large = status.st_size > 1 << 20
                    found[os.path.relpath(real, repository)] = _cached(real, version) if large else _digest(real)
    return found


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=64)
def _cached(path: str, version: tuple[int, ...]) -> str:
    """The files are read again for every turn, and a server may be a large binary."""
    return _digest(path)
