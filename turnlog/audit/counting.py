"""Reads the records that belong to a stored session, so that each counts once across its forks."""

import math
from collections.abc import Iterator

from turnlog.audit.history import History
from turnlog.events.authors import author_of
from turnlog.store import Damaged
from turnlog.views import Approval, Reading, Record


def own_records(
    history: History, *, calls: bool = True, authors: bool = False, until: float = math.inf
) -> Iterator[Record]:
    """Yields them without their content, and without what a fork inherits or a subagent's questions.

    With `authors`, they say who did what, which takes reading content.
    With `until`, it stops once all that began before then is final. For a damaged log it yields what the sound part
    says, and then raises `Damaged`.
    """
    head, damage = history.head, None
    reading = Reading(calls=calls)
    skipped = 0 if calls else head.fork_seq  # a fork numbers its calls after its parent's

    def is_own(record: Record) -> bool:
        return record.session == head.session and not (type(record) is Approval and record.relayed)

    try:
        for event in history.reader.events(skipped, content=False):
            for record in reading.take(history.load(event) if authors and author_of(event) else event):
                if record.final and is_own(record):
                    yield record
            if event.at >= until and all(record.at >= until for record in reading.unfinished()):
                break
    except Damaged as error:
        damage = error
    yield from filter(is_own, reading.unfinished())
    if damage:
        raise damage
