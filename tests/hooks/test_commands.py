"""Command hooks: real processes, well-behaved and not."""

import json
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest
from support import alive, eventually, of_type, python

from turnlog import Hook
from turnlog.events import types as ev
from turnlog.testing import call

PYTHON = f"{shlex.quote(sys.executable)} -IS"


def prints(value):
    return f"printf %s {shlex.quote(json.dumps(value))}"


def pid_in(path):
    return int(eventually(lambda: path.exists() and path.read_text().strip()))


@pytest.fixture
def guarded(api, hooked):
    """Runs one call under these PreToolUse hooks, and gives its outcome."""

    def run(*hooks, target="prod"):
        api.script = [call("deploy", target=target), "Done."]
        session = hooked({"PreToolUse": list(hooks)})
        assert session.run("go").text == "Done."
        return of_type(session, ev.ToolFinished)[0], of_type(session, ev.HookFinished)[0]

    return run


def test_a_command_gets_what_a_function_gets(guarded, tmp_path):
    told = []
    guarded(Hook("cat > told.json"), Hook(told.append, transcript=True), target="żółć 東京")
    assert [json.loads((tmp_path / "told.json").read_text())] == told


def test_each_session_gives_hooks_its_own_folder_and_environment(api, make_engine, tmp_path):
    api.script = "Hello."
    show = 'echo "$PWD|$CLAUDE_PROJECT_DIR|$WHO|${ANTHROPIC_API_KEY-none}"'
    engine = make_engine(hooks={"SessionStart": [Hook(show)]})
    for who in ("ann", "bob"):
        (folder := tmp_path / who).mkdir()
        engine.session(who, cwd=folder, env={"WHO": who}).run("hi")
        assert f"{folder}|{folder}|{who}|none" in api.requests[-1].text


def test_a_denial_shows_the_command_its_exit_code_and_its_stderr(guarded, deployed):
    command = prints({"hookSpecificOutput": {"permissionDecision": "allow"}}) + "; echo Frozen >&2; exit 2"
    finished, verdict = guarded(Hook(command))
    assert (deployed, finished.basis, verdict.failed) == ([], "hook", False)
    assert f"`{command}` exited with code 2: Frozen" in finished.result.text


@pytest.mark.parametrize(
    ("hook", "told"),
    [
        (Hook("./plain.sh"), "could not start and exited with code 126"),
        (Hook("./absent.sh"), "could not start and exited with code 127"),
        (Hook("./absent", args=[]), "could not start and exited with code 127"),
        (Hook(PYTHON + ' "$CLAUDE_PROJECT_DIR"/absent.py'), "could not find its script"),
        (Hook("sleep 60", timeout=0.05), "timed out after 0.05 s"),
        (Hook("kill -9 $$"), "was ended by signal 9"),
        (Hook('echo \'{"decision": "block"\''), "cannot be read"),
        (Hook("exit 1", on_failure="block"), "exited with code 1"),
    ],
)
def test_a_guard_that_never_gets_to_answer_blocks_the_call(guarded, deployed, tmp_path, hook, told):
    (tmp_path / "plain.sh").write_text("exit 0")
    finished, verdict = guarded(hook)
    assert (deployed, finished.basis, verdict.failed) == ([], "hook_failure", True)
    assert told in finished.result.text


@pytest.mark.parametrize("hook", [Hook("echo oops | grep -q no && exit 2"), Hook("oops", on_failure="continue")])
def test_a_silent_exit_or_an_opt_out_lets_the_call_run_with_a_warning(guarded, deployed, hook):
    _, verdict = guarded(hook)
    assert deployed == ["prod"]
    assert "oops" in verdict.warning.value


@pytest.mark.parametrize("point", ["PreToolUse", "PermissionRequest"])
def test_a_guard_that_exits_with_a_complaint_asks_though_another_allows(api, hooked, deployed, point):
    allow = {"hookSpecificOutput": {"permissionDecision": "allow", "decision": {"behavior": "allow"}}}
    api.script = [call("deploy"), "Done."]
    hooks = {point: [Hook("echo Traceback >&2; exit 1"), lambda _: allow]}
    session = hooked(hooks, permission_mode="bypassPermissions", ask=["deploy"] * (point != "PreToolUse"))
    [pending] = session.run("go").pending
    assert deployed == []
    session.approve(pending)
    assert (session.resume().text, deployed) == ("Done.", ["prod"])


@pytest.mark.parametrize(
    ("hook", "reason"),
    [
        (Hook("echo Traceback >&2; exit 1"), "prompt_blocked"),
        (lambda told: told["no such key"], "prompt_blocked"),
        (Hook("exit 1"), "completed"),
        (Hook("./absent.sh", on_failure="continue"), "completed"),
    ],
)
def test_a_prompt_is_held_back_when_its_hook_fails(api, hooked, hook, reason):
    api.script = ["Hello."]
    assert hooked({"UserPromptSubmit": [hook]}).run("hi").reason == reason
    assert len(api.requests) == (reason == "completed")


