"""Every way that a model request can fail, and its named outcome."""

import socket
import time

import msgspec
import pytest
from support import eventually, of_type, result_texts

from turnlog import TextDelta, tool
from turnlog import events as ev
from turnlog.testing import (
    Agent,
    Cut,
    Disconnect,
    HTTPError,
    RawStream,
    Reply,
    Stall,
    StreamError,
    call,
    raw_call,
    simulate,
    thinking,
)
from turnlog.testing.server.models import MODELS

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        (HTTPError(529), "overloaded"),
        (HTTPError(500), "server_error"),
        (HTTPError(408), "server_error"),
        (HTTPError(409), "server_error"),
        (HTTPError(429), "rate_limit"),
        (HTTPError(500, "overloaded_error"), "overloaded"),
        (HTTPError(400, headers={"x-should-retry": "true"}), "invalid"),
        (StreamError("overloaded_error", after="Half"), "overloaded"),
        (Cut("Half"), "cut"),
        (Cut("Half", clean=False, mid_block=True), "cut"),
        (RawStream(b"event: message_start\ndata: {not json\n\n"), "cut"),
        (RawStream(b"<html>A proxy's page</html>"), "cut"),
        (Disconnect(), "connection"),
    ],
)
def test_a_passing_fault_is_retried_with_the_same_request(api, make_engine, fault, failure):
    api.add(fault, "Whole.")
    session = make_engine().session()
    assert session.run("Go").text == "Whole."
    assert [(event.attempt, event.failure) for event in of_type(session, ev.RetryScheduled)] == [(1, failure)]
    assert api.requests[0].body == api.requests[1].body


def test_subscribers_are_told_to_discard_a_failed_attempts_text_and_it_is_billed(api, make_engine):
    api.add(Cut("Half"), "Whole.")
    session = make_engine().session()
    items = list(session.stream("Go"))
    [discarded] = [item for item in items if isinstance(item, ev.ResponseDiscarded)]
    shown = [item for item in items if isinstance(item, TextDelta)]
    assert "".join(delta.text for delta in shown if delta.request == discarded.request) == "Half"
    assert "".join(delta.text for delta in shown if delta.request != discarded.request) == "Whole."
    [usage] = session.state.ledger
    assert (usage.input_tokens, usage.incomplete) == (2 * api.requests[1].usage["input_tokens"], 1)


def test_retries_are_bounded_grow_and_are_jittered_and_the_sdk_adds_none(serve, make_engine):
    api = serve(lambda _: HTTPError(500))
    session = make_engine(retries_max=4, client=api.client(max_retries=5)).session()
    result = session.run("Go")
    assert (result.reason, result.status, len(api.requests)) == ("api_error", 500, 5)
    shares = [event.delay_s / (0.001 * 2**n) for n, event in enumerate(of_type(session, ev.RetryScheduled))]
    assert all(0.75 <= share <= 1 for share in shares) and len(set(shares)) == 4


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (HTTPError(401), "ANTHROPIC_API_KEY"),
        (HTTPError(402), "credit"),
        (HTTPError(403), "no access"),
        (HTTPError(404), "model's name"),
        (HTTPError(400, message="metadata: Extra inputs are not permitted"), "metadata"),
        (HTTPError(400, message="You have reached your specified API usage limits."), "spend limit"),
        (HTTPError(429, details={"error_code": "enforced_spend_limit_reached"}), "spend limit"),
        (HTTPError(529, headers={"x-should-retry": "false"}), "529"),
        (HTTPError(429, headers={"retry-after": "86400"}), "Try again at"),
    ],
)
def test_a_lasting_fault_ends_the_turn_at_once_with_its_remedy(api, make_engine, fault, words):
    api.add(fault, "Better now.")
    session = make_engine().session()
    result = session.run("Go")
    assert (result.is_error, result.reason, len(api.requests)) == (True, "api_error", 1)
    assert words in result.text
    assert session.run("Again").text == "Better now."


