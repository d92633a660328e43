import os
import shutil
import time

import pytest
from support import alive, eventually, of_type

from turnlog.events import types as ev
from turnlog.testing import call
from turnlog.tools.builtin.command import OUTPUT_BYTES_MAX


def test_output_and_errors_come_in_order_with_the_exit_code(agent):
    assert agent.ok("Bash", command="echo one; echo two >&2; echo three") == "one\ntwo\nthree"
    assert agent.ok("Bash", command="true") == "(no output)"
    assert agent.fails("Bash", command="echo no; exit 3") == "no\nExit code 3."
    assert agent.fails("Bash", command="set -e; false; echo unreached") == "Exit code 1."
    assert agent.fails("Bash", command="trap 'echo bye' EXIT; (exit 4)") == "bye\nExit code 4."
    assert "signal 9" in agent.fails("Bash", command="kill -9 $$")
    assert "line 2: nonesuch: command not found" in agent.fails("Bash", command=":\nnonesuch")
    assert "Exit code 2." in agent.fails("Bash", command="echo 'open")
    assert "NUL" in agent.fails("Bash", command="echo \0")


def test_a_command_arrives_as_it_was_written(agent):
    text = "  $x `y` \\n 'é' \"😀\" \\\n" + "z" * 200_000  # more than one argument can hold
    assert agent.ok("Bash", command=f"cat > f <<'END'\n{text}\nEND\nhead -n 1 f; wc -c < f # end").split("\n") == [
        text.split("\n")[0],
        str(len(text.encode()) + 1),
    ]
    assert "report" not in agent.ok("Bash", command="set -xu; echo $#")


def test_the_directory_carries_over_and_variables_do_not(make_agent, tmp_path):
    (tmp_path / "a b/c").mkdir(parents=True)
    agent = make_agent("s", env={"GIVEN": "yes"})
    agent.fails("Bash", command="cd 'a b'; export MINE=1; exit 1")
    assert agent.ok("Bash", command="pwd; echo $GIVEN,$MINE,$ANTHROPIC_API_KEY") == f"{tmp_path}/a b\nyes,,"
    agent.ok("Bash", command="trap : EXIT; cd c")
    agent.session.engine.close()
    assert make_agent("s").ok("Bash", command="pwd") == f"{tmp_path}/a b/c"


def test_the_shell_comes_back_from_where_it_cannot_stay(agent, tmp_path):
    assert f"back in {tmp_path}: it cannot stay in /," in agent.ok("Bash", command="cd /")
    agent.ok("Bash", command="mkdir gone; cd gone")
    assert "directory is gone" in agent.ok("Bash", command="rmdir ../gone")
    assert agent.ok("Bash", command="pwd") == str(tmp_path)


def test_a_command_meant_for_a_vanished_directory_runs_elsewhere_only_if_it_just_reads(agent, tmp_path):
    (tmp_path / "precious").touch()
    agent.ok("Bash", command="mkdir build; cd build")
    (tmp_path / "build").rmdir()
    assert "was not run" in agent.fails("Bash", command="rm -f *")
    agent.ok("Bash", command="mkdir build; cd build")
    (tmp_path / "build").rmdir()
    assert agent.ok("Bash", command="ls").startswith("precious\n[The shell's directory")


def test_children_left_behind_are_ended_and_do_not_hold_the_call(agent, pid_in):
    began = time.monotonic()
    text = agent.ok("Bash", command="sleep 300 & echo $! > a; nohup sleep 300 >/dev/null 2>&1 & echo $! > b; echo ok")
    assert time.monotonic() - began < 10
    assert text.startswith("ok\n") and "run_in_background" in text
    assert not alive(pid_in("a")) and not alive(pid_in("b"))
    assert agent.ok("Bash", command="echo late > >(sleep 0.02; cat)") == "late"


# The second child has a process group of its own, as `timeout` would give it.
STUBBORN = "trap '' TERM; echo begun; sleep 300 & echo $! > a; set -m; sleep 300 & echo $! > b; wait"


def test_a_timeout_ends_even_children_that_ignore_sigterm(agent, pid_in):
    text = agent.fails("Bash", command=STUBBORN, timeout=500)
    assert "Outcome unknown" in text and "timed out after 0.5 s" in text and "begun" in text
    assert not alive(pid_in("a")) and not alive(pid_in("b"))


def test_an_interrupt_does_too(agent, api, pid_in):
    api.script = [call("Bash", command=STUBBORN)]
    agent.session.send("Go.")
    children = pid_in("a"), pid_in("b")
    agent.session.interrupt()
    assert agent.session.resume().reason == "aborted_tools"
    assert not any(map(alive, children))
    assert "begun" in of_type(agent.session, ev.ToolFinished)[0].result.text


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_nothing_waits_for_a_person(make_agent):
    agent = make_agent(env={"GIT_EDITOR": "sleep 300; :"})
    assert agent.ok("Bash", command="cat; echo done") == "done"
    assert "/dev/tty" in agent.fails("Bash", command="read answer < /dev/tty")
    commit = "git init -q; git -c user.name=A -c user.email=a@example.com commit --allow-empty"
    assert "empty commit message" in agent.fails("Bash", command=commit)


def test_a_flood_keeps_its_head_and_tail_within_a_bound(agent):
    text = agent.ok("Bash", command="echo first; yes | head -c 9000000; echo last")
    assert text.startswith("first\n") and text.endswith("last") and len(text) <= 30_000
    logged = of_type(agent.session, ev.ToolFinished)[0].result.text
    assert len(logged) < OUTPUT_BYTES_MAX + 100 and "Output truncated" in logged


def test_any_bytes_make_a_valid_result(agent, tmp_path):
    (tmp_path / "all").write_bytes(bytes(range(256)))
    text = agent.ok("Bash", command="cat all")
    assert "ABC" in text and "\0" not in text
    assert agent.ok("Bash", command=r"printf '\xf0\x9f'; sleep 0.02; printf '\x98\x80'") == "😀"


def test_a_command_waits_until_its_process_is_in_the_log(agent, tmp_path, monkeypatch):
    log, ran_before = agent.session.engine.log, []
    commit = log.commit

    def slow_commit(batches):
        if batches[0].state.processes:
            time.sleep(0.15)
            ran_before.append((tmp_path / "ran").exists())
        return commit(batches)

    monkeypatch.setattr(log, "commit", slow_commit)
    pid = agent.ok("Bash", command="touch ran; echo $$")
    assert ran_before == [False]
    assert [event.pid for event in of_type(agent.session, ev.ProcessStarted)] == [int(pid)]


def test_commands_leave_no_descriptor_open(agent):
    agent.ok("Bash", command="true")
    before = len(os.listdir("/dev/fd"))
    agent.step(*(call("Bash", command="echo x") for _ in range(10)), call("Bash", command="sleep 9", timeout=1))
    eventually(lambda: len(os.listdir("/dev/fd")) <= before)
