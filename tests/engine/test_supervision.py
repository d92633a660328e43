"""Faults in the engine itself, and in its store."""

import gc
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pykka
import pytest
from support import eventually, of_type, python

from turnlog import EngineClosed, Hook, StoreError, TurnlogError, tool
from turnlog import events as ev
from turnlog.actors.compactor.actor import Compactor
from turnlog.actors.context.actor import ContextLoader
from turnlog.actors.executor.actor import ToolExecutor
from turnlog.actors.feeds import Feed, Lagged
from turnlog.actors.hooks.actor import HookRunner
from turnlog.actors.model.actor import ModelStream
from turnlog.actors.runtime import dispatch, host
from turnlog.actors.runtime.session import LoadedSession
from turnlog.events.state import State
from turnlog.testing import Stall, call


def fail_once(monkeypatch, owner, method, error, on_call=1):
    real, calls = getattr(owner, method), iter(range(1, 10**6))

    def failing(*args):
        if next(calls) == on_call:
            raise error
        return real(*args)

    monkeypatch.setattr(owner, method, failing)


@pytest.mark.parametrize("error", [RuntimeError("planted"), SystemExit("planted")])
@pytest.mark.parametrize(
    ("owner", "method"),
    [(ModelStream, "on_receive"), (ModelStream, "work"), (ToolExecutor, "on_receive"), (ToolExecutor, "work"),
     (LoadedSession, "finished")],
)  # fmt: skip
def test_a_failing_handler_costs_its_own_turn_and_no_more(serve, make_engine, monkeypatch, owner, method, error):
    monkeypatch.setattr("turnlog.actors.runtime.session.CANCEL_WAIT_S", 0.05)
    go = threading.Event()
    replies = {"Wait": Stall(until=go, then="Unharmed."), "Fail": call("act"), "Again": "Recovered."}
    api = serve(lambda request: replies[request.text.split()[-1]])
    engine = make_engine(tools=[tool(name="act")(lambda: "acted")])
    bystander, session = engine.session(), engine.session()
    bystander.send("Wait")
    api.wait_for(1)
    fail_once(monkeypatch, owner, method, error)
    result = session.run("Fail")
    assert (result.reason, result.is_error) == ("engine_error", True) and "planted" in result.text
    go.set()
    assert (bystander.resume().text, session.run("Again").text, api.refused) == ("Unharmed.", "Recovered.", [])


@pytest.mark.parametrize("method", ["on_receive", "work"])
@pytest.mark.parametrize("owner", [Compactor, HookRunner, ContextLoader])
def test_so_does_one_in_the_other_workers(serve, make_engine, monkeypatch, tmp_path, owner, method):
    serve(lambda request: "Fine.")
    hooks = {"UserPromptSubmit": [Hook(lambda *_: None)]}
    session = make_engine(hooks=hooks, cwd=tmp_path, setting_sources=["project"], slash_commands=True).session()
    session.run("One")
    session.run("Two")
    fail_once(monkeypatch, owner, method, RuntimeError("planted"))
    result = session.run("/compact" if owner is Compactor else "Three")
    assert (result.reason, result.is_error) == ("engine_error", True) and "planted" in result.text
    assert session.run("Again").text == "Fine."


def test_a_subscribers_queue_is_bounded_and_says_that_it_lagged():
    feed = Feed(items_max=10)
    for _ in range(1000):
        feed.push([ev.TimePassed()])
    items = feed.take(0)
    assert len(items) <= 11 and items[0] == Lagged()


def test_a_fault_that_keeps_coming_back_is_raised_and_not_looped(api, make_engine, monkeypatch):
    api.add(Stall())
    session = make_engine().session()
    session.send("Go")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(session.resume)
        eventually(lambda: session.engine.runtime.feeds.of(session.id))
        monkeypatch.setattr("turnlog.events.machine.decide", lambda state: 1 / 0)
        with pytest.raises(TurnlogError, match="ZeroDivisionError"):
            session.send("More")
        with pytest.raises(TurnlogError, match="ZeroDivisionError"):
            waiting.result(10)


