"""A session behaves the same in another process, or that process refuses it by name."""

import asyncio
import subprocess
import sys
import threading

import msgspec
import pytest
from starlette.testclient import TestClient

from turnlog import MissingTools, audit, open_log, tool
from turnlog.actors.runtime.messages import Submit
from turnlog.cli import main
from turnlog.daemon import Principal, create_app
from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.content import describe
from turnlog.messages import received
from turnlog.testing import call

KEY = "sk-the-engines-own-credential"
SHOW = 'echo "$STAGE" >> stages'


class Verdict(msgspec.Struct):
    ok: bool


@tool(needs_approval=True)
def refund() -> str:
    return "Refunded."


@tool
def look_up() -> str:
    return "Found."


def shell_turns(count):
    return [reply for _ in range(count) for reply in (call("Bash", command=SHOW), "Done.")]


def records(store, session="s"):
    with open_log(store) as log:
        return [value for id in (session, log.backend.transient(session)) for _, value in log.backend.items("", id)]


def test_a_sessions_env_survives_a_restart_a_fork_and_a_copy(api, make_engine, tmp_path, monkeypatch):
    monkeypatch.setenv("STAGE", "production")
    api.add(*shell_turns(4))
    shell = {"tools": ["Bash"], "allow": ["Bash"]}
    with make_engine(**shell) as engine:
        engine.session("s", env={"STAGE": "staging"}).run("Go")
    engine = make_engine(**shell)
    session = engine.session("s")
    session.run("Again")
    session.fork().run("Again")
    engine.call(engine.runtime.start_session(session.state, "copy", received("Again", "next", "", "ana")))
    engine.session("copy").resume()
    assert (tmp_path / "stages").read_text().split() == ["staging"] * 4
    assert "staging" not in str(describe(tuple(session.events())))
    assert sum(isinstance(event, ev.Configured) for event in session.events()) == 1


def test_a_store_that_lacks_the_values_refuses_by_name_until_they_are_given(api, make_engine, tmp_path):
    api.script = "Done."
    engine = make_engine()
    engine.session("s", env={"STAGE": "staging"}).run("Go")
    other = make_engine(store=tmp_path / "other")
    audit.import_session(other.log, list(audit.export(engine.log, "s")))
    audit.trust(other.log, "s")
    with pytest.raises(MissingTools, match="STAGE"):
        other.session("s").send("Again")
    assert other.session("s", env={"STAGE": "staging"}).run("Again").text == "Done."


def test_an_open_turn_ends_in_its_own_environment_and_the_next_in_ours(api, make_engine, store, tmp_path, monkeypatch):
    monkeypatch.setenv("STAGE", "staging")
    monkeypatch.setenv("ONLY_HERE", "\udcff")
    api.add(call("Agent", prompt="Help"), *shell_turns(1), *shell_turns(1), *shell_turns(1))
    options = {"tools": ["Bash", "Agent"], "env": {"COPY": "${ONLY_HERE}"}}
    with make_engine(**options) as engine:
        assert engine.session("s").run("Go").pending
    monkeypatch.setenv("STAGE", "production")
    monkeypatch.setenv("ONLY_HERE", "")
    with make_engine(**options, allow=["Bash"]) as engine:
        session = engine.session("s")
        session.approve(session.pending[0])
        assert session.run("Again").text == "Done."
    assert (tmp_path / "stages").read_text().split() == ["staging", "staging", "production"]
    assert records(store) == []


