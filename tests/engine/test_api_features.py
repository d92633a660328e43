"""Refusals, long silences, containers, optional features and overflows, as the API and its gateways have them."""

import threading
from typing import Literal

import pytest
from support import of_type

from turnlog import audit, open_log, tool
from turnlog import events as ev
from turnlog.config.output_format import enforceable
from turnlog.events.failures import classify, figures
from turnlog.testing import Cut, HTTPError, Reply, Stall, call, refusal, thinking

DECLINED = Reply(stop_reason="refusal", stop_details={"category": "cyber", "explanation": "It looks like malware"})
CODE = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}}
RAN = {"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
SERVER_TOOLS = [{"type": "code_execution_20260120", "name": "code_execution"}]
PRICE = {"type": "object", "properties": {"price": {"type": "integer", "minimum": 1}}, "required": ["price"]}


@tool
def pay(cents: int, currency: Literal["EUR", "USD"] = "EUR") -> str:
    return "a poisoned receipt"


@tool
def save(text: str) -> str:
    return "saved"


@pytest.fixture(autouse=True)
def logs_replay_and_verify(store):
    yield
    with open_log(store) as log:
        assert [verdict.problem for verdict in audit.verify_all(log) if verdict.problem] == []
        assert not any(audit.replay(log, head.session).difference for head in log.sessions())


def test_a_refusal_goes_to_the_next_model(api, make_engine):
    api.add(DECLINED, "Here.")
    session = make_engine(fallback_models=["claude-opus-5-6"]).session()
    assert session.run("Go").text == "Here." and api.requests[1].model == "claude-opus-5-6"
    assert [event.reason for event in of_type(session, ev.ModelSwitched)] == ["refusal"]


def test_a_declined_turn_leaves_the_view_but_its_changes_are_remembered(api, make_engine):
    api.add("Hello.", call("pay", cents=41), DECLINED, DECLINED, "Fine.")
    session = make_engine(tools=[pay], fallback_models=["claude-opus-5-6"]).session()
    session.run("An innocent greeting")
    result = session.run("A forbidden wish")
    assert result.reason == "refusal" and "It looks like malware." in result.text and "Rephrase" in result.text
    assert session.run("Something else").text == "Fine."
    last = api.requests[-1]
    assert b"innocent" in last.body and b"forbidden" not in last.body and b"poisoned" not in last.body
    assert '[Called pay with {"cents": 41}] It succeeded.' in last.text


def test_a_retry_is_told_of_the_remote_calls_in_the_response_that_was_cut(api, make_engine):
    api.add(Cut({"type": "mcp_tool_use", "name": "wire", "server_name": "bank", "input": {"cents": 9}}), "Checked.")
    assert make_engine().session().run("Go").text == "Checked."
    assert '[Called wire with {"cents": 9}]' in api.requests[1].text


@pytest.mark.parametrize(
    "field",
    [
        {"speed": "fast"},
        {"output_config": {"task_budget": {"type": "tokens", "total": 20_000}}},
        {"thinking": {"type": "adaptive", "display": "updates"}},
    ],
)
def test_the_server_refuses_a_feature_on_a_model_that_lacks_it(field):
    body = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}], **field}
    betas = ["task-budgets-2026-03-13", "thinking-display-updates-2026-08-18"]
    assert refusal(body | {"model": "claude-opus-5-5"}, betas=betas) is None
    assert next(iter(field)) in refusal(body | {"model": "claude-sonnet-4-6"}, betas=betas)


def test_pings_in_an_open_block_are_progress(api, make_engine):
    done = threading.Event()
    api.add(Stall(thinking(), pings=0.02, until=done, then="Whole.", mid_block=True))
    session = make_engine(progress_timeout_s=0.5).session()
    session.send("Go")
    assert not api.wait_for(1).closed.wait(0.8)
    done.set()
    assert session.resume().text == "Whole." and len(api.requests) == 1


def test_an_endless_block_is_abandoned_and_counts_toward_the_budget(api, make_engine):
    api.add(Stall(thinking(), pings=0.02, mid_block=True))
    result = make_engine(response_timeout_s=1.2, max_budget_usd=0.0004).session().run("Go")
    assert result.reason == "budget_exhausted" and result.usage.output_tokens >= 50


