"""A hot copy of the whole store."""

import os
from pathlib import Path

from turnlog.store import Log


def backup(log: Log, folder: str | os.PathLike[str]) -> Path:
    """Into a new or empty folder, as of one moment, inbox included. Writers carry on. The copy is a store."""
    log.backend.back_up(target := Path(folder).expanduser().absolute())
    return target
