"""The key that seals MCP sign-ins. The store's master key wraps it, so a rotation rewrites no token."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from turnlog.events.errors import ConfigError
from turnlog.store.files import make_folder, sync_folder, write_new
from turnlog.store.keys import MasterKey
from turnlog.tools.paths import tokens_folder


def key_under(master: MasterKey) -> bytes:
    """Returns the key, and makes it on first use. It blocks."""
    if not (path := _path(master)).exists():
        _publish(path, master.new_key())
    if (key := master.unwrap(path.read_bytes())) is None:
        raise ConfigError(f"{path} is damaged: remove it, and sign in again")
    return key


def rekey(old: MasterKey, new: MasterKey) -> None:
    """Moves the sign-ins to a new master key, unless that has its own."""
    if old.secret and _path(old).exists() and not _path(new).exists():
        _publish(_path(new), old.rewrap(_path(old).read_bytes(), new))
        _path(old).unlink()


def _path(master: MasterKey) -> Path:
    return Path(tokens_folder(), f"{master.fingerprint}.key")


def _publish(path: Path, wrapped: bytes) -> None:
    """The file appears whole, and the first of two processes wins."""
    make_folder(path.parent)
    with TemporaryDirectory(dir=path.parent) as scratch, suppress(FileExistsError):
        write_new(draft := Path(scratch, "key"), wrapped)
        os.link(draft, path)
    sync_folder(path.parent)
