"""Taking turns: for work that needs sessions, a family of forks or the whole store to keep still."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from turnlog.store.errors import SessionBusy, StoreError
from turnlog.store.log import Log, root_of

WAIT_S = 10.0
_HOLDS_WAIT_S = 120.0
_POLL_S = 0.005


@contextmanager
def sessions(log: Log, ids: Iterable[str], wait_s: float = WAIT_S) -> Iterator[None]:
    """Own these sessions and their subagents, giving whoever runs them `wait_s` to finish."""

    def busy(root: str) -> SessionBusy:
        head = log.backend.head(root)
        owner = head.writer if head and head.writer else "another process"
        return SessionBusy(root, f"{owner}, and was still running after {wait_s:g} s: interrupt it, or try again")

    with _locks(log, map(root_of, ids), wait_s) as refused:
        if refused:
            raise busy(refused)
        yield


@contextmanager
def families(log: Log, names: Iterable[str], wait_s: float = WAIT_S) -> Iterator[None]:
    """Nobody else forks, imports or erases in these families meanwhile. Their sessions carry on."""
    with _locks(log, (f"family/{name}" for name in names), wait_s) as refused:
        if refused:
            name = refused.removeprefix("family/")
            raise StoreError(f"session {name} or a fork of it is being erased, forked or imported: try again")
        yield


@contextmanager
def holds(log: Log) -> Iterator[None]:
    """Nobody else commits an erasure, or places or releases a legal hold, meanwhile. Take it after any other lock."""
    with _locks(log, ["holds/"], _HOLDS_WAIT_S) as refused:
        if refused:
            raise StoreError(f"another erasure has been committing for over {_HOLDS_WAIT_S:g} s: try again")
        yield


@contextmanager
def _locks(log: Log, names: Iterable[str], wait_s: float) -> Iterator[str | None]:
    """Yields the name that could not be had, if any. One order for everyone rules out deadlock."""
    deadline = time.monotonic() + wait_s
    with ExitStack() as held:
        for name in sorted(set(names)):
            while not log.backend.acquire(name):
                if time.monotonic() >= deadline:
                    yield name
                    return
                time.sleep(_POLL_S)
            held.callback(log.backend.release, name)
        yield None
