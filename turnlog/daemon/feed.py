"""The store's feed, a page at a time."""

from itertools import islice
from typing import Annotated

import msgspec
from msgspec import Meta

from turnlog.events.content import Json, contents_of, describe
from turnlog.store import Log

PAGE_BYTES = 4 << 20  # of content; a page ends with the event that passes it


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


def page(log: Log, query: FeedQuery) -> Events:
    after = log.cursor() if query.after == "now" else query.after
    events, damaged, size = list[FedEvent](), list[str](), 0
    for followed in islice(log.follow(after, wait=False, on_damage=lambda why: damaged.append(str(why))), query.limit):
        events.append(FedEvent(followed.cursor, followed.session, describe(followed.event)))
        if (size := size + sum(content.size for content in contents_of(followed.event))) > PAGE_BYTES:
            break
    return Events(events, events[-1].cursor if events else after, damaged)