def test_exit_2_denies_a_permission_request(api, hooked, deployed):
    api.script = [call("deploy"), "Done."]
    session = hooked({"PermissionRequest": [Hook("exit 2")]}, ask=["deploy"], approver=lambda _: True)
    assert (session.run("go").text, deployed) == ("Done.", [])


def test_a_stop_hook_with_no_script_does_not_send_the_model_back(api, hooked):
    api.script = ["Done."]
    session = hooked({"Stop": [Hook(f"{PYTHON} absent.py")]})
    assert session.run("go").reason == "completed"
    assert "absent.py" in of_type(session, ev.HookFinished)[0].warning.value


def test_exit_2_after_a_call_tells_the_model(api, hooked):
    api.script = [call("deploy"), "Done."]
    hooked({"PostToolUse": [Hook("echo unseen; echo 'Lint failed' >&2; exit 2")]}).run("go")
    assert api.requests[1].text.startswith("deployed prod")
    assert "Lint failed" in api.requests[1].text
    assert "\nunseen" not in api.requests[1].text


def test_an_answer_with_a_bom_crlf_and_half_a_surrogate_pair_is_read(guarded, tmp_path):
    (tmp_path / "said").write_bytes(b'\xef\xbb\xbf\r\n{"decision": "block",\r\n"reason": "no \\ud83d"}\r\n')
    finished, _ = guarded(Hook("cat said"))
    assert (finished.basis, "no \ufffd" in finished.result.text) == ("hook", True)


def test_a_flood_of_context_is_cut(api, hooked):
    api.script = ["Hello."]
    hooked({"UserPromptSubmit": [Hook("yes | head -c 500000")]}).run("hi")
    assert 10_000 < len(api.requests[0].text) < 11_000


def test_hooks_may_read_to_the_end_ignore_a_large_payload_or_leave_a_child(guarded, deployed, tmp_path):
    hooks = [Hook(command, timeout=20) for command in ("wc -c > size", "true", "sleep 60 & echo $! > child")]
    try:
        _, verdict = guarded(*hooks, target="x" * 1_000_000)
        assert (len(deployed), verdict.failed) == (1, False)
        assert int((tmp_path / "size").read_text()) > 1_000_000
        assert alive(pid_in(tmp_path / "child"))
    finally:
        os.kill(pid_in(tmp_path / "child"), signal.SIGKILL)


def test_matches_run_side_by_side_and_duplicates_once(guarded, tmp_path):
    os.mkfifo(tmp_path / "meeting")
    count = Hook("echo ran >> count")
    again = {"matcher": "dep.*", "hooks": [{"type": "command", "command": count.run}]}
    _, verdict = guarded(Hook("echo hi > meeting", timeout=20), Hook("cat meeting", timeout=20), count, again)
    assert [entry["exit_code"] for entry in verdict.report.value] == [0, 0, 0]
    assert (tmp_path / "count").read_text() == "ran\n"


def test_args_reach_the_program_without_a_shell(guarded, tmp_path):
    _, verdict = guarded(Hook("echo", args=["$HOME; x", "${CLAUDE_PROJECT_DIR}/a b"]))
    assert verdict.report.value[0]["stdout"] == f"$HOME; x {tmp_path}/a b\n"


def test_a_condition_picks_the_calls_that_a_hook_sees(api, hooked):
    commands = ["echo push", "true && git push origin"]
    api.script = [*(call("Bash", command=command) for command in commands), "Done."]
    entry = {"hooks": [{"type": "command", "if": "Bash(git push *)", "command": "exit 2"}]}
    session = hooked({"PreToolUse": [entry]}, tools=["Bash"], allow=["Bash"])
    session.run("go")
    assert [finished.outcome for finished in of_type(session, ev.ToolFinished)] == ["ok", "denied"]


def test_an_interrupt_ends_a_running_hook(api, hooked, deployed, tmp_path, store):
    api.script = [call("deploy")]
    session = hooked({"PreToolUse": [Hook("echo $$ > pid; sleep 60")]})
    session.send("go")
    pid = pid_in(tmp_path / "pid")
    session.interrupt()
    assert (session.resume().reason, deployed) == ("aborted_tools", [])
    eventually(lambda: not alive(pid) and not list(store.glob("scratch/*/*")))


