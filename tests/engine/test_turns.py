import asyncio
import json
import logging
import subprocess
import sys
import threading
from hashlib import sha256

import anthropic
import pytest
from support import eventually, of_type

from turnlog import ConfigError, Engine, Refused, StoreError, TextDelta, TurnlogError, UnknownSession, tool
from turnlog import events as ev
from turnlog.actors import logs
from turnlog.events.render import render
from turnlog.testing import Reply, Stall, call
from turnlog.testing.invariants import steps


@tool(read_only=True)
def order_status(order_id: str) -> str:
    """Look an order up."""
    return f"order {order_id} has shipped"


def without_markers(value):
    if isinstance(value, dict):
        return {key: without_markers(item) for key, item in value.items() if key != "cache_control"}
    return [without_markers(item) for item in value] if isinstance(value, list) else value


def test_a_turn_runs_from_prompt_to_result(api, make_engine):
    api.add(["Looking.", call("order_status", order_id="7")], "It has shipped.")
    result = make_engine(tools=[order_status]).session("ticket-42").run("Where is order 7?")
    assert (result.text, result.is_error, result.reason, result.steps) == ("It has shipped.", False, "completed", 2)
    assert api.requests[0].tool_names == ["order_status"]
    assert api.requests[1].text == "order 7 has shipped"
    assert result.cost_usd == pytest.approx(api.cost_usd)
    assert result.usage.output_tokens == sum(request.usage["output_tokens"] for request in api.requests)


def test_a_stream_gives_deltas_and_then_exactly_the_logged_events(api, make_engine):
    api.add(call("order_status", order_id="7"), "It has shipped, and will come on Monday.")
    session = make_engine(tools=[order_status]).session()
    stream = session.stream("Where is order 7?")
    items = list(stream)
    assert "".join(item.text for item in items if isinstance(item, TextDelta)) == stream.result.text
    assert [item for item in items if isinstance(item, ev.Event)] == session.events()
    assert isinstance(items[-1], ev.TurnEnded)


def test_abandoning_a_stream_does_not_stop_the_turn(api, make_engine):
    api.add(Stall("Half", until=(go := threading.Event()), then=" and whole."))
    session = make_engine().session()
    for item in session.stream("Go"):
        if isinstance(item, TextDelta):
            break
    go.set()
    assert session.resume().text == "Half and whole."
    assert len(api.requests) == 1


def test_a_slow_subscriber_loses_deltas_but_no_event(api, make_engine, monkeypatch):
    monkeypatch.setattr("turnlog.audit.subscription.ITEMS_MAX", 3)
    api.add(*[["Looking.", call("order_status", order_id=str(n))] for n in range(10)], "Done.")
    session = make_engine(tools=[order_status]).session()
    stream = session.stream("Go")
    first = next(stream)
    eventually(lambda: session.state.last)
    assert [first, *(item for item in stream if isinstance(item, ev.Event))] == session.events()
    assert stream.result.text == "Done."


def test_async_tools_run_on_the_callers_loop(api, store):
    loops = []

    @tool
    async def where() -> str:
        loops.append(asyncio.get_running_loop())
        return "here"

    async def main():
        async with Engine(store, tools=[where]) as engine:
            session = engine.session()
            assert (await session.arun("One")).text == "First."
            assert [item async for item in session.astream("Two")][-1].text.value == "Second."
            assert (await session.aresume()).text == "Second."
            with pytest.raises(TurnlogError, match="arun"):
                session.run("This would wait for ever")
        assert loops == [asyncio.get_running_loop()]

    api.add(call("where"), "First.", "Second.")
    asyncio.run(main())


def test_many_sessions_share_commits_and_keep_apart(serve, store):
    api = serve(lambda request: request.text.split()[-1] if not request.results else "")
    commits = []

    async def main():
        async with Engine(store) as engine:
            append = engine.log.backend.append
            engine.log.backend.append = lambda appends: commits.append(len(appends)) or append(appends)
            return await asyncio.gather(*(engine.session().arun(f"say {n}") for n in range(60)))

    assert [result.text for result in asyncio.run(main())] == [str(n) for n in range(60)]
    assert len(api.requests) == 60
    assert max(commits) > 1


def test_after_every_commit_the_live_state_is_the_fold_of_the_log(api, make_engine):
    api.add([call("order_status", order_id="1"), call("order_status", order_id="2")], "One.", "Two.")
    engine = make_engine(tools=[order_status])
    live = []
    engine.runtime.observers.append(lambda id, _: live.append(engine.runtime.live[id].state))
    session = engine.session()
    session.run("First")
    session.run("Second")
    folded = {after.seq: after for _, _, after in steps(session.events())}
    assert len(live) >= 6
    assert [folded[state.seq] for state in live] == live


