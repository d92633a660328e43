from contextlib import ExitStack

import pytest

from turnlog import open_log


@pytest.fixture
def open_store(store):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(open_log(store))
