from contextlib import ExitStack

import pytest
from daemon.serving import ADMIN, served

from turnlog.daemon import Limits, create_app


@pytest.fixture
def start(make_engine):
    """Serves a new engine on the test's store. The client has the `engine`, and `stop` ends both."""
    with ExitStack() as everything:

        def start(*, limits=None, session_options=(), tokens=None, app=None, **options):
            stack, engine = everything.enter_context(ExitStack()), make_engine(**options)
            stack.callback(engine.close, 0)
            limits = Limits(**{"poll_s": 0.01, "sweep_s": 0.02} | (limits or {}))
            daemon = create_app(
                engine, tokens=tokens or ADMIN, limits=limits, session_options=session_options, **app or {}
            )
            client = stack.enter_context(served(daemon))
            client.engine, client.stop = engine, stack.close
            return client

        yield start