def test_each_request_is_rebuilt_from_the_log_to_the_byte(api, make_engine):
    api.add(call("order_status", order_id="7"), "Done.", "Again.")
    session = make_engine(tools=[order_status], system_prompt="Be brief.").session()
    session.run("First")
    session.run("Sécond ☃")
    requests = [(before, event) for before, event, _ in steps(session.events()) if isinstance(event, ev.ModelRequested)]
    assert [render(*request) for request in requests] == [request.body for request in api.requests]
    assert [event.digest.value for _, event in requests] == [sha256(r.body).hexdigest() for r in api.requests]
    assert {request.headers["x-turnlog-purpose"] for request in api.requests} == {"main"}
    assert not any("anthropic-beta" in request.headers for request in api.requests)


def test_our_request_parses_equal_to_the_sdks_for_the_same_conversation(api, make_engine):
    asked = call("order_status", order_id="7")
    api.add(["Looking.", asked], "Done.", ["Looking.", dict(asked)], "Done.")
    make_engine(tools=[order_status], system_prompt="Be brief.", tell_date=False).session().run("Where is 7?")

    client = anthropic.Anthropic()
    messages = [{"role": "user", "content": [{"type": "text", "text": "Where is 7?"}]}]
    tools = [order_status.definition() | {"eager_input_streaming": True}]
    common = {"model": "claude-sonnet-5-6", "max_tokens": 32000, "tools": tools}
    common["system"] = [{"type": "text", "text": "Be brief."}]
    with client.messages.stream(messages=messages, **common) as stream:
        messages.append({"role": "assistant", "content": stream.get_final_message().content})
    result = {"type": "tool_result", "tool_use_id": asked["id"], "content": "order 7 has shipped"}
    with client.messages.stream(messages=[*messages, {"role": "user", "content": [result]}], **common) as stream:
        stream.until_done()
    assert without_markers(api.requests[1].json) == api.requests[3].json


def test_no_cached_token_is_missed_even_after_a_response_of_many_blocks(api, make_engine):
    many = [f"Part {n}." for n in range(30)]
    api.add([*many, call("order_status", order_id="7")], "Done.", "Again.")
    make_engine(tools=[order_status]).session("s").run("Long. " * 1000)
    make_engine(tools=[order_status]).session("s").run("More")
    assert [request.missed_tokens for request in api.requests] == [0, 0, 0]
    assert all(request.usage["cache_read_input_tokens"] >= 1500 for request in api.requests[1:])


def test_settings_reach_the_request(api, make_engine):
    api.add("Done.")
    search = {"type": "web_search_20250305", "name": "web_search"}
    make_engine(
        model="claude-opus-5",
        thinking="adaptive",
        thinking_display="summarized",
        effort="low",
        fast=True,
        cache_ttl="1h",
        task_budget=50_000,
        server_tools=[search],
        extra_body={"metadata": {"user_id": "u"}},
    ).session().run("Go")
    sent = api.requests[0].json
    assert sent["thinking"] == {"type": "adaptive", "display": "summarized"}
    assert sent["output_config"] == {"effort": "low", "task_budget": {"type": "tokens", "total": 50_000}}
    assert (sent["speed"], sent["tools"], sent["metadata"]) == ("fast", [search], {"user_id": "u"})
    assert sent["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}


def test_a_session_starts_from_given_messages_and_mends_their_pairing(api, make_engine):
    given = [
        {"role": "user", "content": "Earlier"},
        {"role": "assistant", "content": [{"type": "text", "text": " "}, call("order_status", order_id="1")]},
    ]
    api.add("Done.", "Again.")
    engine = make_engine(tools=[order_status], tell_date=False)
    engine.session("s", messages=given).run("Now")
    engine.session("s", messages=given).run("Later")
    kinds = [[block["type"] for block in message["content"]] for message in api.requests[1].messages]
    assert kinds == [["text"], ["tool_use"], ["tool_result", "text"], ["thinking", "text"], ["text"]]


def test_local_commands_answer_without_the_model(api, make_engine):
    api.add("One.", "Two.", "Three.")
    session = make_engine().session("s")
    session.run("Remember the number 17")
    assert "claude-sonnet-5-6: $0.000" in session.run("/cost").text
    assert "of 1,000,000 tokens" in session.run("/context").text
    assert "/compact" in session.run("/help").text
    assert session.run("/model claude-opus-5-6").text == "Model: claude-opus-5-6"
    session.run("/clear")
    assert len(api.requests) == 1
    make_engine().session("s").run("What number?")
    assert api.requests[1].model == "claude-opus-5-6"
    assert "Remember" not in api.requests[1].body.decode()
    session.run([{"type": "text", "text": "/clear"}])  # blocks are never commands
    assert api.requests[2].text == "/clear"


def test_cost_has_a_rate_for_each_cache_lifetime_and_usage_is_not_summed(api, make_engine):
    split = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
    usage = {"input_tokens": 100, "output_tokens": 50, "cache_read_input_tokens": 10_000}
    api.add(Reply("Done.", usage=usage | {"cache_creation_input_tokens": 3000, "cache_creation": split}))
    result = make_engine().session().run("Go")
    assert (result.usage.input_tokens, result.usage.output_tokens) == (100, 50)
    assert result.cost_usd == pytest.approx((100 * 2 + 50 * 10 + 10_000 * 0.1 + 1000 * 2.5 + 2000 * 4) / 1e6)


def test_an_unknown_price_is_unknown_and_a_budget_refuses_it_until_it_is_given(api, make_engine):
    api.add(*[Reply("Done.", usage={"input_tokens": 1000, "output_tokens": 100})] * 2)
    assert make_engine(model="local").session().run("Go").cost_usd is None
    refused = make_engine(model="local", max_budget_usd=1).session().run("Go")
    assert refused.is_error and "price of local is unknown" in refused.text and len(api.requests) == 1
    priced = make_engine(model="local", max_budget_usd=1, prices={"local": {"input": 1, "output": 2}})
    assert priced.session().run("Go").cost_usd == pytest.approx(0.0012)


def test_credentials_are_masked_before_they_are_committed(api, make_engine, monkeypatch, store):
    monkeypatch.setenv("ANTHROPIC_API_KEY", key := "sk-ant-a-made-up-key-123")
    api.add(call("order_status", order_id="x"), "Done.")
    session = make_engine(tools=[tool(name="order_status")(lambda order_id: f"found {key}")]).session()
    session.run(f"My key is {key}")
    assert api.requests[1].text == "found [masked]"
    assert key not in json.dumps([ev.describe(event) for event in session.events()])


def test_without_a_key_nothing_is_logged_and_no_open_turn_is_spent(api, make_engine, monkeypatch):
    api.add(Stall(), "One.", "Two.")
    first = make_engine()
    for text in ("Go", "Then this"):
        first.session("open").send(text)
    api.wait_for(1)
    first.close()
    with monkeypatch.context() as without:
        without.delenv("ANTHROPIC_API_KEY")
        keyless = make_engine()
        for attempt in (lambda: keyless.session("new").run("Go"), keyless.session("open").resume):
            with pytest.raises(ConfigError, match="no API key is set"):
                attempt()
        assert not keyless.session("new").exists and "Total cost" in keyless.session("local").run("/cost").text
    assert make_engine().session("open").resume().text == "Two."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_turn": 3}, "did you mean max_turns"),
        ({"max_turns": 0}, "max_turns"),
        ({"max_turns": 10**30}, "max_turns"),
        ({"effort": "huge"}, "effort"),
        ({"tools": ["read"]}, "no built-in tool read"),
        ({"tools": [order_status, order_status]}, "two tools"),
        ({"allow": "Bash"}, "allow"),
        ({"cwd": "/no/such/folder"}, "not a folder"),
        ({"output_schema": {"type": "thing"}}, "output_schema"),
    ],
)
def test_a_bad_option_is_named(make_engine, options, message):
    with pytest.raises(ConfigError, match=message):
        make_engine(**options)


