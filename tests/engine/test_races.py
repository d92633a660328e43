"""Callers that overlap with each other, with another owner, and with closing."""

import asyncio
import subprocess
import threading
import time
from contextlib import suppress

import pytest
from support import eventually, of_type, python

from turnlog import EngineClosed, Refused, SessionBusy, TurnlogError, control, messages, open_log, tool
from turnlog import events as ev
from turnlog.testing import Stall, call


def test_two_changes_of_options_at_once_both_hold(api, make_engine):
    ran = []
    session = make_engine(tools=[tool(name="wipe")(lambda: ran.append(1))]).session("s")
    api.script = [Stall(until=(go := threading.Event()), then=call("wipe")), "Done."]
    session.send("Go")
    api.wait_for(1)

    async def both():
        await asyncio.gather(session.aconfigure(deny=["wipe"]), session.aconfigure(max_turns=5))

    asyncio.run(both())
    go.set()
    session.resume()
    assert (ran, session.state.config.overrides.value) == ([], {"deny": ["wipe"], "max_turns": 5})


def test_configuring_a_parent_while_its_children_are_being_made_does_not_raise(api, make_engine):
    def script(request):
        first = request.messages[0]["content"][-1]["text"] == "root" and len(request.messages) == 1
        return [call("Agent", prompt="child") for _ in range(8)] if first else "Done."

    api.script = script
    engine = make_engine(tools=["Agent"])
    for _ in range(20):
        session = engine.session()
        session.send("root")
        while session.id in engine.runtime.live:
            session.configure(max_turns=5)


def test_configuring_a_parent_as_its_child_finishes_leaves_the_child_alone(api, make_engine, monkeypatch):
    api.add(call("Agent", prompt="child"), Stall(until=(go := threading.Event()), then="Found."), "Done.")
    engine = make_engine(tools=["Agent"])
    engine.session("s").send("Go")
    api.wait_for(2)
    inbox = engine.log.inbox

    def once_all_have_finished(id):
        if id != "s" and not go.is_set():
            go.set()
            eventually(lambda: not engine.runtime.live)
        return inbox(id)

    monkeypatch.setattr(engine.log, "inbox", once_all_have_finished)
    assert engine.session("s").configure(max_turns=5).settings.max_turns == 5
    assert type(list(engine.log.events("s~1"))[-1]) is ev.TurnEnded


def test_failing_to_own_a_session_does_not_free_its_holders_lock(api, make_engine, store):
    """Redact, delete and rewind hold sessions through the engine's own log."""
    api.script = "Done."
    engine = make_engine()
    engine.session("s").run("One")
    eventually(lambda: not engine.runtime.live)
    with engine.log.owning("s"), open_log(store) as other:
        with pytest.raises(SessionBusy):
            engine.session("s").run("Two")
        with pytest.raises(SessionBusy):
            other.acquire("s")


def test_two_engines_on_one_log_do_not_run_one_session_together(api, make_engine, store):
    started, go = threading.Event(), threading.Event()
    pay = tool(name="pay")(lambda: (started.set(), go.wait(10)))
    api.script = [call("pay"), "Done.", "Done."]
    with open_log(store) as log:
        first, second = make_engine(store=log, tools=[pay]), make_engine(store=log, tools=[pay])
        first.session("s").send("Pay")
        started.wait(10)
        second.session("s").send("And then")
        time.sleep(0.5)
        lost = of_type(first.session("s"), ev.WorkLost)
        go.set()
        first.close(), second.close()
    assert lost == []


def test_input_in_the_inbox_is_not_overtaken_by_later_input(api, make_engine):
    """The second engine may become the owner between its own post and its own next send."""
    api.script = [Stall(until=(go := threading.Event()), then="Done."), "Done.", "Done."]
    engine = make_engine()
    session = engine.session("s")
    session.send("zero")
    api.wait_for(1)
    control.post(engine.runtime, "s", messages.received("one"))  # what `send` does once it has met SessionBusy
    session.send("two")
    eventually(lambda: len(of_type(session, ev.InputReceived)) == 3)
    go.set()
    assert [event.blocks[0].text for event in of_type(session, ev.InputReceived)] == ["zero", "one", "two"]


def test_an_acknowledged_denial_in_the_inbox_beats_a_later_approval(api, make_engine):
    ran = []
    pay = tool(name="pay", needs_approval=True)(lambda: ran.append(1))
    api.script = lambda request: (
        "Done."
        if len(request.messages) > 1
        else call("pay")
        if "child" in request.text
        else call("Agent", prompt="child")
    )
    owner = make_engine(tools=["Agent", pay]).session("s")  # it stays loaded while its subagent's question waits
    other = make_engine(tools=["Agent", pay]).session("s")
    [pending] = owner.run("root").pending
    other.deny(pending)
    with pytest.raises(Refused):
        owner.approve(pending)
    owner.resume()
    assert ran == []


