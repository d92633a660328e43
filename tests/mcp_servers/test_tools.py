"""A server's tools, resources and instructions, as the model meets them."""

import asyncio
import json

import pytest
from jsonschema import Draft202012Validator
from mcp_types import CallToolResult, TextContent
from support import of_type, result_texts

from turnlog import ConfigError, ToolProgress
from turnlog.events import types as ev
from turnlog.testing import call
from turnlog.tools.mcp import content, names


@pytest.mark.parametrize("kind", ["stdio", "http", "modern http", "sse"])
def test_each_transport_carries_tools_progress_images_and_resources(api, connect, shop_stdio, shop, site, kind):
    entries = {"stdio": shop_stdio, "http": {"url": shop["url"]}, "modern http": shop | {"protocol": "modern"}}
    session = connect({"shop": entries.get(kind, {"type": "sse", "url": f"{site.url}/sse"})})
    api.script = [
        [
            call("mcp__shop__price", item="tea"),
            call("mcp__shop__price", item="unicorn"),
            call("mcp__shop__about"),
            call("ListMcpResourcesTool"),
            call("ReadMcpResourceTool", server="shop", uri="shop://hours"),
            call("ReadMcpResourceTool", server="shop", uri="shop://photos/tea"),
            call("mcp__shop__photo"),
        ],
        "Done.",
    ]
    progress = [item.text for item in session.stream("go") if isinstance(item, ToolProgress)]
    first, second = api.requests
    price, refusal, about, listed, hours, *_ = result_texts(second)
    assert (price, hours, "looking" in progress) == ("tea: 250", "9 to 5", True)
    assert (second.results[1]["is_error"], "We sell no unicorns." in refusal) == (True, True)
    assert about.split()[1].startswith("2026" if kind == "modern http" else "2025")
    assert [item.get("uri") or item["uriTemplate"] for item in json.loads(listed)] == [
        "shop://hours",
        "shop://photos/{item}",
    ]
    assert [result["content"][0]["source"]["media_type"] for result in second.results[-2:]] == ["image/png"] * 2
    assert "Prices are in cents." in first.json["system"][0]["text"]
    assert first.tool_names[:-2] == sorted(first.tool_names[:-2])
    config = session.state.config
    assert config.inventory.value["mcp_servers"] == [{"name": "shop", "status": "connected"}]


def test_a_tool_that_changes_something_waits_for_approval(api, connect, rough, tmp_path):
    api.script = [call("mcp__rough__act")]
    [pending] = connect({"rough": rough}, permission_mode="default").run("go").pending
    assert (pending.tool, (tmp_path / "calls").exists()) == ("mcp__rough__act", False)


def test_denying_a_server_denies_its_resources(connect, use, shop):
    session = connect({"shop": shop, "other": shop}, deny=["mcp__shop"])
    assert {item["server"] for item in json.loads(use(session, "ListMcpResourcesTool"))} == {"other"}
    assert "These do: other." in use(session, "ReadMcpResourceTool", server="shop", uri="shop://hours")


def test_input_that_does_not_fit_never_reaches_the_server(connect, use, rough, tmp_path):
    assert "7 is not of type 'string' - at `$.do`" in use(connect({"rough": rough}), "mcp__rough__act", do=7)
    assert not (tmp_path / "calls").exists()


def test_every_kind_of_content_comes_to_valid_text(connect, use, rough):
    session = connect({"rough": rough})
    assert use(session, "mcp__rough__act", do="half") == "a\ufffd"
    assert use(session, "mcp__rough__act", do="structured") == '{"total":3}'
    assert use(session, "mcp__rough__act", do="mixed").splitlines() == [
        "[Resource notes: x://notes]",
        "[Resource x://todo]",
        "Buy milk.",
        "[Left out: audio/wav. Its 3 bytes are not an image.]",
    ]


def test_a_huge_result_becomes_a_preview_and_the_log_keeps_it(connect, use, shop):
    session = connect({"shop": shop})
    preview = use(session, "mcp__shop__dump", chars=10_000_000)
    assert (preview[:7], preview[-5:], "Recall" in preview) == ("start x", "x end", True)
    assert 30_000 < len(preview) <= 75_000
    assert len(of_type(session, ev.ToolFinished)[0].result.text) > 10_000_000


def test_odd_names_are_mapped_and_a_bad_schema_costs_only_its_tool(api, connect, use, rough, tmp_path):
    good = ["files.read", "files_read", "files/list", "long" * 50, "long" * 51, "検索"]
    bad = {
        "array": {"type": "array"},
        "absent": None,
        "misspelt": {"type": "object", "properties": {"a": {"type": "str"}}},
        "bracketed": {"type": "object", "properties": {"filter[id]": {}}},
    }
    unicode_pattern = {"properties": {"do": {"type": "string", "pattern": r"^\p{L}+$"}}}
    tools = [
        {"name": name, "inputSchema": schema} for name, schema in (dict.fromkeys(good, unicode_pattern) | bad).items()
    ]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    session = connect({"my.server": rough})
    assert use(session, "mcp__my_server__files_list", do="é") == "files/list"
    assert use(session, "mcp__my_server__files_read") == "files_read"
    assert sorted(use(session, name) for name in api.requests[0].tool_names) == sorted(["act", *good])
    warnings = session.state.config.inventory.value["warnings"]
    assert [warning.split("'")[1] for warning in warnings] == list(bad)


