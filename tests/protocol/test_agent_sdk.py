"""The real claude-agent-sdk, with turnlog as its `cli_path`. A process costs a second, so each serves a story."""

import asyncio
import sys
from pathlib import Path

import pytest
from support import result_texts

from turnlog import open_log
from turnlog.testing import Stall, call

pytestmark = pytest.mark.clients
sdk = pytest.importorskip("claude_agent_sdk")


@pytest.fixture
def options(store, tmp_path, monkeypatch):
    monkeypatch.setenv("TURNLOG_STORE", str(store))
    complaints = []

    def make(**given):
        cli_path = Path(sys.executable).with_name("turnlog")
        return sdk.ClaudeAgentOptions(cli_path=cli_path, cwd=tmp_path, stderr=complaints.append, **given)

    yield make
    assert not any("Traceback" in line for line in complaints), "\n".join(complaints)


async def turn(client, prompt):
    await client.query(prompt)
    return [message async for message in client.receive_response()]


def query(prompt, options):
    async def gather():
        return [message async for message in sdk.query(prompt=prompt, options=options)]

    return asyncio.run(gather())


def of(kind, messages):
    return [message for message in messages if isinstance(message, kind)]


def test_query_with_in_process_tools_agents_hooks_and_structured_output(options, api):
    added, heard = [], []

    @sdk.tool("add", "Add two numbers", {"a": int, "b": int})
    async def add(args):
        added.append(args)
        return {"content": [{"type": "text", "text": str(args["a"] + args["b"])}]}

    async def guard(payload, tool_use_id, _context):
        heard.append((payload["tool_name"], payload.get("agent_type")))
        verdict = {"permissionDecision": "deny", "permissionDecisionReason": "unlucky"}
        return {"hookSpecificOutput": verdict} if payload["tool_input"]["a"] == 13 else {}

    async def prompts():
        for text in ("add", "and again"):
            yield {"type": "user", "message": {"role": "user", "content": text}}

    delegation = call("Agent", prompt="add 2 and 3", subagent_type="adder")
    api.add(delegation, call("mcp__calc__add", a=2, b=3), "It is 5.", "five", '{"sum": 5}')
    api.add(call("mcp__calc__add", a=13, b=1), '{"sum": 0}')
    messages = query(
        prompts(),
        options(
            system_prompt="Be exact.",
            tools=["Task"],
            allowed_tools=["Agent", "mcp__calc"],
            mcp_servers={"calc": sdk.create_sdk_mcp_server("calc", tools=[add])},
            agents={"adder": sdk.AgentDefinition(description="Adds.", prompt="You add.", model="haiku")},
            hooks={"PreToolUse": [sdk.HookMatcher(matcher="mcp__calc__.*", hooks=[guard], on_failure="block")]},
            output_format={"type": "json_schema", "schema": {"type": "object", "required": ["sum"]}},
            forward_subagent_text=True,
            effort="low",
            thinking={"type": "adaptive"},
        ),
    )
    init = messages[0].data
    assert (sorted(init["tools"]), init["mcp_servers"][0]["status"]) == (["Task", "mcp__calc__add"], "connected")
    assert [result.structured_output for result in of(sdk.ResultMessage, messages)] == [{"sum": 5}, {"sum": 0}]
    assert (added, heard) == ([{"a": 2, "b": 3}], [("mcp__calc__add", "adder"), ("mcp__calc__add", None)])
    inner = [m for m in of(sdk.AssistantMessage, messages) if m.parent_tool_use_id == delegation["id"]]
    assert (inner[-1].content[-1].text, inner[-1].model) == ("It is 5.", "claude-haiku-5-5")
    assert (result_texts(api.requests[2]), "unlucky" in api.requests[-1].text) == (["5"], True)
    assert api.requests[0].json["system"][0]["text"] == "Be exact."


