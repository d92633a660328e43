"""Carrying a session from one run to the next."""

import json
import os
import threading

from support import eventually, result_texts

from turnlog import open_log, tool
from turnlog.cli import main
from turnlog.testing import Stall, call

JSON = ("--output-format", "json")


def state_of(store, session):
    with open_log(store) as log:
        return log.state(session)


def touch(name):
    return call("Bash", command=f"touch {name}")


def test_a_resumed_session_keeps_its_folder_model_and_rules(cli, api, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    api.add("One.", [touch("a"), touch("b"), touch("c")], "Two.")
    cli("one", "-p", "--session-id=s", "--model=haiku", "--allowedTools=Bash", "--disallowedTools=Bash(touch b)")
    monkeypatch.chdir(elsewhere)
    ran = cli("two", "-p", "-r", "s", "--disallowedTools", "Bash(touch c)")
    assert (ran.out, ran.err.count("denied Bash(touch")) == ("Two.\n", 2)
    assert sorted(path.name for path in tmp_path.rglob("?")) == ["a"]
    assert {request.model for request in api.requests} == {"claude-haiku-5-5"}


def test_one_runs_flags_do_not_reach_a_later_turn(cli, api, tmp_path, make_engine):
    api.add('{"ok": true}', touch("a"), touch("b"), "Not JSON.", touch("c"))
    flags = ["--dangerously-skip-permissions", "--max-turns=1", "--json-schema={}", "--max-budget-usd=0.00001"]
    assert cli("-p", "one", "--session-id=s", "--on-ask=park", *flags).status == 0
    later = cli("-p", "two", "-r", "s", *JSON).json
    assert (later["result"], len(later["permission_denials"])) == ("Not JSON.", 2)
    assert make_engine(tools=["Bash"]).session("s").run("three").reason == "parked"
    assert list(tmp_path.iterdir()) == []


def test_one_runs_flags_hold_for_whoever_finishes_its_turn(cli, api, tmp_path):
    api.add(asked := touch("a"), touch("b"), '{"n": 1}')
    flags = ["--dangerously-skip-permissions", "--ask-tools=Bash(touch a)", "--json-schema={}", "--on-ask=park"]
    parked = cli("-p", "go", "--session-id=s", *flags)
    assert (parked.status, f"turnlog approve s {asked['id']}" in parked.err) == (3, True)
    assert cli("approve", "s", asked["id"], *JSON).json["structured_output"] == {"n": 1}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_continue_takes_this_folders_newest_and_a_fork_leaves_its_parent_alone(cli, api, tmp_path, store):
    (other := tmp_path / "other").mkdir()
    api.add("A.", "B.", "C.", "D.", "E.")
    for words in (["--session-id=old"], ["--session-id=new"], ["--session-id=far", "--cwd", other]):
        cli("-p", "hi", *words)
    assert cli("-p", "again", "-c", *JSON).json["session_id"] == "new"
    assert cli("-p", "branch", "-c", "--fork-session", "--session-id=twig", *JSON).json["session_id"] == "twig"
    assert (state_of(store, "new").turns, len(api.requests[-1].messages)) == (2, 5)


def test_a_parked_turn_refuses_a_new_prompt_and_can_be_denied(cli, api):
    api.add(asked := touch("a"), "Understood.")
    parked = cli("-p", "go", "--session-id=s", "--on-ask=park", *JSON).json
    assert (parked["stop_reason"], parked["deferred_tool_use"]["id"]) == ("tool_deferred", asked["id"])
    refused = cli("-p", "more", "-r", "s")
    assert (refused.status, "was not sent" in refused.err) == (1, True)
    assert cli("resume", "s", "--output-format=stream-json").kinds == ["init", "result"]
    assert f"{asked['id']} is Bash(touch a)" in cli("approve", "s", "wrong").err
    assert cli("deny", "s", asked["id"], "-m", "not today").out == "Understood.\n"
    assert "not today" in result_texts(api.requests[1])[0]
    again = cli("resume", "s")
    assert (again.status, again.out, "nothing left to do" in again.err) == (0, "Understood.\n", True)


def test_an_approval_can_be_only_recorded_and_can_change_the_input(cli, api, tmp_path):
    api.add(asked := touch("a"), "Done.")
    cli("-p", "go", "--session-id=s", "--on-ask=park")
    recorded = cli("approve", "s", asked["id"], "--no-run", "--input", json.dumps({"command": "touch b"}))
    assert (recorded.status, "turnlog resume s" in recorded.err, list(tmp_path.iterdir())) == (0, True, [])
    assert cli("resume", "s", "--output-format=stream-json").kinds == ["init", "user", "assistant", "result"]
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


def test_approving_a_programs_call_leaves_the_turn_to_that_program(cli, api, make_engine):
    refunds = []

    @tool(needs_approval=True)
    def refund() -> str:
        """Refund the order."""
        refunds.append(1)
        return "refunded"

    api.add(asked := call("refund"), "Done.")
    session = make_engine(tools=[refund]).session("s")
    session.run("go")
    ran = cli("approve", "s", asked["id"])
    assert (ran.status, refunds) == (0, [])
    assert "recorded" in ran.err and "refund" in ran.err
    assert (session.resume().text, refunds) == ("Done.", [1])


def test_a_programs_session_gains_no_tools_or_settings_here(cli, api, make_engine, tmp_path):
    (tmp_path / "CLAUDE.md").write_text("House rules.")
    api.add("One.", "Two.")
    with make_engine(tools=["Read"]) as engine:
        engine.session("s").run("one")
    cli("-p", "two", "-r", "s")
    assert (api.requests[1].tool_names, b"House rules" in api.requests[1].body) == (["Read"], False)


def test_sent_input_waits_for_whoever_runs_the_session(cli, api):
    api.add("One.", "Two.", "Three.")
    cli("-p", "one", "--session-id=s")
    assert "Queued" in cli("send", "s", "two", "--key=k").out
    assert "nothing was sent" in cli("send", "s", "two", "--key=k").out
    assert len(api.requests) == 1
    ran = cli("-p", "three", "-r", "s", "--output-format=stream-json")
    assert [line["result"] for line in ran.lines if line["type"] == "result"] == ["Two.", "Three."]


def test_a_run_sees_input_that_was_sent_to_it_through(cli, api, make_engine, store):
    api.add(Stall(until=(sent := threading.Event()), then="One."), "Two.")
    session = make_engine().session("s")

    def send():
        api.wait_for(1)
        session.send("two")
        eventually(lambda: session.state.queue)
        sent.set()

    threading.Thread(target=send, daemon=True).start()
    assert cli("-p", "one", "--session-id=s").out == "One.\n"
    assert (session.state.status, session.state.last.text.value) == ("idle", "Two.")


def test_a_session_that_another_engine_runs_is_refused_but_can_be_interrupted(cli, api, make_engine):
    api.add(Stall("Working"))
    session = make_engine().session("s")
    session.send("go")
    api.wait_for(1)
    busy = cli("-p", "more", "-r", "s")
    assert (busy.status, "is owned by" in busy.err) == (1, True)
    assert cli("interrupt", "s").status == 0
    assert eventually(lambda: session.state.last).reason == "aborted_streaming"
    assert cli("interrupt", "s").out == "No turn is open.\n"


def test_continue_goes_by_the_latest_input_at_the_command_line(cli, api, make_engine):
    api.script = "Done."
    cli("-p", "The password is hunter2hunter2", "--session-id=old")
    cli("-p", "hi", "--session-id=today")
    assert cli("redact", "old", "--text=hunter2hunter2").status == cli("fork", "today").status == 0
    with make_engine() as engine:
        engine.session("customer").run("Where is my order?")
    cli("resume", "customer")
    assert cli("-p", "again", "-c", *JSON).json["session_id"] == "today"
    cli("-p", "back to this", "-r", "old")
    assert cli("-p", "again", "-c", *JSON).json["session_id"] == "old"


def test_slow_piped_input_is_waited_for(api, store, monkeypatch):
    reading, writing = os.pipe()
    notes = []

    def write_once_told(note):
        notes.append(note)
        with open(writing, "w") as pipe:
            pipe.write("the diff")

    monkeypatch.setattr("turnlog.cli.prompt.SILENT_STDIN_S", 0)
    monkeypatch.setattr("turnlog.cli.prompt.complain", write_once_told)
    api.add("Fine.")
    with open(reading) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert main(["-p", "Review this", "--store", str(store)]) == 0
    assert "waiting for stdin" in notes[0] and api.requests[0].text.endswith("the diff")
