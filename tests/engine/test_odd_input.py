"""Odd but real input, results and responses."""

import base64
import threading
from contextlib import suppress
from dataclasses import dataclass

import pytest
from support import eventually, frames, of_type, result_texts

from turnlog import ConfigError, Engine, Refused, TurnlogError, tool
from turnlog import events as ev
from turnlog.events.blocks import result_block
from turnlog.events.settings import ToolSpec
from turnlog.testing import Agent, HTTPError, RawStream, Reply, Stall, call

SVG = base64.b64encode(b'<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg" width="90.5" height="40"/>')
LOGO = {"type": "image", "source": {"type": "base64", "media_type": "image/svg+xml", "data": SVG.decode()}}


def response(block, usage=None, delta=None):
    events = [
        {"type": "message_start", "message": {"id": "m", "model": "claude-sonnet-5-6", "usage": {"input_tokens": 9}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": delta or {"stop_reason": "end_turn"}, "usage": usage or {}},
        {"type": "message_stop"},
    ]
    return RawStream(frames(*events))


def test_an_svg_as_input_does_not_end_the_turn_that_is_running(serve, make_engine):
    api = serve([Stall(until=(go := threading.Event()), then="Done."), "Seen.", "Seen."])
    session = make_engine().session()
    session.send("Work")
    api.wait_for(1)
    with suppress(TurnlogError):
        session.send([LOGO])
    go.set()
    assert eventually(lambda: of_type(session, ev.TurnEnded))[0].reason == "completed"


def test_an_svg_from_a_tool_does_not_end_the_turn(serve, make_engine):
    serve([call("draw"), "Done."])
    result = make_engine(tools=[tool(name="draw")(lambda: [LOGO])]).session().run("Draw")
    assert result.reason == "completed", result.text


@pytest.mark.parametrize(
    "given",
    [
        {"type": "text", "text": "Hi", "annotations": None},  # an MCP TextContent, dumped
        {"type": "text", "text": "Hi", "id": "part-1"},
    ],
)
def test_a_text_block_with_a_field_that_the_api_refuses_does_not_end_every_later_turn(serve, make_engine, given):
    serve(lambda request: "Done.")
    session = make_engine().session()
    with suppress(Refused):
        session.run([given])
    results = [session.run("Hello?") for _ in range(3)]
    assert results[-1].reason == "completed", results[-1].text


def test_cache_markers_inside_given_results_do_not_end_every_later_turn(serve, make_engine):
    serve(lambda request: "Done.")
    messages = [{"role": "user", "content": "Hi"}]
    for id in ("a", "b", "c"):
        marked = [{"type": "text", "text": "Found.", "cache_control": {"type": "ephemeral"}}]
        messages += [
            {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "look", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": marked}]},
        ]
    session = make_engine(system_prompt="Help.").session(messages=messages)
    results = [session.run("Hello?") for _ in range(3)]
    assert results[-1].reason == "completed", results[-1].text


@pytest.mark.parametrize("odd", [{"text": None, "signature": ""}, {"signature": 7}])
def test_an_odd_thinking_block_does_not_end_every_later_turn(serve, make_engine, odd):
    serve([response({"type": "thinking", "thinking": "Hm."} | odd), "Done.", "Done."])
    session = make_engine().session()
    session.run("Hi")
    assert session.run("Hello?").reason == "completed"


@pytest.mark.parametrize(
    "odd",
    [
        {"usage": {"iterations": [{"type": None}]}},
        {"usage": {"iterations": 1}},
        {"usage": {"server_tool_use": [1]}},
        {"usage": {"cache_creation": 1}},
        {"usage": {"output_tokens": True}},
        {"delta": {"stop_reason": "refusal", "stop_details": "no"}},
        {"block": {"type": "\ud800"}},
    ],
    ids=ascii,
)
def test_a_response_with_a_field_of_the_wrong_type_is_no_engine_error(serve, make_engine, odd):
    serve([response(**{"block": {"type": "text", "text": "Hi"}} | odd), "Done."])
    assert make_engine().session().run("Hi").reason != "engine_error"


def test_a_message_that_can_never_fit_costs_the_conversation_nothing(api, make_engine):
    api.script = ["The code word is heron.", "Done."]
    session = make_engine().session()
    session.run("Choose a code word.")
    assert session.run("log line\n" * 500_000).reason == "blocking_limit"
    assert session.run("Sorry. What was the code word?").reason == "completed"
    assert any(b"heron" in request.body for request in api.requests[1:])


def test_an_outage_while_the_window_is_full_does_not_drop_the_history(serve, make_engine):
    api = serve(lambda request: "Noted.")
    session = make_engine().session()
    for number in range(8):
        session.run(f"Fact {number}: " + "words " * 20_000)
    session.configure(model="claude-haiku-4-5")  # its window is a fifth of the size
    api.script, api.summary = HTTPError(529), HTTPError(529)
    assert session.run("Go on").is_error
    assert [event.reason for event in of_type(session, ev.HistoryRewritten)] == []


def test_a_text_document_from_a_tool_is_capped_like_any_result(api, make_engine):
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "word " * 400_000}}
    api.script = [call("fetch"), "Done."]
    make_engine(tools=[tool(name="fetch")(lambda: [document])]).session().run("Fetch")
    assert api.requests[-1].size < 100_000


def test_recall_reads_a_text_document_that_was_summarised(api, make_engine):
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Clause 9: heron."}}
    api.script = ["Read.", "Fine."]
    session = make_engine().session()
    session.run([document])
    session.run("Thanks")
    session.run("/compact")
    api.add([call("Recall", query="heron"), call("Recall", event=of_type(session, ev.InputReceived)[0].seq)], "Done.")
    session.run("What is clause 9?")
    assert ["heron" in text for text in result_texts(api.requests[-1])] == [True, True]


def test_a_result_of_many_text_blocks_is_not_compared_pair_by_pair():
    comparisons = 0

    class Counted(dict):
        def __eq__(self, other):
            nonlocal comparisons
            comparisons += 1
            return super().__eq__(other)

    result_block("id", [Counted(type="text", text=f"row {number}") for number in range(1000)])
    assert comparisons <= 1000


def test_a_subagents_summaries_are_all_on_the_roots_bill(api, make_engine):
    def script(request):
        if request.messages[0]["content"][-1]["text"] == "root":
            return call("Agent", prompt="child") if len(request.messages) == 1 else "Done."
        return "Report." if any(seen.purpose == "summary" for seen in api.requests) else call("look")

    api.script, api.summary = script, Reply("A summary.", delay=0.02)
    look = tool(name="look", read_only=True)(lambda: "word " * 600)
    engine = make_engine(tools=["Agent", look], context_window=30_000, clear_trigger_tokens=None)
    session = engine.session()
    assert session.run("root").reason == "completed"
    eventually(lambda: not engine.runtime.live)
    assert session.state.cost_usd == pytest.approx(api.cost_usd)


def test_resuming_under_a_new_output_type_does_not_raise(api, make_engine):
    @dataclass
    class Old:
        urgent: bool

    @dataclass
    class New:
        priority: int

    api.script = ['{"urgent": true}']
    first = make_engine(output_schema=Old)
    first.session("s").run("Hi")
    first.close()
    assert make_engine(output_schema=New).session("s").resume().reason == "completed"


def test_an_answer_without_usage_has_an_unknown_cost_and_ends_a_budgeted_turn(serve, make_engine):
    silent = response(dict(call("nothing")), delta={"stop_reason": "tool_use"})
    api = serve(lambda _: RawStream(silent.data.replace(b'{"input_tokens": 9}', b"null")))
    result = make_engine(max_budget_usd=1).session().run("Go")
    assert (result.reason, result.cost_usd, len(api.requests)) == ("budget_exhausted", None, 1)


def test_cache_writes_with_no_lifetime_named_have_the_requests_own(serve, make_engine):
    serve([response({"type": "text", "text": "Hi"}, usage={"cache_creation_input_tokens": 1000})])
    assert make_engine(cache_ttl="1h").session().run("Go").usage.cache_write_1h_tokens == 1000


def test_a_programs_customers_cannot_type_commands(api, store):
    api.add("I cannot do that.")
    with Engine(store) as engine:
        assert engine.session().run("/model opus").text == "I cannot do that."
    assert "/model opus" in api.requests[0].text and "opus" not in api.requests[0].model


def test_a_base_url_without_its_scheme_is_refused_at_once(api, make_engine, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url.removeprefix("http://"))
    with pytest.raises(ConfigError, match="must begin with http"):
        make_engine().session().run("Go")


@pytest.mark.parametrize(
    "slip", [{"settings": {"max_turn": 2}}, {"inputs": {"refnd": [{}]}}, {"inputs": {"refund": {}}}, {"deny": "refund"}]
)
def test_a_slip_in_a_simulated_agent_is_refused(slip):
    with pytest.raises(ConfigError):
        Agent(tools=[ToolSpec("refund")], **slip)
