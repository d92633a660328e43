"""What the server refuses and accepts, and how it binds thinking."""

import base64
import copy
import json
import struct

import anthropic
import pytest

from turnlog.testing import Reply, ScriptedAPI, refusal, signed_message, thinking

MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
OLD = "claude-haiku-4-5"
EFFORT_BETA = "mid-conversation-output-config-2026-07-01"


def text(words, **more):
    return {"type": "text", "text": words, **more}


def turn(role):
    return lambda *blocks: {"role": role, "content": [text(b) if isinstance(b, str) else b for b in blocks]}


user, assistant, system = turn("user"), turn("assistant"), turn("system")
GO = user("Go")


def use(call_id="a"):
    return {"type": "tool_use", "id": call_id, "name": "Read", "input": {"x": 1, "y": 2}}


def result(call_id="a", content="ok", **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def tool(name="Read", schema=None, **more):
    return {"name": name, "input_schema": schema or {"type": "object"}, **more}


def strict(properties, name="Read", **more):
    return tool(name, {"type": "object", "additionalProperties": False, "properties": properties, **more}, strict=True)


def media(data, kind="image", media_type="image/png"):
    return {
        "type": kind,
        "source": {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()},
    }


def image(width=10, height=10):
    return media(b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII5B4x", 13, b"IHDR", width, height, 8, 2, 0, 0, 0))


def body(*messages, **fields):
    return {"model": "claude-sonnet-5-6", "max_tokens": 2000, "messages": list(messages or [GO]), **fields}


@pytest.fixture(scope="module")
def post():
    """Sends a body through the SDK, and gives the error or None."""
    transport = anthropic.DefaultHttpxClient(trust_env=False)
    with (
        ScriptedAPI("Hi") as api,
        anthropic.Anthropic(base_url=api.url, api_key="dummy", max_retries=0, http_client=transport) as client,
    ):

        def send(request):
            try:
                client.post("/v1/messages", cast_to=object, content=json.dumps(request, separators=(",", ":")).encode())
            except anthropic.BadRequestError as error:
                return error
            return None

        yield send


REFUSED = [
    (body(GO, assistant(use()), GO), "messages.1: `tool_use` ids were found without `tool_result` blocks"),
    (body(GO, assistant(use()), user("First", result())), "ids were found without"),
    (body(GO, assistant(use(), use("b")), user(result()), assistant("Hm"), GO), "immediately after: b."),
    (body(GO, assistant(use())), "ids were found without"),
    (
        body(GO, assistant("Hm"), user(result())),
        "messages.2.content.0: unexpected `tool_use_id` found in `tool_result`",
    ),
    (body(GO, assistant(use()), user(result(), result())), "content.1: each tool_use must have a single result"),
    (body(GO, *[assistant(use()), user(result())] * 2), "messages.3.content.0: `tool_use` ids must be unique"),
    (body(GO, assistant(use("a.b")), user(result("a.b"))), "id: String should match pattern"),
    (body(GO, assistant(SEARCH, use()), user(result(), "More")), "was found without a corresponding"),
    (body(GO, assistant(FOUND), GO), "unexpected `tool_use_id` found in `web_search_tool_result`"),
    (body(GO, assistant(use()), user(result(content="", is_error=True))), "content cannot be empty if `is_error`"),
    (body(GO, assistant(use()), user(result(content=[image()], is_error=True))), "all content must be type `text`"),
    (body(GO, assistant(use()), user(result(is_error=True, status="running"))), "cannot be `running`"),
    (body(GO, assistant(use()), user(result(content=[text("")]))), "messages.2.content.0.content.0: text content"),
    (body(user("")), "messages.0.content.0: text content blocks must be non-empty"),
    (body(GO, assistant(" \n"), GO), "must contain non-whitespace text"),
    (body(system=[text(" ")]), "system.0: text content blocks must contain non-whitespace"),
    (body(user()), "user messages must have non-empty content"),
    (body({"role": "user", "content": ""}), "user messages must have non-empty content"),
    (body(messages=[]), "at least one message is required"),
    (body(assistant("Hi"), GO), 'first message must use the "user" role'),
    (body(turn("tool")("Hi")), "messages.0.role: Input should be"),
    (body(user(use())), "`tool_use` blocks are not permitted in `user` content"),
    (body(GO, assistant("So")), "does not support assistant message prefill"),
    (body(GO, assistant("So "), model=OLD), "cannot end with trailing whitespace"),
    (
        body(GO, assistant(thinking(signed=False)), model=OLD),
        "final block in an assistant message cannot be `thinking`",
    ),
    (body(GO, assistant("Hi"), system("Note")), "role 'system' must follow a 'user' message"),
    (body(GO, system("Note"), GO), "messages.1: role 'system' must precede an 'assistant' message or end the array"),
    (body(GO, system("Note"), model="claude-sonnet-5"), "role 'system' is not supported on this model"),
    (body(GO, system("Note") | {"clear_at": "never"}), "messages.1.clear_at: Extra inputs"),
    (body(GO, assistant(media(b"%PDF-", "document", "application/pdf")), GO), "`document` blocks are not permitted"),
    (body(user(text("Hi", citations=[{}]))), "citations are only permitted"),
    (body(user(text("Hi", note=1))), "messages.0.content.0.text.note: Extra inputs are not permitted"),
    (body(temperature=1), "temperature: Extra inputs are not permitted"),
    (body(context_management={}), "context_management: Extra inputs are not permitted"),
    (body(thinking={"type": "adaptive", "block_binding": {}}), "thinking.block_binding: Extra inputs"),
    (body(thinking={"type": "disabled"}), '"thinking.type.disabled" is not supported for this model'),
    (body(thinking={"type": "adaptive"}, model=OLD), "adaptive thinking is not supported on this model"),
    (body(thinking={"type": "enabled", "budget_tokens": 1023}, model=OLD), "greater than or equal to 1024"),
    (body(thinking={"type": "enabled", "budget_tokens": 2000}, model=OLD), "`max_tokens` must be greater than"),
    (body(thinking={"type": "disabled"}, output_config={"effort": "max"}, model="claude-opus-5"), "effort 'max'"),
    (body(output_config={"effort": "low"}, model=OLD), "effort 'low' is not supported on this model"),
    (body(max_tokens=64_001, model=OLD), "max_tokens: 64001 > 64000, which is the maximum"),
    (body(max_tokens="9"), "max_tokens: Input should be a valid integer"),
    (body(tools=[tool()], tool_choice={"type": "any"}), 'type "tool" and "any" are not supported'),
    (body(tools=[tool()], tool_choice={"type": "tool", "name": "X"}, model=OLD), "Tool 'X' not found"),
    (body(tools=[tool("a.b")]), "tools.0.custom.name: String should match pattern"),
    (body(tools=[tool("a" * 129)]), "name: String should match pattern"),
    (body(tools=[tool(), tool()]), "Tool names must be unique"),
    (body(tools=[tool(schema={"type": "array"})]), "input_schema.type: Input should be 'object'"),
    (body(tools=[tool(schema={"type": "object", "anyOf": []})]), "does not support oneOf, allOf, or anyOf"),
    (body(tools=[tool(schema={"type": "object", "properties": {"$x": {}}})]), "Property keys should match pattern"),
    (body(tools=[tool(defer_loading=True)]), "At least one tool"),
    (body(tools=[tool(strict=True)]), "'additionalProperties' must be explicitly set to false"),
    (body(tools=[strict({"n": {"minimum": 1}})]), "'minimum' is not supported"),
    (body(tools=[strict({"n": {"nullable": True}})]), "'nullable' is not supported"),
    (body(tools=[strict({"n": {"$ref": "#"}})]), "recursive $ref"),
    (body(tools=[strict({"n": {"$ref": "other.json"}})]), "external $ref"),
    (body(tools=[strict({}, f"t{n}") for n in range(21)]), "Too many strict tools"),
    (body(tools=[strict({f"p{n}": {} for n in range(25)})]), "too many optional parameters"),
    (body(tools=[strict({f"p{n}": {"anyOf": []} for n in range(17)})]), "too many parameters with union types"),
    (body(output_config={"format": {"type": "json_schema", "schema": {"type": "object"}}}), "format.schema: For"),
    (body(user(*[text("x", **MARK)] * 5)), "A maximum of 4 blocks with cache_control may be provided"),
    (body(user(*[text("x", **MARK)] * 4), **MARK), "A maximum of 4 blocks"),
    (body(user(text("x", **HOUR)), tools=[tool(**MARK)]), "ttl='1h' cache_control block must not come after"),
    (body(user(text("x", **HOUR)), **MARK), "top-level ttl differs"),
    (body(user(text("", **MARK))), "cache_control cannot be set for empty text blocks"),
    (body(GO, assistant(thinking(signed=False) | MARK), GO), "thinking.cache_control: Extra inputs"),
    (body(GO, assistant(thinking(signed=False)), GO), "messages.1.content.0: Invalid `signature` in `thinking` block"),
    (body(user("a\ud83d")), "The request body is not valid JSON: no low surrogate in string"),
    (body(system="\udc80"), "The request body is not valid JSON"),
    (body(user(*[image()] * 101), model=OLD), "too many images and PDF pages: 101 > 100"),
    (body(user(media(b"%PDF-" + b"/Type /Page " * 601, "document", "application/pdf"))), "601 > 600"),
    (body(user(image(8001, 1))), "exceed max allowed size: 8000 pixels"),
    (body(user(media(b"BM", media_type="image/bmp"))), "media_type: Input should be"),
]

ACCEPTED = [
    body(GO, GO, assistant("A"), assistant("B"), GO),
    body(GO, assistant(use(), use("b")), user(result("b")), user(result(content=""), "More")),
    body(GO, assistant(), GO),
    body(GO, assistant({"type": "novelty"}, text("Hi", note=1)), GO),
    body(GO, system("A"), system("B"), assistant("Hi"), GO, system("C")),
    body(GO, assistant("Searching ", SEARCH)),
    body(GO, assistant(SEARCH), assistant(FOUND, "Found"), GO),
    body(GO, assistant(SEARCH, use()), user(result()), assistant(FOUND), GO),
    body(GO, assistant(use()), user(result(status="running")), assistant("Waiting"), user(result())),
    body(GO, assistant("So"), model=OLD, thinking={"type": "enabled", "budget_tokens": 1024}),
    body(user(text("x", **MARK)), system=[text("x", **HOUR)], **MARK),
    body(user(*[image(8000, 10)] * 20)),
    body(user("🌊"), model="local", thinking={"type": "disabled"}),
    body(tools=[{"type": "web_search_20260209", "name": "web_search"}, tool("a" * 128)]),
    body(tools=[strict({"minimum": {"$ref": "#/$defs/n"}, "b": {"$ref": "#/$defs/n"}}, **{"$defs": {"n": {}}})]),
]


@pytest.mark.parametrize(("request_body", "reason"), REFUSED, ids=[reason for _, reason in REFUSED])
def test_refused_alike_with_and_without_http(post, request_body, reason):
    assert reason in refusal(request_body)
    assert post(request_body).api_message == refusal(request_body)


@pytest.mark.parametrize("request_body", ACCEPTED)
def test_accepted(post, request_body):
    assert (refusal(request_body), post(request_body)) == (None, None)


def test_a_message_of_effort_alone_may_stand_anywhere_with_its_beta():
    effort = {"role": "system", "output_config": {"effort": "low"}}
    request = body(effort, GO, assistant(use()), effort, user(result()))
    assert refusal(request, betas=[EFFORT_BETA]) is None
    assert refusal(request) == "messages.0.output_config: Extra inputs are not permitted"


def test_the_window_holds_the_input_alone():
    request = body(user("x" * 400, image(750, 100)))
    assert refusal(request, window=200) is None
    assert refusal(request, window=199) == "prompt is too long: 200 tokens > 199 maximum"


def test_the_twenty_first_image_lowers_the_limit_and_offenders_are_listed(post):
    history = [
        user("Look", image(2500, 10)),
        assistant(use()),
        user(result(content=[image(10, 2001)]), *[image()] * 18),
    ]
    assert post(body(*history)) is None
    error = post(body(*history, user(image())))
    assert (error.error_code, error.details.max_side_length_pixels) == ("image_dimensions_too_large", 2000)
    assert error.details.paths == ["messages.0.content.1", "messages.2.content.0.content.0"]


def test_unreadable_media_are_listed(post):
    mislabelled = copy.deepcopy(image())
    mislabelled["source"]["media_type"] = "image/jpeg"
    error = post(body(user(media(b"\x89PNG\r\n\x1a\n"), image(), mislabelled)))
    assert error.error_code == "media_processing_failed"
    assert error.details.paths == ["messages.0.content.0", "messages.0.content.2"]


def test_an_image_over_ten_megabytes_is_refused():
    assert "image exceeds 10 MB maximum" in refusal(body(user(media(bytes(8_000_000)))))


def mutations(value):
    """`value` with each of its parts in turn missing, or replaced by something of another type."""
    yield from (None, 7, "x", [7], {"type": [7]})
    if isinstance(value, dict):
        for key in value:
            yield {name: field for name, field in value.items() if name != key}
            yield from (value | {key: changed} for changed in mutations(value[key]))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], changed, *value[index + 1 :]] for changed in mutations(item))


