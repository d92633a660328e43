from contextlib import ExitStack

import pytest
from daemon.serving import ADMIN, served
from servers import Postgres, Temporal, running


@pytest.fixture(scope="session")
def postgres():
    yield from running(Postgres)


@pytest.fixture(scope="session")
def temporal():
    yield from running(Temporal)


@pytest.fixture
def store(postgres):
    return postgres.new_database()


@pytest.fixture
def node(make_engine, temporal):
    """Starts a node in this process. The client has its `engine`, and `stop` ends both."""
    from turnlog.cluster import join
    from turnlog.daemon import Limits, create_app

    with ExitStack() as everything:

        def start(task_queue=None, grace_s=0, heartbeat_s=2, **options):
            stack, engine = everything.enter_context(ExitStack()), make_engine(**options)
            stack.callback(engine.close, 0)
            runner = engine.call(join(engine, temporal.address, task_queue, grace_s=grace_s, heartbeat_s=heartbeat_s))
            app = create_app(engine, tokens=ADMIN, limits=Limits(poll_s=0.02), runner=runner)
            client = stack.enter_context(served(app))
            client.engine, client.stop = engine, stack.close
            return client

        yield start