@pytest.mark.parametrize("content", ["", " \n", [], [{"type": "text"}], [{"type": "tool_use"}], 7, [object()]])
def test_bad_input_is_refused_and_nothing_is_logged(make_engine, content):
    session = make_engine().session()
    with pytest.raises(Refused):
        session.run(content)
    assert session.events() == []


def test_bad_ids_unknown_sessions_and_unusable_stores_are_named(make_engine, tmp_path):
    with pytest.raises(ConfigError, match="not a session id"):
        make_engine().session("../up")
    with pytest.raises(UnknownSession, match="no session nobody"):
        make_engine().session("nobody").approve("toolu_1")
    assert make_engine().session("new").resume().reason == "completed"  # as a program does on its first launch
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="cannot open the store"):
        make_engine(store=tmp_path / "file" / "store")


def test_who_gave_input_and_which_versions_ran_are_logged(api, make_engine):
    api.add("Done.")
    session = make_engine(app_version="3.1").session()
    session.run("Go", by="ana")
    assert of_type(session, ev.InputReceived)[0].by == "ana"
    started = of_type(session, ev.TurnStarted)[0]
    assert (started.app_version, started.engine_version) == ("3.1", sys.modules["turnlog"].__version__)
    assert of_type(session, ev.ModelResponded)[0].request_id.startswith("req_")


def test_the_library_logs_through_the_standard_logger_and_configures_nothing(api, make_engine, caplog, capsys):
    import structlog

    api.add("Done.")
    with caplog.at_level(logging.DEBUG, logger="turnlog"):
        make_engine().session("s").run("Go")
    assert any(getattr(record, "type", "") == "turn_started" for record in caplog.records)
    assert not structlog.is_configured()
    assert capsys.readouterr().out == ""


def test_importing_the_core_loads_neither_the_sdk_nor_lmdb():
    code = "import sys, turnlog.events; print(sorted({'anthropic', 'lmdb', 'pykka', 'asyncio'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_logged_failure_names_its_session_and_cause_to_a_plain_handler(caplog):
    logs.logger().warning("cannot carry on", session="s", error="100% full")
    [record] = caplog.records
    assert record.getMessage() == "cannot carry on: session='s', error='100% full'"
    assert (record.event, record.session) == ("cannot carry on", "s")
