"""The durable log: append, read, snapshots, ownership and the inbox."""

import os
from pathlib import Path

from turnlog.store.backend import Backend, Head
from turnlog.store.errors import Conflict, Damaged, SessionBusy, StoreError, UnknownEvent, UnknownSession
from turnlog.store.log import Batch, Log

__all__ = [
    "Backend",
    "Batch",
    "Conflict",
    "Damaged",
    "Head",
    "Log",
    "SessionBusy",
    "StoreError",
    "UnknownEvent",
    "UnknownSession",
    "open_log",
]

Location = str | os.PathLike[str] | None


def open_log(location: Location = None, *, bytes_max: int | None = None, create: bool = True) -> Log:
    """The store at `location`, else at `TURNLOG_STORE`, else in the user's data folder."""
    from turnlog.store.local.backend import LmdbBackend

    if given := location or os.environ.get("TURNLOG_STORE"):
        path = Path(given).expanduser()
    else:
        import platformdirs

        path = platformdirs.user_data_path("turnlog") / "store"
    if given and not create and not (path / "locks").exists():
        raise StoreError(f"there is no store at {path}")
    return Log(LmdbBackend(path, bytes_max))
