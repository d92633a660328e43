"""Values of environment variables that must outlive the process, and that the log must not hold.

They go into a private file, under `kept/` in the store's folder, and the log gets a reference to that file.
The file is synced first and never changes, so a crash cannot part the two; and whoever lacks it is told so.
"""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from turnlog.events.errors import ConfigError
from turnlog.store.local.folder import KEPT, translated_errors
from turnlog.store.local.generation import sync_folder
from turnlog.store.log import Log, root_of

_REFERENCE = re.compile(r"\$\{KEPT_([0-9a-f]{16})\}")


def keep(log: Log, session: str, values: Mapping[str, str]) -> dict[str, str]:
    """What to give the session as its `env` in place of these values."""
    if log.backend.folder is None:
        raise ConfigError(
            f"this store cannot keep the value of {next(iter(values))}, and the log never holds one: "
            "set it in the daemon's own environment, and give ${NAME}"
        )
    folder, name = _folder(log.backend.folder, session), os.urandom(8).hex()
    with translated_errors(folder, "write"):
        for level in (folder.parent, folder):
            level.mkdir(mode=0o700, exist_ok=True)
        with open(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(msgspec.json.encode(values))
            file.flush()
            os.fsync(file.fileno())
        for level in (folder, folder.parent, folder.parent.parent):
            sync_folder(level)
    return dict.fromkeys(values, f"${{KEPT_{name}}}")


def resolved(log: Log, session: str, env: Mapping[str, str]) -> dict[str, str]:
    """`env`, with the kept values in their places."""
    names = {variable: found[1] for variable, value in env.items() if (found := _REFERENCE.fullmatch(value))}
    files = {name: _read(log, root_of(session), name) for name in set(names.values())}
    for variable, name in names.items():
        if variable not in files[name]:
            raise ConfigError(f"the value of {variable} for session {session} is not in this store: give its env again")
    return {**env, **{variable: files[name][variable] for variable, name in names.items()}}


def discard(log: Log, session: str) -> None:
    if log.backend.folder:
        with suppress(FileNotFoundError):
            shutil.rmtree(_folder(log.backend.folder, session))


def _read(log: Log, session: str, name: str) -> dict[str, str]:
    """A fork finds the file with the session that it came from."""
    while session and log.backend.folder:
        with suppress(FileNotFoundError):
            return msgspec.json.decode((_folder(log.backend.folder, session) / name).read_bytes(), type=dict[str, str])
        head = log.backend.head(session)
        session = head.fork_of if head else ""
    return {}


def _folder(store: str, session: str) -> Path:
    return Path(store, KEPT, sha256(session.encode()).hexdigest())  # some file systems ignore letter case