def test_malformed_requests_get_an_answer_and_never_an_exception():
    request = body(
        user(image(), {"type": "document", "source": {"type": "text", "data": "x"}, "citations": {"enabled": True}}),
        system("Note") | {"output_config": {"effort": "low"}},
        assistant(thinking("Hm", signed=False), SEARCH, FOUND, use()),
        user(result(content=[text("x", **MARK)], is_error=True, status="failed")),
        system=[text("Be brief", **HOUR)],
        tools=[
            strict({"n": {"type": "array", "items": {"$ref": "#/$defs/n"}}}, required=["n"], **{"$defs": {"n": {}}})
        ],
        thinking={"type": "adaptive", "display": "omitted"},
        tool_choice={"type": "auto"},
        output_config={"effort": "low"},
        **MARK,
    )
    reasons = {refusal(json.dumps(changed).encode(), betas=[EFFORT_BETA]) for changed in mutations(request)}
    assert len(reasons) > 100
    assert all("not valid JSON" in refusal(raw) for raw in (b"", b"{", b'{"model": "\xff"}', b'{"a":' * 100_000))


def conversation(**fields):
    """Three steps, each with thinking. Blank text is dropped on the way back, as a client must."""
    request = body(GO, system="Be brief", tools=[tool(), tool("Later", defer_loading=True)], **fields)
    for name in "abc":
        content = signed_message(request, ["Next", " ", thinking(f"About {name}"), use(name)])["content"]
        request["messages"] += [assistant(*[block for block in content if block != text(" ")]), user(result(name))]
    return copy.deepcopy(request)


