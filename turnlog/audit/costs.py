"""Tokens and dollars. Each charge counts once, in the session that made the request."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Literal

import msgspec

from turnlog.audit.history import tree
from turnlog.audit.progress import Progress, silent
from turnlog.events import types as ev
from turnlog.events.errors import Refused
from turnlog.events.usage import Usage, total
from turnlog.store import Damaged, Head, Log
from turnlog.store.log import root_of
from turnlog.store.reader import Reader

Grouping = Literal["session", "model", "subagent", "day"]
_KEYS: dict[str, Callable[[str, float, Usage], str]] = {
    "session": lambda session, at, usage: root_of(session),
    "model": lambda session, at, usage: usage.model,
    "subagent": lambda session, at, usage: session,
    "day": lambda session, at, usage: datetime.fromtimestamp(at, UTC).date().isoformat(),
}


class Bill(msgspec.Struct, frozen=True):
    rows: dict[str, Usage]
    problems: tuple[str, ...] = ()  # sessions that could be counted only up to an event

    @property
    def total(self) -> Usage:
        return total(self.rows.values())


def cost(
    log: Log, session: str | None = None, *, by: Grouping = "session", since: float = 0.0, progress: Progress = silent
) -> Bill:
    """Of a session with its subagents, or of the store. Days are UTC's. A fork does not pay for what it inherits."""
    if by not in _KEYS:
        raise Refused(f"costs are grouped by {', '.join(_KEYS)}, and not by {by}")
    heads = [head for head in (tree(log, session) if session else log.sessions()) if head.updated_at >= since]
    rows: dict[str, Usage] = {}
    problems = []
    for done, head in enumerate(heads):
        progress("adding up sessions", done, len(heads))
        try:
            for at, usage in _charges(log, head):
                if at >= since:
                    key = _KEYS[by](head.session, at, usage)
                    rows[key] = rows.get(key, Usage()).plus(usage)
        except Damaged as damage:
            problems.append(str(damage))
    return Bill(dict(sorted(rows.items())), tuple(problems))


def _charges(log: Log, head: Head) -> Iterator[tuple[float, Usage]]:
    own = False  # an imported fork holds a copy of what it inherits
    in_flight: dict[int, str] = {}
    for event in Reader(log.backend, head).events(head.fork_seq, content=False):
        if isinstance(event, ev.SessionStarted | ev.SessionForked):
            own = event.session == head.session
        elif not own:
            continue
        elif isinstance(event, ev.ModelRequested):
            in_flight[event.request] = event.model
        elif isinstance(event, ev.ModelResponded | ev.ModelFailed):
            in_flight.pop(event.request, None)
            yield from ((event.at, usage) for usage in event.usage)
        elif isinstance(event, ev.WorkLost):
            yield from ((event.at, Usage(model, incomplete=1)) for model in in_flight.values())
            in_flight.clear()
