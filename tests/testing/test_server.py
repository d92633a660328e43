"""Scripts, faults and the server's life, through the real SDK."""

import asyncio
import json
import subprocess
import sys
import threading

import anthropic
import pytest

from turnlog.testing import (
    Cut,
    Disconnect,
    HTTPError,
    RawStream,
    Reply,
    ScriptedAPI,
    Stall,
    StreamError,
    call,
    raw_call,
    thinking,
)

ASK = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": [{"role": "user", "content": "Go"}]}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
TEXT_BLOCK = ["content_block_start", "content_block_delta", "content_block_stop"]


@pytest.fixture(scope="module")
def sdk():
    with anthropic.Anthropic(
        api_key="dummy", max_retries=0, http_client=anthropic.DefaultHttpxClient(trust_env=False)
    ) as client:
        yield lambda api: client.with_options(base_url=api.url)


def events(stream):
    """The type of each event, and the error that ended them, if any."""
    seen = []
    try:
        seen.extend(event.type for event in stream)
    except anthropic.APIError as error:
        return seen, error
    return seen, None


def final(client, **changes):
    with client.messages.stream(**ASK | changes) as stream:
        return stream.get_final_message()


def test_a_tool_loop_runs_through_the_async_client_and_is_recorded():
    async def loop(api):
        async with api.client() as client:
            tools = [{"name": "Find", "input_schema": {"type": "object"}}]
            first = await client.messages.create(**ASK, tools=tools)
            result = {"type": "tool_result", "tool_use_id": first.content[-1].id, "content": "found"}
            history = [
                *ASK["messages"],
                {"role": "assistant", "content": first.content},
                {"role": "user", "content": [result]},
                {"role": "user", "content": "And hurry"},
            ]
            return first, result, await client.messages.create(**ASK | {"messages": history}, tools=tools)

    with ScriptedAPI([["Looking.", call("Find", name="x")], "Done."], think=True) as api:
        first, result, second = asyncio.run(loop(api))

    assert [block.type for block in first.content] == ["thinking", "text", "tool_use"]
    assert (first.stop_reason, first.content[-1].input) == ("tool_use", {"name": "x"})
    assert (second.stop_reason, second.content[-1].text) == ("end_turn", "Done.")
    request = api.requests[1]
    assert (request.results, request.text, request.tool_names) == ([result], "found\nAnd hurry", ["Find"])
    assert (request.purpose, request.model, request.status, request.error) == ("main", ASK["model"], 200, None)
    assert request.messages == json.loads(request.body)["messages"]
    assert request.usage["output_tokens"] == second.usage.output_tokens
    assert request.headers["Content-Type"] == "application/json"
    assert not request.closed.is_set()


def test_a_stream_accumulates_to_the_message_sent_without_streaming(sdk):
    citation = {"type": "web_search_result_location", "cited_text": "t", "url": "u", "encrypted_index": "e"}
    reply = [
        thinking("Hm. " * 30),
        thinking(redacted=True),
        SEARCH,
        FOUND,
        {"type": "text", "text": "Ebb 🌊 and flow. " * 200, "citations": [citation]},
        {"type": "tool_use", "id": "toolu_1", "name": "Write", "input": {"text": 'é"\n' * 50}},
        {"type": "tool_use", "id": "toolu_2", "name": "Ping", "input": {}},
    ]
    with ScriptedAPI([reply, reply]) as api:
        streamed, whole = final(sdk(api)), sdk(api).messages.create(**ASK)
    assert [b.model_dump(exclude_none=True) for b in streamed.content] == [b.to_dict() for b in whole.content]
    assert [block.to_dict() for block in whole.content[2:]] == reply[2:]
    assert streamed.usage == whole.usage
    assert whole.usage.server_tool_use.web_search_requests == 1


def test_a_call_keeps_its_id_once_and_is_never_served_twice_under_it(sdk):
    read = call("Read")
    with ScriptedAPI(read) as api:
        ids = [final(sdk(api)).content[0].id for _ in range(3)]
    assert ids[0] == read["id"]
    assert len(set(ids)) == 3


