"""Labels, results and schedules through the cluster's runner."""

import pytest
from daemon.serving import failure

from turnlog import Defer, tool
from turnlog.testing import call

pytestmark = pytest.mark.cluster
ACME = {"tenant": "acme"}


@tool
def export() -> str:
    raise Defer


def test_any_node_keeps_to_a_sessions_labels_and_takes_its_result(api, node):
    api.add(call("export") | {"id": "toolu_1"}, lambda request: request.text)
    first, second = node(tools=[export]), node(tools=[export])
    first.say("s", labels=ACME)
    assert second.until("s", "parked")["labels"] == ACME
    stranger = second.post("/v1/sessions/s/messages", json={"content": "Hi", "labels": {"tenant": "globex"}})
    assert failure(stranger) == (409, "label_conflict")
    second.ok("POST", "/v1/sessions/s/results/toolu_1", result="7 rows")
    assert "7 rows" in first.until("s")["result"]["text"]


def test_a_timed_message_creates_its_session(api, node):
    api.add("Done.")
    daemon = node()
    daemon.say("s", at="2020-01-01T00:00:00Z", labels=ACME)
    assert daemon.until("s")["labels"] == ACME
