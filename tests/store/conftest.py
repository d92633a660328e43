from contextlib import ExitStack

import pytest
from servers import Postgres, running

from turnlog import open_log
from turnlog.store import Log
from turnlog.store.memory import MemoryBackend


@pytest.fixture(scope="session")
def postgres():
    yield from running(Postgres)


@pytest.fixture(params=["lmdb", pytest.param("postgres", marks=pytest.mark.cluster), "memory"])
def location(request, store):
    if request.param == "memory":
        return MemoryBackend()
    return store if request.param == "lmdb" else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def durable(location):
    if isinstance(location, MemoryBackend):
        pytest.skip("it needs a store on disk")


@pytest.fixture
def open_store(location):
    def opened(**options):
        return Log(MemoryBackend(location)) if isinstance(location, MemoryBackend) else open_log(location, **options)

    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(opened(**options))
