"""The `Backend` interface, on PostgreSQL."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from turnlog.store.backend import Append, Backend, Change, Head, Progress, Removal, refuse_deleted
from turnlog.store.errors import StoreError, Unreachable
from turnlog.store.keys import MasterKey
from turnlog.store.log import root_of
from turnlog.store.postgres import upkeep
from turnlog.store.postgres.address import Address
from turnlog.store.postgres.connections import Connection, Connections, rows
from turnlog.store.postgres.leases import Leases
from turnlog.store.postgres.restores import hold_if_restored
from turnlog.store.postgres.schema import open_schema
from turnlog.store.postgres.tables import Fence, PostgresTables, head_from
from turnlog.store.postgres.tables import Mode as AppendMode
from turnlog.store.sealed import MESSAGE, Mode, SealedBackend
from turnlog.store.tables import Tables

T = TypeVar("T")
_PAGE_HEADS = 1000
_BEYOND_IDS = "\x7f"
_KEYS_CACHED = 4096
_PLACE_AT_ONCE = 4096
_CHANGES = "SELECT position, session, first, last FROM feed JOIN sessions USING (number) WHERE position >= %s"


class PostgresBackend(SealedBackend):
    def __init__(self, url: str, master: MasterKey, *, create: bool = True, progress: Progress | None = None) -> None:
        super().__init__(master)
        address = Address.of(url)
        self.location = address.location
        self.credentials = (*self.credentials, *address.credentials)
        self.credential_variables = (*self.credential_variables, *address.credential_variables)
        self.connections = Connections(address)
        self.leases = Leases(self.connections)
        self._query = self.connections.query
        self._keys: dict[str, int] = {}  # each session's, when last seen. The server checks it with each write

        def migrate(connection: Connection) -> None:
            from turnlog.store.postgres.migration import migrate

            migrate(self._tables(connection), master, self.location, progress)

        try:
            with self.connections.translated_errors("open"), self.connections.connect() as connection:
                self.id = open_schema(connection, self.location, master, create, migrate)
                hold_if_restored(connection)
                with suppress(StoreError):  # the keys stay on record, and an erasure that needs them gone says so
                    if connection.execute("SELECT FROM owed LIMIT 1").rowcount:
                        upkeep.destroy_keys(self.connections, wait=False)
        except BaseException:
            self.connections.close()
            raise

    def _tables(self, connection: Connection, mode: AppendMode = "append") -> PostgresTables:
        return PostgresTables(connection, self.master, self.connections.id, self._fence, mode)

    def transact(self, work: Callable[[PostgresTables], T], mode: Mode = "read") -> T:
        if mode == "read":
            return self.connections.retrying(lambda connection, _: work(self._tables(connection)), "read")
        how: AppendMode = "erase" if mode == "erase" else "append"
        return self.connections.transact(lambda connection: work(self._tables(connection, how)), "write")

    def heads(self, prefix: str = "") -> Iterator[Head]:
        start, where = prefix, "session >= %s AND session < %s ORDER BY session LIMIT %s"
        while page := self._heads(where, start, prefix + _BEYOND_IDS, _PAGE_HEADS):
            yield from page
            start = page[-1].session + " "

    def roots(self, status: str, before: tuple[float, str] | None, limit: int) -> list[Head]:
        since, session = before or (float("inf"), "")
        where = """
            status = %s AND status <> 'deleted' AND strpos(session, '~') = 0 AND (since, session) < (%s, %s)
            ORDER BY since DESC, session DESC LIMIT %s
        """
        return self._heads(where, status, float(since), session, limit)

    def family(self, name: str) -> list[Head]:
        forks = self._heads("family = %s AND family <> session", name)
        return sorted([*self._heads("session = %s AND family = session", name), *forks], key=lambda head: head.session)

    def due(self, now: float, after: tuple[float, str] | None = None, limit: int = 1000) -> list[Head]:
        time, session = after or (0.0, "")
        where = "wake_at > 0 AND wake_at <= %s AND (wake_at, session) > (%s, %s) ORDER BY wake_at, session LIMIT %s"
        return self._heads(where, float(now), float(time), session, limit)

    def _heads(self, where: str, *values: object) -> list[Head]:
        return [head_from(*row) for row in self._query(f"SELECT session, head FROM heads WHERE {where}", values)]

    def changes(self, position: int, limit: int) -> list[Change]:
        while True:
            more = self._place_changes()
            found = self._query(f"{_CHANGES} ORDER BY position LIMIT %s", [position, limit])
            if len(found) == limit or not more:
                return [Change(*row) for row in found]

    def last_change(self) -> Change | None:
        while self._place_changes():
            pass
        return next((Change(*row) for row in self._query(f"{_CHANGES} ORDER BY position DESC LIMIT 1", [0])), None)

    def _place_changes(self) -> bool:
        """True if there may be more."""
        return bool(self._query("SELECT place_changes(%s)", [_PLACE_AT_ONCE], action="write")[0][0] == _PLACE_AT_ONCE)

    def counters(self, prefix: str) -> dict[str, int]:
        sql = "SELECT name, total FROM counters WHERE name >= %s AND name < %s ORDER BY name"
        return dict(self._query(sql, [prefix, prefix + "\U0010ffff"]))

    def append(self, appends: Sequence[Append]) -> list[bool]:
        def attempt(connection: Connection, again: bool) -> list[bool]:
            tables = self._tables(connection, "again" if again else "append")
            stored, tried = [False] * len(appends), [0] * len(appends)
            # A refusal may only mean that an erasure has changed the key since it was cached.
            for fresh in (False, True):
                rest = {at: append.head.session for at, append in enumerate(appends) if not stored[at]}
                keys = self._keys_of(tables, set(rest.values()), fresh=fresh)
                ready = {at: keys[session] for at, session in rest.items() if keys[session] not in (0, tried[at])}
                writes = [self.seal(tables, appends[at], key) for at, key in ready.items()]
                for (at, key), done in zip(ready.items(), tables.write_all(writes), strict=True):
                    stored[at], tried[at] = done, key
            return stored

        try:
            stored = self.connections.retrying(attempt, "write")
        except StoreError as error:  # what these sessions have running cannot be recorded, nor be sure to stop
            if isinstance(error, Unreachable) or len(appends) == 1:  # otherwise the log tries them apart
                for append in appends:
                    self.leases.forfeit(root_of(append.head.session))
            raise
        for append, done in zip(appends, stored, strict=True):
            if done and (tenure := self.leases.held.get(root_of(append.head.session))):
                tenure.unsettled.discard(append.head.session)
        self.packer.note(appends)
        return stored

    def _keys_of(self, tables: PostgresTables, sessions: set[str], *, fresh: bool) -> dict[str, int]:
        """0 for a deleted session that has none."""
        known = {} if fresh else {id: key for id in sessions if (key := self._keys.get(id)) in self._ciphers and key}
        if len(self._keys) >= _KEYS_CACHED:
            self._keys.clear()
        for session, key, wrapped in tables.keys(list(sessions - known.keys())) if sessions - known.keys() else ():
            known[session] = self._keys[session] = key or 0
            if key and wrapped:
                self.cipher(tables, session, key, wrapped)
        return known

    def _remove(self, tables: Tables, removal: Removal) -> bool:
        assert isinstance(tables, PostgresTables)
        return self.leases.pin(tables.connection, _locks_of(removal.head)) and super()._remove(tables, removal)

    def _fence(self, append: Append) -> Fence:
        """A fork is made under its family's lock, and anything else under its root's."""
        root, family = _locks_of(append.head)
        for name in (root, family) if append.after is None else (root,):
            if tenure := self.leases.held.get(name):
                return name, tenure.epoch
        return root, None

    def finish_erasures(self) -> None:
        upkeep.destroy_keys(self.connections)

    def rekey(self, new: MasterKey) -> None:
        upkeep.rekey(self.connections, self.master, new)
        self.master = new
        self.finish_erasures()

    def compact(self) -> int:
        self.packer.pack()
        return upkeep.compact(self.connections)

    def back_up(self, target: Path, amend: Callable[[Backend], None] = lambda _: None) -> None:
        from turnlog.store.postgres.copying import back_up

        self.last_change()  # so that the copy's cursors are this store's
        back_up(self.transact, self.master, target, amend)

    def post(self, session: str, message: bytes) -> None:
        token = os.urandom(16)

        def attempt(connection: Connection, _: bool) -> None:
            tables, fresh = self._tables(connection), False
            while True:
                if key := self._keys_of(tables, {session}, fresh=fresh)[session]:
                    sealed = self.cipher(tables, session, key).seal(message, MESSAGE)
                    if rows(connection, "SELECT post(%s, %s, %s, %s)", [session, key, sealed, token])[0][0]:
                        return
                refuse_deleted(tables.head(session))
                fresh = True

        self.connections.retrying(attempt, "write")

    def sessions_with_inbox(self) -> list[str]:
        return [session for (session,) in self._query("SELECT DISTINCT session FROM messages ORDER BY session")]

    def acquire(self, root: str) -> bool:
        return self.leases.acquire(root)

    def release(self, root: str) -> None:
        self.leases.release(root)

    def last_writer_may_live(self, head: Head) -> bool:
        tenure = self.leases.held.get(root_of(head.session))
        return tenure is None or head.session in tenure.unsettled

    def close(self) -> None:
        self.packer.close()
        self.leases.close()
        self.connections.close()


def _locks_of(head: Head) -> tuple[str, str]:
    return root_of(head.session), f"family/{head.family}"
