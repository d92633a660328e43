"""Stores that leave nothing readable behind, even if their process is killed."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from turnlog.store import Log, open_log
from turnlog.store.keys import KEY_BYTES


@contextmanager
def temporary_log(*, named: bool = False) -> Iterator[Log]:
    """Opens a store whose files lose their names at once, unless it must stay `named` to hold hooks' transcripts.

    Its master key is only in memory. The user's own is used if there is one, so that tools are still kept from that.
    """
    key = None if os.environ.get("TURNLOG_KEY_FILE") else os.urandom(KEY_BYTES)
    folder = tempfile.TemporaryDirectory(prefix="turnlog-")
    with folder, open_log(folder.name, key=key) as log:
        if not named:
            folder.cleanup()
        yield log
