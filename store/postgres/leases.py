"""Who owns what. A lock is a row that names its owner and an epoch, and it counts for as long as its owner's lease.

The lease is an advisory lock on one connection. The server ends that connection when its process dies, and when it
has been silent for `LEASE_S`. A restart ends it too, but the rows stay, and their owners get `LEASE_S` to come back.
"""

import itertools
import os
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import psutil
import psycopg

from turnlog.store.errors import StoreError
from turnlog.store.pids import pid_space
from turnlog.store.postgres.connections import Connection, Connections, application_name, rows

LEASE_S = 8.0
RENEWALS_PER_LEASE = 8
_RECONNECT_S = 0.2
_PAUSES_S = (0.002, 0.01, 0.04, 0.15)  # for an owner that has just finished or died to be seen to let go

_HOLDER = """
    SELECT owner, epoch, process, pg_try_advisory_xact_lock_shared(owner),
        extract(epoch FROM now() - pg_postmaster_start_time())::float8,
        EXISTS (SELECT FROM heads WHERE session = name AND status = 'running')
    FROM locks WHERE name = %s
"""
_END_TRANSACTIONS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = %s AND backend_xid IS NOT NULL AND datname = current_database()
"""
_RELEASE = """
    SELECT release(name, %s, epoch, settled)
    FROM unnest(%s::text[], %s::bigint[], %s::boolean[]) AS given (name, epoch, settled)
"""


@dataclass(slots=True)
class Tenure:
    epoch: int
    unsettled: set[str] = field(default_factory=set)  # sessions whose last writer may still be acting
    taken: bool = False  # the server has granted it
    lost: bool = False
    settled: bool = True  # nothing that it started will outlast it


class Leases:
    def __init__(self, connections: Connections) -> None:
        self._connections, self._id = connections, connections.id
        self._epochs = itertools.count(1)
        self.held: dict[str, Tenure] = {}
        self._leaving: dict[str, Tenure] = {}  # released here, but not yet in the database
        self._mutex = threading.Lock()  # never held across a call to the server
        self._starting = threading.Lock()
        self._keeper: threading.Thread | None = None
        self._wake = threading.Event()
        self._renewed = 0.0
        self._closed = False

    def holds(self, name: str) -> bool:
        """As far as can be known without asking. After a long silence, it may be another's."""
        tenure = self.held.get(name)
        return bool(tenure and not tenure.lost and time.monotonic() - self._renewed < LEASE_S)

    def acquire(self, name: str) -> bool:
        self._start()
        with self._mutex:
            if name in self.held:
                return False
            tenure = self.held[name] = Tenure(next(self._epochs))
            earlier = self._leaving.get(name)
        try:
            if earlier:
                self._connections.retrying(lambda connection, _: self._let_go(connection, {name: earlier}), "write")
            tenure.taken = self._take(name, tenure)
        except BaseException:  # it may have been granted all the same
            with self._mutex:
                self._leaving.setdefault(name, self.held.pop(name))
            raise
        if not tenure.taken:
            del self.held[name]
        return tenure.taken

    def _take(self, name: str, tenure: Tenure) -> bool:
        query, values = self._connections.query, [name, self._id, tenure.epoch, f"{pid_space()}/{os.getpid()}"]
        pauses_s = list(_PAUSES_S)
        while (unsettled := query("SELECT take(%s, %s, %s, %s)", values, action="write")[0][0]) is None:
            for owner, epoch, process, silent, server_up_s, running in query(_HOLDER, [name]):
                died = _has_died(process)
                if owner == self._id:  # a try of ours that failed, and was granted all the same
                    query(_RELEASE, [owner, [name], [epoch], [True]], action="write")
                elif silent and (died or server_up_s > LEASE_S):
                    with suppress(StoreError):  # another role's, which end by their own timeout
                        query(_END_TRANSACTIONS, [application_name(owner)])
                    query(_RELEASE, [owner, [name], [epoch], [died]], action="write")
                elif pauses_s and (died or not running):
                    time.sleep(pauses_s.pop(0))
                else:
                    return False
        tenure.unsettled = set(unsettled)
        return True

    def release(self, name: str) -> None:
        """It does not block: the keeper tells the server."""
        with self._mutex:
            if (tenure := self.held.get(name)) and tenure.taken:
                self._leaving[name] = self.held.pop(name)
        self._wake.set()

    def forfeit(self, name: str) -> None:
        """Its next owner must take it that this one's work goes on."""
        if tenure := self.held.get(name):
            tenure.settled = False

    def pin(self, connection: Connection, names: Iterable[str]) -> bool:
        """Whether those of these locks that we took are still ours. They stay so until the transaction ends."""
        epochs = {name: tenure.epoch for name in names if (tenure := self.held.get(name))}
        sql = "SELECT name, epoch FROM locks WHERE name = ANY (%s::text[]) AND owner = %s FOR KEY SHARE"
        return dict(rows(connection, sql, [list(epochs), self._id])) == epochs

    def close(self) -> None:
        for name in list(self.held):
            self.release(name)
        self._closed = True
        self._wake.set()
        if self._keeper:
            self._keeper.join(LEASE_S)

    def _start(self) -> None:
        with self._starting:
            if self._keeper is None:
                self._connections.query("SELECT")  # waits out a restart
                with self._connections.translated_errors("write"):
                    connection = self._lease()
                self._keeper = threading.Thread(target=self._keep, args=[connection], name="turnlog-lease", daemon=True)
                self._keeper.start()

    def _lease(self) -> Connection:
        connection = self._connections.connect()
        try:
            rows(connection, "SELECT set_config('idle_session_timeout', %s, false)", [str(round(LEASE_S * 1000))])
            rows(connection, "SELECT pg_advisory_lock(%s::bigint)", [self._id])
            self._check(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _check(self, connection: Connection) -> None:
        """Renew the lease, and learn what was taken while it had lapsed."""
        began, believed = time.monotonic(), [tenure for tenure in list(self.held.values()) if tenure.taken]
        ours = {epoch for (epoch,) in rows(connection, "SELECT epoch FROM locks WHERE owner = %s", [self._id])}
        for tenure in believed:
            tenure.lost = tenure.epoch not in ours
        self._renewed = began

    def _keep(self, connection: Connection) -> None:
        closing, every_s = False, LEASE_S / RENEWALS_PER_LEASE
        while not closing:
            self._wake.wait(_RECONNECT_S if connection.closed else every_s)
            self._wake.clear()
            closing = self._closed
            with suppress(psycopg.Error, StoreError):
                if connection.closed:
                    connection = self._lease()
                with self._mutex:
                    leaving = dict(self._leaving)
                if leaving:
                    self._let_go(connection, leaving)
                if time.monotonic() - self._renewed >= every_s:
                    self._check(connection)
        connection.close()

    def _let_go(self, connection: Connection, tenures: dict[str, Tenure]) -> None:
        epochs, settled = [one.epoch for one in tenures.values()], [one.settled for one in tenures.values()]
        rows(connection, _RELEASE, [self._id, list(tenures), epochs, settled])
        with self._mutex:
            for name, tenure in tenures.items():
                if self._leaving.get(name) is tenure:
                    del self._leaving[name]


def _has_died(process: str) -> bool:
    """Only its own machine can tell, and only Linux names a boot: elsewhere, two hosts may share a name."""
    space, _, pid = process.partition("/")
    if sys.platform != "linux" or space != pid_space():
        return False
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return not psutil.pid_exists(int(pid))  # which also sees the processes that /proc hides
