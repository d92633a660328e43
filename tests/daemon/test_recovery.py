import time

from daemon.serving import failure
from support import eventually

from turnlog import StoreError, control, messages, tool
from turnlog.daemon import Principal
from turnlog.testing import HTTPError, Stall, call

refund = tool(name="refund", needs_approval=True)(lambda order: f"Refunded {order}.")


def test_unfinished_turns_carry_on_at_start_but_not_those_that_cannot(api, start, make_engine):
    api.script = Stall()
    plain, with_tools = make_engine(), make_engine(tools=[refund])
    for number in range(20):
        plain.session(f"s{number}").send("Go")
    with_tools.session("foreign").send("Go")
    plain.session("private", env={"KEY": "not in the log"}).send("Go")
    api.wait_for(22)
    plain.close(0)
    with_tools.close(0)
    api.script = "Finished."
    daemon = start()
    left = daemon.engine.log.head("foreign")
    assert {daemon.until(f"s{number}")["result"]["text"] for number in range(20)} == {"Finished."}
    assert daemon.until("private")["result"]["text"] == "Finished."  # the store has kept its env
    assert daemon.engine.log.head("foreign") == left and left.status == "running"


def test_a_turn_is_left_to_its_owner_and_taken_up_once_that_has_gone(api, start, make_engine):
    api.add(Stall(), "Finished.")
    daemon, owner = start(), make_engine()
    owner.session("s").send("Go")
    api.wait_for(1)
    time.sleep(0.1)
    assert len(api.requests) == 1
    owner.close(0)
    assert daemon.until("s")["result"]["text"] == "Finished."


def test_mail_for_an_idle_session_is_taken_in(api, start):
    api.add("Read it.")
    daemon = start()
    daemon.create("s")
    control.post(daemon.engine.runtime, "s", messages.received("By post"))
    assert daemon.until("s")["result"]["text"] == "Read it."


def test_a_wait_for_a_rate_limit_survives_a_restart(api, start):
    api.script = HTTPError(429, headers={"retry-after": 3600})
    daemon = start()
    for id in ("patient", "hurried"):
        daemon.say(id)
        parked = daemon.until(id, "parked")
        assert parked["parked_for"] == "rate_limit" and parked["wake_at"] > time.time() + 3000
    daemon.stop()
    api.script, ahead = "Through.", [0.0]
    daemon = start(clock=lambda: time.time() + ahead[0])
    assert daemon.ok("POST", "/v1/sessions/hurried/resume")["changed"]
    assert daemon.until("hurried")["result"]["text"] == "Through."
    assert daemon.ok("GET", "/v1/sessions/patient")["status"] == "parked"
    ahead[0] = 3600
    assert daemon.until("patient")["result"]["text"] == "Through."


def test_a_subagents_question_is_listed_on_its_root_after_a_restart_and_answered_once(api, start):
    api.add(call("Agent", prompt="Refund order 7."), call("refund", order="7"), "Refunded.", "All done.")
    daemon = start(tools=["Agent", refund])
    daemon.say("s")
    daemon.until("s", "parked")
    daemon.stop()
    daemon = start(tools=["Agent", refund], tokens={Principal("bob", ["admin"]): "bobs-own-long-token"})
    daemon.headers["authorization"] = "Bearer bobs-own-long-token"
    [question] = daemon.ok("GET", "/v1/approvals")["approvals"]
    assert daemon.ok("GET", "/v1/sessions/s/approvals")["approvals"] == [question]
    assert (question["session"], question["origin"], question["input"]) == ("s", "s~1", {"order": "7"})
    assert daemon.ok("GET", "/v1/sessions/s")["parked_for"] == "approval"
    path = f"/v1/sessions/s/approvals/{question['tool_use_id']}"
    daemon.ok("POST", path, behavior="allow")
    assert failure(daemon.post(path, json={"behavior": "deny"})) == (409, "not_waiting")
    assert daemon.until("s")["result"]["text"] == "All done."
    assert [event["by"] for event in daemon.log("s~1", "approval_answered")] == ["bob"]
    assert daemon.ok("GET", "/v1/approvals")["approvals"] == []


def test_a_denial_reaches_the_model_and_an_interrupt_resolves_a_question(api, start):
    first, second = call("refund", order="7"), call("refund", order="8")
    api.add(first, second)
    daemon = start(tools=[refund])
    daemon.say("s")
    daemon.until("s", "parked")
    daemon.ok("POST", f"/v1/sessions/s/approvals/{first['id']}", behavior="deny", message="Wrong order.")
    assert "Wrong order." in api.wait_for(2).text
    daemon.until("s", "parked")
    daemon.ok("POST", "/v1/sessions/s/interrupt")
    assert daemon.ok("GET", "/v1/sessions/s/approvals")["approvals"] == []
    stale = daemon.post(f"/v1/sessions/s/approvals/{second['id']}", json={"behavior": "allow"})
    assert failure(stale) == (409, "not_waiting") and daemon.log("s", "tool_started") == []


def test_a_full_disk_is_shown_to_clients_and_with_room_the_turn_goes_on(api, start, monkeypatch):
    charges, full = [], []

    @tool
    def charge() -> str:
        charges.append(1)
        full.extend([True] * (len(charges) == 1))
        return "Charged."

    api.add(call("charge"), call("charge"), "Done.")
    daemon = start(tools=[charge])
    append = daemon.engine.log.backend.append

    def append_if_room(appends):
        if full:
            raise StoreError("cannot write the store: No space left on device")
        return append(appends)

    monkeypatch.setattr(daemon.engine.log.backend, "append", append_if_room)
    daemon.create("s")
    with daemon.following("s") as stream:
        heard = [next(stream), next(stream)]
        daemon.say("s")
        *events, error = (frame for frame in stream if not frame["type"].endswith("_delta"))
    assert error["error"]["type"] == "store_failed" and "No space" in error["error"]["message"]
    assert failure(daemon.post("/v1/sessions/s/messages", json={"content": "More"})) == (503, "store_failed")
    assert (charges, len(api.requests)) == ([1], 1)
    full.clear()
    eventually(lambda: len(charges) == 2)
    assert daemon.until("s")["result"]["text"] == "Done."
    assert daemon.log("s")[: len(events) + 2] == heard + events and len(daemon.log("s", "input_received")) == 1
    assert [event["outcome"] for event in daemon.log("s", "tool_finished")] == ["unknown", "ok"]
