import pytest

from turnlog import open_log
from turnlog.events import fold
from turnlog.events.invariants import Checker
from turnlog.testing.invariants import steps


@pytest.fixture(autouse=True)
def logs_hold_the_invariants(store):
    """Whatever a test did, each log that it leaves is sound, and opening it gives the fold of its events."""
    yield
    with open_log(store) as log:
        for head in log.sessions():
            events, checker = list(log.events(head.session, content=False)), Checker()
            for step in steps(events):
                checker.observe(*step)
            assert log.state(head.session) == fold(events)
