"""The protocol line by line, with the command on a thread of this process."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support import result_texts

from turnlog.cli import main
from turnlog.events.content import encode
from turnlog.protocol.encoding import encoded
from turnlog.testing import Stall, call

NO_SUCH_METHOD = {"code": -32601, "message": "no such method"}


class Client:
    def __init__(self, to_cli, from_cli, running):
        self._to, self._from, self._running = to_cli, from_cli, running
        self.heard = []

    def write(self, *lines):
        for line in lines:
            self._to.write((line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n")
        self._to.flush()

    def until(self, *kinds):
        for data in self._from:
            self.heard.append(line := json.loads(data))
            if {line["type"], line.get("subtype")} & set(kinds):
                return line
        raise AssertionError(f"no {kinds} line came: {self.heard}")

    def control(self, subtype, **fields):
        self.write({"type": "control_request", "request_id": "r", "request": {"subtype": subtype, **fields}})
        return self.until("control_response")["response"]

    def answer(self, request, **fields):
        self.write({"type": "control_response", "response": {"request_id": request["request_id"], **fields}})

    def finish(self):
        self._to.close()
        self.heard += map(json.loads, self._from)
        return self._running.result()


@pytest.fixture
def connect(store, tmp_path, monkeypatch):
    clients = []

    def start(*words):
        (cli_in, our_out), (our_in, cli_out) = os.pipe(), os.pipe()
        for name, descriptor in (("stdin", cli_in), ("stdout", cli_out)):
            monkeypatch.setattr(sys, name, SimpleNamespace(fileno=lambda d=descriptor: d, flush=lambda: None))
        formats = ["--input-format=stream-json", "--output-format=stream-json"]
        running = pool.submit(main, [*formats, f"--store={store}", f"--cwd={tmp_path}", *words])
        running.add_done_callback(lambda _: os.close(cli_out))
        clients.append(Client(os.fdopen(our_out, "wb"), os.fdopen(our_in, "rb"), running))
        return clients[-1]

    with ThreadPoolExecutor() as pool:
        yield start
        for client in clients:
            client.finish()


def user(content, **fields):
    return {"type": "user", "message": {"role": "user", "content": content}, **fields}


def results(client):
    return [line for line in client.heard if line["type"] == "result"]


def test_input_that_closes_at_once_still_gets_one_result_a_prompt(connect, api):
    api.add("One.", "Two.")
    client = connect("--replay-user-messages")
    client.write(b"\xef\xbb\xbf" + json.dumps(user("one \ud83d", uuid="a")).encode() + b"\r", b"")
    client.write(user("/cost", uuid="b", client_composed=True))
    assert client.finish() == 0
    assert [(line["result"], line["user_message_uuid"]) for line in results(client)] == [("One.", "a"), ("Two.", "b")]
    assert next(line["message"]["content"] for line in client.heard if line.get("isReplay")) == "one \ufffd"


def test_garbage_is_skipped_or_answered_and_the_session_goes_on(connect, api, capsys):
    api.add("Still here.")
    client = connect()
    client.write(b"\xff\x00", b"[1]", b"[" * 100_000, {"type": 3}, {"type": "control_response"}, {"type": "keep_alive"})
    client.write({"type": "control_request"}, {"type": "control_response", "response": {"request_id": "unasked"}})
    for bad in ({"type": "user"}, user(""), user([{"type": "tool_result"}])):
        client.write(bad)
        assert client.until("result")["terminal_reason"] == "prompt_blocked"
    for subtype, fields in [
        (None, {}),
        ("set_model", {"model": 3}),
        ("initialize", {}),
        ("stop_task", {"task_id": "9"}),
    ]:
        assert client.control(subtype, **fields)["subtype"] == "error"
    client.write(user("hi"))
    assert (client.until("result")["result"], client.finish()) == ("Still here.", 0)
    assert capsys.readouterr().err.count("skipped a line") == 6


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"hooks": {"PreToolUze": [{"hookCallbackIds": ["h"]}]}}, "did you mean PreToolUse"),
        ({"hooks": {"PreToolUse": [{"matcher": "Bash"}]}}, "hookCallbackIds"),
        ({"agents": {"a": {"description": "d", "memory": "user"}}}, "does not support memory"),
        ({"hooks": {"ConfigChange": [{"hookCallbackIds": ["h"]}]}}, "ConfigChange"),
        ({"toolAliases": {"Bash": "mcp__box__run"}}, "tool_aliases"),
        ({"sdkMcpServers": ["a"], "sdkMcpServerConfigs": {"a": {"tools": [{"name": "pay"}]}}}, "tool policies"),
    ],
)
def test_nothing_runs_after_a_failed_initialize(connect, api, fields, cause):
    client = connect()
    client.write(
        {"type": "control_request", "request_id": "r", "request": {"subtype": "initialize", **fields}}, user("go")
    )
    assert cause in client.until("control_response")["response"]["error"]
    assert (client.finish(), api.requests) == (1, [])


def test_a_call_runs_only_on_a_clear_allow(connect, api, tmp_path):
    large = call("Write", file_path=str(tmp_path / "large"), content="x" * 100_000)
    api.add([large, *(call("Bash", command=f"touch {name}") for name in "abc")], "Done.")
    client = connect("--permission-prompt-tool=stdio", "--max-line-bytes=100000")
    client.write(user("go"))
    client.answer(client.until("control_request"), subtype="error", error="the callback raised")
    client.answer(client.until("control_request"), subtype="success", response={"behavior": "maybe"})
    client.until("control_request")
    assert client.finish() == 0
    causes = ["--max-line-bytes", "the callback raised", "bad answer", "nobody"]
    assert [cause in text.lower() for cause, text in zip(causes, result_texts(api.requests[1]), strict=True)] == [
        True
    ] * 4
    assert list(tmp_path.iterdir()) == []


def test_a_killed_runs_work_takes_no_step_before_the_new_prompt_is_heard(connect, api, make_engine, tmp_path):
    api.add(Stall("Working"), call("Bash", command="touch a"), "Stopped.")
    with make_engine(tools=["Bash"]) as engine:
        old = engine.session("s", this_run={"permission_mode": "bypassPermissions"})
        old.send("one")
        api.wait_for(1)
        old.send("queued")
    looker = connect("--resume=s")
    assert (looker.control("initialize")["response"]["session_state"], looker.finish()) == ("idle", 0)
    client = connect("--resume=s")
    for subtype, fields in [("initialize", {}), ("set_model", {"model": "haiku"}), ("interrupt", {})]:
        assert client.control(subtype, **fields)["subtype"] == "success"
    client.write(user("Stop!"))
    assert client.until("other_result")["terminal_reason"] == "aborted_streaming"
    assert (client.finish(), [line["result"] for line in results(client)]) == (0, ["Stopped."])
    assert (b"Stop!" in api.requests[1].body, api.requests[1].model) == (True, "claude-haiku-5-5")
    assert not (tmp_path / "a").exists()


def test_waiting_prompts_can_be_taken_back_or_overtaken(connect, api):
    api.add(Stall("One"), Stall("Five"), "Six.")
    client = connect()
    client.write(*(user(f"prompt {n}", uuid=str(n)) for n in (1, 2, 3, 4)))
    api.wait_for(1)
    taken_back = [client.control("cancel_async_message", message_uuid=uuid)["response"]["cancelled"] for uuid in "133"]
    assert taken_back == [False, True, False]
    assert client.control("interrupt", cancel_queued=True)["response"] == {"cancelled": ["2", "4"], "still_queued": []}
    client.write(user("prompt 5", uuid="5"))
    api.wait_for(2)
    client.write(user("prompt 6", uuid="6", priority="now"))
    assert client.finish() == 0
    ended = [(line["user_message_uuid"], line["terminal_reason"]) for line in results(client)]
    assert ended == [("1", "aborted_streaming"), ("5", "aborted_streaming"), ("6", "completed")]
    assert [n for n in range(1, 7) if b"prompt %d" % n in api.requests[-1].body] == [1, 5, 6]


def test_a_prompts_fields_are_obeyed_or_refused(connect, api):
    api.add("One.", "Two.")
    client, peer = connect("--replay-user-messages", ""), {"kind": "peer", "from": "other"}
    for prompt, answer in [
        (user("/clear", uuid="a", origin=peer), "One."),
        (user("again", uuid="a"), "received already"),
        (user("only context", shouldQuery=False), "shouldQuery"),
        (user("see", pasted_content=["a paste"]), "Two."),
        (user([{"type": "text", "text": "/clear"}]), "Cleared"),
    ]:
        client.write(prompt)
        assert answer in client.until("result")["result"]
    echo = next(line for line in client.heard if line.get("isReplay"))
    assert (echo["uuid"], echo["origin"], results(client)[0]["origin"]) == ("a", peer, peer)
    assert (b"a paste" in api.requests[1].body, b"only context" in api.requests[1].body) == (True, False)
    assert [line["type"] for line in client.heard].count("conversation_reset") == 1


def test_settings_change_key_by_key_and_a_bad_change_leaves_them_as_they_were(connect, api, tmp_path):
    api.add(*[[call("Bash", command=f"touch {name}$SUFFIX") for name in "ab"], "Done."] * 2)
    client = connect("--dangerously-skip-permissions")
    given = {"env": {"SUFFIX": "1"}, "permissions": {"deny": ["Bash"]}}
    assert client.control("initialize", settings=given)["response"]["settings_applied"]
    for bad in ({"permissions": {"deny": ["Bash("]}}, {"agent": "reviewer"}, {"effortLevel": "most"}):
        assert client.control("apply_flag_settings", settings=bad)["subtype"] == "error"
    client.write(user("go"))
    assert (len(client.until("result")["permission_denials"]), list(tmp_path.iterdir())) == (2, [])
    client.finish()
    client = connect("--continue", "--dangerously-skip-permissions")
    client.control("apply_flag_settings", settings={"permissions": None, "effortLevel": "low"})
    client.write(user("again"))
    client.until("result")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a1", "b1"]
    assert api.requests[-1].json["output_config"] == {"effort": "low"}


def test_a_parked_call_is_put_to_the_next_client(connect, api, tmp_path):
    api.add(call("Bash", command="touch a"), "Done.")
    first = connect("--session-id=s", "--on-ask=park")
    first.write(user("go"))
    assert first.until("result")["deferred_tool_use"]["name"] == "Bash"
    first.write(user("more"))
    assert "parked" in first.until("result")["result"]
    first.finish()
    second = connect("--continue", "--permission-prompt-tool=stdio")
    second.write({"type": "control_request", "request_id": "r", "request": {"subtype": "initialize"}})
    second.answer(second.until("control_request"), subtype="success", response={"behavior": "allow"})
    assert (second.until("other_result")["result"], (tmp_path / "a").exists()) == ("Done.", True)


@pytest.mark.parametrize(
    "callbacks",
    [{"hooks": {"PreToolUse": [{"hookCallbackIds": ["guard"]}]}}, {"sdkMcpServers": ["calc"]}],
    ids=["hooks", "servers"],
)
def test_a_turn_that_needs_its_clients_callbacks_is_not_finished_without_them(connect, api, store, capsys, callbacks):
    api.add(asked := call("Bash", command="touch a"))
    client = connect("--session-id=s", "--on-ask=park")
    client.write({"type": "control_request", "request_id": "r", "request": {"subtype": "initialize", **callbacks}})
    client.write(user("go"))
    while (line := client.until("control_request", "result"))["type"] != "result":
        failure = {"jsonrpc": "2.0", "id": line["request"].get("message", {}).get("id"), "error": NO_SUCH_METHOD}
        client.answer(line, response={"mcp_response": failure})
    client.finish()
    assert main(["approve", "s", asked["id"], f"--store={store}"]) == 0
    assert ("the answer is recorded, but" in capsys.readouterr().err, len(api.requests)) == (True, 1)


def test_permission_updates_change_the_mode_the_folders_and_a_settings_file(connect, api, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "note.txt"
    api.add([call("Bash", command="touch a"), call("Write", file_path=str(outside), content="hello")], "Done.")
    client = connect("--permission-prompt-tool=stdio")
    client.write(user("go"))
    question = client.until("control_request")
    [suggested] = question["request"]["permission_suggestions"]
    updates = [
        suggested | {"destination": "localSettings"},
        {"type": "setMode", "mode": "acceptEdits", "destination": "session"},
        {"type": "addDirectories", "directories": [str(outside.parent)], "destination": "session"},
    ]
    client.answer(question, response={"behavior": "allow", "updatedPermissions": updates})
    assert client.until("control_request", "result")["result"] == "Done."
    saved = json.loads((tmp_path / ".claude/settings.local.json").read_text())
    assert (saved["permissions"]["allow"], outside.read_text()) == (["Bash(touch a)"], "hello")


def test_a_background_task_is_announced_and_can_be_stopped(connect, api):
    api.add(call("Bash", command="sleep 60", run_in_background=True), "Started.")
    client = connect("--allowedTools=Bash")
    client.write(user("go"))
    task = client.until("task_started")
    assert client.control("stop_task", task_id=task["task_id"])["subtype"] == "success"
    ended = next((line for line in client.heard if line.get("subtype") == "task_notification"), None)
    assert (ended or client.until("task_notification"))["status"] == "stopped"


def test_skills_that_the_client_does_not_list_cannot_be_used(connect, api, tmp_path):
    for name in ("wanted", "other"):
        (folder := tmp_path / ".claude/skills" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\ndescription: About {name}.\n---\nThe {name} steps.")
    api.add([call("Skill", skill="wanted"), call("Skill", skill="other")], "Done.")
    client = connect("--setting-sources=project")
    client.control("initialize", skills=["wanted"])
    client.write(user("go"))
    client.until("result")
    assert (b"The wanted steps" in api.requests[1].body, b"The other steps" in api.requests[1].body) == (True, False)


@pytest.mark.parametrize("flags", [[], ["--trust-project"]])
def test_a_folder_that_an_editor_opens_runs_no_hook_unless_it_is_trusted(connect, api, tmp_path, flags):
    hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    api.add("Done.")
    client = connect("--setting-sources=user,project,local", *flags)
    client.write(user("go"))
    assert client.until("result")["result"] == "Done."
    assert (tmp_path / "ran").exists() == bool(flags)


@pytest.mark.parametrize("on_failure", [None, "continue"])
def test_output_that_a_callback_cannot_be_shown_whole_is_withheld(connect, api, on_failure):
    api.add(call("Bash", command="seq 50000"), "Done.")
    client = connect("--allowedTools=Bash", "--max-line-bytes=100000")
    client.control("initialize", hooks={"PostToolUse": [{"hookCallbackIds": ["h"], "onFailure": on_failure}]})
    client.write(user("go"))
    if on_failure:
        client.answer(client.until("hook_callback", "control_request"), subtype="success", response={})
    client.until("result")
    assert ("49999" in result_texts(api.requests[1])[0]) == bool(on_failure)


def test_a_long_line_is_shortened_without_breaking_what_programs_read():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 2_000_000}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": [image, {"type": "text", "text": "a caption"}]}
    [shown] = json.loads(encoded(user([result])))["message"]["content"]
    assert [part["text"] for part in shown["content"]] == ["[This image is in the log.]", "a caption"]

    fits, too_large = {"rows": ["é" * 100] * 3000}, {"rows": ["é" * 100] * 6000}
    lines = [
        encoded({"type": "result", "result": encode(v).decode(), "structured_output": v}) for v in (fits, too_large)
    ]
    assert max(map(len, lines)) < 1_000_000
    assert json.loads(lines[0])["structured_output"] == fits
    assert (json.loads(lines[1])["is_error"], "structured_output" in json.loads(lines[1])) == (True, False)
