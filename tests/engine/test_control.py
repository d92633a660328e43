"""Interrupts, queued input and approvals."""

import asyncio
import threading
import time

import pytest
from support import eventually, of_type, result_texts

from turnlog import Allow, Deny, Hook, MissingTools, Refused, TextDelta, tool
from turnlog import events as ev
from turnlog.testing import Stall, call


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    @tool(needs_approval=True)
    def refund(cents: int) -> str:
        refunds.append(cents)
        return "refunded"

    return refund


@pytest.mark.parametrize("blocking_client", [False, True])
def test_an_interrupt_closes_the_stream_and_keeps_its_text(api, make_engine, blocking_client):
    import anthropic

    api.add(Stall("Half a thought", mid_block=True), "Fine.")
    session = make_engine(client=anthropic.Anthropic() if blocking_client else None).session()
    stream, heard = session.stream("Go"), ""
    for item in stream:
        if isinstance(item, TextDelta):
            heard += item.text
            session.interrupt(by="ana")
    assert stream.result.reason == "aborted_streaming" and api.requests[0].closed.wait(5)
    session.run("Never mind")
    assert api.requests[1].messages[1]["content"] == [{"type": "text", "text": heard}]
    assert [event.by for event in of_type(session, ev.InterruptRequested)] == ["ana"]


def test_an_interrupt_answers_every_open_call_and_does_not_wait_for_a_stuck_one(api, make_engine):
    started, forever = threading.Event(), threading.Event()
    stuck = tool(name="stuck")(lambda: started.set() or forever.wait(30))
    api.add([call("stuck"), call("stuck")], "Fine.")
    session = make_engine(tools=[stuck]).session()
    session.send("Go")
    assert started.wait(10) and session.interrupt()
    assert session.state.last.reason == "aborted_tools"
    assert not session.interrupt()
    session.run("Never mind")
    first, second = result_texts(api.requests[1])
    assert "Outcome unknown" in first and "cancelled before it took effect" in second
    forever.set()


def test_an_interrupt_cancels_an_async_tool(api, make_engine):
    started, cancelled = threading.Event(), threading.Event()

    @tool(read_only=True)
    async def wait():
        started.set()
        try:
            await asyncio.sleep(30)
        finally:
            cancelled.set()

    api.add(call("wait"))
    session = make_engine(tools=[wait]).session()
    session.send("Go")
    assert started.wait(10) and session.interrupt() and cancelled.wait(5)


def test_after_an_interrupt_at_any_event_the_next_request_is_valid(serve, make_engine):
    def script(request):
        return "Done." if request.results or "Next" in request.text else ["Both.", call("read"), call("change")]

    api = serve(script, think=True)
    engine = make_engine(tools=[tool(name="read", read_only=True)(lambda: 1), tool(name="change")(lambda: 2)])
    reasons = set()
    for seq in range(3, 16):
        session = engine.session()
        stream = session.stream("Go")
        for item in stream:
            if getattr(item, "seq", 0) == seq:
                session.interrupt()
        reasons.add(stream.result.reason)
        assert session.run("Next").text == "Done."
    assert api.refused == [] and "aborted_streaming" in reasons


def test_input_for_now_follows_the_results_and_the_rest_waits_for_the_next_turn(api, make_engine):
    @tool
    def work():
        for text, when in (
            ("later 1", "next"),
            ("now 1", "now"),
            ("/cost", "now"),
            ("now 2", "now"),
            ("later 2", "next"),
        ):
            session.send(text, when=when)
        return "worked"

    api.add(call("work"), "One.", "Two.", "Three.")
    session = make_engine(tools=[work]).session()
    assert session.run("Go").text == "One."
    assert session.resume().text == "Three."
    assert [request.text for request in api.requests[1:]] == ["worked\nnow 1\nnow 2", "later 1", "later 2"]
    assert [event.command for event in of_type(session, ev.TurnStarted)] == ["", "", "cost", ""]


