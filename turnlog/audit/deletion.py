"""Deleting whole sessions. Each leaves a tombstone: its id, its head, and who deleted it when."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain

import msgspec

from turnlog.audit.history import check_root
from turnlog.audit.holds import Guard, Held, erasing
from turnlog.audit.progress import Progress, silent
from turnlog.audit.removal import blobs_of, drop_scratch, eraser
from turnlog.events.errors import Refused
from turnlog.events.labels import Labels
from turnlog.store import Conflict, Head, Log, SessionBusy, locks
from turnlog.store.backend import Removal
from turnlog.store.log import SUBAGENT_MARK, check_id, root_of
from turnlog.store.reader import Reader

_NAMED_AT_ONCE = 1000  # each holds two locks
_OLD_AT_ONCE = 32  # other writers wait for each group


class Deleted(msgspec.Struct, frozen=True):
    session: str
    subagents: int
    kept_upto: int = 0  # its events up to this one stay, content and all, until the forks that need them are deleted
    kept_for: tuple[str, ...] = ()


def delete(
    log: Log,
    sessions: str | Iterable[str],
    by: str = "",
    *,
    wait_s: float = locks.WAIT_S,
    clock: Callable[[], float] = time.time,
    progress: Progress = silent,
) -> list[Deleted]:
    """Delete sessions with their subagents, and destroy their keys. Repeating it finishes one that was cut short.

    If a legal hold keeps any of them, it raises `Held` and deletes none.
    """
    ids = dict.fromkeys([sessions] if isinstance(sessions, str) else sessions)
    heads = [log.backend.head(check_root(check_id(id), "delete")) or log.head(id) for id in ids]
    Guard(log).check(head for head in heads if not head.deleted_by)

    def own(group: Sequence[Head], held: ExitStack) -> list[str]:
        roots = [head.session for head in group]
        held.enter_context(locks.sessions(log, roots, wait_s))
        return roots

    return _delete(log, heads, _NAMED_AT_ONCE, own, eraser(log, by), wait_s, clock(), progress)


def delete_labelled(
    log: Log, labels: Labels, by: str = "", *, wait_s: float = locks.WAIT_S, clock: Callable[[], float] = time.time,
    progress: Progress = silent,
) -> list[Deleted]:  # fmt: skip
    """Delete every session that has all of `labels`, and any fork that is made of one meanwhile.

    Where legal holds keep some of them, it deletes the others and then raises `Held`.
    """
    if not labels:
        raise Refused("give at least one label, since every session has all of none")
    deleted: list[Deleted] = []
    while True:
        roots = list(log.roots(labels))
        held = Guard(log).held(roots)
        free = [head.session for head in roots if head.session not in held]
        deleted += delete(log, free, by, wait_s=wait_s, clock=clock, progress=progress)
        if not free:
            break
    if held:
        raise Held(held, tuple(one.session for one in deleted))
    return deleted


def delete_older(
    log: Log, age_s: float, by: str = "", *, labels: Labels | None = None, clock: Callable[[], float] = time.time,
    progress: Progress = silent,
) -> list[Deleted]:  # fmt: skip
    """Delete the sessions that `older_than` lists, but for any that wakes up meanwhile."""

    def own(group: Sequence[Head], held: ExitStack) -> Iterator[str]:
        for head in group:
            try:
                held.enter_context(log.owning(head.session))
            except SessionBusy:
                continue
            if log.backend.head(head.session) == head and not log.backend.inbox(head.session):
                yield head.session

    heads = older_than(log, age_s, labels=labels, clock=clock)
    return _delete(log, heads, _OLD_AT_ONCE, own, eraser(log, by), locks.WAIT_S, clock(), progress)


def older_than(
    log: Log, age_s: float, *, labels: Labels | None = None, clock: Callable[[], float] = time.time
) -> list[Head]:
    """Lists the sessions with no event for `age_s`, no open turn, no timer, no input waiting and no legal hold."""
    before, waiting = clock() - age_s, set(log.backend.sessions_with_inbox())
    roots = (head for head in log.roots(labels) if head.session not in waiting)
    old = [head for head in roots if head.updated_at < before and head.status == "idle" and not head.wake_at]
    held = Guard(log).held(old)
    return [head for head in old if head.session not in held]


def _delete(
    log: Log,
    heads: Sequence[Head],
    at_once: int,
    own: Callable[[Sequence[Head], ExitStack], Iterable[str]],
    by: str,
    wait_s: float,
    now: float,
    progress: Progress,
) -> list[Deleted]:
    deleted: list[Deleted] = []
    try:
        for start in range(0, len(heads), at_once):
            progress("deleting", start, len(heads))
            group = heads[start : start + at_once]
            families = {head.family for head in group}
            with locks.families(log, families, wait_s), ExitStack() as held:
                roots = list(own(group, held))
                with erasing(log) as guard:
                    guard.check(head for head in map(log.backend.head, roots) if head and not head.deleted_by)
                    deleted += _remove(log, roots, families, by, now)
    finally:
        log.backend.finish_erasures()  # even if nothing was left to delete: an earlier try may have got no further
    return deleted


def _remove(log: Log, roots: list[str], families: set[str], by: str, now: float) -> list[Deleted]:
    doomed = set(roots)
    gone: list[Head] = []
    needs: dict[str, dict[str, int]] = defaultdict(dict)  # by session: the forks that read it, and how far
    subagents = dict.fromkeys(roots, 0)
    members = (head for family in families for head in log.backend.family(family))
    trees = (head for root in roots for head in log.backend.heads(root + SUBAGENT_MARK))
    for head in {head.session: head for head in chain(members, trees)}.values():
        root = root_of(head.session)
        if root in doomed:
            gone.append(head)
            subagents[root] += root != head.session
        elif head.deleted_by:  # it may have been kept for a fork that goes now
            gone.append(head)
        else:
            for holder, _, last in Reader(log.backend, head).spans:
                needs[holder][head.session] = last
    removals = []
    for head in gone:
        upto = max(needs[head.session].values(), default=0)
        beyond = max(upto, head.fork_seq) + 1
        drop_scratch(log, head.session)
        if not head.deleted_by or log.backend.envelopes(head.session, beyond, beyond):
            kept = blobs_of(log, head.session, range(head.fork_seq + 1, upto + 1))
            tombstone = head if head.deleted_by else _tombstone(head, by, now)
            removals.append(Removal(head=tombstone, upto=upto, blobs_kept=kept))
    if removals and not log.backend.erase(removals):
        raise Conflict("a session was written to while it was being deleted, so none was: try again")
    return [Deleted(root, subagents[root], max(needs[root].values(), default=0), tuple(needs[root])) for root in roots]


def _tombstone(head: Head, by: str, now: float) -> Head:
    return Head(
        session=head.session,
        seq=head.seq,
        hash=head.hash,
        family=head.family,
        created_at=head.created_at,
        updated_at=now,
        fork_of=head.fork_of,
        fork_seq=head.fork_seq,
        deleted_by=by,
    )
