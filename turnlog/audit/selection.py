"""A session's events by type, tool and range, and as they happen; and its state at any of them."""

import difflib
import time
from collections.abc import Collection, Iterator

from turnlog.audit.history import History
from turnlog.events import types as ev
from turnlog.events.errors import Refused
from turnlog.events.state import State
from turnlog.store import Log
from turnlog.views import Reading, Record, read

POLL_S = 0.1


def state(log: Log, session: str, at: int | None = None) -> State:
    """Just after event `at`, or now."""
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
    tags, history, seen = set(map(_tag, types)), History(log, session), max(first, 1) - 1
    reading, read_upto = Reading(), 0
    while True:
        filtering = bool(tags or tools)
        for event in history.reader.events(read_upto if tools else seen, last, content=not filtering):
            wanted = event.seq > seen and (not tags or event.type in tags)
            if tools:
                wanted = wanted and not _tools_of(reading, event).isdisjoint(tools)
                reading.take(event)
                read_upto = event.seq
            if wanted:
                yield history.load(event) if filtering else history.restored(event)
        seen = max(seen, history.head.seq)
        if not follow or (last is not None and history.head.seq >= last):
            return
        while (head := log.head(session)) == history.head:
            time.sleep(POLL_S)
        history = History(log, head)


def _tag(name: str) -> str:
    """From `tool_started` or `ToolStarted`."""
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
