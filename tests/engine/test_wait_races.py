"""Waits where they meet other things: a second process, a subagent, an erasure, a crash or a shutdown."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from support import eventually, of_type, result_texts

from turnlog import ConfigError, Defer, Hook, Refused, ToolContext, ToolError, audit, open_log, tool
from turnlog import events as ev
from turnlog.actors.executor.stragglers import Stragglers
from turnlog.actors.runtime.messages import Loaded
from turnlog.testing import Stall, call


class Clock:
    skew = 0.0

    def __call__(self):
        return time.time() + self.skew


def exporter(jobs, timeout_s=None):
    @tool
    def export(context: ToolContext) -> str:
        jobs.append((context.session_id, context.call_id))
        raise Defer(timeout_s)

    return export


def refunder(ran):
    return tool(name="refund", needs_approval=True)(lambda: ran.append(1))


def in_a_day():
    return datetime.now(UTC) + timedelta(days=1)


@pytest.mark.parametrize("first_through", ["inbox", "log"])
@pytest.mark.parametrize("kind", ["result", "approval"])
def test_of_two_answers_at_once_the_loser_is_told(api, make_engine, monkeypatch, kind, first_through):
    tools = [exporter([]), refunder([])]
    api.add(call("export" if kind == "result" else "refund"), "Done.")
    owner = make_engine(tools=tools).session("s")
    [pending] = owner.run("Go.").pending
    first, second = owner if first_through == "log" else make_engine().session("s"), make_engine().session("s")
    post = second.engine.log.post

    def overtaken(*message):
        first.resolve(pending, "first") if kind == "result" else first.approve(pending)
        post(*message)

    monkeypatch.setattr(second.engine.log, "post", overtaken)
    with pytest.raises(Refused):
        second.resolve(pending, "second") if kind == "result" else second.deny(pending)
    assert owner.resume().text == "Done."
    assert [answer.behavior for answer in of_type(owner, ev.ApprovalAnswered)] == ["allow"]


def test_an_approval_that_is_too_late_is_refused_through_the_inbox_too(api, make_engine):
    api.add(call("refund"))
    clock = Clock()
    [pending] = make_engine(tools=[refunder([])], approval_timeout_s=600).session("s").run("Go.").pending
    clock.skew = 700
    with pytest.raises(Refused, match="run out"):
        make_engine(clock=clock).session("s").approve(pending)


@pytest.mark.parametrize("kind", ["result", "approval"])
def test_a_subagent_gets_an_answer_that_came_in_time_however_late_it_resumes(api, make_engine, kind):
    jobs, ran, clock = [], [], Clock()
    options = {"tools": ["Agent", exporter(jobs, 600), refunder(ran)], "approval_timeout_s": 600, "clock": clock}
    api.add(call("Agent", prompt="Do it."), call("export" if kind == "result" else "refund"), "Did it.", "Done.")
    with make_engine(**options) as engine:
        [pending] = engine.session("s").run("Go.").pending
    webhook = make_engine()
    webhook.session(jobs[0][0]).resolve(jobs[0][1], "9 rows") if jobs else webhook.session("s").approve(pending)
    clock.skew = 700
    assert make_engine(**options).session("s").resume().text == "Done."
    assert (result_texts(api.requests[2]) == ["9 rows"]) if jobs else ran


@pytest.mark.parametrize("through", ["subagent", "root"])
def test_a_subagents_result_is_heard_after_its_timeout_while_the_subagent_works_on(api, make_engine, through):
    jobs, go = [], threading.Event()
    api.add(call("Agent", prompt="Export."), call("export"), Stall(until=go, then="Gave up."), "Done.")
    scrub = Hook(lambda _: {"hookSpecificOutput": {"updatedToolOutput": "####"}}, matcher="export")
    engine = make_engine(tools=["Agent", exporter(jobs, 0.05)], hooks={"PostToolUse": [scrub]})
    engine.session("s").send("Go.")
    api.wait_for(3)
    engine.session(jobs[0][0] if through == "subagent" else "s").resolve(jobs[0][1], "card 4111")
    for session in (jobs[0][0], "s"):
        with pytest.raises(Refused):
            engine.session(session).resolve(jobs[0][1], "again")
    go.set()
    assert engine.session("s").resume().text == "Done."
    assert "has now ended: it succeeded" in api.requests[3].text and "4111" not in api.requests[3].text


def test_an_acknowledged_result_outlives_a_failed_commit_and_an_interrupt(api, make_engine, monkeypatch):
    jobs = []
    api.add(call("export"), "Done.")
    options = {"tools": [exporter(jobs)]}
    make_engine(**options).session("s").run("Export.")
    engine = make_engine(**options)
    commit = engine.log.commit
    monkeypatch.setattr(engine.log, "commit", lambda b: 1 / 0 if b[0].state.turn.calls[0].finished else commit(b))
    engine.session("s").resolve(jobs[0][1], "9 rows")
    eventually(lambda: not engine.loaded)
    session = make_engine(**options).session("s")
    session.interrupt()
    session.run("Any news?")
    assert "9 rows" in api.requests[-1].body.decode()


def test_a_process_without_the_tools_leaves_a_late_result_to_one_that_has_their_hooks(api, make_engine):
    jobs = []
    api.add(call("export"), "Done.")
    scrub = Hook(lambda _: {"hookSpecificOutput": {"updatedToolOutput": "card ####"}})
    session = make_engine(tools=[exporter(jobs)], hooks={"PostToolUse": [scrub]}).session("s")
    session.run("Export.")
    session.interrupt()
    make_engine().session("s").resolve(jobs[0][1], "card 4111")
    assert session.state.config.tool("export")
    session.run("Any news?")
    assert "card ####" in api.requests[1].body.decode() and b"4111" not in api.requests[1].body


def test_a_timer_is_not_spent_by_a_process_that_has_no_credentials(api, make_engine, monkeypatch):
    api.script, clock = "Done.", Clock()
    make_engine().session("s").send("Any news?", at=in_a_day(), by="ana")
    clock.skew = 2 * 86400
    with monkeypatch.context() as patch, pytest.raises(ConfigError, match="no API key"):
        patch.delenv("ANTHROPIC_API_KEY")
        make_engine(clock=clock).session("s").resume()
    session = make_engine(clock=clock).session("s")
    assert session.resume().text == "Done." and of_type(session, ev.InputReceived)[0].by == "ana"


@pytest.mark.parametrize("wait", ["timer", "expiry"])
def test_what_is_overdue_when_a_session_is_redacted_still_wakes_it(api, make_engine, wait):
    clock = Clock()
    clock.skew = -2 * 86400
    api.add("Noted." if wait == "timer" else call("refund"), "Done.")
    options = {"tools": [refunder([])], "approval_timeout_s": 600}
    with make_engine(clock=clock, **options) as engine:
        engine.session("s").run("My card is 4111-1111.")
        if wait == "timer":
            engine.session("s").send("Any news?", at=in_a_day() - timedelta(days=2))
    log = make_engine().log
    audit.redact(log, "s", "4111-1111")
    assert [head.session for head in log.backend.due(time.time(), None, 10)] == ["s"] and audit.verify(log, "s").ok
    session = make_engine(recover=True, **options).session("s")
    eventually(lambda: session.state.last and session.state.last.text.value == "Done.")


def test_a_timer_that_waits_in_the_inbox_is_cancelled_by_the_name_that_it_shows(api, make_engine):
    api.script = "Done."
    make_engine().session("s").run("Hello.")
    elsewhere = make_engine().session("s")
    with elsewhere.engine.log.owning("s"):
        elsewhere.send("Charge the card.", at=in_a_day())
        assert elsewhere.unschedule(elsewhere.schedules[0].name)
    elsewhere.engine.close()
    session = make_engine(max_turns=9).session("s")
    session.resume()
    assert session.schedules == ()


def test_a_fresh_run_that_meets_a_shutdown_is_started_by_the_next_process(api, make_engine, monkeypatch):
    api.script, clock = "Closed.", Clock()
    engine = make_engine(clock=clock)
    engine.session("s").schedule("nightly", "Close the books.", cron="0 3 * * *", fresh=True)
    copy = engine.runtime._overrides_of
    monkeypatch.setattr(
        engine.runtime, "_overrides_of", lambda s: eventually(lambda: engine.runtime.closed) and copy(s)
    )
    clock.skew = 86400
    engine.session("s").configure()
    engine.close()
    session = make_engine(clock=clock).session("s")
    session.resume()
    assert [bool(run.session) for run in of_type(session, ev.RunStarted)] == [True]


def test_a_fresh_run_keeps_the_rules_that_its_session_inherits(api, make_engine):
    ran, clock = [], Clock()
    tools = [tool(name="wipe")(lambda: ran.append(1))]
    api.add(call("wipe"), "Done.")
    make_engine(tools=tools, deny=["wipe"]).session("s").schedule("nightly", "Go.", cron="0 3 * * *", fresh=True)
    clock.skew = 86400
    engine = make_engine(tools=tools, inherit=True, clock=clock)
    engine.session("s").resume()
    run = engine.session(engine.session("s").schedules[0].last_session)
    eventually(lambda: run.state.last)
    assert not ran


def test_a_load_that_is_under_way_at_close_leaves_no_lock(api, make_engine, store, monkeypatch):
    api.script, began, ended = "Done.", threading.Event(), threading.Event()
    with open_log(store) as log:
        engine, acquire = make_engine(store=log), log.acquire

        def slow(session):
            [load] = engine.runtime.services._tasks
            began.set()
            eventually(lambda: load.cancelling())
            acquire(session)
            ended.set()

        with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
            patch.setattr(log, "acquire", slow)
            pool.submit(engine.session("s").run, "Go.")
            began.wait(20)
            engine.close()
            ended.wait(20)
        assert make_engine().session("s").run("Go.").text == "Done."


def test_a_session_that_opens_just_as_the_engine_closes_leaves_no_lock(api, make_engine, store, monkeypatch):
    api.script, loaded = "Done.", []
    with open_log(store) as log:
        engine = make_engine(store=log)
        driver = engine.runtime._driver
        tell = driver.tell
        monkeypatch.setattr(driver, "tell", lambda news: loaded.append(news) if type(news) is Loaded else tell(news))
        monkeypatch.setattr(engine.runtime.recovery, "close", lambda: tell(loaded[0]))
        with ThreadPoolExecutor() as pool:
            pool.submit(engine.session("s").send, "Go.")
            eventually(lambda: loaded)
            engine.close()
        assert make_engine().session("s").resume().text == "Done."


def test_reconcile_is_not_asked_while_the_lost_call_is_still_running(api, make_engine, monkeypatch):
    paid, began, release = [], threading.Event(), threading.Event()

    @tool(reconcile=lambda: "Found it." if paid else None)
    def pay() -> str:
        began.set()
        release.wait(20)
        paid.append(1)
        return "Paid."

    api.add(call("pay"), "Done.")
    engine = make_engine(tools=[pay])
    session = engine.session("s")
    session.send("Pay.")
    began.wait(20)
    engine.call(engine.runtime.suspend(["s"], 0))  # as a failed commit or a cluster's move does
    wait = Stragglers.wait
    monkeypatch.setattr(Stragglers, "wait", lambda *args: release.set() or wait(*args))
    assert session.resume().text == "Done." and paid == [1]


def test_the_late_failure_of_a_repeat_does_not_clear_the_doubt_about_the_first_try(api, make_engine):
    keys, release = [], threading.Event()

    @tool(timeout=0.2)
    def pay(context: ToolContext) -> str:
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            raise TimeoutError
        if len(keys) == 2 and release.wait(20):
            raise ToolError("Too many requests.")
        return "Paid."

    api.add(call("pay"), call("pay"), "Unsure.", call("pay"), "Done.")
    session = make_engine(tools=[pay]).session()
    session.run("Pay.")
    release.set()
    eventually(lambda: of_type(session, ev.LateResult))
    session.run("Try again.")
    assert keys == [keys[0]] * 3


def test_a_result_that_comes_while_the_failure_hooks_run_reaches_the_model(api, make_engine):
    release = threading.Event()

    def failed(_):
        release.set()
        eventually(lambda: of_type(session, ev.CallResolved))

    api.add(call("pay"), "Done.")
    pay = tool(name="pay", timeout=0.05)(lambda: release.wait(20) and "Paid.")
    session = make_engine(tools=[pay], hooks={"PostToolUseFailure": [Hook(failed)]}).session()
    session.run("Pay.")
    assert api.requests[1].text.count("it succeeded") == 1


def test_a_call_that_defers_after_its_timeout_can_be_resolved(api, make_engine):
    jobs, release = [], threading.Event()

    @tool(timeout=0.05)
    def export(context: ToolContext) -> str:
        release.wait(20)
        jobs.append(context.call_id)
        raise Defer

    api.add(call("export"), "Unsure.", "Done.")
    session = make_engine(tools=[export]).session()
    session.run("Export.")
    release.set()
    session.resolve(eventually(lambda: jobs)[0], "9 rows")
    session.run("Any news?")
    assert "9 rows" in api.requests[2].text and len(of_type(session, ev.LateResult)) == 1


def test_a_subagents_call_that_ends_after_the_subagent_is_heard_of(api, make_engine):
    release = threading.Event()
    api.add(call("Agent", prompt="Pay."), call("pay"), "Unsure.", "Unsure.", "Done.")
    engine = make_engine(tools=["Agent", tool(name="pay", timeout=0.05)(lambda: release.wait(20) and "Paid 5.")])
    session = engine.session("s")
    session.run("Go.")
    release.set()
    eventually(lambda: of_type(session, ev.LateResult))
    session.run("Any news?")
    assert "Paid 5." in api.requests[4].text and not engine.log.backend.sessions_with_inbox()


def test_a_sweep_returns_to_a_session_that_became_runnable_just_after_it_was_refused(api, make_engine):
    api.script, clock = "Done.", Clock()
    make_engine(tools=[refunder([])]).session("s").send("Any news?", at=in_a_day())
    clock.skew = 2 * 86400
    sweeper = make_engine(clock=clock)
    recovery = sweeper.runtime.recovery
    asyncio.run(sweeper.asweep(3600))
    eventually(lambda: recovery._setbacks and not recovery._busy)
    make_engine().session("s").configure(max_turns=9)  # a program drops the tool that the sweeper lacks
    sweeper.call(recovery._recheck())
    sweeper.call(recovery._wake_unfinished())
    assert eventually(lambda: sweeper.session("s").state.last).text.value == "Done."
