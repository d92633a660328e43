"""Real processes, killed."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import alive, eventually, of_type, python, result_texts

from turnlog import SessionBusy, ToolContext, tool
from turnlog import events as ev
from turnlog.testing import Stall, call

VICTIM = """
import os, signal, sys, time
from turnlog import Engine, ToolContext, tool

def act(name, context: ToolContext):
    os.write(1, f"{name} {context.idempotency_key}\\n".encode())
    time.sleep(60)

tools = [
    tool(name="look", read_only=True)(act), tool(name="was_safe", read_only=True)(act), tool(name="charge")(act),
    *(tool(name=name, idempotent=True)(act) for name in ("put", "now_denied")),
    *(tool(name=name)(act) for name in ("now_safe", "paid", "unpaid")),
]
engine = Engine(sys.argv[1], tools=tools)
for name in sys.argv[2:]:
    engine.session(name).send(name)
time.sleep(60)
"""


@pytest.mark.processes
def test_a_kill_after_every_commit_loses_nothing_and_repeats_nothing():
    campaign = Path(__file__).parents[2] / "bench" / "crashes.py"
    report = subprocess.check_output([sys.executable, campaign, "--after-only", "--random", "5"], text=True)
    assert int(re.search(r"(\d+) kills just after a commit", report)[1]) >= 15


def test_a_lost_call_runs_again_only_if_that_was_and_is_safe(api, make_engine, store):
    names = ["look", "was_safe", "charge", "put", "now_denied", "now_safe", "paid", "unpaid"]
    api.script = lambda request: request.text if request.results else call(name := request.text.split()[-1], name=name)
    with python(VICTIM, store, *names, stdout=subprocess.PIPE) as victim:
        keys = dict(re.findall(r"([a-z_]+) ([0-9a-f-]+-\d)", eventually(lambda: read_until(victim, len(names)))))
        victim.kill()
    ran = {}

    def act(name, context: ToolContext):
        ran[name] = context.idempotency_key
        return "ran again"

    engine = make_engine(
        tools=[
            tool(name="look", read_only=True)(act),
            tool(name="was_safe")(act),
            tool(name="charge")(act),
            tool(name="put", idempotent=True)(act),
            tool(name="now_denied", idempotent=True)(act),
            tool(name="now_safe", idempotent=True)(act),
            tool(name="paid", reconcile=lambda name: "found in the books")(act),
            tool(name="unpaid", reconcile=lambda: None)(act),
        ],
        deny=["now_denied"],
    )
    said = {name: engine.session(name).resume().text[:15] for name in names}
    assert ran == {name: keys[name] for name in ("look", "put", "unpaid")}
    unknown = {name for name in names if said[name] == "Outcome unknown"}
    assert unknown == {"was_safe", "charge", "now_denied", "now_safe"}
    assert said["paid"] == "found in the bo"

    logged = engine.session("charge").events()
    assert engine.session("charge").resume().text.startswith("Outcome unknown")
    assert engine.session("charge").events() == logged


def read_until(process, lines):
    return "".join(process.stdout.readline() for _ in range(lines))


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def test_a_second_process_is_refused_by_name_uses_the_inbox_and_takes_over_when_the_owner_dies(api, make_engine, store):
    api.add(Stall("Half"), Stall("Half"), "Two.", "Three.")
    session = make_engine().session("s")
    with python(VICTIM, store, "s") as owner:
        try:
            api.wait_for(1, timeout=30)
            with pytest.raises(SessionBusy, match=f"pid {owner.pid}"):
                session.run("Mine")
            assert session.send("Second", key="k") and not session.send("Second", key="k")
            assert session.interrupt()
            assert api.requests[0].closed.wait(5) and api.wait_for(2).text.endswith("Second")
            # Under the store's write lock: frozen in the middle of a commit, it would keep every writer waiting.
            session.engine.log.backend.files.transact(lambda *_: freeze(owner), write=True)
            assert session.send("Third")
        finally:
            owner.kill()
    names = [spec.name for spec in session.state.config.tools if spec.source == "function"]
    heir = make_engine(tools=[tool(name=name)(lambda: None) for name in names]).session("s")
    assert heir.resume().text == "Three."
    assert [event.reason for event in of_type(heir, ev.TurnEnded)] == ["aborted_streaming", "completed", "completed"]
    assert [event.reason for event in of_type(heir, ev.ResponseDiscarded)] == ["lost"]


@pytest.mark.processes
def test_another_process_day_and_hash_seed_send_the_same_prefix(api, make_engine, store, tmp_path):
    code = """
