from contextlib import ExitStack

import pytest
from servers import Postgres, running

from turnlog import open_log


@pytest.fixture(scope="session")
def postgres():
    yield from running(Postgres)


@pytest.fixture(params=["lmdb", "postgres"])
def location(request, store):
    return store if request.param == "lmdb" else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def open_store(location):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(open_log(location))
