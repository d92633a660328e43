"""Each event reaches its hooks with the right payload, and their answers take effect."""

import asyncio
import json
import threading
from typing import get_args

import pytest
from support import eventually, of_type, result_texts

from turnlog import Hook, tool
from turnlog.events import types as ev
from turnlog.events.settings import HookPoint
from turnlog.testing import HTTPError, call


def specific(**fields):
    return {"hookSpecificOutput": fields}


@tool(needs_approval=True)
def refund(amount: int) -> str:
    return f"refunded {amount}"


@pytest.fixture
def heard():
    return {point: [] for point in get_args(HookPoint)}


@pytest.fixture
def listening(hooked, heard):
    return lambda **options: hooked({point: [told.append] for point, told in heard.items()}, **options)


def test_a_turn_tells_its_hooks_what_happens(api, listening, heard, tmp_path):
    api.script = [call("deploy", target="eu"), call("deploy", target="nowhere"), call("refund", amount=3), "Done."]
    session = listening(tools=[refund])
    [pending] = session.run("Ship it").pending
    session.approve(pending)
    assert session.resume().text == "Done."
    session.close("logout")
    session.engine.close()

    common = {"session_id": "s", "transcript_path": "", "cwd": str(tmp_path), "permission_mode": "default"}
    common |= {"by": "", "context": None}
    assert heard["SessionStart"] == [common | {"hook_event_name": "SessionStart", "source": "startup"}]
    assert [told["prompt"] for told in heard["UserPromptSubmit"]] == ["Ship it"]
    assert [told["tool_name"] for told in heard["PreToolUse"]] == ["deploy", "deploy", "refund"]
    assert [told["tool_input"] for told in heard["PermissionRequest"]] == [{"amount": 3}]
    assert [told["tool_response"] for told in heard["PostToolUse"]] == ["deployed eu", "refunded 3"]
    assert [(t["error"], t["is_interrupt"]) for t in heard["PostToolUseFailure"]] == [("no such target", False)]
    assert heard["PreToolUse"][0]["tool_use_id"] == heard["PostToolUse"][0]["tool_use_id"]
    assert sorted(told["stop_reason"] for told in heard["PostResponse"]) == ["end_turn", *["tool_use"] * 3]
    assert [told["notification_type"] for told in heard["Notification"]] == ["permission_prompt"]
    assert [(t["last_assistant_message"], t["stop_hook_active"]) for t in heard["Stop"]] == [("Done.", False)]
    assert [told["reason"] for told in heard["SessionEnd"]] == ["logout"]


def test_compaction_tells_its_hooks(api, listening, heard):
    api.script = ["One. " * 500, "Two. " * 500]
    session = listening()
    session.run("first")
    session.run("second")
    assert not session.run("/compact keep the numbers").is_error
    session.engine.close()
    assert [(t["trigger"], t["custom_instructions"]) for t in heard["PreCompact"]] == [("manual", "keep the numbers")]
    assert "A summary of the conversation" in heard["PostCompact"][0]["compact_summary"]
    assert [told["source"] for told in heard["SessionStart"]] == ["startup", "compact"]


def test_an_api_failure_runs_stop_failure_in_place_of_stop(api, listening, heard):
    api.script = [HTTPError(401)]
    session = listening()
    assert session.run("hi").is_error
    session.engine.close()
    assert (len(heard["StopFailure"]), heard["Stop"]) == (1, [])


def test_a_background_subagent_tells_its_hooks_who_it_is(api, listening, heard):
    def script(request):
        if "Count the files" in request.text:
            return "Seven."
        if "Delegate" in request.text:
            return call("Agent", description="count", prompt="Count the files", run_in_background=True)
        return "Noted."

    api.script = script
    session = listening(tools=["Agent"])
    assert session.run("Delegate").reason == "completed"
    session.engine.close()
    for point in ("SubagentStart", "SubagentStop", "TaskCompleted", "TeammateIdle"):
        [told] = heard[point]
        assert (told["session_id"], told["agent_id"], told["agent_type"]) == ("s", "s~1", "general-purpose")
    assert heard["SubagentStop"][0]["last_assistant_message"] == "Seven."