@pytest.mark.parametrize("cut_short_by", ["interrupt", "shutdown", "failure"])
def test_a_result_that_its_hook_never_vetted_is_withheld(api, hooked, tmp_path, cut_short_by):
    api.script = [call("deploy", target="hunter2"), "Done.", "Done."]
    command = "exit 1" if cut_short_by == "failure" else "echo $$ > pid; sleep 60"
    hooks = {"PostToolUse": [Hook(command, on_failure="block" if cut_short_by == "failure" else None)]}
    session = hooked(hooks)
    session.send("go")
    if cut_short_by != "failure":
        pid_in(tmp_path / "pid")
    if cut_short_by == "interrupt":
        session.interrupt()
    if cut_short_by == "shutdown":
        session.engine.close(0)
        session = hooked(hooks)
    session.resume()
    session.run("and?")
    assert "withheld" in api.requests[1].body.decode()
    assert not any(b"deployed hunter2" in request.body for request in api.requests)


def test_an_async_hook_holds_nothing_and_its_context_comes_later(api, hooked, deployed, tmp_path):
    os.mkfifo(tmp_path / "gate")
    command = "cat gate; " + prints(
        {"decision": "block", "hookSpecificOutput": {"additionalContext": "Scan is clean."}}
    )
    api.script = [call("deploy"), "Done.", "Good."]
    session = hooked({"PreToolUse": [{"hooks": [{"type": "command", "command": command, "async": True}]}]})
    assert (session.run("go").text, deployed) == ("Done.", ["prod"])
    (tmp_path / "gate").write_text("")
    eventually(lambda: any(verdict.context for verdict in of_type(session, ev.HookFinished)))
    session.run("and?")
    assert "Scan is clean." in api.requests[2].text


def test_async_hooks_get_a_moment_when_the_engine_closes_and_no_more(api, hooked, tmp_path):
    api.script = ["Done."]
    session = hooked({"Stop": [Hook(c, background=True) for c in ("sleep 0.1; touch done", "echo $$ > pid; sleep 60")]})
    session.run("go")
    session.engine.close(0.6)
    assert (tmp_path / "done").exists()
    assert not alive(pid_in(tmp_path / "pid"))


COPY = 'p=$(sed \'s/.*"transcript_path":"\\([^"]*\\)".*/\\1/\'); ls -l "$p" > listed; cp "$p" copy'


def test_the_transcript_is_private_and_exists_only_while_hooks_run(api, hooked, tmp_path, store):
    api.script = [call("deploy"), "Done."]
    hooked({"Stop": [Hook(COPY)], "PostToolUse": [Hook("true"), lambda _: REDACT]}).run("Ship it")
    listed = (tmp_path / "listed").read_text().split()
    assert (listed[0][:10], Path(listed[-1]).parent) == ("-rw-------", store / "scratch" / "s")
    assert not Path(listed[-1]).exists()

    entries = [json.loads(line) for line in (tmp_path / "copy").read_text().splitlines()]
    assert [entry["parentUuid"] for entry in entries] == [None, *(entry["uuid"] for entry in entries[:-1])]
    prompt, *rest = [entry["message"]["content"] for entry in entries if not entry.get("isMeta")]
    assert prompt == "Ship it"
    assert [block["type"] for [block] in rest] == ["thinking", "tool_use", "tool_result", "thinking", "text"]
    assert (rest[2][0]["content"], rest[4][0]["text"]) == ("hidden", "Done.")
    assert entries[0]["timestamp"] <= entries[-1]["timestamp"]


REDACT = {"hookSpecificOutput": {"updatedToolOutput": "hidden"}}


def test_functions_alone_cost_no_transcript(api, hooked, store):
    api.script = ["Done."]
    hooked({"Stop": [lambda _: None]}).run("go")
    assert not (store / "scratch").exists()


@pytest.mark.processes
def test_after_a_kill_a_lost_guard_runs_again_and_any_other_hook_does_not(api, make_engine, store, tmp_path):
    def once(name):
        return [{"hooks": [{"command": f"echo $$ >> {name}; test -e resumed || exec sleep 60"}]}]

    options = {"hooks": {"PreToolUse": once("guard"), "PostResponse": once("other")}, "tools": ["Bash"]}
    options |= {"allow": ["Bash"], "store": str(store), "cwd": str(tmp_path)}
    api.script = [call("Bash", command="echo ran >> effect"), "Done."]
    program = "import json, sys, turnlog; turnlog.Engine(**json.loads(sys.argv[1])).session('s').run('go')"
    with python(program, json.dumps(options)) as process:
        try:
            orphans = [pid_in(tmp_path / name) for name in ("guard", "other")]
        finally:
            process.kill()
    (tmp_path / "resumed").touch()

    session = make_engine(**options).session("s")
    assert session.resume().text == "Done."
    assert not any(map(alive, orphans))
    [lost] = eventually(lambda: [verdict for verdict in of_type(session, ev.HookFinished) if verdict.failed])
    assert "PostResponse hook was lost" in lost.warning.value
    session.engine.close()
    runs = {name: len((tmp_path / name).read_text().split()) for name in ("guard", "other", "effect")}
    assert runs == {"guard": 2, "other": 2, "effect": 1}  # one PostResponse for each of the two responses
    assert not list(store.glob("scratch/*/*"))
