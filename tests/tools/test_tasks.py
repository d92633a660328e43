import threading

from support import alive, eventually, of_type, result_texts

from turnlog.events import types as ev
from turnlog.testing import Stall, StreamError, call
from turnlog.tools.builtin import bash
from turnlog.tools.builtin.command import OUTPUT_BYTES_MAX

UNTIL_TOLD = "until [ -e go ]; do sleep 0.01; done"


def notices(agent):
    return [event.notice.text for event in of_type(agent.session, ev.TaskFinished)]


def test_output_is_given_once_and_a_waiting_call_gets_the_end(agent, tmp_path):
    command = rf"printf 'one\n\xc3'; touch said; {UNTIL_TOLD}; sleep 0.1; printf '\xa9\n'; exit 2"
    assert "background task 1" in agent.ok("Bash", command=command, run_in_background=True)
    eventually((tmp_path / "said").exists)
    assert agent.ok("TaskOutput", task_id="1") == "one\n[Task 1 is still running.]"
    assert "No new output" in agent.ok("TaskOutput", task_id=1, block=True, timeout=10)
    _, last = agent.step(call("Bash", command="touch go"), call("TaskOutput", task_id="1", block=True))
    assert last.text.count("é") == 1 and "one" not in last.text and "Exit code 2." in last.text


def test_a_task_that_ends_between_turns_leaves_a_notice_that_outlives_a_restart(make_agent, api, tmp_path):
    agent = make_agent("s")
    agent.ok("Bash", command=f"{UNTIL_TOLD}; echo built", run_in_background=True)
    (tmp_path / "go").touch()
    [notice] = eventually(lambda: notices(agent))
    assert "finished.\nbuilt\nExit code 0." in notice
    agent.session.engine.close()
    agent = make_agent("s")
    agent.step(*(call("TodoWrite", todos=[{"content": f"{n}", "status": "pending"}]) for n in range(140)))  # far back
    assert agent.ok("TaskOutput", task_id="1") == "Background task 1 finished.\nbuilt\nExit code 0."
    assert "already ended" in agent.ok("TaskStop", task_id="1")
    assert sum(notice == block.text for block in agent.session.state.view) == 1
    for id in ("2", "999", "-1", "server"):
        assert "no background task" in agent.fails("TaskOutput", task_id=id)


def test_a_flood_in_the_background_keeps_its_head_and_tail_within_a_bound(agent):
    agent.ok("Bash", command="echo first; yes | head -c 9000000; echo last", run_in_background=True)
    [finished] = eventually(lambda: of_type(agent.session, ev.TaskFinished))
    kept = finished.output.value
    assert len(kept) < OUTPUT_BYTES_MAX + 200
    assert kept.startswith("first\n") and "Output truncated" in kept and "last" in kept[-30:]


def test_output_too_long_for_a_notice_is_not_lost(agent):
    agent.ok("Bash", command="seq 20000", run_in_background=True)
    [notice] = eventually(lambda: notices(agent))
    assert "\n12345\n" not in notice
    assert "Recall" in agent.ok("TaskOutput", task_id="1")
    assert "\n12345\n" in of_type(agent.session, ev.ToolFinished)[-1].result.text


def test_output_read_for_a_withdrawn_response_is_not_lost(agent, api, tmp_path):
    agent.ok("Bash", command="echo precious; touch said; sleep 300", run_in_background=True)
    eventually((tmp_path / "said").exists)
    read = threading.Event()
    api.script = [
        Stall(call("TaskOutput", task_id="1"), until=read, then=StreamError()),
        call("TaskOutput", task_id="1"),
        "Done.",
    ]
    agent.session.send("Look.")
    eventually(lambda: len(of_type(agent.session, ev.ToolFinished)) == 2)
    read.set()
    agent.session.resume()
    assert result_texts(api.requests[-1])[0].startswith("precious")


def test_stop_ends_a_command_and_its_children(agent, pid_in):
    agent.ok("Bash", command="echo begun; sleep 300 & echo $! > pid; wait", run_in_background=True)
    pid = pid_in("pid")
    assert agent.ok("TaskStop", task_id="1") == "Task 1 has stopped."
    assert not alive(pid)
    assert "was stopped" in notices(agent)[0] and "begun" in notices(agent)[0]


def test_a_task_can_be_stopped_in_the_step_that_starts_it(agent):
    _, stop = agent.step(call("Bash", command="sleep 300", run_in_background=True), call("TaskStop", task_id="1"))
    assert stop.text == "Task 1 has stopped." and not agent.session.state.tasks


def test_stop_ends_a_background_subagent(api, make_engine):
    steps = iter(
        [
            call("Agent", prompt="the child's task", run_in_background=True),
            [call("TaskOutput", task_id="1"), call("TaskStop", task_id="1")],
        ]
    )
    api.script = lambda request: Stall() if "child's task" in str(request.messages[0]) else next(steps, "Done.")
    session = make_engine(tools=["Agent", "TaskOutput", "TaskStop"], allow=["Agent", "TaskStop"]).session()
    assert session.run("Go.").text == "Done."
    _, looked, stopped = (event.result.text for event in of_type(session, ev.ToolFinished))
    assert "still working" in looked and stopped == "Task 1 has stopped."


def test_tasks_are_bounded_in_time_and_number_and_end_with_the_engine(make_agent, pid_in, monkeypatch):
    monkeypatch.setattr(bash, "BACKGROUND_COMMANDS_MAX", 1)
    agent = make_agent("s")
    agent.ok("Bash", command="sleep 300", run_in_background=True, timeout=20)
    assert "timed out" in agent.ok("TaskOutput", task_id="1", block=True)
    agent.ok("Bash", command="echo $$ > pid; sleep 300", run_in_background=True)
    assert "the limit" in agent.fails("Bash", command="true", run_in_background=True)
    pid = pid_in("pid")
    agent.session.engine.close()
    assert not alive(pid)
    assert "outcome is unknown" in make_agent("s").ok("TaskOutput", task_id="3")


def test_the_todo_list_is_replaced_whole_and_survives_a_summary(agent, api):
    todos = [
        {"content": "Find the fault", "status": "completed", "activeForm": "Finding the fault"},
        {"content": "Mend the zebra", "status": "in_progress"},
    ]
    agent.ok("TodoWrite", todos=[{"content": "Old", "status": "pending"}])
    assert "1 of 2" in agent.ok("TodoWrite", todos=todos)
    assert "schema" in agent.fails("TodoWrite", todos=[{"content": "x", "status": "someday"}])
    agent.ok("Bash", command="seq 3000")
    agent.session.run("/compact")
    state = agent.session.state
    assert state.workspace.todos.value == todos
    assert any("Mend the zebra" in block.text for block in state.view)
    agent.ok("TodoWrite", todos=[])
    assert agent.session.state.workspace.todos.value == []