@pytest.mark.parametrize(
    ("decisions", "outcome"),
    [
        (["allow", "ask", "defer", "deny"], "block"),
        (["ask", "defer", "allow"], "defer"),
        (["allow", "ask"], "ask"),
        (["allow", None], "allow"),
    ],
)
def test_the_strongest_decision_holds(api, hooked, deployed, decisions, outcome):
    api.script = [call("deploy"), "Done."]
    session = hooked({"PreToolUse": [lambda _, said=said: specific(permissionDecision=said) for said in decisions]})
    result = session.run("go")
    assert of_type(session, ev.HookFinished)[0].decision == outcome
    assert deployed == (["prod"] if outcome == "allow" else [])
    assert (result.reason == "parked") == (outcome in ("ask", "defer"))


def test_two_guards_that_rewrite_the_input_both_count(api, hooked, deployed):
    def adding(suffix):
        return lambda told: specific(updatedInput={"target": told["tool_input"]["target"] + suffix})

    api.script = [call("deploy", target="eu"), "Done."]
    hooked({"PreToolUse": [adding("-staging"), adding("-dry")]}).run("go")
    assert deployed == ["eu-staging-dry"]


def test_a_guard_rewrites_the_input_and_adds_context(api, hooked, deployed):
    async def redirect(_):
        await asyncio.sleep(0)
        return specific(updatedInput={"target": "staging"}, additionalContext="It is Friday.")

    api.script = [call("deploy"), "Done."]
    hooked({"PreToolUse": [Hook(redirect, matcher="deploy|other"), Hook(print, matcher="^dep$")]}).run("go")
    assert deployed == ["staging"]
    assert "It is Friday." in api.requests[1].text


@pytest.mark.parametrize(
    ("ruling", "reason", "told"),
    [
        ({"behavior": "allow", "updatedInput": {"amount": 1}}, "completed", "refunded 1"),
        ({"behavior": "deny", "message": "Too much."}, "completed", "Too much."),
        ({"behavior": "deny", "message": "Too much.", "interrupt": True}, "hook_stopped", "Too much."),
    ],
)
def test_a_permission_hook_answers_in_place_of_a_person(api, hooked, ruling, reason, told):
    api.script = [call("refund", amount=900), lambda request: request.text]
    result = hooked({"PermissionRequest": [lambda _: specific(decision=ruling)]}, tools=[refund]).run("go")
    assert result.reason == reason
    assert told in result.text


PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("hidden", "hidden"),
        ("", "(no output)"),
        ({"rows": 2}, '{"rows":2}'),
        ([{"type": "text"}], '[{"type":"text"}]'),
        ([{"type": "text", "text": "a", "extra": 1}], [{"type": "text", "text": "a"}]),
        (
            [{"type": "image", "mimeType": "image/jpeg", "data": PIXEL}],
            [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}],
        ),
    ],
)
def test_whatever_replaces_a_result_the_original_is_not_sent(api, hooked, given, sent):
    api.script = [call("deploy"), "Done."]
    hooked({"PostToolUse": [lambda _: specific(updatedToolOutput=given)]}).run("go")
    assert api.requests[1].results[0]["content"] == sent


def test_built_in_results_have_the_shapes_that_hooks_expect(api, hooked, tmp_path):
    seen = {}

    def redact(told):
        seen[told["tool_name"]] = response = told["tool_response"]
        if told["tool_name"] in ("Bash", "Read"):
            return specific(updatedToolOutput=json.loads(json.dumps(response).replace("hunter2", "***")))
        return None

    api.script = [
        [
            call("Write", file_path="a.txt", content="hunter2"),
            call("Bash", command="cat a.txt"),
            call("Read", file_path="a.txt"),
            call("Glob", pattern="*.txt"),
            call("Glob", pattern="*.txt", path="."),
        ],
        "Done.",
    ]
    tools = ["Write", "Bash", "Read", "Glob"]
    hooked({"PostToolUse": [redact]}, tools=tools, allow=tools, permission_mode="bypassPermissions").run("go")
    assert seen["Write"]["filePath"] == seen["Read"]["file"]["filePath"] == str(tmp_path / "a.txt")
    assert (seen["Bash"]["stdout"], seen["Glob"]["filenames"]) == ("hunter2", ["a.txt"])
    _, shell, read, *_ = result_texts(api.requests[1])
    assert shell == "***"
    assert read.strip().endswith("***")