def test_queued_input_survives_a_restart_and_a_repeated_key_is_ignored(api, make_engine):
    api.add(Stall(), "One.", "Two.")
    first = make_engine()
    assert first.session("s").send("Go")
    api.wait_for(1)
    assert first.session("s").send("Then this", key="k")
    first.close()
    session = make_engine().session("s")
    assert not session.send("Then this", key="k")
    assert session.resume().text == "Two."
    assert [event.text.value for event in of_type(session, ev.TurnEnded)] == ["One.", "Two."]


def test_a_full_queue_refuses_input(api, make_engine):
    api.add(Stall())
    session = make_engine(queued_inputs_max=2).session()
    for text in ("running", "one", "two"):
        session.send(text)
    with pytest.raises(Refused, match="queued_inputs_max"):
        session.send("three")


def test_a_turn_parks_and_another_engine_approves_it_days_later(api, make_engine, refund, refunds):
    api.add(asked := call("refund", cents=5), "Refunded.")
    first = make_engine(tools=[refund])
    result = first.session("s").run("Refund me")
    assert (result.reason, result.is_error, refunds) == ("parked", False, [])
    assert [(p.id, p.tool, p.input) for p in result.pending] == [(asked["id"], "refund", {"cents": 5})]
    assert not first.runtime.live
    first.close()
    session = make_engine(tools=[refund], clock=lambda: time.time() + 3 * 86_400).session("s")
    assert session.resume().pending == result.pending
    session.approve(asked["id"], by="ana")
    assert (session.resume().text, refunds) == ("Refunded.", [5])
    assert of_type(session, ev.ApprovalAnswered)[0].by == "ana"
    with pytest.raises(Refused, match="waiting for an answer"):
        session.approve(asked["id"])


def test_an_approval_holds_for_one_call_only_and_a_denial_is_listed(api, make_engine, refund, refunds):
    api.add([call("refund", cents=5), call("refund", cents=5)], "One of two.")
    session = make_engine(tools=[refund]).session()
    session.approve(session.run("Go").pending[0], input={"cents": 3})
    session.deny(session.resume().pending[0], "Once is enough.")
    result = session.resume()
    assert refunds == [3] and [denial["name"] for denial in result.denials] == ["refund"]
    assert "Once is enough." in result_texts(api.requests[1])[1]
    assert api.requests[1].messages[1]["content"][-2]["input"] == {"cents": 5}


def test_an_engine_without_the_tools_records_the_answer_and_runs_nothing(api, make_engine, refund, refunds):
    api.add(call("refund", cents=5), "Refunded.")
    owner = make_engine(tools=[refund]).session("s")
    [pending] = owner.run("Go").pending
    stranger = make_engine().session("s")
    stranger.approve(pending)
    with pytest.raises(MissingTools, match="refund"):
        stranger.resume()
    with pytest.raises(Refused):
        stranger.deny(pending)
    assert (stranger.pending, refunds, len(api.requests)) == ((), [], 1)
    assert (owner.resume().text, refunds) == ("Refunded.", [5])


def test_a_deny_rule_added_while_parked_beats_the_approval(api, make_engine, refund, refunds):
    api.add(call("refund", cents=5), "Denied.")
    [pending] = make_engine(tools=[refund]).session("s").run("Go").pending
    session = make_engine(tools=[refund], deny=["refund"]).session("s")
    session.approve(pending)
    assert (len(session.resume().denials), refunds) == (1, [])


def test_a_narrow_mode_is_kept_until_someone_says_otherwise(api, make_engine):
    ran = []
    tools = [tool(name="act")(lambda: ran.append(1))]
    api.add("Planning.", call("act"), "No.", call("act"), "Yes.")
    make_engine(tools=tools, permission_mode="plan").session("s").run("Plan")
    assert make_engine(tools=tools).session("s").run("Do it").denials and ran == []
    make_engine(tools=tools).session("s", permission_mode="default").run("Do it")
    assert ran == [1]


