"""The TypeScript SDK, the AI SDK's provider and the ACP adapter, as npm has them. They need Node.js 22 or later."""

import json
import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from support import result_texts

from turnlog.testing import Stall, call

pytestmark = pytest.mark.npm

TURNLOG = str(Path(sys.executable).with_name("turnlog"))


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """Their optional packages are Claude Code itself, so those are left out."""
    folder = shutil.copytree(Path(__file__).with_name("npm"), tmp_path_factory.mktemp("npm") / "clients")
    subprocess.run(["npm", "install", "--omit=optional", "--ignore-scripts", "--no-audit"], cwd=folder, check=True)
    return folder


@pytest.fixture
def story(packages, store, tmp_path, monkeypatch):
    monkeypatch.setenv("TURNLOG_STORE", str(store))

    def run(name):
        command = ["node", packages / "stories.mjs", name, TURNLOG]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr[-3000:]
        return json.loads(done.stdout)

    return run


def of(kind, messages, key="type"):
    return [message for message in messages if message[key] == kind]


def test_a_plain_query_and_a_command_in_its_session(story, api):
    api.add("Hello.")
    seen = story("plain")
    assert [message["type"] for message in seen["first"]] == ["system", "assistant", "result"]
    assert (seen["first"][-1]["result"], "system" in api.requests[0].json) == ("Hello.", True)
    assert f"Total cost: ${api.cost_usd:.4f}" in seen["second"][-1]["result"]


def test_options_reach_the_session(story, api):
    api.add([call("mcp__calc__add", a=2, b=3), call("mcp__calc__add", a=13, b=1), call("Bash", command="touch a")])
    api.add('{"sum": 5}')
    seen = story("options")
    result, first = seen["messages"][-1], api.requests[0]
    assert {"name": "adder", "description": "Adds.", "model": "inherit"} in seen["agents"]
    assert (first.model, first.json["system"][0]["text"]) == ("claude-haiku-5-5", "Be exact.\n\nBe brief.")
    assert (result["structured_output"], result_texts(api.requests[1])[0]) == ({"sum": 5}, "5")
    assert [denial["tool_name"] for denial in result["permission_denials"]] == ["mcp__calc__add", "Bash"]


def test_controls_change_a_session_that_is_open(story, api, tmp_path):
    (note := tmp_path / "note.txt").write_text("old")
    api.add(call("Read", file_path=str(note)), call("Edit", file_path=str(note), old_string="old", new_string="new"))
    api.add("Edited.", call("mcp__late__add", a=1, b=2), "Three.")
    seen = story("controls")
    assert of("opus", seen["models"], "value")[0]["resolvedModel"] == api.requests[-1].model == "claude-opus-5-6"
    assert of("user", seen["edit"])[-1]["tool_use_result"]["newString"] == "new"
    assert (seen["edit"][-1]["origin"], seen["asked"]) == ({"kind": "human"}, ["Edit"])
    assert (seen["dryRun"]["filesChanged"], seen["note"], note.read_text()) == ([str(note)], "new", "old")
    assert (seen["added"]["added"], list(seen["added"]["errors"])) == (["broken", "late"], ["broken"])
    assert (result_texts(api.requests[-1]), api.requests[-1].json["output_config"]) == (["3"], {"effort": "low"})
    assert (seen["removed"]["removed"], seen["status"]) == (["broken", "late"], [])
    assert of("conversation_reset", seen["clear"])


def test_questions_plans_and_forms_reach_the_callbacks(story, api, tmp_path, monkeypatch):
    shop = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "mcp_servers/shop_server.py")]}
    monkeypatch.setenv("SERVERS", json.dumps({"shop": shop}))
    api.add(call("AskUserQuestion", questions=[{"question": "Which colour?"}]), call("ExitPlanMode", plan="Paint."))
    api.add([call("Write", file_path=str(tmp_path / "wall"), content="teal"), call("mcp__shop__ship")], "Done.")
    assert story("questions")["asked"] == ["AskUserQuestion", "ExitPlanMode", "Where to?"]
    assert ("Teal" in result_texts(api.requests[1])[0], (tmp_path / "wall").read_text()) == (True, "teal")
    assert "to Oslo" in result_texts(api.requests[3])[1]


