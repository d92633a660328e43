"""Results, questions, plans and timers over HTTP, and who may give each."""

import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from daemon.serving import ADMIN, failure
from support import eventually

from turnlog import Defer, ToolContext, tool
from turnlog.daemon import Principal
from turnlog.testing import call

ROLES = ("user", "approver", "callback")
TOKENS = ADMIN | {Principal(role, [role]): f"token-of-{role}" for role in ROLES}
USER, APPROVER, CALLBACK = ({"authorization": f"Bearer token-of-{role}"} for role in ROLES)
S = "/v1/sessions/s"


@tool
def export() -> str:
    raise Defer(timeout_s=3600)


def parked(start, **options):
    daemon = start(tokens=TOKENS, **options)
    daemon.post(f"{S}/messages", json={"content": "Go"}, headers=USER)
    daemon.until("s", "parked")
    return daemon


@pytest.mark.parametrize(
    ("kind", "asking", "who", "route", "told"),
    [
        ("result", call("export"), CALLBACK, "results", "7 rows"),
        ("question", call("AskUserQuestion", questions=[{"question": "Colour?"}]), USER, "approvals", "Red"),
        ("plan", call("ExitPlanMode", plan="Paint it."), APPROVER, "approvals", "plan"),
    ],
)
def test_each_kind_of_wait_is_one_roles_to_end(api, start, kind, asking, who, route, told):
    api.add(asking | {"id": "toolu_1"}, lambda request: request.text)
    mode = "plan" if kind == "plan" else "default"
    daemon = parked(start, tools=[export, "AskUserQuestion", "ExitPlanMode"], permission_mode=mode)
    [waiting] = daemon.get("/v1/approvals", headers=USER).json()["approvals"]
    assert (waiting["kind"], waiting["by"]) == (kind, "user")
    assert waiting["expires_at"] == (pytest.approx(waiting["since"] + 3600, abs=5) if kind == "result" else None)
    bodies = {"results": {"result": "7 rows"}, "approvals": {"behavior": "allow", "input": {"answers": {"?": "Red"}}}}
    for other in (USER, APPROVER, CALLBACK):
        for path, body in bodies.items():
            if (other, path) != (who, route):
                assert daemon.post(f"{S}/{path}/toolu_1", json=body, headers=other).status_code == 403
    assert daemon.post(f"{S}/{route}/toolu_1", json=bodies[route], headers=who).json()["changed"]
    assert told in daemon.until("s")["result"]["text"]
    assert failure(daemon.post(f"{S}/{route}/toolu_1", json=bodies[route], headers=who)) == (409, "not_waiting")


def test_a_mistyped_answer_gets_400_and_the_question_still_waits(api, start):
    api.add(call("AskUserQuestion", questions=[{"question": "Colour?"}]) | {"id": "q"}, lambda request: request.text)
    daemon = parked(start, tools=["AskUserQuestion"])

    def answer(**input):
        return daemon.post(f"{S}/approvals/q", json={"behavior": "allow", "input": input}, headers=USER)

    assert failure(answer(answer={"Colour?": "Blue"})) == (400, "invalid_request")
    assert answer(answers={"Colour?": "Red"}).json()["changed"]
    assert "Red" in daemon.until("s")["result"]["text"]


def test_a_result_can_come_before_its_tool_returns_but_not_from_a_user(api, start):
    started, posted = threading.Event(), threading.Event()

    @tool
    def slow() -> str:
        started.set()
        posted.wait(20)
        raise Defer

    api.add(call("slow") | {"id": "toolu_1"}, lambda request: request.text)
    daemon = start(tokens=TOKENS, tools=[slow])
    daemon.post(f"{S}/messages", json={"content": "Go"}, headers=USER)
    started.wait(20)
    for body, who, status in (
        ({"result": "paid"}, USER, 403),
        ({}, CALLBACK, 400),
        ({"result": None, "error": "x"}, CALLBACK, 400),
        ({"error": "declined"}, CALLBACK, 200),
    ):
        assert daemon.post(f"{S}/results/toolu_1", json=body, headers=who).status_code == status
    posted.set()
    assert "declined" in daemon.until("s")["result"]["text"]


def test_a_subagents_call_is_resolved_at_the_ids_that_its_tool_saw(api, start):
    seen = []

    @tool
    def pay(context: ToolContext) -> str:
        seen.append(f"/v1/sessions/{context.session_id}/results/{context.call_id}")
        raise Defer

    echo = lambda request: request.text  # noqa: E731
    api.add(call("Agent", description="Pay", prompt="Pay it"), call("pay"), echo, echo)
    daemon = parked(start, tools=[pay, "Agent"])
    assert daemon.post(seen[0], json={"result": "Paid in full"}, headers=CALLBACK).json()["changed"]
    assert "Paid in full" in daemon.until("s")["result"]["text"]


def test_a_message_is_held_until_its_time(api, start):
    api.script = "Done."
    daemon, now = start(), datetime.now(UTC)
    assert daemon.post(f"{S}/messages", json={"content": "x", "at": "2030-01-01T00:00:00"}).status_code == 400
    daemon.say("s", "Later", at=(now + timedelta(days=1)).isoformat())
    daemon.say("s", "Soon", at=(now + timedelta(seconds=0.1)).isoformat())
    assert daemon.until("s")["title"] == "Soon"
    [later] = daemon.ok("GET", f"{S}/schedules")["schedules"]
    assert (later["text"], later["by"]) == ("Later", "ann")
    assert daemon.ok("DELETE", f"{S}/schedules/{later['name']}")["changed"]
    assert daemon.ok("GET", f"{S}/schedules")["schedules"] == []


def test_a_user_changes_only_the_schedules_that_it_set(start):
    daemon, terms = start(tokens=TOKENS), {"content": "Close the books.", "cron": "0 3 29 2 *", "tz": "Europe/Oslo"}
    changed = [daemon.put(f"{S}/schedules/own", json=terms, headers=USER).json()["changed"] for _ in range(2)]
    assert changed == [True, False]
    daemon.ok("PUT", f"{S}/schedules/audit", **terms)
    assert daemon.put(f"{S}/schedules/audit", json=terms, headers=USER).status_code == 403
    assert daemon.delete(f"{S}/schedules/audit", headers=USER).status_code == 403
    for bad in ({"cron": "sometimes"}, {"tz": "Oslo"}):
        assert failure(daemon.put(f"{S}/schedules/own", json=terms | bad, headers=USER)) == (400, "invalid_request")
    assert daemon.delete(f"{S}/schedules/own", headers=USER).json()["changed"]
    assert [one["name"] for one in daemon.get(f"{S}/schedules", headers=USER).json()["schedules"]] == ["audit"]


def test_the_runs_of_a_users_fresh_schedule_are_its_own(api, start):
    api.script, ahead = "Done.", [0]
    daemon = start(tokens=TOKENS, clock=lambda: time.time() + ahead[0])
    daemon.put(f"{S}/schedules/n", json={"content": "/model opus", "cron": "0 3 * * *", "fresh": True}, headers=USER)
    ahead[0] = 86_400

    def runs():
        return [one for one in daemon.get("/v1/sessions", headers=USER).json()["sessions"] if one["id"] != "s"]

    assert daemon.until(eventually(runs)[0]["id"])["result"]["text"] == "Done."
