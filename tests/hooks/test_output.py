"""What a hook takes out of a call's output is nowhere: not in a request, and not in the log."""

import json
import os
import signal
import threading

import pytest
from support import alive, eventually, of_type, python, result_texts

from turnlog import Hook, TurnlogError, tool
from turnlog import events as ev
from turnlog.testing import call

CARD = "4000-1111"


def replacing(old, new):
    def scrub(told):
        said = json.dumps(told.get("tool_response", told.get("error")))
        return {"hookSpecificOutput": {"updatedToolOutput": json.loads(said.replace(old, new))}}

    return scrub


def leaked(api, session):
    """Exports, reports and Recall are all made from the events."""
    events = str([ev.describe(event) for event in session.events()])
    return CARD in events or any(CARD.encode() in request.body for request in api.requests)


@pytest.fixture
def shell(hooked, tmp_path):
    (tmp_path / "card").write_text(f"ann {CARD}\n")
    return lambda hooks, **options: hooked(hooks, tools=["Bash", "TaskOutput"], allow=["Bash"], **options)


@pytest.mark.parametrize(
    ("point", "command"),
    [("PostToolUse", "cat card"), ("PostToolUse", "cat card; false"), ("PostToolUseFailure", "cat card; false")],
)
def test_rewrites_are_chained_and_only_the_last_is_logged(api, shell, point, command):
    api.script = [call("Bash", command=command), "Done."]
    session = shell({point: [Hook("cat >&2"), replacing("ann", "bob"), replacing(CARD, "****")]})
    session.run("go")
    [finished] = of_type(session, ev.ToolFinished)
    assert finished.result.text.startswith("bob ****")
    assert result_texts(api.requests[1]) == [finished.result.text]
    assert bool(api.requests[1].results[0].get("is_error")) == ("false" in command)
    assert not leaked(api, session)
    assert len(of_type(session, ev.HookRequested)) == 1


def test_a_hook_for_bash_sees_a_background_command_while_it_runs_and_when_it_ends(api, shell, tmp_path):
    os.mkfifo(tmp_path / "gate")
    start = call("Bash", command="cat card; touch printed; cat gate; cat card", run_in_background=True)
    api.script = [start, "Started.", call("TaskOutput", task_id=1), "Running.", "Ended."]
    session = shell({"PostToolUse": [Hook(replacing(CARD, "****"), matcher="Bash")]})
    session.run("go")
    eventually((tmp_path / "printed").exists)
    session.run("look")
    (tmp_path / "gate").write_text("")
    [ended] = eventually(lambda: of_type(session, ev.TaskFinished))
    session.run("and?")
    assert "ann ****" in api.requests[3].text
    assert "ann ****" in ended.notice.text
    assert not leaked(api, session)


@pytest.mark.parametrize(
    "hook", [lambda told: int(told["tool_response"]["stdout"]), Hook("cat >&2; exit 1"), Hook("cat; kill -9 $$")]
)
def test_a_hook_that_fails_withholds_the_output_and_does_not_quote_it(api, shell, hook):
    api.script = [call("Bash", command="cat card"), "Done."]
    session = shell({"PostToolUse": [hook]})
    session.run("go")
    assert "succeeded. Its output is withheld" in api.requests[1].text
    assert "PostToolUse hook" in of_type(session, ev.HookFinished)[0].warning.value
    assert not leaked(api, session)


@pytest.mark.parametrize("hook", [Hook("exit 1"), Hook("echo broken >&2; exit 1", on_failure="continue")])
def test_a_silent_exit_or_an_opt_out_lets_the_output_pass(api, shell, hook):
    api.script = [call("Bash", command="cat card"), "Done."]
    shell({"PostToolUse": [hook]}).run("go")
    assert result_texts(api.requests[1]) == [f"ann {CARD}"]


def test_an_async_hook_gets_the_rewritten_output_and_its_outcome_is_logged(api, shell):
    api.script = [call("Bash", command="cat card"), "Done."]
    session = shell({"PostToolUse": [Hook("cat >&2; exit 3", background=True), replacing(CARD, "****")]})
    session.run("go")
    [verdict] = eventually(lambda: [verdict for verdict in of_type(session, ev.HookFinished) if verdict.failed])
    assert (verdict.decision, verdict.report.value[0]["exit_code"]) == ("", 3)
    assert "ann ****" in verdict.report.value[0]["stderr"]
    assert not leaked(api, session)