def test_the_ai_sdks_provider_generates_and_streams(story, api):
    api.add("Hello.", call("Bash", command="echo ran"), "It ran.", '{"sum": 5}')
    seen = story("provider")
    assert (seen["text"], seen["output"]) == ("Hello.", {"sum": 5})
    assert seen["usage"]["outputTokens"] == api.requests[0].usage["output_tokens"]
    assert "".join(part["text"] for part in of("text-delta", seen["parts"])) == "It ran."
    assert [part["input"] for part in of("tool-call", seen["parts"])] == [{"command": "echo ran"}]
    assert "ran" in str(of("tool-result", seen["parts"])[0]["output"])


class Editor:
    """The editor's side of the Agent Client Protocol. It grants each permission once."""

    def __init__(self, adapter):
        self._adapter, self._ids = adapter, count()
        self.updates, self.asked = [], []

    def write(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._adapter.stdin, flush=True)

    def request(self, method, meanwhile=lambda: None, **params):
        self.write(id=(id := next(self._ids)), method=method, params=params)
        meanwhile()
        for message in map(json.loads, self._adapter.stdout):
            if message.get("method") == "session/update":
                self.updates.append(message["params"]["update"])
            elif message.get("method") == "session/request_permission":
                self.asked.append(message["params"]["toolCall"]["title"])
                chosen = {"optionId": of("allow_once", message["params"]["options"], "kind")[0]["optionId"]}
                self.write(id=message["id"], result={"outcome": {"outcome": "selected", **chosen}})
            elif "method" not in message and message["id"] == id:
                assert "result" in message, message
                return message["result"]
        raise AssertionError("the adapter has exited")

    def prompt(self, session, text, **how):
        """Returns the stop reason and the text that was shown."""
        self.updates.clear()
        ended = self.request("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}], **how)
        chunks = of("agent_message_chunk", self.updates, "sessionUpdate")
        return ended["stopReason"], "".join(chunk["content"]["text"] for chunk in chunks)


@pytest.fixture
def editor(packages, api, store, tmp_path):
    command = ["node", packages / "node_modules/.bin/claude-agent-acp"]
    env = os.environ | {"CLAUDE_CODE_EXECUTABLE": TURNLOG, "TURNLOG_STORE": str(store)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=env, **pipes) as adapter:
        editor = Editor(adapter)
        editor.request("initialize", protocolVersion=1, clientCapabilities={})
        yield editor


def test_an_editor_works_through_the_acp_adapter(editor, api, tmp_path):
    place = {"cwd": str(tmp_path), "mcpServers": []}
    opened = editor.request("session/new", **place)
    session = opened["sessionId"]
    assert opened["modes"]["currentModeId"] == "default"

    plan = call("TodoWrite", todos=[{"content": "Write it", "status": "in_progress", "activeForm": "Writing"}])
    api.add([plan, call("Write", file_path=str(tmp_path / "a.txt"), content="hello")], "Written.")
    assert editor.prompt(session, "write") == ("end_turn", "Written.")
    assert (len(editor.asked), (tmp_path / "a.txt").read_text()) == (1, "hello")
    assert of("plan", editor.updates, "sessionUpdate")[0]["entries"][0]["status"] == "in_progress"
    assert "completed" in [update.get("status") for update in of("tool_call_update", editor.updates, "sessionUpdate")]

    def cancel():
        api.wait_for(3)
        editor.write(method="session/cancel", params={"sessionId": session})

    api.add(Stall("Half"))
    assert editor.prompt(session, "ramble", meanwhile=cancel)[0] == "cancelled"

    for option, value in [("model", "opus"), ("effort", "low"), ("mode", "acceptEdits")]:
        editor.request("session/set_config_option", sessionId=session, configId=option, value=value)
    api.add(call("Write", file_path=str(tmp_path / "b.txt"), content="more"), "Again.")
    assert (editor.prompt(session, "more"), len(editor.asked)) == (("end_turn", "Again."), 1)
    assert (api.requests[-1].model, api.requests[-1].json["output_config"]) == ("claude-opus-5-6", {"effort": "low"})
    assert "Total cost" in editor.prompt(session, "/cost")[1]

    editor.request("session/close", sessionId=session)
    editor.request("session/resume", sessionId=session, **place)
    api.add("Back.")
    assert (editor.prompt(session, "still there?"), b"Written." in api.requests[-1].body) == (
        ("end_turn", "Back."),
        True,
    )
