"""Legal holds: a ledger in the store that names the sessions and labels which no erasure may touch.

The ledger only grows, and is under the store's own key, which is never destroyed. So it has a label's value only as a
keyed hash. The value itself is kept under a key of its own, until the hold is released.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from turnlog.audit.coverage import check_spelling
from turnlog.audit.history import check_root
from turnlog.audit.removal import eraser
from turnlog.events.content import encode
from turnlog.events.errors import Refused
from turnlog.events.labels import Labels, checked_labels, format_labels
from turnlog.messages import label
from turnlog.store import Conflict, Head, Log, Put, StoreError, locks
from turnlog.store.log import SUBAGENT_MARK, check_id, root_of

ERASED = "[erased]"  # stands for a label's value once its hold has been released
_COUNT, _ENTRIES, _BY_LABEL, _BY_SESSION = "holds/count", "holds/on/", "holds/on/labels/", "holds/on/session/"
_VALUES = "labels"
_FEW = 200  # sessions, which are asked about one by one


class Hold(msgspec.Struct, frozen=True, kw_only=True):
    """An entry of the ledger: a hold was placed, or released."""

    number: int  # from 1
    at: float
    by: str
    reason: str = ""
    session: str = ""
    labels: dict[str, str] = {}  # it covers each session that has them all, later ones too
    seq: int = 0  # the session's last event at the time
    releases: int = 0  # the number of the entry that placed the hold, if this one ends it

    @property
    def target(self) -> str:
        return self.session or format_labels(self.labels)


class Held(Refused):
    """An erasure met a legal hold."""

    def __init__(self, held: dict[str, Hold], deleted: Sequence[str] = ()) -> None:
        session, hold = next(iter(held.items()))
        reason = f" ({hold.reason})" if hold.reason else ""
        others = f", and {len(held) - 1:,} more sessions are held" if len(held) > 1 else ""
        super().__init__(
            f"session {session} is kept by the legal hold that {hold.by} placed on {hold.target}{reason}{others}"
        )
        self.held = held  # by session: a hold that keeps it
        self.deleted = deleted  # by `delete_labelled`, before it raised this


def hold(
    log: Log, session: str | None = None, *, labels: Labels | None = None, reason: str = "", by: str = "",
    ahead: bool = False, clock: Callable[[], float] = time.time,
) -> Hold:  # fmt: skip
    """Places a hold. Once this returns, no erasure touches what it covers. Each reason is a hold of its own.

    A label that no session has, and that is nearly one that some have, is refused unless it is placed `ahead` of them.
    """
    prefix, reason = _prefix(log, session, labels), label(reason, "reason").strip()
    if labels and not ahead:
        check_spelling(log, labels)
    with locks.holds(log):
        seq = log.head(session).seq if session else 0
        for same in (found for found in _in_force(_read(log, prefix)) if found.reason == reason):
            return _with_values(log, same)
        placed = Hold(
            number=count(log) + 1, at=clock(), by=eraser(log, by), reason=reason, session=session or "", seq=seq,
            labels=checked_labels(labels),
        )  # fmt: skip
        _append(log, prefix, placed)
    return placed


def release_hold(
    log: Log, session: str | None = None, *, labels: Labels | None = None, reason: str | None = None, by: str = "",
    clock: Callable[[], float] = time.time,
) -> Hold:  # fmt: skip
    """Ends a hold. Where there are several on the same session or labels, `reason` says which."""
    prefix, target = _prefix(log, session, labels), session or format_labels(labels or {})
    with locks.holds(log):
        found = [one for one in _in_force(_read(log, prefix)) if reason is None or one.reason == reason.strip()]
        if not found:
            raise Refused(f"there is no hold on {target}" + ("" if reason is None else f" for {reason!r:.260}"))
        if len(found) > 1:
            reasons = ", ".join(repr(one.reason) for one in found)
            raise Refused(f"{target} has {len(found)} holds, so give the reason of the one to release: {reasons}")
        placed = _with_values(log, found[0])
        seq = head.seq if session and (head := log.backend.head(session)) else 0
        released = replace(
            placed, number=count(log) + 1, at=clock(), by=eraser(log, by), seq=seq, releases=placed.number
        )
        _append(log, prefix, released)
    log.backend.finish_erasures()
    return released


def list_holds(
    log: Log, session: str | None = None, *, labels: Labels | None = None, history: bool = False
) -> list[Hold]:
    """Lists the holds in force: all, those that keep a session, or those on exactly these labels.

    With `history` it lists the ledger instead: each placing and release, of all or on that session or those labels.
    """
    if session and not history and not labels:
        return Guard(log).keeping(log.head(root_of(session)))
    entries = _read(log, _prefix(log, session, labels) if session or labels else _ENTRIES)
    in_force = {entry.number: _with_values(log, entry) for entry in _in_force(entries)}
    return [in_force.get(entry.number, entry) for entry in entries] if history else list(in_force.values())


class Guard:
    """Says which sessions the holds keep. Only one that comes from `erasing` stays true while it is used."""

    def __init__(self, log: Log) -> None:
        self._log, self._any = log, bool(count(log))
        self._by_label = [_with_values(log, one) for one in _in_force(_read(log, _BY_LABEL))] if self._any else []
        self._families: dict[str, dict[str, list[Hold]]] = {}

    def keeping(self, head: Head) -> list[Hold]:
        """Gives the holds on a session, and on the forks that need it. A subagent is kept with its root."""
        if not self._any:
            return []
        root = root_of(head.session)
        family = (head if root == head.session else self._log.backend.head(root) or head).family
        if family not in self._families:
            self._families[family] = self._kept_in(family)
        return self._families[family].get(root, [])

    def held(self, heads: Iterable[Head]) -> dict[str, Hold]:
        """Gives a hold for each of these sessions that is kept."""
        heads = list(heads)
        if self._any and len(heads) > _FEW:  # it is quicker to go from the holds to their families
            families = {head.family for head in self._covered()}
            heads = [head for head in heads if head.family in families or SUBAGENT_MARK in head.session]
        return {head.session: found[0] for head in heads if (found := self.keeping(head))}

    def check(self, heads: Iterable[Head]) -> None:
        if held := self.held(heads):
            raise Held(held)

    def _covered(self) -> Iterator[Head]:
        log = self._log
        yield from filter(None, (log.backend.head(one.session) for one in _in_force(_read(log, _BY_SESSION))))
        for one in self._by_label:
            yield from log.sessions(labels=one.labels)

    def _kept_in(self, family: str) -> dict[str, list[Hold]]:
        members = {head.session: head for head in self._log.backend.family(family)}
        kept: dict[str, dict[int, Hold]] = {}
        for member in members.values():
            for one in self._on(member.session):
                link: Head | None = member
                while link and one.number not in kept.setdefault(link.session, {}):
                    kept[link.session][one.number] = one
                    link = members.get(link.fork_of)
        return {session: [found[number] for number in sorted(found)] for session, found in kept.items()}

    def _on(self, session: str) -> list[Hold]:
        labels = self._log.backend.labels(session).items() if self._by_label else {}.items()
        by_label = [one for one in self._by_label if one.labels.items() <= labels]
        return on_session(self._log, session) + by_label


@contextmanager
def erasing(log: Log) -> Iterator[Guard]:
    """Keeps holds from being placed meanwhile. Every erasure checks and commits inside this."""
    with locks.holds(log):
        yield Guard(log)


def on_session(log: Log, session: str) -> list[Hold]:
    """Gives the holds in force that name this session."""
    return _in_force(_read(log, f"{_BY_SESSION}{session}/"))


def count(log: Log) -> int:
    """Gives the number of entries in the ledger."""
    return int(log.backend.get(_COUNT) or 0)


def stored_entries(log: Log, upto: int) -> list[bytes]:
    """Gives the first entries of the ledger as they are stored, each after its record's name, for a checkpoint."""
    records = sorted(log.backend.items(_ENTRIES), key=lambda record: record[0].rpartition("/")[2])
    earliest = takewhile(lambda record: record[0].rpartition("/")[2] <= f"{upto:012}", records)
    return [b"%b %b\n" % (name.encode(), value) for name, value in earliest]


