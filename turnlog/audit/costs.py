"""Tokens and dollars. Each charge counts once, in the session that made the request."""

from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from turnlog.audit.counting import own_records
from turnlog.audit.history import History, chosen
from turnlog.audit.progress import Progress, silent
from turnlog.events.errors import Refused
from turnlog.events.labels import Labels
from turnlog.events.usage import Usage, total
from turnlog.store import Damaged, Log
from turnlog.store.log import root_of
from turnlog.views import charges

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
    log: Log, session: str | None = None, *, by: str = "session", since: float = 0.0, labels: Labels | None = None,
    progress: Progress = silent,
) -> Bill:  # fmt: skip
    """Totals a session with its subagents, or the store. Days are UTC's. A fork does not pay for what it inherits.

    `by` is session, model, subagent, day or label:NAME. Sessions that lack that label are totalled under "".
    """
    kind, _, label = by.partition(":")
    if by not in _KEYS and not (kind == "label" and label):
        raise Refused(f"costs are grouped by {', '.join(_KEYS)} or label:NAME, and not by {by}")
    heads = [head for head in chosen(log, session, labels) if head.updated_at >= since]
    rows: dict[str, Usage] = {}
    problems = []
    for done, head in enumerate(heads):
        progress("adding up sessions", done, len(heads))
        value = log.backend.labels(head.session).get(label, "") if label else ""
        try:
            for _, at, usage in charges(own_records(History(log, head), calls=False)):
                if at >= since:
                    key = value if label else _KEYS[by](head.session, at, usage)
                    rows[key] = rows.get(key, Usage()).plus(usage)
        except Damaged as damage:
            problems.append(str(damage))
    return Bill(dict(sorted(rows.items())), tuple(problems))