def test_a_full_map_stops_all_effects_and_with_room_the_session_resumes(api, make_engine):
    ran = []
    tools = [tool(name="noisy")(lambda: ran.append(1) or os.urandom(600_000).hex())]
    api.add([call("noisy") for _ in range(4)], "Done.")
    cramped = make_engine(tools=tools, store_bytes_max=1 << 20)
    heard = []
    with pytest.raises(StoreError, match="store_bytes_max"):
        heard.extend(item for item in cramped.session("s").stream("Go") if isinstance(item, ev.Event))
    assert ran == [1, 1]
    cramped.close()
    session = make_engine(tools=tools).session("s")
    assert session.resume().text == "Done."
    assert ran == [1] * 4 and session.events()[: len(heard)] == heard
    assert [event.outcome for event in of_type(session, ev.ToolFinished)] == ["ok", "unknown", "ok", "ok"]


@pytest.mark.processes
def test_a_full_disk_is_an_error_and_the_same_engine_carries_on_once_there_is_room(api, store):
    code = """
import os, resource, signal, sys
from turnlog import Engine, StoreError, tool
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
with Engine(sys.argv[1], tools=[tool(name="noisy", read_only=True)(lambda: os.urandom(600_000).hex())]) as engine:
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, resource.RLIM_INFINITY))
    try:
        engine.session("s").run("Go")
    except StoreError as error:
        assert "cannot write the store" in str(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        sys.exit(engine.session("s").resume().text != "Done.")
    sys.exit("the limit was never met")
"""
    api.add(call("noisy"), "Done.")
    assert python(code, store).wait() == 0


def test_input_is_not_acknowledged_if_its_commit_fails(api, make_engine, monkeypatch):
    engine = make_engine()
    fail_once(monkeypatch, engine.log.backend, "append", OSError("no space"))
    with pytest.raises(StoreError, match="no space"):
        engine.session("s").send("Go")
    assert (api.requests, engine.session("s").events()) == ([], [])


def test_closing_during_a_stalled_stream_and_a_stuck_tool_has_a_deadline(api, make_engine):
    stuck, forever = threading.Event(), threading.Event()
    api.add(Stall(), call("stuck"))
    engine = make_engine(tools=[tool(name="stuck")(lambda: stuck.set() or forever.wait(60))])
    engine.session("streaming").send("Go")
    api.wait_for(1)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(engine.session("working").run, "Go")
        assert stuck.wait(10)
        began = time.monotonic()
        engine.close(0.1)
        assert time.monotonic() - began < 10
        with pytest.raises(EngineClosed):
            waiting.result(10)
    assert api.requests[0].closed.wait(5)
    assert {head.status for head in make_engine().sessions()} == {"running"}
    forever.set()


def test_idle_sessions_hold_nothing_and_a_closed_engine_leaves_nothing(serve, make_engine, monkeypatch):
    monkeypatch.setattr(host, "CACHED_SESSION_S", 0.01)
    serve(lambda request: "Done." if request.results else call("act"))
    act = tool(name="act")(lambda: "acted")
    with make_engine(tools=[act]) as warm:
        warm.session().run("Go")
    gc.collect()
    threads, descriptors, actors = (
        threading.active_count(),
        psutil.Process().num_fds(),
        len(pykka.ActorRegistry.get_all()),
    )
    engine = make_engine(tools=[act])
    for n in range(30):
        engine.session(f"idle-{n}").run("Go")

    def states_in_memory():
        gc.collect()
        held = (value for holder in gc.get_objects() for value in gc.get_referents(holder))
        return sum(isinstance(value, State) and value.session.startswith("idle-") for value in held)

    eventually(lambda: not engine.runtime.live and states_in_memory() <= 1)
    engine.close()
    eventually(lambda: threading.active_count() <= threads and psutil.Process().num_fds() <= descriptors)
    assert len(pykka.ActorRegistry.get_all()) <= actors


def test_a_worker_that_cannot_start_costs_the_turn(api, make_engine, monkeypatch):
    monkeypatch.setitem(dispatch.WORKERS, "tools", "turnlog.gone:Executor")
    api.add(call("act"))
    assert make_engine(tools=[tool(name="act")(lambda: 1)]).session().run("Go").reason == "engine_error"