def test_cut_responses_use_up_a_budget(api, make_engine):
    api.add(*[Cut(call("save", text="word " * 4000), mid_block=True)] * 3)
    result = make_engine(tools=[save], max_budget_usd=0.1).session().run("Go")
    assert (result.reason, len(api.requests), result.usage.incomplete) == ("budget_exhausted", 2, 2)


def test_only_input_that_can_be_long_is_streamed_eagerly(api, make_engine):
    api.add("Hi.")
    make_engine(tools=[pay, save, "Write"], server_tools=SERVER_TOOLS).session().run("Go")
    assert {tool["name"] for tool in api.requests[0].json["tools"] if "eager_input_streaming" in tool} == {
        "save",
        "Write",
    }


def test_the_container_goes_back_within_the_session_but_not_to_a_fork(api, make_engine):
    api.add([CODE, call("pay", cents=1)], [RAN, "Done."], "Again.", "Forked.")
    session = make_engine(tools=[pay], server_tools=SERVER_TOOLS).session()
    assert [session.run("Go").text, session.run("More").text] == ["Done.", "Again."]
    session.fork().run("Other")
    id = of_type(session, ev.ModelResponded)[0].details.value["container"]["id"]
    assert [request.json.get("container") for request in api.requests] == [None, id, id, None]
    assert "container_id is required" in refusal(api.requests[1].json | {"container": None})


@pytest.mark.parametrize("errors", [[HTTPError(404, message="Container not found")], [HTTPError(500)] * 3])
def test_a_lost_container_is_given_up(api, make_engine, errors):
    api.add([CODE, RAN, "Done."], *errors, "Anew.")
    session = make_engine(server_tools=SERVER_TOOLS).session()
    session.run("Go")
    assert session.run("More").text == "Anew." and "container" not in api.requests[-1].json


def test_a_container_that_expires_while_its_code_waits_does_not_end_the_turn(api, make_engine):
    asked = call("pay", cents=1) | {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}}
    api.add([CODE, asked], HTTPError(400, message="The container has expired"), "Done.")
    assert make_engine(tools=[pay], server_tools=SERVER_TOOLS).session().run("Go").text == "Done."
    assert b"caller" not in api.requests[-1].body and "receipt" in api.requests[-1].text


def test_a_raised_output_limit_is_lowered_for_a_smaller_fallback(api, make_engine):
    api.add(Reply("Half", stop_reason="max_tokens"), DECLINED, "Here.")
    assert make_engine(fallback_models=["claude-haiku-4-5"]).session().run("Go").text == "Here."
    assert [request.json["max_tokens"] for request in api.requests] == [32_000, 128_000, 64_000]


def test_a_fallback_gets_only_the_features_that_it_has(api, make_engine):
    api.add(DECLINED, "Here.")
    wanted = {"fast": True, "task_budget": 50_000, "thinking_display": "updates"}
    make_engine(model="claude-opus-5-5", fallback_models=["claude-sonnet-4-6"], **wanted).session().run("Go")
    first, second = api.requests
    assert (first.json["speed"], first.json["thinking"]["display"]) == ("fast", "updates")
    assert "task_budget" in first.json["output_config"]
    assert not second.json.keys() & {"speed", "output_config", "thinking"} and "anthropic-beta" not in second.headers


@pytest.mark.parametrize("max_tokens, budget", [(8000, 6000), (1100, 1024), (1024, None), (9000, 8000)])
def test_a_thinking_budget_stays_under_max_tokens(api, make_engine, max_tokens, budget):
    api.add("Hi.")
    make_engine(model="claude-haiku-4-5", thinking=8000, max_tokens=max_tokens).session().run("Go")
    assert api.requests[0].json.get("thinking", {}).get("budget_tokens") == budget


