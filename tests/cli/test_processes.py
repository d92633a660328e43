"""What needs a real process: signals, and the demo."""

import json
import re
import signal
import subprocess

import pytest
from support import TURNLOG, eventually

from turnlog import audit, open_log
from turnlog.testing import Stall, call


@pytest.fixture
def start(cli):
    children = []

    def started(*words):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        children.append(subprocess.Popen([*TURNLOG, *words], text=True, **pipes))
        return children[-1]

    yield started
    for child in children:
        child.kill()
        child.communicate()


@pytest.mark.processes
def test_ctrl_c_ends_the_turn_and_prints_its_result(start, api, tmp_path):
    api.add(call("Bash", command="touch begun; sleep 60"))
    child = start("-p", "go", "--allowedTools=Bash", "--output-format=json")
    eventually((tmp_path / "begun").exists)
    child.send_signal(signal.SIGINT)
    out, err = child.communicate(timeout=20)
    assert (child.returncode, json.loads(out)["terminal_reason"], err) == (130, "aborted_tools", "")


@pytest.mark.processes
def test_sigterm_leaves_no_result_and_the_turn_is_finished_under_its_own_flags(start, cli, api, tmp_path):
    api.add(Stall("Working"), call("Bash", command="touch old"), "One.", call("Bash", command="touch new"), "Two.")
    child = start("-p", "one", "--session-id=s", "--dangerously-skip-permissions", "--output-format=stream-json")
    api.wait_for(1)
    child.terminate()
    out, err = child.communicate(timeout=20)
    assert (child.returncode, '"type":"result"' in out, "turnlog resume s" in err) == (143, False, True)
    assert cli("resume", "s").out == "One.\n"
    assert cli("-p", "two", "-r", "s").out == "Two.\n"
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.processes
def test_the_demo_survives_its_crash_without_the_users_endpoint_or_settings(cli, api, store, tmp_path, monkeypatch):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text('{"permissions": {"deny": ["Bash"]}}')
    monkeypatch.setenv("HOME", str(tmp_path))
    ran = cli("demo")
    assert (ran.status, api.requests) == (0, []), ran.out + ran.err
    assert "announcements in outbox.txt: 1" in ran.out
    session = re.search(r"turnlog show (\S+)", ran.out)[1]
    with open_log(store) as log:
        assert audit.verify(log, session).ok
        assert [event.cause for event in log.events(session) if event.type == "work_lost"] == ["crash"]
        assert log.head(session).cost_usd == 0
