"""Limits and bills that have to hold across several features at once."""

import threading

import pytest
from support import result_texts

from turnlog import SubagentEvent, audit
from turnlog.testing import Cut, Stall, StreamError, call


def test_the_limit_on_subagents_at_once_covers_the_whole_tree(api, make_engine):
    refused = threading.Event()
    replies = {
        "root": call("Agent", prompt="branch"),
        "branch": [call("Agent", prompt="leaf") for _ in range(3)],
        "leaf": Stall(until=refused, then="Worked."),
    }
    api.script = lambda request: "Done." if request.results else replies[request.text.split()[-1]]
    for item in make_engine(tools=["Agent"], parallel_subagents_max=3).session().stream("root"):
        if isinstance(item, SubagentEvent) and item.event.type == "tool_finished":
            refused.set()
    told = result_texts(api.requests[-2])
    assert sum(text.startswith("Worked.") for text in told) == 2 and sum("the limit" in text for text in told) == 1


@pytest.mark.parametrize("limit", [{"permission_mode": "plan"}, {"deny": ["Edit(*.txt)"]}])
def test_a_fork_and_its_subagent_keep_the_limits_of_the_session_that_they_came_from(api, make_engine, tmp_path, limit):
    write = call("Write", file_path="new.txt", content="text")
    api.add("Planned.", write, call("Agent", prompt="Write it"), write, "I could not.", "Nor could I.")
    make_engine(tools=["Agent", "Write"]).session("s", **limit).run("Plan")
    fork = make_engine(tools=["Agent", "Write"], permission_mode="bypassPermissions").session("s").fork()
    assert [denied["name"] for denied in fork.run("Go").denials] == ["Write", "Write"]
    assert not (tmp_path / "new.txt").exists()


def test_a_read_in_a_discarded_response_does_not_allow_an_edit(api, make_engine, tmp_path):
    (tmp_path / "f").write_text("old")
    read = threading.Event()
    edit = call("Edit", file_path="f", old_string="old", new_string="new")
    api.add(Stall(call("Read", file_path="f"), until=read, then=StreamError()), edit, "Done.")
    for item in make_engine(tools=["Read", "Edit"], allow=["Edit"]).session().stream("Go"):
        if getattr(item, "type", "") == "tool_finished":
            read.set()
    assert "before you change it" in result_texts(api.requests[-1])[0]
    assert (tmp_path / "f").read_text() == "old"


def test_the_cost_is_the_servers_bill_through_a_cut_stream_a_subagent_a_summary_and_a_restart(api, make_engine):
    api.add(Cut("Half"), call("Agent", prompt="Look"), "Looked.", "One.", "Two.")
    costs = []
    for prompt in ("First", "/compact", "Second"):
        with make_engine(tools=["Agent"]) as engine:
            session = engine.session("s")
            assert not session.run(prompt).is_error
            costs.append(session.state.cost_usd)
            [cut] = [event.usage[0] for event in session.events() if event.type == "model_failed"]
            unreported = (cut.output_tokens - api.requests[0].usage["output_tokens"]) * 10 / 1e6  # an estimate
            assert unreported > 0
            assert costs[-1] == pytest.approx(api.cost_usd + unreported) and audit.verify(engine.log, "s").ok
    assert 0 < costs[0] < costs[1] < costs[2]