def blocks(request, index):
    return request["messages"][index]["content"]


def drop_thinking(request, *indexes):
    for index in indexes:
        del blocks(request, index)[1]


HARMLESS = {
    "nothing": lambda r: None,
    "other parameters": lambda r: r.update(model="claude-opus-5-6", max_tokens=5, output_config={"effort": "low"}),
    "markers": lambda r: (r["tools"][0].update(MARK), blocks(r, 2)[0].update(MARK)),
    "key order": lambda r: blocks(r, 1)[2].update(input={"y": 2, "x": 1}),
    "short forms": lambda r: (r["messages"][0].update(content="Go"), blocks(r, 2)[0].update(content=[text("ok")])),
    "a split message": lambda r: r["messages"].insert(1, assistant(blocks(r, 1).pop(0))),
    "an unused deferred tool": lambda r: r["tools"][1].update(description="New"),
    "without the oldest": lambda r: drop_thinking(r, 1),
    "without the newest": lambda r: drop_thinking(r, 5),
    "without any": lambda r: (drop_thinking(r, 1, 3, 5), r.update(system="Other")),
    "a model that does not bind": lambda r: r.update(model="claude-opus-5", system="Other"),
}
HARMFUL = {
    "system": (lambda r: r.update(system="Other"), 1),
    "a tool": (lambda r: r["tools"][0].update(description="New"), 1),
    "loading a tool": (lambda r: r["tools"][1].update(defer_loading=False), 1),
    "text ahead in the same message": (lambda r: blocks(r, 3)[0].update(text="Then"), 3),
    "a trimmed result": (lambda r: blocks(r, 2)[0].update(content="o"), 3),
    "an inserted note": (lambda r: blocks(r, 4).append(text("Note")), 5),
    "a summary ahead of kept turns": (lambda r: r.update(messages=[user("Summary"), *r["messages"][3:]]), 1),
    "without the middle": (lambda r: drop_thinking(r, 3), 5),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_thinking_survives(post, name):
    HARMLESS[name](request := conversation())
    assert post(request) is None


@pytest.mark.parametrize("name", HARMFUL)
def test_thinking_is_bound_to(post, name):
    change, index = HARMFUL[name]
    change(request := conversation())
    assert post(request).api_message.startswith(
        f"messages.{index}.content.1: Invalid `signature` in `thinking` block. The block is bound to a different"
    )


def test_edited_thinking_is_refused_on_every_model():
    request = conversation(model="claude-opus-5")
    blocks(request, 5)[1]["thinking"] = "Other"
    assert "blocks in the latest assistant message cannot be modified" in refusal(request)
    blocks(request, 1)[1]["thinking"] = "Other"
    assert refusal(request) == "messages.1.content.1: Invalid `signature` in `thinking` block"


def test_thinking_that_was_left_out_stays_out():
    whole, request = conversation(), conversation()
    drop_thinking(request, 5)
    added = [assistant(*signed_message(request, "Done", think=True)["content"]), GO]
    assert refusal(request | {"messages": request["messages"] + added}) is None
    assert "messages.7.content.0: Invalid" in refusal(whole | {"messages": whole["messages"] + added})


def test_adjacent_thinking_goes_together():
    content = signed_message(body(), [thinking(redacted=True), thinking("Hm"), "Hi"])["content"]
    assert refusal(body(GO, assistant(*content), GO)) is None
    assert "different conversation" in refusal(body(GO, assistant(*content[1:]), GO))


def test_a_deferred_tool_is_bound_once_it_is_referenced():
    request = conversation()
    blocks(request, 6)[0]["content"] = [{"type": "tool_reference", "tool_name": "Later"}]
    request["messages"] += [assistant(*signed_message(request, "Hi", think=True)["content"]), GO]
    assert refusal(request) is None
    request["tools"][1]["description"] = "New"
    assert refusal(request).startswith("messages.7.content.0: Invalid")


def test_mismatched_thinking_is_dropped_on_request():
    request = conversation(thinking={"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}})
    blocks(request, 2)[0]["content"] = "o"
    assert refusal(request, betas=["thinking-binding-controls-2026-08-01"]) is None
    dropped = signed_message(request, "Hi")["input_transformations"]
    assert [item["path"] for item in dropped] == ["messages.3.content.1", "messages.5.content.1"]


def test_signing_is_deterministic():
    reply = Reply("Hi", use())
    assert signed_message(body(), reply, think=True) == signed_message(json.dumps(body()).encode(), reply, think=True)