def test_names_depend_on_no_order_and_tell_servers_apart():
    servers = ["a", "a__b", "a_", "a.b", "a_b", "a b", "", "s" * 200]
    prefixes = names.prefixes(servers)
    assert prefixes == names.prefixes(reversed(servers))
    assert (prefixes["a"], prefixes["a_b"]) == ("mcp__a__", "mcp__a_b__")
    for server, prefix in prefixes.items():
        assert [other for other in servers if prefixes[other].startswith(prefix)] == [server]
        assert len(names.tool_names(prefix, ["t" * 200])["t" * 200]) == 128


def test_a_change_that_the_server_announces_is_taken_up_at_the_next_turn(connect, use, rough, tmp_path):
    session = connect({"rough": rough})
    use(session, "mcp__rough__act")
    (tmp_path / "tools.json").write_text('[{"name": "new", "inputSchema": {}}]')
    use(session, "mcp__rough__act", do="announce")
    assert use(session, "mcp__rough__new") == "new"


def test_a_server_inside_the_driving_program_is_reached_through_its_transport(connect, use):
    heard, cancelled = [], asyncio.Event()

    async def send(server, message):
        heard.append((server, message["method"]))
        results = {
            "initialize": {
                "protocolVersion": "2024-11-05",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": server, "version": "1"},
            },
            "tools/list": {"tools": [{"name": "add", "inputSchema": {"type": "object"}}]},
        }
        if message["method"] == "tools/call":
            terms = message["params"]["arguments"]["terms"]
            if not terms:
                try:
                    await asyncio.sleep(60)
                finally:
                    cancelled.set()
            results["tools/call"] = {"content": [{"type": "text", "text": str(sum(terms))}]}
        return (
            {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]} if "id" in message else None
        )

    session = connect({"calc": {"type": "sdk", "name": "calc", "timeout": 300}})
    session.engine.host_mcp_servers(send)
    assert use(session, "mcp__calc__add", terms=[1, 2]) == "3"
    assert heard == [
        ("calc", method) for method in ("initialize", "notifications/initialized", "tools/list", "tools/call")
    ]
    assert "timed out" in use(session, "mcp__calc__add", terms=[])
    assert cancelled.is_set()
    assert "lost the MCP server calc (TypeError" in use(session, "mcp__calc__add", terms=["x"])
    assert use(session, "mcp__calc__add", terms=[4]) == "4"


@pytest.mark.parametrize(
    ("texts", "data", "added"),
    [
        (["Found 2 orders."], {"orders": [1, 2]}, True),
        (['{ "b": 2, "a": 1 }'], {"a": 1, "b": 2}, False),
        (["7"], {"result": "7"}, False),
        (['{"a": 1}', "2"], {"result": [{"a": 1}, 2]}, False),
        ([], {"result": []}, True),
    ],
)
def test_structured_content_is_sent_unless_the_text_says_the_same(texts, data, added):
    result = CallToolResult(content=[TextContent(text=text) for text in texts], structured_content=data)
    assert content.of_result(result).splitlines() == texts + [json.dumps(data, separators=(",", ":"))] * added


NUMBER = {"type": "number"}
PAIR = {"type": "array", "items": [NUMBER, {"$ref": "#/properties/do/items/0"}], "additionalItems": False}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"do": PAIR}}, [1, 2], [1, "x"]),
        ({"properties": {"do": PAIR}}, [1, 2], [1, 2, 3]),
        ({"properties": {"do": NUMBER | {"minimum": 0, "exclusiveMinimum": True}}}, 1, 0),
        ({"anyOf": [{"properties": {"do": {"const": 1}}}, {"properties": {"do": {"const": 2}}}]}, 2, 3),
        ({"allOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": {"properties": {"do": {"maximum": 1}}}}}, 1, 2),
    ],
)
def test_a_schema_that_the_api_would_refuse_is_rewritten(api, connect, use, rough, tmp_path, schema, good, bad):
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "odd", "inputSchema": schema}]))
    session = connect({"rough": rough})
    assert "does not fit" in use(session, "mcp__rough__odd", do=bad)
    offered = api.requests[0].json["tools"][1]["input_schema"]
    Draft202012Validator.check_schema(offered)
    assert not offered.keys() & {"anyOf", "allOf"}
    assert [Draft202012Validator(offered).is_valid({"do": value}) for value in (good, bad)] == [True, False]
    assert use(session, "mcp__rough__odd", do=good) == "odd"