def test_a_server_that_is_not_there_is_named(make_engine, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{unused.getsockname()[1]}")
        result = make_engine(retries_max=1).session().run("Go")
    assert result.failure == "connection" and "ANTHROPIC_BASE_URL" in result.text


def test_a_wait_honours_retry_after_is_announced_and_can_be_cancelled(api, make_engine):
    api.add(HTTPError(429, headers={"retry-after": "300"}))
    session = make_engine().session()
    stream = session.stream("Go")
    for item in stream:
        if isinstance(item, ev.RetryScheduled):
            assert 300 <= item.delay_s <= 301
            session.interrupt()
    assert stream.result.reason == "aborted_streaming"


def test_a_long_rate_limit_parks_and_the_wait_survives_a_restart(api, make_engine):
    api.add(HTTPError(429, headers={"retry-after": "3600"}), "At last.")
    first = make_engine(park_on_rate_limit=True)
    result = first.session("s").run("Go")
    assert (result.reason, result.parked_for) == ("parked", "rate_limit")
    assert result.retry_at == pytest.approx(time.time() + 3600, abs=30)
    first.close()
    assert make_engine(park_on_rate_limit=True).session("s").resume().reason == "parked"
    later = make_engine(park_on_rate_limit=True, clock=lambda: time.time() + 3700)
    assert later.session("s").resume().text == "At last."


def test_three_overloads_switch_to_the_fallback_for_the_rest_of_the_turn(api, make_engine):
    api.add(HTTPError(529), StreamError(), HTTPError(529), call("nothing"), "Done.", "Next.")
    session = make_engine(fallback_model="claude-opus-5-6").session()
    session.run("Go")
    session.run("Again")
    assert [request.model.split("-")[1] for request in api.requests] == ["sonnet"] * 3 + ["opus"] * 2 + ["sonnet"]
    assert len(of_type(session, ev.ModelSwitched)) == 1


def test_silence_ends_an_attempt_and_pings_only_put_that_off(api, make_engine):
    api.add(Stall("Half"), Stall("Half", pings=0.02), "Whole.")
    session = make_engine(silence_timeout_s=1.5, progress_timeout_s=2.5).session()
    assert session.run("Go").text == "Whole."
    lasted = [
        b.at - a.at for a, b in zip(of_type(session, ev.ModelRequested), of_type(session, ev.ModelFailed), strict=False)
    ]
    assert lasted[0] >= 1.49 and lasted[1] >= 2.49
    assert all(request.closed.wait(5) for request in api.requests[:2])


def test_the_silence_timer_needs_no_other(api, make_engine):
    api.add(Stall("Half"), "Whole.")
    session = make_engine(silence_timeout_s=1, progress_timeout_s=3600).session()
    session.send("Go")
    assert eventually(lambda: session.state.last).text.value == "Whole."


def test_a_slow_but_healthy_response_outlasts_both_timers(api, make_engine):
    api.add(Reply([f"Word {n}." for n in range(20)], delay=0.035))
    session = make_engine(silence_timeout_s=1.5, progress_timeout_s=1.5).session()
    assert not session.run("Go").is_error and len(api.requests) == 1
    assert of_type(session, ev.ModelResponded)[0].at - of_type(session, ev.ModelRequested)[0].at > 1.5


def test_streams_that_keep_breaking_get_one_try_without_streaming(api, make_engine):
    api.add(Cut(), Cut(), Cut(), ["Whole.", call("nothing")], "Done.")
    assert make_engine().session().run("Go").text == "Done."
    assert [request.json["stream"] for request in api.requests] == [True, True, True, False, True]


def test_the_output_limit_is_raised_once_and_then_the_model_goes_on(api, make_engine):
    cut = [Reply(text, stop_reason="max_tokens") for text in ("Thrown away", "One, ", "two, ")]
    api.add(*cut, "three.")
    assert make_engine().session().run("Count").text == "One, two, three."
    assert [request.json["max_tokens"] for request in api.requests] == [32_000] + [128_000] * 3
    assert "cut off" in api.requests[2].text and b"Thrown away" not in api.requests[3].body


@pytest.mark.parametrize("written", ['{"text": "half', '{"text": "it happens to parse"}'])
def test_a_call_that_was_cut_off_never_runs_and_tries_are_capped(serve, make_engine, written):
    ran = []
    api = serve(lambda _: Reply(raw_call("write", written), stop_reason="max_tokens"))
    result = (
        make_engine(tools=[tool(name="write")(lambda text="": ran.append(text))], max_tokens=500).session().run("Go")
    )
    assert (result.reason, len(api.requests), ran, api.refused) == ("max_output_tokens", 4, [], [])
    assert "output limit" in result_texts(api.requests[1])[0]


def test_a_limit_above_the_models_own_is_corrected(serve, make_engine):
    api = serve(["Done."])
    assert make_engine(max_tokens=500_000).session().run("Go").text == "Done."
    assert [request.json["max_tokens"] for request in api.requests] == [500_000, 128_000]


def test_a_paused_response_goes_back_unchanged_with_nothing_after_it(api, make_engine):
    session = make_engine().session()
    api.add(lambda _: session.send("Meanwhile", when="now") and Reply("Searching. ", SEARCH, stop_reason="pause_turn"))
    api.add([FOUND, "Found."], "Noted.")
    assert session.run("Go").text == "Found."
    assert api.requests[1].messages[-1]["role"] == "assistant"
    resent = [{k: v for k, v in b.items() if k != "cache_control"} for b in api.requests[1].messages[-1]["content"]]
    assert resent[-2:] == [{"type": "text", "text": "Searching. "}, SEARCH]
    assert session.resume().text == "Noted."


def test_pauses_are_capped_and_the_next_prompt_is_valid(api, make_engine):
    api.add(
        Reply(SEARCH, stop_reason="pause_turn"),
        Reply(FOUND, SEARCH | {"id": "srvtoolu_2"}, stop_reason="pause_turn"),
        "Fine.",
    )
    session = make_engine(pauses_max=1).session()
    assert session.run("Go").reason == "pause_limit"
    assert session.run("Leave it").text == "Fine."


@pytest.mark.parametrize(("stop_reason", "reason"), [("refusal", "refusal"), ("something_new", "model_error")])
def test_a_refusal_or_an_unknown_stop_is_an_error_and_runs_nothing(api, make_engine, stop_reason, reason):
    ran = []
    api.add(Reply("Well", call("act"), stop_reason=stop_reason, stop_details={"category": "bio"}), "Fine.")
    session = make_engine(tools=[tool(name="act")(lambda: ran.append(1))]).session()
    result = session.run("Go")
    assert (result.is_error, result.reason, result.stop_reason, ran) == (True, reason, stop_reason, [])
    assert session.run("Something else").text == "Fine."


def test_blank_text_empty_responses_and_unsigned_thinking_are_logged_but_never_sent(serve, make_engine):
    api = serve([[thinking(""), "", " \n", call("nothing")], [], [thinking("Hm", signed=False), "Done."], "Again."])
    session = make_engine().session()
    assert [session.run(prompt).text for prompt in ("One", "Two", "Three")] == ["", "Done.", "Again."]
    said = [block["type"] for m in api.requests[-1].messages if m["role"] == "assistant" for block in m["content"]]
    assert (said, api.refused) == (["thinking", "tool_use", "text"], [])


def test_a_refused_signature_gets_one_logged_repair_that_survives_a_restart(serve, make_engine):
    api = serve([[{"type": "thinking", "thinking": "Hm", "signature": "forged"}, "One."], "Two.", "Three."])
    first = make_engine()
    first.session("s").run("Go")
    assert first.session("s").run("Go on").text == "Two."
    first.close()
    session = make_engine().session("s")
    assert session.run("And on").text == "Three."
    assert len(api.refused) == 1 and [event.reason for event in of_type(session, ev.HistoryRewritten)] == ["repair"]


def test_a_history_that_stays_refused_is_retold_as_text(serve, make_engine):
    api = serve([{"type": "tool_use", "id": "not an id", "name": "nothing", "input": {}}, "Done."])
    assert make_engine().session().run("Go").text == "Done."
    assert len(api.refused) == 1
    assert {block["type"] for message in api.requests[-1].messages for block in message["content"]} == {"text"}


def test_max_turns_stops_after_that_many_steps(serve, make_engine):
    api = serve(lambda _: call("nothing"))
    result = make_engine(max_turns=3).session().run("Go")
    assert (result.reason, result.is_error, len(api.requests)) == ("max_turns", True, 3)


def test_the_budget_holds_across_turns_and_restarts(serve, make_engine):
    api = serve(lambda _: Reply(call("nothing"), usage={"input_tokens": 200_000, "output_tokens": 0}))
    assert make_engine(max_budget_usd=1).session("s").run("Go").reason == "budget_exhausted"
    assert make_engine(max_budget_usd=1).session("s").run("Go on").reason == "budget_exhausted"
    assert len(api.requests) == 3


def test_a_token_budget_nudges_until_it_is_spent_or_returns_diminish(api, make_engine):
    def writes(tokens):
        return Reply("Some.", usage={"output_tokens": tokens})

    api.add(writes(400), writes(400), writes(150))
    assert make_engine(token_budget=1000).session().run("Go").steps == 3
    api.add(writes(600), writes(600), writes(600), writes(10), writes(10))
    assert make_engine(token_budget=100_000).session().run("Go").steps == 5


class Verdict(msgspec.Struct):
    guilty: bool


@pytest.mark.parametrize(
    ("schema", "expected"),
    [(Verdict, Verdict(True)), ({"type": "object", "properties": {"guilty": {"type": "boolean"}}}, {"guilty": True})],
)
def test_structured_output_is_checked_and_asked_for_again(api, make_engine, schema, expected):
    api.add("I think so.", '{"guilty": "yes"}', '```json\n{"guilty": true}\n```')
    assert make_engine(output_schema=schema).session().run("Decide").output == expected
    assert "guilty" in api.requests[0].text and "guilty" in api.requests[2].text


def test_structured_output_gives_up_after_five_retries(serve, make_engine):
    api = serve(lambda _: "No.")
    result = make_engine().session(output_schema=Verdict).run("Decide")
    assert (result.reason, result.output, len(api.requests)) == ("invalid_output", None, 6)


def test_one_rate_limit_slows_every_session(api, make_engine):
    api.add(HTTPError(429, headers={"retry-after": "0.4"}), "One.", "Two.")
    engine = make_engine()
    first, second = engine.session(), engine.session()
    first.send("Go")
    [limited] = eventually(lambda: of_type(first, ev.ModelFailed))
    second.run("Go")
    assert of_type(second, ev.ModelResponded)[0].at >= limited.at + 0.35


@pytest.mark.parametrize("model", MODELS)
def test_thinking_and_effort_are_sent_as_near_as_each_model_takes_them(model):
    for mode in (None, "adaptive", "disabled", "between_tools", 2000):
        for effort in (None, "low", "high", "xhigh", "max"):
            settings = {"model": model, "thinking": mode, "effort": effort, "thinking_display": "summarized"}
            simulate(0, Agent(settings=settings), moves=1)  # it raises if the API would refuse a request


def test_a_fallback_of_another_generation_is_usable(api, make_engine):
    api.add(*[HTTPError(529, "api_error")] * 3, "Done.")
    engine = make_engine(fallback_model="claude-haiku-4-5", thinking="adaptive", effort="high")
    assert engine.session().run("Go").text == "Done."
    assert [request.json.get("output_config") for request in api.requests] == [{"effort": "high"}] * 3 + [None]
