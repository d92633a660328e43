"""`turnlog serve` itself."""

import os
import signal
import socket
import sys

import pytest
from daemon.serving import TOKEN, spawned, through
from support import eventually

from turnlog import open_log
from turnlog.cli import main
from turnlog.testing import Stall, call

APP = """
import os, time
from turnlog import Engine, tool

@tool
def charge() -> str:
    with open("charges", "a") as file:
        print("charged", file=file)
    while not os.path.exists("go"):
        time.sleep(0.01)
    return "Charged."

async def build():
    return Engine(tools=[charge])
"""


@pytest.mark.processes
def test_sigterm_ends_streams_lets_a_changing_call_finish_and_exits_cleanly(api, store, tmp_path):
    api.add(call("charge"), Stall())
    (tmp_path / "shop.py").write_text(APP)
    with spawned("--app", "shop:build", "--store", store, cwd=tmp_path) as daemon:
        assert daemon.url.startswith("http://127.0.0.1:")
        daemon.say("s")
        daemon.get(f"/v1/sessions/{TOKEN}/nothing?token={TOKEN}")
        with daemon.following("s") as stream:
            through(stream, "tool_started")
            eventually((tmp_path / "charges").exists)
            daemon.process.send_signal(signal.SIGTERM)
            assert all(frame["type"] != "tool_finished" for frame in stream)
        (tmp_path / "go").touch()
        assert daemon.process.wait(20) == 0
        logs = daemon.logs()
    assert logs[-1]["event"] == "stopped" and TOKEN not in str(logs)
    assert {"route": "send_message", "by": "token", "session": "s", "status": 202}.items() <= logs[0].items()
    with open_log(store) as log:
        assert [event.outcome for event in log.events("s") if event.type == "tool_finished"] == ["ok"]
        assert log.head("s").status == "running"


@pytest.mark.processes
def test_it_takes_over_from_a_killed_daemon_and_keeps_its_flags_to_its_own_sessions(api, store, tmp_path, make_engine):
    def script(request):
        if request.results:
            return "Done."
        return call("Bash", command="touch $NAME.made") if killed else Stall()

    api.script, killed = script, False
    program = make_engine(tools=["Bash"])
    program.session("foreign").send("Go")
    flags = ("--store", store, "--cwd", tmp_path)
    with spawned(*flags) as first, spawned(*flags, "--dangerously-skip-permissions") as second:
        first.create("s", env={"NAME": "literal"})
        first.say("s")
        api.wait_for(2)
        killed = True
        first.process.kill()
        program.close(0)
        assert second.until("s")["result"]["text"] == "Done."
        assert second.until("foreign", "parked")["approvals"] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["literal.made"]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--app", "no_such_module:engine"], "cannot load no_such_module:engine"),
        (["--app", "os:sep"], "neither an Engine nor"),
        (["--app", "shop:engine", "--model", "opus"], "set the option model there"),
        (["--app", "os"], "os is a module: --app takes MODULE:NAME"),
        (["--app", "./shop.py:engine"], "such as shop:engine for `engine` in shop.py"),
        (["--app", "shlex:quote"], "missing a required argument: 's'"),
        (["--session-options", "modle"], "modle is not an option"),
        (["--port", "TAKEN"], "Address already in use"),
    ],
)
def test_what_cannot_be_served_is_one_line(flags, complaint, store, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(os, "environ", os.environ | {"TURNLOG_TOKEN": TOKEN, "TURNLOG_STORE": str(store)})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = [str(taken.getsockname()[1]) if flag == "TAKEN" else flag for flag in flags]
        assert main(["serve", "--port", "0", *flags]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert complaint in line


def test_a_store_flag_that_the_app_overrules_is_refused_and_makes_no_store(store, tmp_path, monkeypatch, capsys):
    (tmp_path / "own_store.py").write_text(f"import turnlog\nengine = turnlog.Engine({str(store)!r})")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(os, "environ", os.environ | {"TURNLOG_TOKEN": TOKEN})
    assert main(["serve", "--port", "0", "--app", "own_store:engine", "--store", "other"]) == 1
    sys.modules.pop("own_store").engine.close()
    assert "names a store of its own" in capsys.readouterr().err
    assert not (tmp_path / "other").exists()


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert main(["serve"]) == 1
    assert "serve extra" in capsys.readouterr().err
