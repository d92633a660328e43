"""The `Backend` interface, on PostgreSQL."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from turnlog.store.backend import Append, Backend, Head, Removal, Row
from turnlog.store.errors import StoreError, UnknownSession
from turnlog.store.log import root_of
from turnlog.store.postgres.address import Address
from turnlog.store.postgres.connections import Connection, Connections
from turnlog.store.postgres.leases import Leases
from turnlog.store.postgres.schema import open_schema
from turnlog.store.postgres.tables import Fence, Mode, head_from, remove, write

_PAGE_HEADS = 1000
_BEYOND_IDS = "\x7f"
_NUMBER = "(SELECT number FROM heads WHERE session = %s)"


class _MovedOn(Exception):
    """Aborts a transaction."""


class PostgresBackend(Backend):
    def __init__(self, url: str, *, create: bool = True) -> None:
        address = Address.of(url)
        self.location = address.location
        self.credentials, self.credential_variables = address.credentials, address.credential_variables
        self.connections = Connections(address)
        self.leases = Leases(self.connections)
        self._query = self.connections.query
        try:
            with self.connections.translated_errors("open"), self.connections.connect() as connection:
                self.id = open_schema(connection, self.location, create=create)
        except BaseException:
            self.connections.close()
            raise

    def head(self, session: str) -> Head | None:
        return next(iter(self._heads("session = %s", session)), None)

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

    def _heads(self, where: str, *values: object) -> list[Head]:
        return [head_from(*row) for row in self._query(f"SELECT session, head FROM heads WHERE {where}", values)]

    def envelopes(self, session: str, first: int, last: int) -> list[bytes]:
        sql = f"SELECT envelope FROM records WHERE number = {_NUMBER} AND seq BETWEEN %s AND %s ORDER BY seq"
        return [envelope for (envelope,) in self._query(sql, [session, first, last])]

    def rows(self, session: str, seqs: Sequence[int]) -> list[Row]:
        sql = f"SELECT seq, envelope, content FROM records WHERE number = {_NUMBER} AND seq = ANY (%b::integer[])"
        return [Row(*row) for row in self._query(sql + " ORDER BY seq", [session, list(seqs)])]

    def blob(self, family: str, digest: bytes) -> bytes | None:
        return self._value("SELECT data FROM blobs WHERE family = %s AND digest = %s LIMIT 1", family, digest)

    def snapshot(self, session: str) -> bytes | None:
        return self._value(f"SELECT data FROM snapshots WHERE number = {_NUMBER}", session)

    def _value(self, sql: str, *values: object) -> bytes | None:
        return next((value for (value,) in self._query(sql, values)), None)

    def drop_snapshots(self) -> None:
        self._query("DELETE FROM snapshots", action="write")

    def append(self, appends: Sequence[Append]) -> list[bool]:
        def attempt(connection: Connection, again: bool) -> list[bool]:
            return self._write(connection, "again" if again else "append", appends)

        try:
            stored = self.connections.retrying(attempt, "write")
        except StoreError:  # what these sessions have running cannot be recorded, nor be sure to stop
            for append in appends:
                self.leases.forfeit(root_of(append.head.session))
            raise
        for append, done in zip(appends, stored, strict=True):
            if done and (tenure := self.leases.held.get(root_of(append.head.session))):
                tenure.unsettled.discard(append.head.session)
        return stored

    def insert(self, appends: Iterable[Append]) -> bool:
        return self._all_or_none("insert", (), appends)

    def erase(self, removals: Sequence[Removal], appends: Sequence[Append] = ()) -> bool:
        return self._all_or_none("erase", removals, appends)

    def _all_or_none(self, mode: Mode, removals: Sequence[Removal], appends: Iterable[Append]) -> bool:
        def change(connection: Connection) -> None:
            names = {name for removal in removals for name in _locks_of(removal.head)}
            if not (
                self.leases.pin(connection, names)
                and all(remove(connection, removal) for removal in removals)
                and all(self._write(connection, mode, [append])[0] for append in appends)
            ):
                raise _MovedOn

        try:
            self.connections.transact(change, "write")
        except _MovedOn:
            return False
        return True

    def _write(self, connection: Connection, mode: Mode, appends: Sequence[Append]) -> list[bool]:
        fences = [self._fence(append) for append in appends]
        return write(connection, mode, self.connections.id, appends, fences) if appends else []

    def _fence(self, append: Append) -> Fence:
        """A fork is made under its family's lock, and anything else under its root's."""
        root, family = _locks_of(append.head)
        for name in (root, family) if append.after is None else (root,):
            if tenure := self.leases.held.get(name):
                return name, tenure.epoch
        return root, None

    def scrub(self) -> None:
        from turnlog.store.postgres.scrubbing import scrub

        scrub(self.connections)

    def back_up(self, target: Path) -> None:
        from turnlog.store.postgres.copying import back_up

        back_up(self.connections, target)

    def post(self, session: str, message: bytes) -> None:
        [(tombstone,)] = self._query("SELECT post(%s, %s, %s)", [session, message, os.urandom(16)], action="write")
        if tombstone:
            raise UnknownSession(f"session {session} was deleted by {head_from(session, tombstone).deleted_by}")

    def inbox(self, session: str) -> list[tuple[int, bytes]]:
        """A smaller number can appear after a greater one, but only if the two were posted at the same time."""
        return self._query("SELECT number, message FROM inbox WHERE session = %s ORDER BY number", [session])

    def sessions_with_inbox(self) -> list[str]:
        return [session for (session,) in self._query("SELECT DISTINCT session FROM inbox ORDER BY session")]

    def acquire(self, root: str) -> bool:
        return self.leases.acquire(root)

    def release(self, root: str) -> None:
        self.leases.release(root)

    def last_writer_may_live(self, head: Head) -> bool:
        tenure = self.leases.held.get(root_of(head.session))
        return tenure is None or head.session in tenure.unsettled

    def close(self) -> None:
        self.leases.close()
        self.connections.close()


def _locks_of(head: Head) -> tuple[str, str]:
    return root_of(head.session), f"family/{head.family}"
