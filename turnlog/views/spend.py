"""Reads records as charges. Each counts once, in the session that made the request."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from turnlog.events.usage import Usage
from turnlog.views.records import Record, Request


class Charge(NamedTuple):
    session: str
    at: float  # when the request ended
    usage: Usage


def charges(records: Iterable[Record]) -> Iterator[Charge]:
    """Failed and discarded attempts, summaries and side work are included. A subagent's are in its own records."""
    for record in records:
        if isinstance(record, Request):
            yield from (Charge(record.session, record.end_at, usage) for usage in record.usage)