def test_a_call_that_meets_the_closing_engine_raises_engine_closed_and_never_hangs(api, make_engine):
    api.script = "Done."
    raised, stuck = set(), 0
    for _ in range(60):
        engine = make_engine()

        def use(session):
            while True:
                try:
                    session.interrupt()
                except BaseException as error:
                    return raised.add(type(error))

        threads = [threading.Thread(target=use, args=(engine.session(),), daemon=True) for _ in range(6)]
        for thread in threads:
            thread.start()
        engine.close(0)
        for thread in threads:
            thread.join(1)
            stuck += thread.is_alive()
        if stuck:
            break
    assert (raised, stuck) == ({EngineClosed}, 0)


def test_closing_a_stream_wakes_whoever_is_reading_it(api, make_engine):
    api.script = [Stall(after="Hello")]
    engine = make_engine()
    stream = engine.session().stream("Hi")

    def read():
        with suppress(Exception):
            list(stream)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    api.wait_for(1)
    stream.close()
    engine.close(0)
    reader.join(2)
    assert not reader.is_alive()


def test_a_session_is_free_once_its_result_has_been_returned(api, make_engine, monkeypatch):
    api.script = "Done."
    first, second = make_engine(), make_engine()
    release = first.log.release
    monkeypatch.setattr(first.log, "release", lambda id: (time.sleep(0.1), release(id)))  # as a thread switch may
    first.session("s").run("One")
    assert second.session("s").run("Two").reason == "completed"


def test_resuming_with_an_approver_waits_for_its_answer(api, make_engine):
    pay = tool(name="pay", needs_approval=True)(lambda: "Paid.")
    api.script = [call("pay"), "Done."]
    first = make_engine(tools=[pay])
    assert first.session("s").run("Pay").reason == "parked"
    first.close()
    assert make_engine(tools=[pay], approver=lambda pending: True).session("s").resume().reason == "completed"


def test_a_repeated_key_returns_the_answer_to_that_input(api, make_engine):
    api.script = ["About order 7.", "About order 8."]
    session = make_engine().session()
    session.run("Order 7?", key="a")
    session.run("Order 8?", key="b")
    assert session.run("Order 7?", key="a").text == "About order 7."


def test_a_models_alias_holds_for_input_that_is_queued_behind_the_command(api, make_engine):
    api.script = [Stall(until=(go := threading.Event()), then="One."), "Two."]
    session = make_engine().session()
    for text in ("One", "/model opus", "Two"):
        session.send(text)
    go.set()
    session.resume()
    assert api.requests[-1].model == "claude-opus-5-6"


def test_a_fault_while_the_last_commit_syncs_does_not_leave_run_waiting(api, make_engine, monkeypatch):
    api.script = "Done."
    engine = make_engine()
    commit, syncing, go = engine.log.commit, threading.Event(), threading.Event()

    def slow_commit(batches):
        if batches[0].state.last:
            syncing.set()
            go.wait(10)
        return commit(batches)

    monkeypatch.setattr(engine.log, "commit", slow_commit)

    def run():
        with suppress(TurnlogError):
            engine.session("s").run("Hi")

    caller = threading.Thread(target=run, daemon=True)
    caller.start()
    syncing.wait(10)
    threading.Timer(0.2, go.set).start()
    monkeypatch.setattr("turnlog.events.machine.decide", lambda state: 1 / 0)
    with pytest.raises(TurnlogError):
        engine.session("s").send("More")
    caller.join(3)
    assert not caller.is_alive()


def test_copying_the_stores_folder_does_not_give_up_its_sessions(api, make_engine, store):
    """Closing any descriptor of a file drops all of a process's POSIX locks on it."""
    api.script = [Stall()]
    make_engine().session("s").send("Hi")
    (store / "locks").read_bytes()  # as shutil.copytree, tarfile or a search tool would
    code = "import sys, turnlog; print(turnlog.open_log(sys.argv[1]).backend.acquire('s'))"
    assert python(code, store, stdout=subprocess.PIPE).communicate()[0] == "False\n"


def test_an_interrupt_just_after_a_restart_ends_the_child_too(api, make_engine):
    api.script = [call("Agent", prompt="child"), Stall(), Stall()]
    first = make_engine(tools=["Agent"])
    first.session("s").send("root")
    api.wait_for(2)
    first.close(0)

    second = make_engine(tools=["Agent"])
    second.session("s").send("And then")
    second.session("s").interrupt()
    assert second.session("s~1").state.status == "idle"
