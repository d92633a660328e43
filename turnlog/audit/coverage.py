"""Says which sessions a hold or a budget on labels covers, and refuses a label that looks misspelt."""

from collections import defaultdict
from collections.abc import Mapping

from turnlog.events.errors import Refused
from turnlog.events.labels import near_miss
from turnlog.store import Log

Wanted = Mapping[str, str | None]  # a value of None stands for every value of that label
RECENT_SESSIONS = 2000  # of each status, in which a near miss is looked for


class MisspeltLabel(Refused):
    """No session has a label, and some have one that is nearly the same."""


def count_covered(log: Log, wanted: Wanted) -> int:
    """Counts the sessions that have all these labels, without subagents."""
    heads = log.roots({name: value for name, value in wanted.items() if value is not None})
    names = {name for name, value in wanted.items() if value is None}
    return sum(1 for head in heads if not names or names <= log.backend.labels(head.session).keys())


def check_spelling(log: Log, wanted: Wanted) -> None:
    """Raises `MisspeltLabel`. A label that is like no other passes, since it may be a new tenant's."""
    unused = {name: value for name, value in wanted.items() if value is None or not log.backend.labelled(name, value)}
    known: defaultdict[str, set[str]] = defaultdict(set)
    for status in ("idle", "running", "parked") if unused else ():
        for head in log.backend.roots(status, None, RECENT_SESSIONS):
            for name, value in log.backend.labels(head.session).items():
                known[name].add(value)
    for name, given in unused.items():
        if name in known:
            meant = given and (close := near_miss(given, known[name])) and f"{name}={close}"
        else:
            meant = near_miss(name, known)
        if meant:
            raise MisspeltLabel(
                f"no session has the label {name}{f'={given}' if given else ''}; did you mean {meant}? "
                'If it is for sessions to come, give --ahead (in Python or JSON, "ahead")'
            )
