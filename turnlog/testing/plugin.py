"""pytest fixtures, which pytest finds by itself wherever turnlog is installed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from turnlog.engine import Engine
    from turnlog.testing.harness import Point
    from turnlog.testing.server.server import ScriptedAPI


@pytest.fixture
def turnlog_api() -> Iterator["ScriptedAPI"]:
    """The test server, with an empty script: add replies with `turnlog_api.add(...)`."""
    from turnlog.testing.server.server import ScriptedAPI

    with ScriptedAPI(think=True) as api:
        yield api


@pytest.fixture
def turnlog_engine(
    turnlog_api: "ScriptedAPI", tmp_path_factory: pytest.TempPathFactory, tmp_path: Any
) -> Iterator[Callable[..., "Engine"]]:
    """Makes engines on the test server and a fresh store, working in `tmp_path`. It takes `Engine`'s options.

    After the test, every session in the store is checked against the invariants.
    """
    from turnlog.engine import Engine
    from turnlog.store import open_log
    from turnlog.testing.invariants import check_invariants

    store = tmp_path_factory.mktemp("turnlog")
    with ExitStack() as engines:

        def make(**options: Any) -> Engine:
            defaults = {"store": store, "client": turnlog_api.client(), "cwd": tmp_path, "retry_base_s": 0.001}
            return engines.enter_context(Engine(**defaults | options))

        yield make
    with open_log(store) as log:
        for head in log.sessions():
            check_invariants(log.events(head.session), at_rest=False)


@pytest.fixture
def turnlog_crashes(tmp_path: Any, monkeypatch: pytest.MonkeyPatch) -> Callable[..., list["Point"]]:
    """`turnlog.testing.crash_test`, working in `tmp_path`."""
    from turnlog.testing.crashes import crash_test

    monkeypatch.chdir(tmp_path)
    return crash_test
