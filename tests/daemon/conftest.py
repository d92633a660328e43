from contextlib import ExitStack

import pytest
from daemon.serving import TOKEN, served

from turnlog.daemon import Limits, create_app


@pytest.fixture
def start(make_engine):
    """Serves a new engine on the test's store. The client has the `engine`, and `stop` ends both."""
    with ExitStack() as everything:

        def start(*, limits=None, session_options=(), tokens=None, **options):
            stack, engine = everything.enter_context(ExitStack()), make_engine(**options)
            stack.callback(engine.close, 0)
            limits = Limits(**{"poll_s": 0.01, "sweep_s": 0.02} | (limits or {}))
            app = create_app(engine, tokens=tokens or {"ann": TOKEN}, limits=limits, session_options=session_options)
            client = stack.enter_context(served(app))
            client.engine, client.stop = engine, stack.close
            return client

        yield start
