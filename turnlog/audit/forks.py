"""Forks: a new session whose log begins with another's, up to any event. Nothing is copied and nothing is run."""

import os
import time
from collections.abc import Callable

from msgspec.structs import replace

from turnlog.actors.secrets import Secrets
from turnlog.audit.history import History, check_root
from turnlog.events import types as ev
from turnlog.events.content import Content
from turnlog.events.errors import Refused
from turnlog.events.machine import Machine
from turnlog.store import Batch, Conflict, Damaged, Log, locks
from turnlog.store.log import check_id


def fork(log: Log, session: str, at: int | None, new_id: str, *, clock: Callable[[], float] = time.time) -> str:
    """Branch `session` after event `at`, or at its end. It may be running. A turn that was open ends as "forked"."""
    check_root(check_id(new_id), "create")
    with locks.families(log, [log.head(check_root(session, "fork")).family]):
        history = History(log, session)
        at = history.check_seq(at)
        state, parent_hash = history.state(at), history.reader.hash_at(at)
        if parent_hash is None:
            raise Damaged(session, at, "it is missing")
        first = ev.SessionForked(
            session=new_id, nonce=new_nonce(), parent=session, parent_seq=at, parent_hash=parent_hash, at=clock()
        )
        machine = Machine(state, parent_hash, clock, Secrets(log.backend).sealer(new_id))
        entries = [entry for event in (first, *_later_erasures(history, at)) if (entry := machine.offer(event))]
        records = [entry.record for entry in (*entries, *machine.settle())]
        try:
            log.append(Batch(history.head, records, machine.state, fork=first))
        except Conflict:
            raise Refused(f"the id {new_id} is taken") from None
    return new_id


def new_nonce() -> str:
    return os.urandom(8).hex()


def _later_erasures(history: History, at: int) -> list[ev.ContentErased]:
    """Erasures after the fork's start are not in its log, so it repeats what they did to the part that it inherits."""
    repeated = []
    for erasure in history.erasures_after(at):
        if erased := tuple(seq for seq in erasure.erased if seq <= at):
            items = tuple(item for item in erasure.replacements if item.seq <= at)
            loaded = history.load(replace(erasure, replacements=items)).replacements
            copies = tuple(replace(item, content=Content.encoded(item.content.data)) for item in loaded)
            repeated.append(ev.ContentErased(by=erasure.by, erased=erased, replacements=copies))
    return repeated