def test_what_an_interrupted_command_had_printed_goes_through_the_hook(api, shell, tmp_path):
    api.script = [call("Bash", command="cat card; touch printed; sleep 60")]
    session = shell({"PostToolUse": [replacing(CARD, "****")]})
    session.send("go")
    eventually((tmp_path / "printed").exists)
    session.interrupt()
    assert "Outcome unknown" in of_type(session, ev.ToolFinished)[0].result.text
    assert not leaked(api, session)


@pytest.mark.processes
@pytest.mark.parametrize("slow", ["hook", "inline command"])
def test_a_resume_ends_what_a_kill_left_running(api, make_engine, store, tmp_path, slow):
    waits = "test -e pid || { echo $$ > pid; exec sleep 60; }"
    (tmp_path / "card").write_text(CARD)
    (tmp_path / ".claude/commands").mkdir(parents=True)
    (tmp_path / ".claude/commands/go.md").write_text("!`sh slow.sh`" if slow != "hook" else "Go.")
    (tmp_path / "slow.sh").write_text(waits)
    hook = {"command": waits, "if": "Bash(cat *)"}  # an inline command that a hook would match is not run
    options = {"hooks": {"PostToolUse": [{"hooks": [hook]}]}, "tools": ["Bash"], "allow": ["Bash"]}
    options |= {"store": str(store), "cwd": str(tmp_path), "setting_sources": ["project"], "trust_project": True}
    api.script = [call("Bash", command="cat card"), "Done."]
    program = "import json, sys, turnlog; turnlog.Engine(**json.loads(sys.argv[1])).session('s').run('/go')"
    with python(program, json.dumps(options)) as process:
        try:
            pid = int(eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text().strip()))
        finally:
            process.kill()
    try:
        session = make_engine(**options).session("s")
        assert session.resume().text == "Done."
        assert not alive(pid)
    finally:
        if alive(pid):
            os.kill(pid, signal.SIGKILL)
    assert [finished.outcome for finished in of_type(session, ev.ToolFinished)] == ["ok"]
    assert leaked(api, session) == (slow != "hook")


def test_a_file_that_was_read_through_a_rewrite_can_be_edited_but_not_written_back(api, hooked, tmp_path):
    (tmp_path / "card").write_text(f"ann {CARD}\n")
    write = call("Write", file_path="card", content="bob ****\n")
    edit = call("Edit", file_path="card", old_string="ann", new_string="bob")
    api.script = [call("Read", file_path="card"), write, edit, "Done."]
    hooks = {"PostToolUse": [Hook(replacing(CARD, "****"), matcher="Read")]}
    session = hooked(hooks, tools=["Read", "Write", "Edit"], permission_mode="acceptEdits")
    session.run("go")
    assert not leaked(api, session)
    assert (tmp_path / "card").read_text() == f"bob {CARD}\n"


def test_a_result_that_comes_after_its_timeout_is_logged_without_the_output(api, hooked):
    release = threading.Event()
    api.script = [call("look"), "Done."]
    look = tool(name="look", timeout=0.01)(lambda: release.wait(20) and CARD)
    session = hooked({"PostToolUse": [replacing(CARD, "****")]}, tools=[look])
    session.run("go")
    release.set()
    [late] = eventually(lambda: of_type(session, ev.LateResult))
    assert (late.outcome, leaked(api, session)) == ("ok", False)


def test_an_open_turn_does_not_go_on_without_the_programs_hook_on_output(api, make_engine):
    api.script = [call("Bash", command=f"touch x; echo {CARD}"), "Done."]
    session = make_engine(tools=["Bash"], hooks={"PostToolUse": [replacing(CARD, "x")]}).session("s")
    [pending] = session.run("go").pending
    session.engine.close()
    session = make_engine(tools=["Bash"]).session("s")
    session.approve(pending)
    with pytest.raises(TurnlogError, match="its PostToolUse hook"):
        session.resume()
