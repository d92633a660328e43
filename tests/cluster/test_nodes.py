"""Nodes in this process, on real PostgreSQL and Temporal."""

import asyncio
import base64
import json
import os
import re
import sys
import threading
import time

import pytest
from audit.scenes import problems
from daemon.serving import failure, through
from servers import free_port
from store_support import said
from support import eventually

from turnlog import Hook, tool
from turnlog.actors.secrets import Secrets
from turnlog.cli import main
from turnlog.testing import HTTPError, Stall, call

pytest.importorskip("temporalio", reason="temporalio is not installed: it comes with the cluster extra")
from turnlog.cluster import calls, control_requests, workflow
from turnlog.cluster import node as hosting
from turnlog.store.postgres.placements import Placements

pytestmark = pytest.mark.cluster


def history(temporal, node, session):
    """Empty until the workflow has started, which no request waits for."""
    shown = temporal.cli("workflow", "show", "-o", "json", "-w", f"turnlog/{node.engine.log.backend.id}/{session}")
    assert shown.returncode == 0 or "workflow not found" in shown.stderr, shown.stderr
    return shown.stdout


def payloads(history):
    return {json.loads(base64.b64decode(data)) for data in re.findall(r'"data":\s*"(.*?)"', history)}


def owner_first(session, *nodes):
    eventually(lambda: any(session in node.engine.runtime.live for node in nodes))
    return sorted(nodes, key=lambda node: session not in node.engine.runtime.live)


def test_input_approvals_and_streams_work_from_any_node_and_temporal_sees_only_ids(api, node, temporal):
    @tool(needs_approval=True)
    def refund(order: str) -> str:
        return "confidential result"

    api.add(call("refund", order="confidential order"), "confidential answer")
    one, other = node(tools=[refund]), node(tools=[refund])
    assert not one.say("s", "confidential question", key="k")["duplicate"]
    assert other.say("s", "confidential question", key="k")["duplicate"]
    with other.following("s") as stream:
        through(stream, "turn_parked")
        [waiting] = other.ok("GET", "/v1/approvals")["approvals"]
        answer = f"/v1/sessions/s/approvals/{waiting['tool_use_id']}"
        one.ok("POST", answer, behavior="allow")
        assert failure(other.post(answer, json={"behavior": "deny"})) == (409, "not_waiting")
        through(stream, "turn_ended")
    assert one.until("s")["result"]["text"] == "confidential answer" and problems(one.engine.log) == []
    told = eventually(lambda: "WORKFLOW_EXECUTION_COMPLETED" in (text := history(temporal, one, "s")) and text)
    assert payloads(told) == {"s", 2.0}


def test_the_heartbeat_is_a_setting(api, node, temporal):
    api.add("Done.")
    slow = node(heartbeat_s=30)
    slow.say("s")
    assert slow.until("s")["result"]["text"] == "Done."
    assert set(re.findall(r'"heartbeatTimeout":\s*"(.*?)"', history(temporal, slow, "s"))) == {"75s"}


def test_a_node_that_does_not_run_a_turn_can_steer_configure_and_interrupt_it(api, node):
    api.add(Stall(), "Next.")
    nodes = node(), node()
    nodes[0].say("s")
    api.wait_for(1)
    _, other = owner_first("s", *nodes)
    assert other.ok("PATCH", "/v1/sessions/s", options={"model": "opus"})["options"] == {"model": "opus"}
    other.say("s", "And then this")
    assert other.ok("POST", "/v1/sessions/s/interrupt")["changed"]
    assert other.log("s", "turn_ended")[0]["reason"] == "aborted_streaming"
    assert [event["by"] for event in other.log("s", "input_received")] == ["ann", "ann"]


def test_a_request_to_another_node_and_its_answer_are_sealed(make_engine):
    log = make_engine().log
    asker, owner = Placements(log.backend), Placements(log.backend)
    request, answer = b'{"env":{"DATABASE":"hunter2"}}', b"hunter2 will not do"

    def stored():
        [row] = log.backend.connections.query("SELECT request, coalesce(answer, '') FROM errands", [])
        return b"".join(row)

    asker.ask(b"token", "s", request)
    assert owner.asked(60) == [(b"token", "s", request)] and asker.answer_to(b"token") is None
    assert b"hunter2" not in stored()
    owner.answer(b"token", answer)
    assert asker.answer_to(b"token") == answer and b"hunter2" not in stored()


