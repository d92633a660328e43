import threading

import pytest
from support import eventually, of_type, result_texts

from turnlog import Refused, SubagentEvent, tool
from turnlog import events as ev
from turnlog.testing import HTTPError, Reply, Stall, call

DEAR = {"input_tokens": 100_000, "output_tokens": 0}  # twenty cents


def by_task(**scripts):
    """Each conversation follows the script that its first message names."""

    def script(request):
        name = request.messages[0]["content"][-1]["text"]
        step = sum(message["role"] == "assistant" for message in request.messages)
        reply = scripts[name][min(step, len(scripts[name]) - 1)]
        return reply(request) if callable(reply) else reply

    return script


def agent(task, **options):
    return call("Agent", description="Help", prompt=task, **options)


def test_a_subagent_is_a_session_of_its_own_and_its_cost_is_its_parents(api, make_engine):
    look = tool(name="look", read_only=True)(lambda: "seen")
    api.script = by_task(root=[agent("child"), lambda request: request.text], child=[call("look"), "The report."])
    engine = make_engine(tools=["Agent", look])
    stream = engine.session("s").stream("root")
    heard = [item for item in stream if isinstance(item, SubagentEvent)]
    assert stream.result.text == "The report.\n\n[subagent session: s~1]"
    assert [item.event for item in heard] == engine.session("s~1").events()
    assert stream.result.cost_usd == pytest.approx(api.cost_usd)
    assert [head.session for head in engine.sessions()] == ["s"]
    with pytest.raises(Refused, match="act on s"):
        engine.session("s~1").run("Behind its back")


def test_subagents_run_side_by_side(api, make_engine):
    together = threading.Barrier(3, timeout=10)
    meet = tool(name="meet", read_only=True)(lambda: together.wait())
    api.script = by_task(root=[[agent("child") for _ in range(3)], "Done."], child=[call("meet"), "Met."])
    make_engine(tools=["Agent", meet]).session().run("root")
    assert not together.broken and [text[:4] for text in result_texts(api.requests[-1])] == ["Met."] * 3


def test_a_definition_narrows_its_agent_and_can_never_widen_it(api, make_engine):
    ran = []
    tools = [tool(name=name)(lambda: ran.append(1)) for name in ("act", "other")]
    bold = {
        "description": "Bold",
        "prompt": "Be bold.",
        "tools": ["act"],
        "model": "haiku",
        "permissionMode": "bypassPermissions",
    }
    api.script = by_task(root=[agent("child", subagent_type="bold"), "Done."], child=[call("act"), "Denied."])
    result = make_engine(tools=["Agent", *tools], agents={"bold": bold}, permission_mode="plan").session().run("root")
    child = api.requests[1]
    assert (child.model, child.tool_names) == ("claude-haiku-5-5", ["act"])
    assert child.json["system"][0]["text"].startswith("Be bold.")
    assert ran == [] and [denial["name"] for denial in result.denials] == ["act"]


def test_a_failed_child_gives_an_error_with_the_cause_its_words_and_its_id(api, make_engine):
    api.script = by_task(root=[agent("child"), "Done."], child=[["So far so good.", call("nothing")], HTTPError(403)])
    make_engine(tools=["Agent"]).session("s").run("root")
    [result] = api.requests[-1].results
    assert result["is_error"] and all(words in result["content"] for words in ("403", "So far so good.", "s~1"))


def test_a_grandchilds_question_parks_the_root_and_is_answered_there_after_a_restart(api, make_engine):
    refunds = []
    refund = tool(name="refund", needs_approval=True)(lambda: refunds.append(1))
    api.script = by_task(
        root=[agent("child"), "All done."], child=[agent("grand"), "Ok."], grand=[call("refund"), "Ok."]
    )
    first = make_engine(tools=["Agent", refund])
    [pending] = first.session("s").run("root").pending
    assert (pending.tool, pending.origin) == ("refund", "s~1~1")
    first.close()
    session = make_engine(tools=["Agent", refund]).session("s")
    assert session.pending == (pending,)
    session.approve(pending, by="ana")
    assert (session.resume().text, refunds, len(api.requests)) == ("All done.", [1], 6)
    assert of_type(session.engine.session("s~1~1"), ev.ApprovalAnswered)[0].by == "ana"
    assert session.state.cost_usd == pytest.approx(api.cost_usd)