def test_a_reply_sets_its_stop_reason_and_usage(sdk):
    details = {"type": "refusal", "category": "bio"}
    with ScriptedAPI(
        Reply(stop_reason="refusal", stop_details=details, usage={"cache_creation_input_tokens": 7})
    ) as api:
        message = final(sdk(api))
    assert (message.content, message.stop_reason, message.stop_details.category) == ([], "refusal", "bio")
    assert (message.usage.input_tokens, message.usage.cache_creation.ephemeral_5m_input_tokens) == (0, 7)


def test_raw_input_and_unsigned_thinking_go_out_as_written(sdk):
    cut = '{"file_path": "a.txt", "content": "half of'
    with ScriptedAPI(Reply(thinking("Hm", signed=False), raw_call("Write", cut), stop_reason="max_tokens")) as api:
        deltas = [e.delta for e in sdk(api).messages.create(**ASK, stream=True) if e.type == "content_block_delta"]
    assert {delta.type for delta in deltas} == {"thinking_delta", "input_json_delta"}
    assert "".join(getattr(delta, "partial_json", "") for delta in deltas) == cut


def test_half_a_surrogate_pair_can_be_scripted(sdk):
    with ScriptedAPI("a\ud83d") as api:
        assert sdk(api).messages.create(**ASK).content[0].text == "a\ud83d"


def test_each_purpose_has_its_own_script_and_scripts_can_change(sdk):
    def say(purpose):
        return sdk(api).messages.create(**ASK, extra_headers={"x-turnlog-purpose": purpose}).content[0].text

    script = ["one"]
    with ScriptedAPI(script, summary="short", side=lambda request: request.text.upper()) as api:
        api.add("two")
        assert [say(p) for p in ("summary", "main", "side", "summary", "main")] == [
            "short",
            "one",
            "GO",
            "short",
            "two",
        ]
        with pytest.raises(anthropic.BadRequestError, match="no reply left for request 6") as caught:
            say("main")
        api.script = ["three"]
        assert say("main") == "three"
    assert caught.value.response.headers["x-should-retry"] == "false"
    assert (script, api.refused) == (["one"], [])


def test_a_refused_request_uses_up_no_reply(sdk):
    with ScriptedAPI(["kept"]) as api:
        with pytest.raises(anthropic.BadRequestError) as caught:
            final(sdk(api), messages=[])
        assert final(sdk(api)).content[0].text == "kept"
    assert [(request.status, request.error) for request in api.refused] == [(400, caught.value.api_message)]


def test_what_a_script_raises_fails_the_test(sdk):
    with (
        pytest.raises(ZeroDivisionError),
        ScriptedAPI(lambda request: 1 / 0) as api,
        pytest.raises(anthropic.BadRequestError, match="script raised ZeroDivisionError"),
    ):
        final(sdk(api))


@pytest.mark.parametrize(
    "script", [[7], [None], [["text", Cut()]], [Stall("text", then=Disconnect())], [RawStream("x")]]
)
def test_a_malformed_script_is_reported_at_once(script):
    with pytest.raises(TypeError):
        ScriptedAPI(script)


def test_an_http_error_has_the_shape_that_the_sdk_reads(sdk):
    fault = HTTPError(429, headers={"retry-after": 3}, details={"error_code": "ramp_limit_exceeded"})
    with ScriptedAPI([fault]) as api, pytest.raises(anthropic.RateLimitError) as caught:
        final(sdk(api))
    error = caught.value
    assert (error.type, error.error_code) == ("rate_limit_error", "ramp_limit_exceeded")
    assert (error.response.headers["retry-after"], error.request_id[:4]) == ("3", "req_")
    assert (api.requests[0].status, api.refused, api.cost_usd) == (429, [], 0)


