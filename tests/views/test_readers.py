"""What the readers say of sessions that really ran."""

import json
import threading

import pytest
from audit.scenes import turnlog
from support import eventually
from views.scenes import edited_and_delegated, tamper_with_subagent

from turnlog import audit, tool, views
from turnlog.testing import HTTPError, Stall, StreamError, call, thinking


@pytest.fixture
def engine(api, make_engine):
    return edited_and_delegated(api, make_engine)


def calls(log, session):
    return [record for record in audit.records(log, session) if isinstance(record, views.Call)]


def test_a_call_that_was_approved_with_other_input_shows_what_ran(engine, store):
    shown = json.loads(turnlog(store, "show", "s", "--calls", "--json", "--tool", "Bash")[1])
    assert (shown["input"], shown["proposed_input"]) == ({"command": "echo dry run"}, {"command": "deploy --env prod"})
    assert (shown["status"], shown["approved_by"], shown["edited_by"]) == ("ok", "ann", "ann")
    table = turnlog(store, "show", "s", "--calls")[1]
    assert 'Bash({"command":"echo dry run"}), as changed by ann' in table and "needs no approval  Agent(" in table


def test_an_answer_to_a_subagents_question_is_not_its_agent_calls(engine):
    agent, [denied] = calls(engine.log, "s")[1], calls(engine.log, "s~2")
    assert (agent.outcome, agent.approved_by, agent.denied_by, agent.subagent) == ("ok", "", "", "s~2")
    assert (denied.outcome, denied.denied_by, denied.input) == ("denied", "bob", None)


def test_a_verdict_fails_when_a_subagent_has_been_tampered_with(engine):
    assert (audit.verify(engine.log, "s").ok, audit.verify(engine.log, "s").subagents) == (True, 1)
    tamper_with_subagent(engine.log)
    verdict = audit.verify(engine.log, "s")
    assert (verdict.ok, verdict.bad_session, verdict.bad_event) == (False, "s~2", 3)


def test_a_late_result_settles_the_outcome(api, make_engine):
    release = threading.Event()

    @tool(timeout=0.01)
    def pay() -> str:
        release.wait(30)
        return "paid"

    api.add(call("pay"), "It timed out.")
    engine = make_engine(tools=[pay])
    api.add(Stall(until=(finish := threading.Event()), then="Done."), "Noted.")
    session = engine.session("s")
    session.run("Pay.")
    assert calls(engine.log, "s")[0].outcome in ("timeout", "unknown")
    session.send("And?")
    release.set()
    eventually(lambda: calls(engine.log, "s")[0].outcome == "ok")
    finish.set()


def test_messages_are_what_a_person_saw(api, make_engine):
    @tool(needs_approval=True)
    def refund(cents: int) -> str:
        return f"refunded {cents}"

    api.summary = "A summary."
    api.add(StreamError(after="Half a tho"), [thinking("Hm."), "Hello."], HTTPError(400, message="no such thing"))
    api.add(["On it.", call("refund", cents=900)], "Refunded.", "Bye.")
    engine = make_engine(tools=[refund], slash_commands=True)
    seed = [{"role": "user", "content": "Earlier."}, {"role": "assistant", "content": "Indeed."}]
    session = engine.session("s", messages=seed)
    assert session.messages() == []
    for text in ("Hi, I am hunter2hunter2.", "Fail.", "/compact"):
        session.run(text, by="eve")
    asked = session.run("Refund.")
    session.send("Thanks.")
    *_, waiting, queued = session.messages()
    assert (waiting.calls[0].status, waiting.calls[0].input, queued.status) == ("waiting", {"cents": 900}, "queued")
    session.approve(asked.pending[0], input={"cents": 500})
    session.resume()
    eventually(lambda: session.state.status == "idle")
    audit.redact(engine.log, "s", "hunter2hunter2")
    messages = session.messages()
    assert [message.text for message in messages if message.role != "system"] == [
        *("Earlier.", "Indeed.", "Hi, I am [redacted].", "Hello.", "Fail.", "/compact"),
        *("Refund.", "On it.", "Refunded.", "Thanks.", "Bye."),
    ]
    assert [message.role[0] for message in messages] == list("uauaususuaaua") and "no such thing" in messages[5].text
    [made] = messages[9].calls
    assert (made.tool, made.input, made.status, made.result) == ("refund", {"cents": 500}, "ok", "refunded 500")
    assert (messages[2].by, messages[9].id) == ("eve", waiting.id) and session.fork().messages() == messages
