"""Throwaway PostgreSQL and Temporal servers on loopback, each in a folder of its own."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

PASSWORD = "the-tests-own-db-password"
START_S = 60


class Absent(Exception):
    """A program or a package is not installed."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _need(*packages):
    for name in packages:
        if not find_spec(name):
            raise Absent(f"{name} is not installed: it comes with the cluster extra")


class _Server:
    process = None

    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="turnlog-server-")), free_port()
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def prepare(self):
        pass

    def start(self):
        with open(self.folder / "output", "ab") as output:
            self.process = subprocess.Popen(self.command(), stdout=output, stderr=output, **self.how())
        deadline = time.monotonic() + START_S
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server did not start:\n{(self.folder / 'output').read_text()[-2000:]}")
            time.sleep(0.02)

    def stop(self):
        """Abruptly, as in a crash."""
        if self.process:
            self.process.send_signal(self.crash)
            self.process.wait()

    def how(self):
        return {"cwd": self.folder, "env": {"HOME": str(self.folder)}}


class Postgres(_Server):
    crash = signal.SIGQUIT

    def __init__(self, fsync=False):
        """Without `fsync` it still survives its own crash, though not the machine's."""
        _need("psycopg", "psycopg_pool")
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
        if not (initdb := shutil.which("initdb") or (debian and debian[-1])):
            raise Absent("PostgreSQL's initdb is neither on PATH nor in Debian's folder")
        self._programs, self._fsync, self._numbers = Path(initdb).resolve().parent, fsync, itertools.count()

    def how(self):
        if os.geteuid():
            return super().how()
        nobody = pwd.getpwnam("nobody")  # it refuses to run as root
        return super().how() | {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def prepare(self):
        (self.folder / "password").write_text(PASSWORD)
        for path in (self.folder, self.folder / "password"):
            os.chown(path, self.how().get("user", -1), -1)
        options = ["-D", "data", "-U", "admin", "--pwfile", "password", "-A", "md5", "-E", "UTF8", "--no-sync"]
        subprocess.run([self._programs / "initdb", *options], check=True, stdout=subprocess.DEVNULL, **self.how())

    def command(self):
        settings = [
            f"port={self.port}",
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            f"fsync={self._fsync}",
        ]
        return [self._programs / "postgres", "-D", "data", *(f"--{setting}" for setting in settings)]

    def answers(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            return self.sql("SELECT true")

    def url(self, database="postgres", user="admin"):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def sql(self, statement, values=None, url=None):
        import psycopg

        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        name = f"test{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)


class Temporal(_Server):
    crash = signal.SIGKILL

    def __init__(self):
        _need("temporalio")
        self._program = os.environ.get("TEMPORAL_CLI") or shutil.which("temporal")
        if not self._program:
            raise Absent("the temporal CLI is neither on PATH nor named by TEMPORAL_CLI")

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def command(self):
        options = ["--headless", "--ip", "127.0.0.1", "--port", str(self.port), "--db-filename", "temporal.db"]
        pragmas = ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=NORMAL"]  # it survives a kill
        return [self._program, "server", "start-dev", *options, *pragmas]

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return self.cli("workflow", "count").returncode == 0

    def cli(self, *words):
        command = [self._program, *words, "--address", self.address]
        return subprocess.run(command, capture_output=True, text=True, **self.how())


def running(kind, **options):
    """The body of a fixture, which skips its tests where the server cannot be had."""
    import pytest

    try:
        server = kind(**options)
    except Absent as absent:
        pytest.skip(str(absent))
    with server:
        yield server