@pytest.mark.parametrize(
    ("fault", "expected", "error_type"),
    [
        (StreamError(after="Hi"), TEXT_BLOCK, anthropic.APIStatusError),
        (Cut("Hi"), TEXT_BLOCK, type(None)),
        (Cut("Hi", mid_block=True), TEXT_BLOCK[:2], type(None)),
        (Cut("Hi", clean=False), TEXT_BLOCK, anthropic.APIConnectionError),
        (Cut(), [], type(None)),
    ],
)
def test_a_stream_can_end_without_a_stop_reason(sdk, fault, expected, error_type):
    with ScriptedAPI([fault]) as api:
        seen, error = events(sdk(api).messages.create(**ASK, stream=True))
    assert (seen, type(error)) == (["message_start", *expected], error_type)
    assert (api.requests[0].status, api.requests[0].usage["output_tokens"]) == (200, 1)
    assert not api.requests[0].closed.is_set()


@pytest.mark.parametrize(
    ("fault", "error_type", "status"),
    [
        (StreamError(after="Hi"), anthropic.OverloadedError, 529),
        (Cut("Hi", clean=False), anthropic.APIConnectionError, 200),
        (Disconnect(), anthropic.APIConnectionError, None),
        (Stall("Hi"), anthropic.APITimeoutError, 200),
    ],
)
def test_faults_also_strike_without_streaming(sdk, fault, error_type, status):
    with ScriptedAPI([fault]) as api:
        with pytest.raises(error_type):
            sdk(api).messages.create(**ASK, timeout=anthropic.Timeout(10, read=0.05 if type(fault) is Stall else 10))
        assert api.wait_for(1).status == status


def test_a_stall_pings_until_released_and_goes_on_in_the_same_message(sdk):
    release, names = threading.Event(), []
    with (
        ScriptedAPI([Stall("Hi", pings=0.001, until=release, then=call("Read"))]) as api,
        sdk(api).messages.with_streaming_response.create(**ASK, stream=True) as response,
    ):
        for line in response.iter_lines():
            names += [line.removeprefix("event: ")] if line.startswith("event: ") else []
            if names.count("ping") == 3:
                release.set()
    assert names[:7] == ["message_start", *TEXT_BLOCK, "ping", "ping", "ping"]
    assert [name for name in names[7:] if name != "ping"] == [*TEXT_BLOCK, "message_delta", "message_stop"]


def test_a_stall_can_hold_an_error_back(sdk):
    release = threading.Event()
    with ScriptedAPI([Stall(until=release, then=HTTPError(500))]) as api:
        releaser = threading.Thread(target=lambda: api.wait_for(1) and release.set())
        releaser.start()
        with pytest.raises(anthropic.InternalServerError):
            final(sdk(api))
        assert release.is_set()
        releaser.join()


@pytest.mark.parametrize("slow", [Stall("Hi"), Stall(pings=True), Reply("Hi " * 500, delay=1)])
def test_a_client_that_hangs_up_is_noticed(sdk, slow):
    with ScriptedAPI([slow]) as api:
        with sdk(api).messages.create(**ASK, stream=True):
            assert not api.wait_for(1).closed.is_set()
        assert api.requests[0].closed.wait(10)
        with pytest.raises(TimeoutError, match="1 of 2 requests"):
            api.wait_for(2, timeout=0.001)


def test_raw_bytes_arrive_in_the_pieces_asked_for(sdk):
    with (
        ScriptedAPI([RawStream(b"0123456789", chunk_sizes=[1, 3])]) as api,
        sdk(api).messages.with_streaming_response.create(**ASK, stream=True) as response,
    ):
        assert list(response.iter_bytes()) == [b"0", b"123", b"4", b"567", b"8", b"9"]


def test_stopping_breaks_open_streams_leaves_no_thread_and_allows_a_restart(sdk):
    before = set(threading.enumerate())
    with ScriptedAPI([Stall("Hi"), "Back"]) as api:
        url, stream = api.url, sdk(api).messages.create(**ASK, stream=True)
    assert set(threading.enumerate()) <= before
    assert isinstance(events(stream)[1], anthropic.APIConnectionError)
    assert not api.requests[0].closed.is_set()
    with api:
        assert (api.env["ANTHROPIC_BASE_URL"], final(sdk(api)).content[0].text) == (url, "Back")


