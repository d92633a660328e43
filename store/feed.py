"""The store's feed: every session's events, in the order of their commits.

A cursor is the position of an entry in the feed, and the number of the last event of that entry that was seen.
"""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import cast

import msgspec

from turnlog.events.content import Json, describe
from turnlog.events.errors import Refused
from turnlog.events.types import Event
from turnlog.store.backend import Backend, Change
from turnlog.store.errors import Damaged
from turnlog.store.reader import Reader

POLL_S = 0.05
_PAGE_CHANGES = 256
_CURSOR = re.compile(r"([0-9]{1,14})-([0-9]{1,10})")


class Followed(msgspec.Struct, frozen=True):
    cursor: str  # following after it gives the next event
    session: str
    event: Event

    def as_json(self) -> Json:
        return {"cursor": self.cursor, "session": self.session, "event": describe(self.event)}


def newest(backend: Backend) -> str:
    change = backend.last_change()
    return f"{change.position}-{change.last}" if change else "0-0"


def follow(
    backend: Backend, after: str, wait: bool, content: bool, on_damage: Callable[[Damaged], None] | None
) -> Iterator[Followed]:
    """Checks the cursor at once, and reads as the caller goes."""
    found = _follow(backend, *_start(backend, after), wait, content, on_damage, lambda _: True)
    return cast(Iterator[Followed], found)


def scan(
    backend: Backend, after: str, is_wanted: Callable[[str], bool], on_damage: Callable[[Damaged], None]
) -> Iterator[Followed | str]:
    """Follows some sessions to the feed's end. Any other's commit is not read, and gives only the cursor past it."""
    return _follow(backend, *_start(backend, after), False, True, on_damage, is_wanted)


def _start(backend: Backend, after: str) -> tuple[int, int]:
    position, seq = _parsed(after or "0-0")
    if (position, seq) > _parsed(newest(backend)):
        raise Refused(f"the cursor {after} is ahead of this store: it is another store's, or this one was restored")
    return position, seq


def _parsed(cursor: str) -> tuple[int, int]:
    if not (isinstance(cursor, str) and (found := _CURSOR.fullmatch(cursor.strip()))):
        raise Refused(f"{cursor!r:.60} is not a cursor: give one that the feed gave")
    return int(found[1]), int(found[2])


def _follow(
    backend: Backend, position: int, seq: int, wait: bool, content: bool, on_damage: Callable[[Damaged], None] | None,
    is_wanted: Callable[[str], bool],
) -> Iterator[Followed | str]:  # fmt: skip
    while True:
        page = backend.changes(position, _PAGE_CHANGES)
        if page and page[0].position == position:
            page[0] = msgspec.structs.replace(page[0], first=max(page[0].first, seq + 1))
        ranges = _ranges(page)
        events = {session: _events(backend, session, *span, content, on_damage) for session, span in ranges.items()}
        for change in page:
            if change.first <= change.last and not is_wanted(change.session):
                yield f"{change.position}-{change.last}"
            elif change.first <= change.last:
                for event in islice(events[change.session], change.last - change.first + 1):
                    yield Followed(f"{change.position}-{event.seq}", change.session, event)
            position, seq = change.position, change.last
        if len(page) < _PAGE_CHANGES:
            if not wait:
                return
            time.sleep(0 if ranges else POLL_S)


def _ranges(page: Sequence[Change]) -> dict[str, tuple[int, int]]:
    """Each session is read once for a page, however its commits were mixed with the others'."""
    found: dict[str, tuple[int, int]] = {}
    for change in page:
        if change.first <= change.last:
            found[change.session] = found.get(change.session, (change.first,))[0], change.last
    return found


def _events(
    backend: Backend, session: str, first: int, last: int, content: bool, on_damage: Callable[[Damaged], None] | None
) -> Iterator[Event]:
    seen, head = first - 1, backend.head(session)
    while head and not head.deleted_by:
        try:
            for event in Reader(backend, head).events(seen, last, content=content):
                seen = event.seq
                yield event
            return
        except Damaged as damage:
            if head == (head := backend.head(session)):  # otherwise an erasure may have taken what was being read
                if not on_damage:
                    raise
                on_damage(damage)
                return