def _prefix(log: Log, session: str | None, labels: Labels | None) -> str:
    if bool(session) == bool(labels):
        raise Refused("a hold is on either a session or labels")
    if session:
        return f"{_BY_SESSION}{check_root(check_id(session), 'hold')}/"
    return f"{_BY_LABEL}{log.backend.blind(encode(checked_labels(labels)).decode())}/"


def _read(log: Log, prefix: str) -> list[Hold]:
    try:
        entries = [msgspec.json.decode(value, type=Hold) for _, value in log.backend.items(prefix)]
    except msgspec.DecodeError:
        raise StoreError(f"the ledger of holds in {log.backend.location} is damaged") from None
    return sorted(entries, key=lambda entry: entry.number)


def _in_force(entries: Sequence[Hold]) -> list[Hold]:
    released = {entry.releases for entry in entries}
    return [entry for entry in entries if not entry.releases and entry.number not in released]


def _append(log: Log, prefix: str, entry: Hold) -> None:
    before = entry.number - 1
    puts = [
        Put(_COUNT, b"%d" % entry.number, b"%d" % before if before else None),
        Put(f"{prefix}{entry.number:012}", encode(replace(entry, labels=dict.fromkeys(entry.labels, ERASED)))),
    ]
    if entry.labels:
        values, owner = encode(entry.labels), _owner(entry.releases or entry.number)
        puts.append(Put(_VALUES, None, values, owner) if entry.releases else Put(_VALUES, values, None, owner))
    if not log.backend.update(puts):
        raise Conflict("the holds changed meanwhile, so this change was not made: try again")


def _with_values(log: Log, entry: Hold) -> Hold:
    if not entry.labels:
        return entry
    if (values := log.backend.get(_VALUES, _owner(entry.number))) is None:
        raise Conflict(f"the labels of hold {entry.number} are missing: try again, in case it was just being released")
    return replace(entry, labels=msgspec.json.decode(values))


def _owner(number: int) -> str:
    """The store gives each owner of records a key. No session's id has a slash."""
    return f"/hold/{number}"