def test_a_blocked_prompt_leaves_no_context_behind(api, hooked):
    def screen(told):
        return {"decision": "block", "reason": "No secrets."} if "password" in told["prompt"] else None

    api.script = ["Hello."]
    session = hooked({"UserPromptSubmit": [screen, lambda told: specific(additionalContext=f"re: {told['prompt']}")]})
    result = session.run("my password")
    assert (result.reason, result.text) == ("prompt_blocked", "No secrets.")
    session.run("hello")
    assert b"re: hello" in api.requests[0].body
    assert b"password" not in api.requests[0].body


def test_a_hook_can_refuse_a_compaction(api, hooked):
    api.script = ["One. " * 500, "Two. " * 500]
    session = hooked({"PreCompact": [Hook("exit 2", matcher="manual")]})
    for prompt in ("first", "second", "/compact"):
        session.run(prompt)
    assert [request.purpose for request in api.requests] == ["main", "main"]
    assert of_type(session, ev.HookFinished)[0].decision == "block"


def test_a_stop_hook_that_always_objects_is_overruled(api, hooked):
    active = []

    def never(told):
        active.append(told["stop_hook_active"])
        return {"decision": "block", "reason": "Run the tests."}

    api.script = lambda request: call("deploy") if "Run the tests." in request.text else "Finished."
    assert hooked({"Stop": [never]}).run("go").reason == "stop_hook_limit"
    assert active == [False, *[True] * 8]


def test_continue_false_outranks_sending_the_model_back(api, hooked):
    api.script = ["Finished."]
    hooks = [lambda _: {"decision": "block", "reason": "More."}, lambda _: {"continue": False}]
    result = hooked({"Stop": hooks}).run("go")
    assert (result.reason, result.text, result.is_error) == ("stop_hook_prevented", "Finished.", False)


@pytest.mark.parametrize("error", [RuntimeError("boom"), SystemExit("boom")])
def test_a_stop_hook_that_crashes_gives_a_warning(api, hooked, caplog, error):
    def crash(_):
        raise error

    api.script = ["Finished."]
    session = hooked({"Stop": [crash]})
    assert session.run("go").reason == "completed"
    assert "boom" in of_type(session, ev.HookFinished)[0].warning.value
    assert "`crash` raised" in caplog.text


async def stalls(_):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    ("guard", "told"),
    [
        (lambda told: told["no such key"], "raised KeyError"),
        (Hook(stalls, timeout=0.02), "timed out after 0.02 s"),
        (lambda _: False, "cannot be read"),
        (lambda _: specific(permissionDecision="Deny"), "cannot be read"),
        (lambda _: {"reason": object()}, "cannot be read"),
    ],
)
def test_a_guard_function_that_fails_blocks_the_call(api, hooked, deployed, guard, told):
    api.script = [call("deploy"), "Done."]
    session = hooked({"PreToolUse": [guard]})
    session.run("go")
    assert (deployed, of_type(session, ev.ToolFinished)[0].basis) == ([], "hook_failure")
    assert told in api.requests[1].text


def test_a_post_response_hook_does_not_hold_the_turn(api, hooked):
    release = threading.Event()
    api.script = ["Done."]
    session = hooked({"PostResponse": [lambda _: release.wait(20) and None]})
    assert session.run("go").text == "Done."
    assert of_type(session, ev.HookFinished) == []
    release.set()
    eventually(lambda: of_type(session, ev.HookFinished))
