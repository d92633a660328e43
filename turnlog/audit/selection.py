"""A session's events by type, tool and range, and as they happen; and its state at any of them."""

import difflib
import math
from collections.abc import Collection, Iterator
from contextlib import closing

from turnlog.audit.history import History
from turnlog.events import types as ev
from turnlog.events.errors import Refused
from turnlog.events.state import State
from turnlog.store import Log
from turnlog.views import Reading, Record, read


def state(log: Log, session: str, at: int | None = None) -> State:
    """Returns the state just after event `at`, or now."""
    return History(log, session).state(at)


def records(log: Log, session: str) -> list[Record]:
    """Reads a session's turns, requests, calls, approvals and inputs, inherited ones included, in the log's order."""
    return sorted(read(History(log, session).events()), key=lambda record: record.seq)


def show(
    log: Log,
    session: str,
    *,
    types: Collection[str] = (),
    tools: Collection[str] = (),
    first: int = 1,
    last: int | None = None,
    follow: bool = False,
) -> Iterator[ev.Event]:
    """Events `first` to `last`. With `follow` it waits for more, for ever if there is no `last`."""
    tags, history, reading = set(map(_tag, types)), History(log, session), Reading()

    def is_wanted(event: ev.Event) -> bool:
        wanted = event.seq >= first and (not tags or event.type in tags)
        if tools:
            wanted = wanted and not _tools_of(reading, event).isdisjoint(tools)
            reading.take(event)
        return wanted

    filtering, end = bool(tags or tools), math.inf if last is None else last
    stored = history.reader.events(0 if tools else max(first, 1) - 1, last, content=not filtering)
    yield from map(history.load if filtering else history.restored, filter(is_wanted, stored))
    if follow and history.head.seq < end:
        from turnlog.audit.subscription import Subscriptions

        with closing(Subscriptions(log)) as subscriptions:
            for event in subscriptions.open(session, history.head.seq):
                assert isinstance(event, ev.Event)  # no engine runs here, so there are no signals
                if is_wanted(event):
                    yield event
                if event.seq >= end:
                    return


def _tag(name: str) -> str:
    """Returns the tag for a name such as `tool_started` or `ToolStarted`."""
    wanted = name.replace("_", "").replace("-", "").lower()
    for tag in ev.EVENT_TYPES:
        if tag.replace("_", "") == wanted:
            return tag
    close = difflib.get_close_matches(name, ev.EVENT_TYPES, n=3, cutoff=0.4)
    raise Refused(f"there is no event type {name}" + (f"; did you mean {' or '.join(close)}?" if close else ""))


def _tools_of(reading: Reading, event: ev.Event) -> set[str]:
    if isinstance(event, ev.BlocksReceived | ev.ModelResponded | ev.MessagesSeeded):
        return {block.name for block in event.blocks if block.name}
    numbers = [number for number, _ in event.results] if isinstance(event, ev.ResultsReplaced) else []
    calls = filter(None, map(reading.calls.get, numbers or [reading.call_of(event)]))
    return {getattr(event, "tool", ""), *(call.tool for call in calls)}
