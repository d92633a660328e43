"""Connections to the database, and waiting out its restarts."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from turnlog.store.errors import StoreError, Unreachable
from turnlog.store.postgres.address import Address

T = TypeVar("T")
Connection = psycopg.Connection[Any]
CONNECTIONS_MAX = 8
OUTAGE_S = 30.0  # a call waits this long for a server that cannot be reached
BUSY_S = 600.0  # and this long for a free connection
_POLL_S = 0.5
_SERVER_VERSION_MIN = 14_00_00  # for idle_session_timeout
_DEFAULTS = {"keepalives_idle": 5, "keepalives_interval": 1, "keepalives_count": 5, "tcp_user_timeout": 10_000}
# Whatever the server's or the role's defaults are. Every query here goes by a key, so no plan is worth making twice.
_SETTINGS = """
    SET search_path = turnlog;
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0;
    SET lock_timeout = 0;
    SET idle_in_transaction_session_timeout = '60s';
    SET enable_seqscan = off;
    SET jit = off;
    SET plan_cache_mode = force_generic_plan;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply'
"""


class Connections:
    def __init__(self, address: Address) -> None:
        self.location = address.location
        self.id = int.from_bytes(os.urandom(8)) >> 1  # of this client, among all of the database's
        fixed = {"application_name": application_name(self.id), "client_encoding": "UTF8"}
        self._parameters: dict[str, Any] = _DEFAULTS | address.parameters | fixed
        if "PGCONNECT_TIMEOUT" not in os.environ:
            self._parameters.setdefault("connect_timeout", 5)
        self._unreachable: psycopg.Error | None = None  # how the last try to connect failed
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            connection_class=cast(Any, self),  # all that it asks of one is `connect`
            min_size=0,
            max_size=CONNECTIONS_MAX,
            open=True,
            name="turnlog",
            reconnect_timeout=_POLL_S,  # its own waits double, and would outlast a restart
            num_workers=1,
        )

    def connect(self, *_: object, **__: object) -> Connection:
        """A new one, for the pool or for the caller to keep."""
        try:
            connection = psycopg.connect(autocommit=True, prepare_threshold=1, **self._parameters)
        except psycopg.Error as error:
            self._unreachable = error
            raise
        self._unreachable = None
        try:
            if connection.info.server_version < _SERVER_VERSION_MIN:
                raise StoreError(f"the store at {self.location} needs PostgreSQL 14 or later")
            connection.execute(_SETTINGS, prepare=False)
        except BaseException:
            connection.close()
            raise
        return connection

    def query(self, sql: str, values: Sequence[Any] = (), *, action: str = "read") -> list[Any]:
        """One statement, which must be safe to repeat."""
        return self.retrying(lambda connection, _: rows(connection, sql, values), action)

    def retrying(self, work: Callable[[Connection, bool], T], action: str) -> T:
        """`work` is told whether an earlier try was cut short, and so may have been committed."""
        again, began = False, time.monotonic()
        reached = began
        with self.translated_errors(action):
            while True:
                try:
                    with self._pool.connection(_POLL_S) as connection:
                        try:
                            return work(connection, again)
                        except psycopg.Error as error:
                            cut = connection.broken or isinstance(error, psycopg.errors.DeadlockDetected)
                            if not cut or (again and time.monotonic() - reached > OUTAGE_S):
                                raise
                            again, reached = True, reached if again else time.monotonic()
                except PoolTimeout:
                    now, error_now = time.monotonic(), self._unreachable
                    reached = reached if error_now else now
                    if error_now and now - reached > OUTAGE_S:
                        raise error_now from None
                    if now - began > BUSY_S:
                        raise

    def transact(self, work: Callable[[Connection], T], action: str) -> T:
        """Several statements as one transaction. Once it has begun, it is not tried again."""

        def attempt(connection: Connection, _: bool) -> T:
            connection.execute("")  # a connection that an earlier restart broke fails here, and is replaced
            with self.translated_errors(action), connection.transaction():
                return work(connection)

        return self.retrying(attempt, action)

    @contextmanager
    def translated_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if self._pool.closed:
                raise StoreError(f"the store at {self.location} has been closed") from None
            # The rest of a message can quote a row.
            why = error.diag.message_primary or str(error).partition("\n")[0]
            cut = error.sqlstate[:2] in ("08", "57") if error.sqlstate else isinstance(error, psycopg.OperationalError)
            raise (Unreachable if cut else StoreError)(f"cannot {action} the store at {self.location}: {why}") from None

    def close(self) -> None:
        self._pool.close(timeout=1.0)


def rows(connection: Connection, sql: str, values: Sequence[Any] = ()) -> list[Any]:
    cursor = connection.execute(sql, values, binary=True)
    return cursor.fetchall() if cursor.rownumber is not None else []


def application_name(client: int) -> str:
    return f"turnlog {client:016x}"