def test_a_client_converses_approves_interrupts_and_changes_model_and_mode(options, api, tmp_path, store):
    asked = []
    hanging = asyncio.Event()

    async def can_use_tool(name, given, context):
        asked.append(given.get("command") or given["file_path"])
        match given.get("command"):
            case "npm test":
                changed = {"command": "touch changed"}
                return sdk.PermissionResultAllow(updated_input=changed, updated_permissions=context.suggestions)
            case "touch slow":
                hanging.set()
                try:
                    await asyncio.sleep(60)
                finally:
                    asked.append("withdrawn")
        return sdk.PermissionResultDeny(message="not that")

    async def story():
        async with sdk.ClaudeSDKClient(options(can_use_tool=can_use_tool, include_partial_messages=True)) as client:
            assert "compact" in [command["name"] for command in (await client.get_server_info())["commands"]]
            api.add("Hello there.")
            messages = await turn(client, "hi")
            deltas = [message.event.get("delta", {}).get("text", "") for message in of(sdk.StreamEvent, messages)]
            assert "".join(deltas) == messages[-1].result == "Hello there."
            assert isinstance(of(sdk.AssistantMessage, messages)[0].content[0], sdk.ThinkingBlock)

            api.add([call("Bash", command=command) for command in ("npm test", "npm test", "touch no")], "Done.")
            messages = await turn(client, "work")
            assert asked == ["npm test", "touch no"]
            assert [denial["tool_input"]["command"] for denial in messages[-1].permission_denials] == ["touch no"]
            assert "not that" in result_texts(api.requests[-1])[2]

            api.add(call("Bash", command="touch slow"), Stall("Half a thou", mid_block=True))
            await client.query("wait for me")
            await hanging.wait()
            await client.interrupt()
            assert [m async for m in client.receive_response()][-1].terminal_reason == "aborted_tools"
            await client.query("ramble")
            async for message in client.receive_response():
                if isinstance(message, sdk.StreamEvent) and "text" in message.event.get("delta", {}):
                    await client.interrupt()
            assert (message.terminal_reason, asked[-1]) == ("aborted_streaming", "withdrawn")

            await client.set_model("haiku")
            assert await client.set_permission_mode("bypassPermissions") == {"mode": "bypassPermissions"}
            api.add(call("Bash", command="touch free"), "Done.")
            messages = await turn(client, "go on")
            assert (messages[0].data["model"], api.requests[-1].model) == ("claude-haiku-5-5",) * 2
            usage = await client.get_context_usage()
            assert 0 < usage["totalTokens"] < usage["maxTokens"] == 1_000_000
            assert await client.get_mcp_status() == {"mcpServers": []}

            assert await client.set_permission_mode("auto") == {"mode": "default"}
            api.add(call("Bash", command="touch bound"), "Done.")
            await turn(client, "and now")
            for refused in (client.reconnect_mcp_server("x"), client.toggle_mcp_server("x", False)):
                with pytest.raises(Exception, match=r"turnlog does not (have|support)"):
                    await refused
            return messages[-1].session_id

    session = asyncio.run(story())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["changed", "free"]
    with open_log(store) as log:
        assert (log.head(session).turns, log.head(session).status) == (6, "idle")


def test_questions_and_plans_go_to_can_use_tool(options, api, tmp_path):
    asked = []

    async def can_use_tool(name, given, _context):
        asked.append(name)
        if name == "AskUserQuestion":
            return sdk.PermissionResultAllow(updated_input=given | {"answers": {"Which colour?": "Teal"}})
        if name == "ExitPlanMode":
            return sdk.PermissionResultAllow(updated_input=given | {"plan": "Paint it twice.", "seen": True})
        return sdk.PermissionResultDeny()

    async def story():
        async with sdk.ClaudeSDKClient(options(can_use_tool=can_use_tool, permission_mode="plan")) as client:
            return await turn(client, "paint")

    api.add(call("AskUserQuestion", questions=[{"question": "Which colour?", "options": [{"label": "Teal"}]}]))
    api.add(call("ExitPlanMode", plan="Paint it."), call("ExitPlanMode", plan="Paint it twice."))
    api.add(call("Write", file_path=str(tmp_path / "wall"), content="teal"), "Done.")
    messages = asyncio.run(story())
    assert asked == ["AskUserQuestion", "ExitPlanMode", "ExitPlanMode", "Write"]
    assert ("Teal" in result_texts(api.requests[1])[0], "twice" in result_texts(api.requests[2])[0]) == (True, True)
    assert [m.data["permissionMode"] for m in of(sdk.SystemMessage, messages)] == ["plan", "default"]


def test_resume_fork_and_budget(options, api, make_engine):
    api.add("One.", "Two.", "Three.", call("Glob", pattern="*"))
    with make_engine(tools=["Glob"]) as engine:
        engine.session("s").run("one")

    async def two_more():
        async with sdk.ClaudeSDKClient(options(resume="s")) as client:
            return await turn(client, "two"), await turn(client, "three")

    second, third = asyncio.run(two_more())
    assert (third[-1].session_id, len(api.requests[2].messages)) == ("s", 5)
    assert third[-1].total_cost_usd > second[-1].total_cost_usd

    at = of(sdk.AssistantMessage, second)[-1].uuid
    with pytest.raises(sdk.ResultError) as spent:
        query("other", options(resume="s", fork_session=True, resume_session_at=at, max_budget_usd=1e-6))
    result, body = spent.value.data, api.requests[3].body
    assert (result["subtype"], result["session_id"] != "s") == ("error_max_budget_usd", True)
    assert (b"Two." in body, b"Three." in body) == (True, False)


def test_what_is_not_supported_is_named_in_the_callers_exception(options, store):
    open_log(store).close()
    with pytest.raises(Exception, match="--plugin-dir is not supported"):
        query("hi", options(plugins=[{"type": "local", "path": "plugin"}]))
    with pytest.raises(Exception, match="No conversation found with session ID: absent"):
        query("hi", options(resume="absent"))
