"""Packs hot runs on a thread of its own, so that no step waits for compression.

Packing changes nothing that a reader sees, so any process may do it, and one that fails is only left for later.
"""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from turnlog.store import runs
from turnlog.store.backend import Append, Row
from turnlog.store.errors import StoreError
from turnlog.store.keys import Cipher
from turnlog.store.runs import Run
from turnlog.store.tables import Tables

HOT_BYTES = 256 << 10  # a running session is packed when it has this much, and so are all that rest when they do
REST_S = 1.0  # less than that waits this long
_CLOSING_BYTES = 16 << 10  # less than this is not worth a commit on the way out, and is left to the next process
_CLOSING_S = 2.0
_SMALL_RUN_BYTES = 12 << 10  # a packed run below this is packed again with what follows it
_READ_RECORDS = 2048
_COMMIT_BYTES, _COMMIT_SESSIONS = 1 << 20, 64  # writers wait for each commit


class _Packed(NamedTuple):
    session: str
    key: int
    first_hot: int
    runs: list[Run]


class Packer:
    def __init__(
        self, transact: Callable[[Callable[[Tables], Any], bool], Any], cipher: Callable[[Tables, str, int], Cipher]
    ) -> None:
        self._transact, self._cipher = transact, cipher
        self._running: dict[str, int] = {}  # hot bytes, by session
        self._due: set[str] = set()
        self._due_bytes = self._taken_bytes = 0
        self._closed = False
        self._stop_at = float("inf")
        self.paused = threading.Lock()  # hold it to keep the thread away from the database
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def note(self, appends: Sequence[Append]) -> None:
        """Count what a commit has added."""
        with self._changed:
            was_idle = not self._due
            for append in appends:
                session = append.head.session
                size = self._running.pop(session, 0)
                size += sum(len(row.envelope) + len(row.content or b"") for row in append.rows)
                if size < HOT_BYTES and append.head.status == "running":
                    self._running[session] = size
                elif size:
                    self._due.add(session)
                    self._due_bytes += size
            if self._due and (was_idle or self._due_bytes >= HOT_BYTES):
                self._changed.notify()
                if not (self._thread or self._closed):
                    self._thread = threading.Thread(target=self._work, name="turnlog-packer", daemon=True)
                    self._thread.start()

    def close(self) -> bool:
        """Packs what is due, for two seconds at most. Returns whether it has packed much, and has ended."""
        with self._changed:
            self._closed, self._stop_at = True, time.monotonic() + _CLOSING_S
            self._changed.notify()
        if self._thread:
            self._thread.join(5 * _CLOSING_S)
        return self._taken_bytes >= HOT_BYTES and not (self._thread and self._thread.is_alive())

    def _work(self) -> None:
        leftovers = True  # of processes that ended before they had packed
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._due or self._closed)
                self._changed.wait_for(lambda: self._due_bytes >= HOT_BYTES or self._closed, REST_S)
                if self._closed and self._due_bytes < _CLOSING_BYTES:
                    return
                self._taken_bytes += self._due_bytes
                due, self._due, self._due_bytes = self._due, set(), 0
            with self.paused, suppress(StoreError):
                if leftovers:  # a session that runs here is packed when it is due, in one piece
                    due.update(id for id in self._hot_sessions() if id not in self._running)
                self.pack(due)
                leftovers = False

    def pack(self, sessions: Iterable[str] | None = None) -> None:
        """Pack these sessions' hot runs now, or every session's."""
        names = self._hot_sessions() if sessions is None else sessions
        waiting, ready, size = sorted(names, reverse=True), list[_Packed](), 0
        while waiting and time.monotonic() < self._stop_at:
            more = False
            if packed := self._prepare(waiting.pop()):
                ready.append(packed)
                size += sum(len(run.data) for run in packed.runs)
                if more := packed.runs[-1].last >= packed.first_hot + _READ_RECORDS:
                    waiting.append(packed.session)
            if more or size >= _COMMIT_BYTES or len(ready) >= _COMMIT_SESSIONS:
                self._transact(partial(_swap, ready), True)
                ready, size = [], 0
        if ready:
            self._transact(partial(_swap, ready), True)

    def _hot_sessions(self) -> list[str]:
        found: list[str] = self._transact(lambda tables: tables.hot_sessions(), False)
        return found

    def _prepare(self, session: str) -> _Packed | None:
        def read(tables: Tables) -> tuple[int, int, list[Run], Cipher] | None:
            first = tables.first_hot(session)
            key, found = tables.runs(session, max(first - 1, 1), first + _READ_RECORDS) if first else (0, [])
            return (key, first, found, self._cipher(tables, session, key)) if found else None

        try:
            if not (read_now := self._transact(read, False)):
                return None
            key, first, found, cipher = read_now
            if found[0].last < first and len(found[0].data) >= _SMALL_RUN_BYTES:
                del found[0]
            rows: list[Row] = [row for run in found for row in runs.rows_of(cipher, run)]
        except (ValueError, StoreError):  # damage is left as it is, for `verify` to find
            return None
        return _Packed(session, key, first, list(runs.seal(cipher, rows, packed=True))) if rows else None


def _swap(ready: Sequence[_Packed], tables: Tables) -> None:
    for session, key, first_hot, packed in ready:
        # An erasure or another packer may have come first.
        if tables.lock(session, appends=False) == key and tables.first_hot(session) == first_hot:
            tables.delete_runs(session, packed[0].first, packed[-1].last)
            for run in packed:
                tables.put_run(session, run)
