"""Copies the whole store while it is in use."""

import os
from pathlib import Path

from turnlog.audit.trusting import distrust_unfinished
from turnlog.store import Log, open_log


def backup(log: Log, folder: str | os.PathLike[str]) -> Path:
    """Copy the store as of one moment, inbox included, into a new or empty folder. The copy is a store.

    Its unfinished sessions run only once they are trusted, since the original may have done their work since.
    """
    log.backend.back_up(target := Path(folder).expanduser().absolute())
    with open_log(target, create=False) as copy:
        distrust_unfinished(copy)
    return target
