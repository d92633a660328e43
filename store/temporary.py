"""A store that leaves nothing behind."""

import tempfile

from turnlog.store import Log, open_log


def temporary_log() -> Log:
    """Its files lose their names as soon as they are open, so even a killed process leaves none."""
    with tempfile.TemporaryDirectory(prefix="turnlog-") as folder:
        return open_log(folder)