def test_an_interrupt_right_behind_its_input_ends_that_turn(api, node):
    api.script = Stall()
    one = node()
    one.say("s")
    assert one.ok("POST", "/v1/sessions/s/interrupt")["changed"]
    assert one.until("s")["result"]["reason"] == "aborted_streaming"
    assert not one.ok("POST", "/v1/sessions/s/interrupt")["changed"]


def test_a_session_and_its_forks_stay_on_the_task_queue_that_made_it(api, node, monkeypatch):
    def where(name):
        return {"tools": [tool(name="where", read_only=True)(lambda: name)]}

    api.script = lambda request: request.text if request.results else call("where")
    pinned, other = node("builds", **where("builds")), node(**where("default"))
    pinned.create("s")
    other.create("free")
    other.ok("POST", "/v1/sessions/s/fork", 201, id="fork")
    for session, through_node in (("s", other), ("fork", other), ("free", pinned)):
        through_node.say(session)
    assert [other.until(id)["result"]["text"] for id in ("s", "fork", "free")] == ["builds", "builds", "default"]
    refused = other.patch("/v1/sessions/s", json={"options": {"deny": ["Read("]}})
    assert failure(refused) == (422, "bad_configuration")
    pinned.stop()
    monkeypatch.setattr(control_requests, "ANSWER_WAIT_S", 0.3)
    assert "no node has answered" in other.patch("/v1/sessions/s", json={"options": {"model": "opus"}}).text
    other.say("s")
    assert node("builds", **where("new")).until("s", turns=2)["result"]["text"] == "new"


def test_closing_runs_the_end_hooks_and_a_deleted_session_takes_no_input(api, node):
    ends = []
    api.add("Hello.")
    one, other = (node(hooks={"SessionEnd": [Hook(lambda *args: ends.append(1))]}) for _ in range(2))
    one.say("s")
    one.until("s")
    other.ok("POST", "/v1/sessions/s/close")
    assert eventually(lambda: ends) == [1]
    other.ok("DELETE", "/v1/sessions/s")
    assert failure(one.post("/v1/sessions/s/messages", json={"content": "Hi"})) == (404, "unknown_session")


def test_a_parked_turn_is_woken_by_a_timer_although_its_node_has_gone(api, node, temporal, monkeypatch):
    monkeypatch.setattr(calls, "TURN_PATIENCE_S", 600)
    api.add(HTTPError(429, headers={"retry-after": "3"}), "At last.")
    first = node(retry_after_max_s=1)
    first.say("s")
    wake_at = first.until("s", "parked")["wake_at"]
    eventually(lambda: "TIMER_STARTED" in history(temporal, first, "s"))
    first.stop()
    assert node().until("s")["result"]["text"] == "At last." and time.time() > wake_at


def test_input_that_no_signal_followed_is_run_all_the_same(api, node, make_engine):
    api.add("Found.")
    program = make_engine()
    program.session("s").configure()
    program.log.post("s", said("Its sender died just now"))
    assert node().until("s")["result"]["text"] == "Found."


def test_input_is_taken_while_temporal_is_down_and_run_when_it_is_back(api, node, temporal):
    api.add("Back.")
    one = node()
    temporal.stop()
    try:
        one.say("s")
        assert {"status": "running", "queued": 1}.items() <= one.ok("GET", "/v1/sessions/s").items()
    finally:
        temporal.start()
    eventually(lambda: api.requests, 60)
    assert one.until("s")["result"]["text"] == "Back."


def test_a_node_that_stops_lets_its_calls_finish_and_hands_over_its_subagents(api, node):
    @tool
    def charge() -> str:
        began.set()
        return str(may_end.wait(30))

    began, may_end = threading.Event(), threading.Event()
    api.add(call("Agent", prompt="Charge."), call("charge"), "Charged.", "Done.")
    first = node(grace_s=30, tools=[charge, "Agent"], allow=["Agent"])
    first.say("s")
    assert began.wait(30)
    second = node(tools=[charge, "Agent"], allow=["Agent"])
    threading.Timer(0.5, may_end.set).start()
    first.stop()
    assert second.until("s")["result"]["text"] == "Done." and problems(second.engine.log) == []
    [child] = second.engine.log.sessions("s~")
    assert [event["outcome"] for event in second.log(child.session, "tool_finished")] == ["ok"]


