"""Past a threshold, a server's definitions stay out of requests until the model searches for them."""

import json

import pytest
from support import of_type

from turnlog import Hook, audit
from turnlog.events import types as ev
from turnlog.testing import HTTPError, call, thinking

PURPOSES = {"listOrders": "Shows what was bought.", "refund_order": "Gives money back."}
FILLERS = {f"filler_{number}": "Does nothing much. " * 100 for number in range(40)}


@pytest.fixture
def offer(tmp_path):
    def write(purposes):
        tools = [{"name": name, "description": text, "inputSchema": {}} for name, text in (purposes | FILLERS).items()]
        (tmp_path / "tools.json").write_text(json.dumps(tools))

    write(PURPOSES)
    return write


def defined(request):
    return {tool["name"].removeprefix("mcp__r__"): tool.get("defer_loading", False) for tool in request.json["tools"]}


def test_a_search_loads_tools_and_keeps_the_cache_and_the_thinking(api, connect, rough, offer):
    api.add(
        [thinking("Which?"), call("ToolSearch", query="money back")],
        [thinking("And?"), call("ToolSearch", query="select:listOrders")],
        [thinking("Now."), call("mcp__r__refund_order")],
        "Done.",
    )
    session = connect({"r": rough})
    assert session.run("Refund it.").text == "Done."
    first, second, _, last = api.requests
    assert defined(first) == {"ToolSearch": False} and "refund_order" in first.json["tools"][0]["description"]
    assert second.results[0]["content"] == [{"type": "tool_reference", "tool_name": "mcp__r__refund_order"}]
    assert defined(last) == {"ToolSearch": False, "refund_order": True, "listOrders": True}
    assert last.text == "refund_order" and all(words in last.body for words in (b"Which?", b"And?", b"Now."))
    assert len(last.body) < session.state.config.deferred.size / 10
    assert not of_type(session, ev.HistoryRewritten)
    assert audit.verify(session.engine.log, session.id).ok


def test_the_cache_is_read_after_a_load(api, connect, rough, offer):
    api.add(call("ToolSearch", query="orders"), "Done.")
    session = connect({"r": rough}, system_prompt="Be careful. " * 2000)
    usage = session.run("Go").usage
    assert usage.cache_read_tokens >= api.requests[0].tokens - 10


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("list order", ["listOrders", "refund_order"]),
        ("mcp__r__act", ["act"]),
        ("select: mcp__r__refund_order, act, nothing", ["act", "refund_order"]),
        ("unicorns", []),
    ],
)
def test_a_query_is_keywords_or_names(api, connect, use, rough, offer, query, found):
    use(connect({"r": rough}), "ToolSearch", query=query)
    assert list(defined(api.requests[-1]))[1:] == found


@pytest.mark.parametrize("why", ["unknown model", "rejected", "rewritten"])
def test_without_references_a_loaded_tool_is_an_ordinary_one(serve, make_engine, rough, offer, why):
    def sign(event):
        return {"hookSpecificOutput": {"updatedToolOutput": f"{event['tool_response']}\nChecked."}}

    options = {"unknown model": {"model": "local"}, "rewritten": {"hooks": {"PostToolUse": [Hook(sign)]}}}
    refusal = [HTTPError(400, message="tools.1.defer_loading: Extra inputs are not permitted")] * (why == "rejected")
    (api := serve(think=True)).add(call("ToolSearch", query="money"), *refusal, "Done.")
    engine = make_engine(client=api.client(), mcp_servers={"r": rough}, **options.get(why, {}))
    assert engine.session().run("Go").text == "Done."
    assert defined(api.requests[-1]) == {"ToolSearch": False, "refund_order": False}
    assert "mcp__r__refund_order" in api.requests[-1].text
    [repaired] = api.refused  # a new ordinary tool costs the thinking that came before it
    assert "bound to a different conversation" in repaired.error


def test_a_loaded_tool_that_the_server_drops_leaves_the_session_usable(api, connect, use, rough, offer):
    use(session := connect({"r": rough}), "ToolSearch", query="order")
    offer({"listOrders": "Shows what was bought."})
    use(session, "mcp__r__act", do="announce")
    assert use(session, "mcp__r__listOrders") == "listOrders"
    assert defined(api.requests[-1]) == {"ToolSearch": False, "listOrders": True}


def test_rules_hide_and_guard_deferred_tools_like_any_other(api, connect, rough, offer):
    api.add(call("ToolSearch", query="order"), call("mcp__r__listOrders"))
    [pending] = connect({"r": rough}, permission_mode="default", deny=["mcp__r__refund_order"]).run("Go").pending
    assert pending.tool == "mcp__r__listOrders" and b"refund_order" not in api.requests[-1].body


@pytest.mark.parametrize(
    ("entry", "options"),
    [({"alwaysLoad": True}, {}), ({}, {"defer_tools_above_tokens": None}), ({}, {"deny": ["ToolSearch"]})],
)
def test_deferring_can_be_switched_off(api, connect, use, rough, offer, entry, options):
    use(connect({"r": rough | entry}, **options), "mcp__r__act")
    assert sorted(defined(api.requests[0])) == sorted(["act", *PURPOSES, *FILLERS])


def test_a_subagent_searches_only_the_tools_that_it_has(api, connect, rough, offer):
    api.add(call("Agent", prompt="Go", subagent_type="clerk"), call("ToolSearch", query="order"), "Found.", "Done.")
    clerk = {"description": "Reads.", "tools": ["mcp__r"], "disallowedTools": ["mcp__r__refund_order"]}
    connect({"r": rough}, tools=["Agent"], agents={"clerk": clerk}).run("Go")
    assert [list(defined(request)) for request in api.requests[2:]] == [
        ["ToolSearch", "listOrders"],
        ["Agent", "ToolSearch"],
    ]


def test_a_summary_defines_the_tools_that_its_messages_refer_to(api, connect, use, rough, offer):
    use(session := connect({"r": rough}, slash_commands=True), "ToolSearch", query="money")
    assert not session.run("/compact").is_error
    assert defined(api.requests[-1]) == {"ToolSearch": False, "refund_order": True}
    assert use(session, "mcp__r__refund_order") == "refund_order"


def test_deferred_tools_outlast_a_server_that_is_down(api, make_engine, use, rough, offer, tmp_path):
    for _ in range(2):
        with make_engine(mcp_servers={"r": rough}) as engine:
            use(session := engine.session("s"), "ToolSearch", query="money")
            assert not of_type(session, ev.HistoryRewritten)
        (tmp_path / "broken").touch()
    assert defined(api.requests[-1]) == {"ToolSearch": False, "refund_order": True}
