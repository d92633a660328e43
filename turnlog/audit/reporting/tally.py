"""Counts a session's records as they change, for the figures beside its conversation."""

from collections import Counter
from collections.abc import Iterable

from turnlog.views import Call, Record, Request, Turn


class Tally:
    def __init__(self) -> None:
        self._session = ""
        self._totals = Counter[str]()
        self._counted: dict[Record, list[str]] = {}  # what each record that can still change counts as

    def take(self, session: str, records: Iterable[Record]) -> dict[str, int]:
        """Returns the totals that have changed. A fork starts from nothing: what it inherits is its parent's."""
        before = self._totals.copy()
        if session != self._session:
            self._session, self._totals, self._counted = session, Counter(), {}
        for record in records:
            if record.session == session:
                self._totals.subtract(self._counted.pop(record, ()))
                self._totals.update(names := _counts_as(record))
                if not record.final:
                    self._counted[record] = names
        return {name: self._totals[name] for name in {**before, **self._totals} if self._totals[name] != before[name]}


def _counts_as(record: Record) -> list[str]:
    match record:
        case Turn():
            return ["turns"]
        case Request():
            return ["requests", "discarded"] if record.discarded else ["requests"]
        case Call():
            return ["calls", record.outcome] if record.outcome in ("denied", "unknown") else ["calls"]
    return []