@pytest.mark.parametrize("loss", ["activity", "lease"])
def test_a_node_that_loses_a_session_stops_its_work_which_is_not_run_again(api, node, temporal, monkeypatch, loss):
    @tool(idempotent=True)
    async def charge() -> str:
        runs.append(1)
        try:
            await asyncio.sleep(60)
        finally:
            stopped.set()

    monkeypatch.setattr(hosting, "LOST_GRACE_S", 0.1)
    monkeypatch.setattr(calls, "TURN_PATIENCE_S", 0.1)
    monkeypatch.setattr(calls, "REPEAT_S", 0.1)
    runs, stopped = [], threading.Event()
    api.add(call("charge"), "Done.")
    one = node(tools=[charge])
    one.say("s")
    eventually(lambda: runs)
    backend = one.engine.log.backend
    if loss == "activity":
        assert temporal.cli("workflow", "terminate", "-w", f"turnlog/{backend.id}/s").returncode == 0
    else:
        backend.connections.query("SELECT release(name, owner, epoch, false) FROM locks")
    assert stopped.wait(20)
    assert one.until("s")["result"]["text"] == "Done." and runs == [1]
    assert [event["outcome"] for event in one.log("s", "tool_finished")] == ["unknown"]


def test_a_session_that_cannot_be_loaded_keeps_its_input_and_its_error_from_temporal(api, node, temporal, tmp_path):
    api.add("Mended.")
    (tmp_path / "mcp.json").write_text('{"mcpServers": {}}')
    one = node(mcp_config=[str(tmp_path / "mcp.json")])
    one.create("s")
    (tmp_path / "mcp.json").rename(tmp_path / "away")
    one.say("s")
    told = eventually(lambda: "TIMER_STARTED" in (text := history(temporal, one, "s")) and text)
    assert payloads(told) == {"s", 2.0, hosting.RETRY_S} and "ailure" not in told and not api.requests
    (tmp_path / "away").rename(tmp_path / "mcp.json")
    one.ok("PATCH", "/v1/sessions/s", options={})
    assert one.until("s")["result"]["text"] == "Mended."


def test_a_workflow_that_never_ends_keeps_a_short_history(api, node, temporal):
    @tool(needs_approval=True)
    def refund() -> str:
        return "Refunded."

    api.add(call("refund"))
    one = node(tools=[refund], approval_timeout_s=3600)
    one.say("s")
    one.until("s", "parked")
    for number in range(20):
        one.say("s", f"More {number}")
        eventually(lambda: not one.engine.log.inbox("s"))
    told = history(temporal, one, "s")
    assert "continuedExecutionRunId" in told and told.count('"eventId"') < 1.5 * workflow.HISTORY_EVENTS_MAX
    assert one.ok("GET", "/v1/sessions/s")["queued"] == 20


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--temporal", "ADDRESS", "--store", "FOLDER"], "give a postgresql:// URL"),
        (["--temporal", "http://127.0.0.1:9"], "must be HOST:PORT"),
        (["--temporal", "CLOSED"], "cannot use Temporal at 127.0.0.1:"),
        (["--temporal", "ADDRESS", "--task-queue", "a/b"], "not a task queue's name"),
        (["--temporal", "ADDRESS", "NAMESPACE"], "elsewhere is not found"),
        (["--temporal", "ADDRESS", "UNINSTALLED"], "cluster extra"),
        (["--task-queue", "builds"], "needs --temporal"),
    ],
)
def test_a_node_that_cannot_join_says_why_in_one_line(flags, complaint, store, temporal, tmp_path, monkeypatch, capsys):
    words = {"ADDRESS": temporal.address, "CLOSED": f"127.0.0.1:{free_port()}", "FOLDER": str(tmp_path / "store")}
    if "NAMESPACE" in flags:
        monkeypatch.setenv("TEMPORAL_NAMESPACE", "elsewhere")
    if "UNINSTALLED" in flags:
        monkeypatch.setitem(sys.modules, "temporalio", None)
    flags = [words.get(flag, flag) for flag in flags if flag not in ("NAMESPACE", "UNINSTALLED")]
    assert main(["serve", "--port", "0", "--store", store, *flags]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert complaint in line


def test_temporals_authorization_header_is_kept_from_commands(monkeypatch, temporal):
    from turnlog.cluster.temporal import connect

    monkeypatch.setenv("TEMPORAL_GRPC_META_AUTHORIZATION", "Bearer for-the-server-only")
    asyncio.run(connect(temporal.address, secrets := Secrets()))
    assert "TEMPORAL_GRPC_META_AUTHORIZATION" not in secrets.without(os.environ)
