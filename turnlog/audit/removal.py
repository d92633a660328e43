"""What redaction and deletion have in common: the blobs that a session still needs, and its files."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from turnlog.actors.secrets import Secrets
from turnlog.events.content import encode
from turnlog.messages import label
from turnlog.store import Log, packing
from turnlog.store.log import os_user

_PAGE_RECORDS = 256


def eraser(log: Log, by: str) -> str:
    """Returns the name to record. It is kept for good and outside content, where no sealer would mask it."""
    return msgspec.json.decode(Secrets(log.backend).mask(encode(label(by, "by"))), type=str) or os_user()


def blobs_of(log: Log, session: str, seqs: Iterable[int]) -> frozenset[bytes]:
    """The digests that these of the session's own records refer to."""
    found: set[bytes] = set()
    rest = iter(seqs)
    while page := list(islice(rest, _PAGE_RECORDS)):
        found |= packing.blobs_in(log.backend.rows(session, page))
    return frozenset(found)


def drop_scratch(log: Log, session: str) -> None:
    """Files that a run makes from the log, such as the transcripts for hooks. A crash can leave them behind."""
    if log.backend.folder:
        with suppress(FileNotFoundError):
            shutil.rmtree(Path(log.backend.folder, "scratch", session))