@pytest.mark.parametrize(
    ("answer", "reason", "ran"),
    [(True, "completed", [5]), (Allow({"cents": 1}), "completed", [1]), (Allow({"cents": "x"}), "completed", []),
     (False, "completed", []), (Deny(interrupt=True), "aborted_tools", []), (None, "parked", []),
     ("yes", "completed", []), (SystemExit(), "completed", [])],
)  # fmt: skip
def test_the_approver_answers_and_anything_odd_denies(api, make_engine, refund, refunds, answer, reason, ran):
    async def approver(pending):
        if isinstance(answer, BaseException):
            raise answer
        return answer

    api.add(call("refund", cents=5), "Done.")
    assert make_engine(tools=[refund], approver=approver).session().run("Go").reason == reason
    assert refunds == ran


def test_nobody_is_asked_about_a_call_that_does_not_fit_its_schema(api, make_engine, refund):
    api.add(call("refund", cents="five"), "Oops.")
    assert make_engine(tools=[refund]).session().run("Go").text == "Oops."


def test_a_wait_for_approval_expires_into_a_denial(api, make_engine, refund, refunds):
    api.add(call("refund", cents=5), "Nobody came.")
    session = make_engine(tools=[refund], approval_timeout_s=0.1).session()
    assert session.run("Go").reason == "parked"
    assert eventually(lambda: session.state.last).text.value == "Nobody came."
    assert (refunds, of_type(session, ev.ApprovalAnswered)[0].by) == ([], "timeout")


def test_an_interrupt_withdraws_the_question(api, make_engine, refund):
    api.add(call("refund", cents=5))
    session = make_engine(tools=[refund]).session()
    [pending] = session.run("Go").pending
    assert session.interrupt() and session.pending == ()
    with pytest.raises(Refused):
        session.approve(pending)


def test_an_open_turn_is_not_finished_without_its_guard(api, make_engine):
    api.add(Stall(), "Done.")
    hooks = {"PreToolUse": [lambda _: None]}
    first = make_engine(hooks=hooks)
    first.session("s").send("Go")
    api.wait_for(1)
    first.close()
    with pytest.raises(MissingTools, match="PreToolUse"):
        make_engine().session("s").resume()
    assert make_engine(hooks=hooks).session("s").resume().text == "Done."


def test_an_engine_without_the_built_in_that_waits_runs_nothing_either(api, make_engine, tmp_path):
    api.add(call("Write", file_path="new.txt", content="Hi"), "Written.")
    owner = make_engine(tools=["Read", "Write"]).session("s")
    make_engine(tools=["Read"]).session("s").approve(owner.run("Go").pending[0])
    assert len(api.requests) == 1
    assert owner.resume().text == "Written." and (tmp_path / "new.txt").read_text() == "Hi"


def test_a_deny_rule_on_a_symlink_holds_for_its_target(api, make_engine, tmp_path):
    (tmp_path / "vault").mkdir()
    (tmp_path / "vault" / "key").write_text("hidden")
    (tmp_path / "secrets").symlink_to("vault")
    api.add(call("Read", file_path="vault/key"), "Denied.")
    assert make_engine(tools=["Read"], deny=["Read(./secrets/**)"]).session().run("Go").denials


def test_a_guard_on_a_tools_former_name_holds_and_a_deferred_call_parks_with_nobody_to_ask(api, make_engine):
    api.add(call("Agent", prompt="Help"))
    defer = Hook(lambda _: {"hookSpecificOutput": {"permissionDecision": "defer"}}, matcher="Task")
    assert make_engine(tools=["Agent"], hooks={"PreToolUse": [defer]}, on_ask="deny").session().run("Go").pending


def test_a_repositorys_deny_rules_hold_in_its_subfolders(api, make_engine, tmp_path):
    for folder in (".git", ".claude", "sub"):
        (tmp_path / folder).mkdir()
    (tmp_path / ".claude" / "settings.json").write_text('{"permissions": {"deny": ["Read(a)", "Read(./sub/b)"]}}')
    api.add([call("Read", file_path=name) for name in "abc"], "Done.")
    engine = make_engine(tools=["Read"], cwd=tmp_path / "sub", setting_sources=["project"])
    assert {denial["input"]["file_path"] for denial in engine.session().run("Go").denials} == {"a", "b"}
