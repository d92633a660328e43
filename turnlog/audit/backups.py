"""Copies the whole store while it is in use."""

import os
from pathlib import Path

from turnlog.audit.trusting import distrust_unfinished
from turnlog.store import Log


def backup(log: Log, folder: str | os.PathLike[str]) -> Path:
    """Copy the store as of one moment, inbox included, into a new or empty folder. The copy is a store.

    It has the sessions' keys, and opens with the same master key.
    Its unfinished sessions run only once they are trusted, since the original may have done their work since.
    """
    log.backend.back_up(target := Path(folder).expanduser().absolute(), lambda copy: distrust_unfinished(Log(copy)))
    return target
