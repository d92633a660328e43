"""Timers, deferred results and webhooks across nodes, on real PostgreSQL and Temporal."""

from datetime import UTC, datetime, timedelta

import pytest
from audit.scenes import problems
from daemon.conftest import start  # noqa: F401
from daemon.serving import failure
from daemon.test_webhooks import receiver, test_of_two_daemons_one_sends_and_the_other_takes_over  # noqa: F401
from support import eventually, result_texts

from turnlog import Defer, ToolContext, tool
from turnlog.testing import call

pytest.importorskip("temporalio", reason="temporalio is not installed: it comes with the cluster extra")
from cluster.test_nodes import history

from turnlog.cluster import calls

pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
def no_sweep(monkeypatch):
    """The sweep would hide a session that Temporal had not been told of."""
    monkeypatch.setattr(calls, "SWEEP_S", 3600)


def test_temporal_wakes_an_idle_sessions_timer_once_after_its_node_has_gone(api, node, temporal):
    api.add("No news.")
    one = node()
    one.create("s")
    one.say("s", "Any news?", at=(datetime.now(UTC) + timedelta(seconds=10)).isoformat())
    eventually(lambda: "TIMER_STARTED" in history(temporal, one, "s"))
    one.stop()
    other, _ = node(), node()
    assert other.until("s")["result"]["text"] == "No news."
    [fired] = other.log("s", "schedule_fired")
    assert fired["at"] >= fired["due"] and problems(other.engine.log) == []
    told = eventually(lambda: "EXECUTION_COMPLETED" in (text := history(temporal, other, "s")) and text)
    assert "TIMER_FIRED" in told


def test_a_timer_that_is_cancelled_on_another_node_ends_its_workflow(api, node, temporal):
    one, other = node(), node()
    one.ok("PUT", "/v1/sessions/s/schedules/nightly", content="Close the books.", cron="0 3 1 1 *")
    eventually(lambda: "TIMER_STARTED" in history(temporal, one, "s"))
    assert other.ok("DELETE", "/v1/sessions/s/schedules/nightly")["changed"]
    eventually(lambda: "EXECUTION_COMPLETED" in history(temporal, one, "s"))
    assert not api.requests


def test_a_fresh_schedule_runs_on_its_own_sessions_task_queue(api, node, monkeypatch):
    monkeypatch.setattr("turnlog.events.cron.five_fields", str)  # with seconds, the test need not wait a minute

    def where(name):
        return {"tools": [tool(name="where", read_only=True)(lambda: name)]}

    api.script = lambda request: request.text if request.results else call("where")
    other, pinned = node(**where("default")), node("builds", **where("builds"))
    pinned.ok("PUT", "/v1/sessions/s/schedules/often", content="Go", cron="*/3 * * * * *", fresh=True)
    run = eventually(lambda: other.ok("GET", "/v1/sessions/s/schedules")["schedules"][0]["last_session"])
    assert other.until(run)["result"]["text"] == "builds"


@pytest.mark.parametrize("delegated", [False, True])
def test_a_result_is_taken_once_by_any_node(api, node, delegated):
    jobs = []

    @tool
    def export(context: ToolContext) -> str:
        jobs.append(f"/v1/sessions/{context.session_id}/results/{context.call_id}")
        raise Defer

    api.add(*[call("Agent", prompt="Export.")] * delegated, call("export"), *["Done."] * (1 + delegated))
    one = node(tools=[export, "Agent"])
    one.say("s")
    assert one.until("s", "parked")["parked_for"] == "result"
    elsewhere = node("no-tools")
    elsewhere.ok("POST", jobs[0], result="12 rows")
    assert failure(one.post(jobs[0], json={"result": "again"})) == (409, "not_waiting")
    assert elsewhere.until("s")["result"]["text"] == "Done." and len(jobs) == 1
    assert result_texts(api.requests[1 + delegated]) == ["12 rows"] and problems(one.engine.log) == []