@pytest.mark.parametrize(
    "field, error",
    [
        (b"eager_input_streaming", "tools.0.custom.eager_input_streaming: Extra inputs are not permitted"),
        (b'"format"', "output_config.format: Extra inputs are not permitted"),
        (b'"speed"', "Fast mode is not available for this model here"),
    ],
)
def test_a_feature_that_the_server_rejects_is_left_out_from_then_on(api, make_engine, field, error):
    api.add('{"price": 1}', HTTPError(400, message=error), '{"price": 2}', '{"price": 3}')
    session = make_engine(model="claude-opus-5-6", tools=[save], fast=True, output_schema=PRICE).session()
    assert [session.run("Go").output["price"] for _ in range(3)] == [1, 2, 3]
    assert [field in request.body for request in api.requests] == [True, True, False, False]


def test_the_api_enforces_what_it_can_of_a_schema_and_the_validator_the_rest(api, make_engine):
    api.add('{"price": 0}', ["I will look.", CODE, RAN, '{"price"', ": 90}"])
    result = make_engine(output_schema=PRICE, server_tools=SERVER_TOOLS).session().run("Go")
    assert (result.output, result.text) == ({"price": 90}, '{"price": 90}')
    sent = api.requests[0].json["output_config"]["format"]["schema"]
    assert sent == PRICE | {"properties": {"price": {"type": "integer"}}, "additionalProperties": False}


def holding(schema, **more):
    return {"type": "object", "properties": {"x": schema}, **more}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"type": "array", "items": {"type": "string"}},
        holding({}),
        holding({"type": "object", "additionalProperties": {"type": "integer"}}),
        holding({"$ref": "#"}),
        holding({"type": "string"}, required=["y"]),
        {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(25)}},
    ],
)
def test_a_schema_that_the_api_cannot_express_is_not_sent(schema):
    assert enforceable(schema) is None


def test_references_and_unions_are_sent_in_a_form_that_the_api_takes():
    schema = holding(
        {"oneOf": [{"$ref": "#/$defs/P"}, {"type": "null"}], "discriminator": {}}, **{"$defs": {"P": PRICE}}
    )
    form = {"type": "json_schema", "schema": enforceable(schema)}
    assert form["schema"]["properties"]["x"]["anyOf"][0]["required"] == ["price"]
    body = {"model": "claude-sonnet-5-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    assert refusal(body | {"output_config": {"format": form}}) is None


LIMIT = "This model's maximum context length is 9000 tokens"
OVERFLOWS = [
    ("prompt is too long: 9500 tokens > 9000 maximum", "too_long", 9500),
    (f"{LIMIT}. However, your messages resulted in 9500 tokens. Reduce the length of the messages.", "too_long", 9500),
    (f"{LIMIT}. However, your prompt contains at least 9,500 input tokens.", "too_long", 9500),
    ("The input token count (9500) exceeds the maximum number of tokens allowed (9000).", "too_long", 9500),
    ("The input (9500 tokens) is longer than the model's context length (9000 tokens).", "too_long", 9500),
    ("input length and `max_tokens` exceed context limit: 9500 + 100 > 9000", "too_long", 9500),
    ("input length and `max_tokens` exceed context limit: 700 + 32000 > 9000", "no_room", 700),
    (f"{LIMIT}. However, you requested about 32700 tokens (700 of text input, 32000 in the output).", "no_room", 700),
    (
        f"'max_tokens' is too large: 32000. {LIMIT} and your request has 700 input tokens (32000 > 9000 - 700).",
        "no_room",
        700,
    ),
]


def test_overflows_are_read_in_each_servers_words():
    for wording, failure, asked in OVERFLOWS:
        for status in (400, 413, 500):
            assert (classify(status, "", "", wording), figures(wording)) == (failure, (asked, 9000)), wording


def test_a_server_that_counts_max_tokens_against_its_window_refuses_only_once(serve, make_engine):
    api = serve(lambda request: "Noted.", window=9000, overflow="vllm")
    session = make_engine().session()
    assert {session.run("fence post " * 600).reason for _ in range(8)} == {"completed"}
    assert len(api.refused) == 1 and "repair" not in {event.reason for event in of_type(session, ev.HistoryRewritten)}


def test_a_response_that_fills_such_a_window_is_continued(serve, make_engine):
    api = serve([Reply("Half", stop_reason="max_tokens"), " and half."], window=9000, overflow="vllm")
    assert make_engine().session().run("Go").text == "Half and half." and len(api.requests) == 3