def test_without_keep_the_script_sees_the_body_and_only_figures_stay(sdk):
    with ScriptedAPI(lambda request: request.text, keep=False) as api:
        assert final(sdk(api)).content[0].text == "Go"
    assert api.requests[0].size > 0 and api.cost_usd > 0
    with pytest.raises(LookupError, match="keep=False"):
        _ = api.requests[0].text


def test_limits_and_keys_get_their_own_statuses(sdk):
    long = [{"role": "user", "content": "x" * 4000}]
    with ScriptedAPI("Hi", window=500, request_bytes_max=5000) as api:
        for changes, error_type, text in [
            ({"messages": long}, anthropic.BadRequestError, "prompt is too long: 1000 tokens > 500 maximum"),
            ({"messages": long * 100}, anthropic.RequestTooLargeError, "request_too_large"),
            ({"model": "claude-nope"}, anthropic.NotFoundError, "model: claude-nope"),
            ({"extra_headers": {"Authorization": anthropic.omit}}, anthropic.AuthenticationError, "API key"),
        ]:
            with pytest.raises(error_type, match=text):
                final(sdk(api), **changes)
        api.overflow = "llama.cpp"
        with pytest.raises(anthropic.BadRequestError) as caught:
            final(sdk(api), messages=long, model="local")
    error = caught.value.body["error"]
    assert (error["type"], error["n_prompt_tokens"], error["n_ctx"]) == ("exceed_context_size_error", 1000, 500)
    assert [request.status for request in api.refused] == [400, 413, 404, 401, 400]


def test_betas_are_read_from_the_header(sdk):
    budget = {"task_budget": {"type": "tokens", "total": 20_000}}
    with ScriptedAPI("Hi") as api:
        sdk(api).beta.messages.create(**ASK, output_config=budget, betas=["other", "task-budgets-2026-03-13"])
        with pytest.raises(anthropic.BadRequestError, match="task_budget: Extra inputs"):
            sdk(api).beta.messages.create(**ASK, output_config=budget)


def test_any_paused_reply_may_be_sent_back_last(sdk):
    history = [*ASK["messages"], {"role": "assistant", "content": "So far"}]
    with ScriptedAPI([Reply("So far", stop_reason="pause_turn"), "Done"]) as api:
        with pytest.raises(anthropic.BadRequestError, match="prefill"):
            final(sdk(api), messages=history)
        final(sdk(api))
        assert final(sdk(api), messages=history).content[0].text == "Done"


def test_models_and_token_counts_are_served(sdk):
    with ScriptedAPI() as api:
        client = sdk(api)
        haiku = client.models.retrieve("claude-haiku-4-5")
        assert (haiku.max_input_tokens, haiku.max_tokens) == (200_000, 64_000)
        assert not haiku.capabilities.thinking.types.adaptive.supported
        assert ASK["model"] in [model.id for model in client.models.list()]
        api.window = 50
        assert client.models.retrieve(ASK["model"]).max_input_tokens == 50
        messages = [{"role": "user", "content": "x" * 400}]
        assert client.messages.count_tokens(model=ASK["model"], messages=messages).input_tokens == 100
        api.models_api = False
        with pytest.raises(anthropic.NotFoundError):
            client.models.retrieve(ASK["model"])
    assert api.requests == []


def test_the_server_needs_neither_test_libraries_nor_the_engine():
    code = "import sys; from turnlog.testing import ScriptedAPI; ScriptedAPI().start().stop(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pytest", "hypothesis", "anthropic"} & set(loaded)
    others = {name for name in loaded if name.startswith("turnlog.") and not name.startswith("turnlog.testing")}
    assert others == {"turnlog.lazy", "turnlog.version"}  # the package root loads these