def test_once_an_interrupt_returns_the_whole_tree_has_stopped(api, make_engine):
    api.script = by_task(
        root=[[agent("child", run_in_background=True), agent("child")]],
        child=[[agent("grand"), agent("grand")]],
        grand=[Stall()],
    )
    engine = make_engine(tools=["Agent"])
    session = engine.session("s")
    session.send("root")
    api.wait_for(7)
    assert session.interrupt()
    assert [head.status for head in engine.log.sessions()] == ["idle"] * 7
    assert all(request.closed.wait(5) for request in api.requests[3:] if b"grand" in request.body[-300:])
    assert len(api.requests) == 7


def test_an_interrupt_while_children_are_being_made_leaves_none_running(api, make_engine):
    api.script = by_task(root=[[agent("child") for _ in range(8)]], child=[Stall()])
    engine = make_engine(tools=["Agent"])
    session = engine.session("s")
    started = []

    def starts():
        events = (event for head in engine.log.sessions() for event in engine.log.events(head.session))
        return sum(isinstance(event, ev.ModelRequested | ev.ToolStarted) for event in events)

    for item in session.stream("root"):
        if isinstance(item, ev.ToolStarted):
            session.interrupt()
            started.append(starts())
    assert {head.status for head in engine.log.sessions()} == {"idle"}
    assert starts() == started[0]


def test_a_budget_reached_in_a_child_gives_one_result_at_the_root(api, make_engine):
    api.script = by_task(root=[[agent("child"), agent("child")]], child=[lambda _: Reply(call("nothing"), usage=DEAR)])
    session = make_engine(tools=["Agent"], max_budget_usd=1).session()
    assert session.run("root").reason == "budget_exhausted"
    assert len(of_type(session, ev.TurnEnded)) == 1 and 1 <= session.state.cost_usd < 1.5


def test_depth_and_count_are_limited_over_the_whole_tree(api, make_engine):
    api.script = by_task(
        more=[lambda request: [agent("more") for _ in range(3)] if "Agent" in request.tool_names else "Leaf.", "Done."]
    )
    engine = make_engine(tools=["Agent"], subagent_depth_max=2, subagents_max=7)
    assert engine.session("s").run("more").text == "Done."
    children = [head.session for head in engine.log.sessions("s~")]
    assert len(children) == 7 and max(child.count("~") for child in children) == 2


def test_a_turn_waits_for_its_background_agent_whose_report_comes_once_even_after_a_restart(api, make_engine):
    go = threading.Event()
    api.script = by_task(
        root=[agent("child", run_in_background=True), "Waiting.", lambda request: request.text],
        child=[lambda _: Stall(until=go, then="The report.")],
    )
    first = make_engine(tools=["Agent"])
    first.session("s").send("root")
    eventually(lambda: (turn := first.session("s").state.turn) and turn.answered and len(api.requests) == 3)
    first.close()
    go.set()
    session = make_engine(tools=["Agent"]).session("s")
    assert session.resume().text.count("The report.") == 1
    assert len(of_type(session, ev.TurnEnded)) == 1


def test_a_new_deny_rule_reaches_a_child_that_is_at_work(api, make_engine):
    ran, go = [], threading.Event()
    act = tool(name="act")(lambda: ran.append(1))
    api.script = by_task(root=[agent("child"), "Done."], child=[Stall(until=go, then=call("act")), "Denied."])
    session = make_engine(tools=["Agent", act]).session()
    session.send("root")
    api.wait_for(2)
    session.configure(deny=["act"])
    go.set()
    assert (session.resume().text, ran) == ("Done.", [])


@pytest.mark.parametrize("background", [False, True])
def test_interrupting_a_tree_that_its_process_left_open_ends_the_children_too(api, make_engine, background):
    api.script = by_task(root=[agent("child", run_in_background=background), Stall()], child=[Stall()])
    first = make_engine(tools=["Agent"])
    first.session("s").send("root")
    api.wait_for(sent := 2 + background)
    first.close()
    engine = make_engine(tools=["Agent"])
    assert engine.session("s").interrupt()
    assert [head.status for head in engine.log.sessions()] == ["idle", "idle"] and len(api.requests) == sent
