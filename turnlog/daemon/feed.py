"""The store's feed, a page at a time."""

from functools import cache
from itertools import islice
from typing import Annotated

import msgspec
from msgspec import Meta

from turnlog.events.content import Json, contents_of, describe
from turnlog.events.labels import Labels
from turnlog.store import Log, feed

PAGE_BYTES = 4 << 20  # of content; a page ends with the event that passes it
SCAN_MAX = 10_000  # for one page: its events, and the commits of other sessions


class FeedQuery(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    after: Annotated[
        str, Meta(pattern=r"^([0-9]{1,14}-[0-9]{1,10}|now)?$", description="A cursor, or `now`. Empty: the start.")
    ] = ""
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class FedEvent(msgspec.Struct, frozen=True):
    cursor: str
    session: str
    event: Json


class Events(msgspec.Struct, frozen=True):
    events: list[FedEvent]
    next: Annotated[str, Meta(description="The `after` of the next request.")]
    damaged: Annotated[list[str], Meta(description="Why some sessions' events were left out.")]


def page(log: Log, query: FeedQuery, labels: Labels) -> Events:
    """Gives the events of the sessions that have `labels`. A page may be empty while its `next` moves on."""
    after = log.cursor() if query.after == "now" else query.after
    events, damaged, size = list[FedEvent](), list[str](), 0

    @cache
    def is_wanted(session: str) -> bool:
        return not labels or labels.items() <= log.backend.labels(session).items()

    for followed in islice(feed.scan(log.backend, after, is_wanted, lambda why: damaged.append(str(why))), SCAN_MAX):
        if isinstance(followed, str):
            after = followed
        else:
            after = followed.cursor
            events.append(FedEvent(after, followed.session, describe(followed.event)))
            size += sum(content.size for content in contents_of(followed.event))
            if size > PAGE_BYTES or len(events) == query.limit:
                break
    return Events(events, after, damaged)