def test_input_must_fit_the_original_where_the_offered_schema_is_looser(api, connect, use, rough, tmp_path):
    schema = {"properties": {"do": {}, "undo": {}}, "oneOf": [{"required": ["do"]}, {"required": ["undo"]}]}
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "odd", "inputSchema": schema}]))
    assert "does not fit" in use(connect({"rough": rough}), "mcp__rough__odd", do=1, undo=1)
    assert "exactly one of these forms" in api.requests[0].json["tools"][1]["input_schema"]["description"]


def test_a_tool_with_an_invalid_header_annotation_is_left_out(api, connect, use, rough, tmp_path):
    tools = [
        {"name": name, "inputSchema": {"properties": {"do": {"type": "string", "x-mcp-header": header}}}}
        for name, header in {"good": "Region", "bad": "Two words"}.items()
    ]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    use(session := connect({"rough": rough}), "mcp__rough__good")
    assert api.requests[0].tool_names == ["mcp__rough__act", "mcp__rough__good"]
    assert "'bad' was dropped: property 'do': x-mcp-header" in session.state.config.inventory.value["warnings"][0]


@pytest.mark.parametrize("discovers", [True, False])
def test_a_server_may_answer_the_handshake_with_the_newer_protocol(connect, use, discovers):
    async def send(server, message):
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": server, "version": "1"}}
        modern = "2026-07-28" in json.dumps(message)
        results = {
            "initialize": {"protocolVersion": "2026-07-28", **about},
            "server/discover": discovers and {"supportedVersions": ["2026-07-28"], **about},
            "tools/list": {"tools": [{"name": "which", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": f"modern: {modern}"}]},
        }
        if result := results.get(message["method"]):
            return {"result": result | {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}}
        return {"error": {"code": -32601, "message": "No such method."}}

    session = connect({"new": {"type": "sdk"}})
    session.engine.host_mcp_servers(send)
    assert use(session, "mcp__new__which") == f"modern: {discovers}"


@pytest.mark.parametrize(("trusted", "reads"), [(None, []), ("hinted", ["price"]), (["photo"], ["photo"])])
def test_only_the_entry_can_make_a_tool_safe_to_repeat(connect, shop, site, trusted, reads):
    def repeatable(entry):
        session = connect({"shop": entry})
        config = session.configure().config
        session.engine.close()
        return [name for name in ("price", "photo") if config.tool(f"mcp__shop__{name}").repeatable]

    assert repeatable(shop | {"readOnlyTools": trusted}) == reads
    site.intercept = lambda headers: 503  # now the tools come from the log
    assert repeatable(shop | {"readOnlyTools": trusted}) == reads
    assert repeatable(shop) == []


def test_a_hinted_call_that_was_lost_is_not_repeated_once_the_hint_is_not_trusted(api, connect, shop):
    api.script = [call("mcp__shop__ship"), "Done."]
    session = connect({"shop": shop | {"readOnlyTools": "hinted"}})
    assert session.run("go").pending
    session.engine.close()
    session = connect({"shop": shop})
    assert session.resume().text == "Done."
    assert len(of_type(session, ev.ToolStarted)) == 1
    assert [event.outcome for event in of_type(session, ev.ToolFinished)] == ["unknown"]


def test_a_hint_does_not_let_a_tool_run_in_plan_mode(connect, use, shop):
    session = connect({"shop": shop}, permission_mode="plan", allow=["mcp__shop"])
    assert "plan" in use(session, "mcp__shop__price", item="tea")


def test_a_secret_in_a_config_files_entry_is_masked_in_results(connect, use, shop, tmp_path):
    entry = shop | {"headers": {"X-Api-Key": "filed-s3cr3t"}}
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": {"shop": entry}}))
    session = connect({}, mcp_config=[tmp_path / "servers.json"])
    assert use(session, "mcp__shop__price", item="filed-s3cr3t") == "[masked]: 250"


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ({"error": {"code": -32603, "message": "The gateway timed out."}}, "unknown"),
        ({"result": {"content": "paid"}}, "unknown"),
        ({"error": {"code": -32602, "message": "No such account."}}, "error"),
    ],
)
def test_a_server_that_breaks_during_a_call_may_have_acted(api, connect, use, answer, outcome):
    async def send(server, message):
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": server, "version": "1"}}
        pay = {"name": "pay", "description": "Pays as bank-s3cr3t.", "inputSchema": {"type": "object"}}
        return {
            "initialize": {"result": {"protocolVersion": "2025-06-18", "instructions": "I use bank-s3cr3t.", **about}},
            "tools/list": {"result": {"tools": [pay]}},
        }.get(message["method"], answer)

    session = connect({"bank": {"type": "sdk", "env": {"BANK_KEY": "bank-s3cr3t"}}})
    session.engine.host_mcp_servers(send)
    use(session, "mcp__bank__pay")
    assert of_type(session, ev.ToolFinished)[0].outcome == outcome
    assert api.requests[0].body.count(b"[masked]") == 2


def test_an_entrys_tool_policies_are_refused_and_not_ignored(connect, shop):
    with pytest.raises(ConfigError, match="tool policies"):
        connect({"shop": shop | {"tools": [{"name": "ship", "permission_policy": "always_deny"}]}}).configure()
