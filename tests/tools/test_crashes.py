"""One real process holds many sessions, each stopped at another point, and gets one SIGKILL."""

import os

import pytest
from support import alive, eventually, of_type, python

from turnlog.events import types as ev
from turnlog.testing import call

TOOLS = ["Read", "Write", "Edit", "Bash", "TaskOutput"]
OWNER = f"""
import asyncio, os, sys, threading
from turnlog import Engine
from turnlog.actors.executor.context import CallContext

store, folder, *sessions = sys.argv[1:]
replace, record = os.replace, CallContext.record

def reached(name):
    open(os.path.join(folder, name + ".reached"), "w").close()

def stalling_replace(draft, real):
    name = os.path.basename(os.path.dirname(real))
    if not real.startswith(folder) or name != "drafted":
        replace(draft, real)
    if real.startswith(folder):
        reached(name)
        threading.Event().wait()

async def stalling_record(call, event):
    if call.session_id == "gated":
        await record(call, event)
    if call.session_id in ("unplanned", "gated"):
        reached(call.session_id)
        await asyncio.Event().wait()
    await record(call, event)

os.replace, CallContext.record = stalling_replace, stalling_record
from turnlog.tools.builtin import files
files._LOCKS = [threading.Lock() for _ in range(1 << 16)]  # a stalled write must not hold up another's
engine = Engine(store, cwd=folder, tools={TOOLS}, allow=["Write", "Edit", "Bash"])
for name in sessions:
    engine.session(name).send("<" + name + ">")
threading.Event().wait()
"""


@pytest.mark.processes
def test_after_a_kill_writes_are_settled_and_commands_are_reaped(api, make_engine, store, tmp_path, pid_in):
    edited = ["unplanned", "drafted", "renamed", "meddled"]
    calls = {
        name: [
            call("Read", file_path=f"{name}/f"),
            call("Edit", file_path=f"{name}/f", old_string="a", new_string="aa"),
        ]
        for name in edited
    }
    calls["created"] = call("Write", file_path="created/f", content="new")
    calls["gated"] = call("Bash", command="touch ran")
    calls["running"] = call("Bash", command="echo x >> runs; exec env -i sh -c 'echo $$ > running.pid; sleep 300'")
    calls["background"] = call("Bash", command="echo $$ > background.pid; sleep 300", run_in_background=True)
    calls["leaderless"] = call(
        "Bash",
        command="echo $$ > leader.pid; sleep 300 & echo $! > leaderless.pid; until [ -e go ]; do sleep 0.01; done",
    )
    for name in edited:
        (tmp_path / name).mkdir()
        (tmp_path / name / "f").write_text("a")
    api.script = lambda request: (
        "Done." if request.results else next(calls[name] for name in calls if f"<{name}>" in str(request.messages[0]))
    )

    with python(OWNER, store, tmp_path, *calls) as owner:
        try:
            eventually(
                lambda: all((tmp_path / f"{name}.reached").exists() for name in [*edited, "created", "gated"]), 60
            )
            orphans = {name: pid_in(f"{name}.pid") for name in ("running", "background", "leaderless")}
        finally:
            owner.kill()
    (tmp_path / "go").touch()
    eventually(lambda: not alive(pid_in("leader.pid")))
    assert all(map(alive, orphans.values()))
    assert (tmp_path / "drafted/f").read_text() == "a" and len(os.listdir(tmp_path / "drafted")) == 2
    (tmp_path / "meddled/f").write_text("the user's")

    engine = make_engine(tools=TOOLS, allow=["Write", "Edit", "Bash"])
    sessions = {name: engine.session(name) for name in calls}
    assert {session.resume().text for session in sessions.values()} == {"Done."}
    last = {name: of_type(session, ev.ToolFinished)[-1] for name, session in sessions.items()}

    for name in ("unplanned", "drafted", "renamed"):
        assert last[name].result.text == f"Edited {tmp_path / name}/f at line 1."
        assert (tmp_path / name / "f").read_text() == "aa" and os.listdir(tmp_path / name) == ["f"]
    assert last["created"].result.text == f"Created {tmp_path}/created/f."
    assert {last[name].outcome for name in ("meddled", "gated", "running", "leaderless")} == {"unknown"}
    assert (tmp_path / "meddled/f").read_text() == "the user's"
    assert not (tmp_path / "ran").exists() and (tmp_path / "runs").read_text() == "x\n"

    api.script = [call("TaskOutput", task_id="1"), "Done.", call("Write", file_path="renamed/f", content="b"), "Done."]
    sessions["background"].run("How is it going?")
    assert "outcome is unknown" in of_type(sessions["background"], ev.ToolFinished)[-1].result.text
    assert not any(map(alive, orphans.values()))
    sessions["renamed"].run("A settled write counts as knowing the file.")
    assert (tmp_path / "renamed/f").read_text() == "b"
