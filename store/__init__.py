"""The durable log: append, read, snapshots, ownership and the inbox."""

import os
import re
from pathlib import Path

from turnlog.events.errors import ConfigError, needs_extra
from turnlog.store.backend import Backend, Head, Progress, Put
from turnlog.store.errors import Conflict, Damaged, SessionBusy, StoreError, UnknownEvent, UnknownSession
from turnlog.store.feed import Followed
from turnlog.store.keys import Key, MasterKey
from turnlog.store.log import Batch, Log

__all__ = [
    "Backend",
    "Batch",
    "Conflict",
    "Damaged",
    "Followed",
    "Head",
    "Key",
    "Log",
    "Put",
    "SessionBusy",
    "StoreError",
    "UnknownEvent",
    "UnknownSession",
    "master_key",
    "open_log",
    "shown",
]

Location = str | os.PathLike[str] | None
_NEAR_KEY_FILE = re.compile(r"TURNLOG_(MASTER_?)?KEY(_?FILE|_?PATH)?")
_SCHEME = re.compile(r"\s*([A-Za-z][\w+.-]*)://")


def open_log(
    location: Location = None,
    *,
    key: Key = None,
    bytes_max: int | None = None,
    create: bool = True,
    progress: Progress | None = None,
) -> Log:
    """Open the store at `location`, else at `TURNLOG_STORE`, else in the user's data folder.

    A location is a folder or a postgresql:// URL. `key` is the master key: its file, or its 32 bytes; by default the
    file that `TURNLOG_KEY_FILE` names, if any. A store of format 1 is migrated, and reports that to `progress`, or
    else on stderr.
    """
    master = master_key(key)
    given = location or os.environ.get("TURNLOG_STORE")
    if url := _url(given):
        from turnlog.store.postgres.backend import PostgresBackend

        return Log(PostgresBackend(url, master, create=create, progress=progress))

    from turnlog.store.local.backend import LmdbBackend

    if given:
        path = Path(given).expanduser()
    else:
        import platformdirs

        path = platformdirs.user_data_path("turnlog") / "store"
    if given and not create and not (path / "locks").exists():
        raise StoreError(f"there is no store at {path}")
    return Log(LmdbBackend(path, master, bytes_max, progress))


def master_key(key: Key = None) -> MasterKey:
    """Reads the given master key, or else the one that TURNLOG_KEY_FILE names, if any."""
    return MasterKey.of(_key_file() if key is None else key)


def _key_file() -> str | None:
    """Reads TURNLOG_KEY_FILE. A misspelling is refused, since a new store would be left readable without a word."""
    if file := os.environ.get("TURNLOG_KEY_FILE"):
        return file
    for variable in filter(_NEAR_KEY_FILE.fullmatch, os.environ):
        if os.environ[variable]:
            raise ConfigError(f"{variable} is set, but encrypts nothing: name the key's file in TURNLOG_KEY_FILE")
    return None


def shown(location: str) -> str:
    """Without its password, if it has one."""
    if url := _url(location):
        from turnlog.store.postgres.address import Address

        return Address.of(url).location
    return location


def _url(location: Location) -> str | None:
    """None for a folder. What was meant for a database must not become one, with the password in its name."""
    text = os.fspath(location or "")
    scheme = found[1].lower() if (found := _SCHEME.match(text)) else ""
    if scheme not in ("postgresql", "postgres"):
        if scheme or re.match(r"postgres(ql)?:/|(.*\s)?(password|dbname)\s*=", text):
            raise ConfigError("a store is a folder, or a URL that is given as text and begins with postgresql://")
        return None
    try:
        import psycopg_pool  # noqa: F401  # and with it psycopg, which looks for libpq
    except ImportError:
        raise ConfigError(needs_extra("a PostgreSQL store needs psycopg", "cluster")) from None
    return text