import sys, time
from turnlog import Engine
def pick(colour: str, sizes: set[int], extra: dict[str, int] | None = None): return {colour, "a", "b"} and "picked"
with Engine(sys.argv[1], tools=[pick, "Read", "Bash"], clock=lambda: time.time() + float(sys.argv[2])) as engine:
    engine.session("s").run("Go " * 1000)
"""
    api.add(call("pick", colour="red", sizes=[1]), "One.", "Two.")
    for seed, days in (("1", 0), ("2", 40)):
        (folder := tmp_path / seed).mkdir()
        assert python(code, store, days * 86_400, env={"PYTHONHASHSEED": seed}, cwd=folder).wait() == 0
    before, after = (
        request.body.replace(b',"cache_control":{"type":"ephemeral"}', b"") for request in api.requests[1:]
    )
    assert after.startswith(before[: before.rindex(b']}],"model"')])
    assert api.requests[2].missed_tokens == 0


@pytest.mark.processes
def test_a_session_that_kills_its_process_each_time_is_parked(api, make_engine, store):
    code = """
import os, signal, sys
from turnlog import Engine, tool
poison = tool(name="poison", idempotent=True)(lambda: os.kill(os.getpid(), 9))
with Engine(sys.argv[1], tools=[poison], crashes_max=2) as engine:
    engine.session("s").run("Go", key="once")
"""
    api.add(call("poison"), "Survived.")
    assert [python(code, store).wait() for _ in range(2)] == [-9, -9]
    cured = tool(name="poison", idempotent=True)(lambda: "cured")
    for crashes_max in (2, 2, 5):  # a higher limit does not unpark it
        session = make_engine(tools=[cured], crashes_max=crashes_max).session("s")
        result = session.resume()
        assert (result.reason, result.parked_for, result.is_error) == ("parked", "crash_loop", True)
    assert len(of_type(session, ev.ToolStarted)) == 2
    assert session.resume(force=True).text == "Survived."


def test_closing_lets_a_running_change_finish_and_starts_nothing_more(api, make_engine):
    ran = []

    @tool
    def slow():
        ran.append(1)
        eventually(lambda: first.runtime.closed)
        time.sleep(0.05)
        return "finished"

    tools = [slow]
    api.add([call("slow"), call("slow")], "Done.")
    first = make_engine(tools=tools)
    first.session("s").send("Go")
    eventually(lambda: ran)
    first.close()
    assert ran == [1]
    assert make_engine(tools=tools).session("s").resume().text == "Done."
    assert result_texts(api.requests[1]) == ["finished", "finished"]


@pytest.mark.processes
def test_resuming_reaps_a_background_command_even_after_its_turn_has_ended(api, make_engine, store, tmp_path):
    code = """
import sys, time
from turnlog import Engine
Engine(sys.argv[1], tools=["Bash"], allow=["Bash"], cwd=sys.argv[2]).session("s").run("Go")
time.sleep(60)
"""
    api.add(call("Bash", command="echo $$ > pid; exec sleep 60", run_in_background=True), "Started.")
    session = make_engine(tools=["Bash"]).session("s")
    with python(code, store, tmp_path) as owner:
        try:
            pid = int(eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
            eventually(lambda: session.state.last)
        finally:
            owner.kill()
    assert session.resume().text == "Started."
    eventually(lambda: not alive(pid), 5)