def test_the_engines_credentials_are_never_kept(api, make_engine, store, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("SPARE", KEY)
    api.add(*shell_turns(1))
    settings = {"env": {"INNER": KEY}}
    with make_engine(tools=["Bash"]) as engine:
        assert engine.session("s", env={"A": "mine", "B": KEY}, settings=settings).run("Go").pending
    kept = b"".join(records(store))
    assert b"mine" in kept and KEY.encode() not in kept
    assert make_engine(tools=["Bash"]).session("s").resume().pending
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-another-credential")
    with pytest.raises(MissingTools, match="INNER"):
        make_engine(tools=["Bash"]).session("s").resume()


def test_a_turn_with_only_python_tools_keeps_nothing(api, make_engine, store):
    api.add(call("refund"))
    assert make_engine(tools=[refund]).session("s").run("Go").pending and records(store) == []


PROGRAMS = [
    ({"tools": [look_up]}, "look_up"),
    ({"hooks": {"PreToolUse": [lambda _: None]}}, "PreToolUse"),
    ({"output_schema": Verdict}, "Verdict"),
]


@pytest.mark.parametrize(("program", "named"), PROGRAMS)
def test_the_command_line_and_a_sweep_refuse_a_programs_session(api, make_engine, store, capfd, program, named):
    api.script = '{"ok": true}'
    with make_engine(**program) as engine:
        engine.session("s").run("Go")
        engine.session("s").post(received("Again", "next", "", "ana"))
    assert main(["resume", "s", "--store", str(store)]) != 0
    assert named in capfd.readouterr().err
    with make_engine() as engine, pytest.raises(MissingTools, match=named):
        engine.call(engine.runtime.recovery._submit(Submit("s")))
    assert len(api.requests) == 1
    assert not make_engine(**program).session("s").resume().is_error and len(api.requests) == 2


@pytest.mark.parametrize(("program", "named"), PROGRAMS)
def test_a_daemon_without_the_app_refuses_its_session(api, make_engine, program, named):
    api.script = '{"ok": true}'
    make_engine(**program).session("s").run("Go")
    with TestClient(create_app(make_engine(), tokens={Principal("ana", ["admin"]): "t" * 32})) as daemon:
        daemon.headers["authorization"] = f"Bearer {'t' * 32}"
        response = daemon.post("/v1/sessions/s/messages", json={"content": "Again"})
    assert (response.status_code, named in response.text, len(api.requests)) == (409, True, 1)


def test_a_program_may_change_its_tools_and_guards_and_the_log_says_so(api, make_engine):
    api.script = "Done."
    make_engine(tools=[look_up], hooks={"PreToolUse": [lambda _: None]}).session("s").run("Go")
    session = make_engine().session("s")
    assert session.run("Again").text == "Done."
    configs = [event.config for event in session.events() if isinstance(event, ev.Configured)]
    assert [(bool(c.tool("look_up")), c.program_guards) for c in configs] == [(True, ("PreToolUse",)), (False, ())]


def test_a_program_that_dropped_the_tool_of_a_waiting_call_goes_on(api, make_engine):
    api.add(call("refund"), "It is gone.")
    [pending] = make_engine(tools=[refund]).session("s").run("Go").pending
    session = make_engine(tools=[look_up]).session("s")
    session.approve(pending)
    assert session.resume().text == "It is gone."
    assert prompts.TOOL_CHANGED in str(api.requests[1].messages[-1])


@pytest.mark.parametrize("level", ["engine", "session"])
def test_a_type_that_is_not_given_again_is_an_error(api, make_engine, level):
    api.script = '{"ok": true}'

    def opened(**options):
        return make_engine(**options).session("s") if level == "engine" else make_engine().session("s", **options)

    first = opened(output_schema=Verdict)
    first.run("Go")
    for use in (lambda: opened().run("Again"), lambda: opened().resume()):
        with pytest.raises(MissingTools, match="Verdict"):
            use()
    assert opened(output_schema=Verdict).run("Again").output == Verdict(True)
    assert first.engine.session("s").run("Again").output == Verdict(True)
    assert opened(output_schema=None).run("Again").output is None


def test_this_run_outlasts_another_engines_turn_and_does_not_reach_it(api, make_engine):
    api.script = "Done."
    ours = make_engine().session("s", this_run={"max_turns": 7})
    limits = []
    for session in (ours, ours.engine.session("s"), make_engine().session("s"), ours):
        session.run("Go")
        limits.append(session.state.settings.max_turns)
    assert limits == [7, 7, None, 7]


def test_a_slow_validator_stalls_nobody_else(api, make_engine):
    api.script = '{"ok": true}'
    entered, proceed = threading.Semaphore(0), threading.Semaphore(0)

    class Slow(Verdict):
        def __post_init__(self):
            entered.release()
            assert proceed.acquire(timeout=20)

    async def both():
        async with make_engine() as engine:
            slow = asyncio.create_task(engine.session(output_schema=Slow).arun("Go"))
            for _ in ("the answer is checked", "the result is built"):
                assert await asyncio.to_thread(entered.acquire, timeout=20)
                assert not (await engine.session().arun("Go")).is_error and not slow.done()
                proceed.release()
            return await slow

    assert type(asyncio.run(both()).output) is Slow


FORKING = """
import os, sys, threading, time
from turnlog import Engine, TurnlogError

old = Engine(sys.argv[1], tools=["Bash"])
session = old.session("parent")
session.run("Go")
inside = threading.Event()
write = lambda: old.log.backend.transact(lambda _: (inside.set(), time.sleep(0.2)), "write")
threading.Thread(target=write).start()
inside.wait()  # the fork comes in the middle of another thread's transaction
if not (child := os.fork()):
    for use in (lambda: session.run("Go"), lambda: session.send("Go"), lambda: session.state, old.sessions):
        try:
            use()
        except TurnlogError as error:
            print("fork" in str(error))
    with Engine(sys.argv[1]) as new:
        print(new.session("child").run("Go").text, new.session("parent").run("Go").text)
    old.close()
    sys.exit()
print(os.waitpid(child, 0)[1], session.run("Go").text, len(old.sessions()))
"""


def test_in_a_forked_child_the_old_engine_fails_at_once_and_a_new_one_works(api, store):
    api.script = "Done."
    run = subprocess.run([sys.executable, "-c", FORKING, store], capture_output=True, text=True, timeout=60)
    assert run.stdout.split() == [*["True"] * 4, "Done.", "Done.", "0", "Done.", "2"], run.stderr
