"""Deferred results, questions and timers."""

import threading
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from support import eventually, of_type, result_texts

from turnlog import Allow, Defer, Hook, Refused, ToolContext, UnknownSession, audit, tool
from turnlog import events as ev
from turnlog.cli import main
from turnlog.events.content import describe
from turnlog.events.cron import next_due
from turnlog.store import held
from turnlog.testing import Stall, call


def exporter(jobs, timeout_s=None, meanwhile=lambda context: None):
    @tool
    def export(context: ToolContext) -> str:
        jobs.append((context.session_id, context.call_id))
        meanwhile(context)
        raise Defer(timeout_s)

    return export


class Clock:
    def __init__(self):
        self.skew = 0.0

    def __call__(self):
        return time.time() + self.skew


def sound(engine, id):
    return audit.verify(engine.log, id).ok and audit.replay(engine.log, id).difference is None


def test_a_deferred_call_parks_while_others_go_on_and_is_resolved_once_from_elsewhere(api, make_engine):
    jobs, ran = [], []
    tools = [exporter(jobs), tool(name="note")(lambda: ran.append(1))]
    api.add([call("export"), call("note")], "Done.")
    first = make_engine(tools=tools)
    result = first.session("s").run("Export.", by="ana")
    [pending] = result.pending
    assert (result.parked_for, pending.kind, pending.by, ran) == ("result", "result", "ana", [1])
    with pytest.raises(Refused, match="resolve it"):
        first.session("s").approve(pending)
    first.close()
    webhook = make_engine().session("s")  # it has no tools, so it can only record the result
    webhook.resolve(jobs[0][1], {"rows": 1204})
    for unknown in (jobs[0][1], "toolu_other"):
        with pytest.raises(Refused):
            webhook.resolve(unknown, "again")
    with pytest.raises(UnknownSession):
        make_engine().session("nobody").resolve("toolu_1", "x")
    engine = make_engine(tools=tools)
    assert engine.session("s").resume().text == "Done." and len(jobs) == 1
    assert result_texts(api.requests[1])[0] == '{"rows":1204}' and sound(engine, "s")


def test_a_result_that_comes_before_the_tool_has_returned_is_kept(api, make_engine):
    api.add(call("export"), "Done.")
    early = exporter([], meanwhile=lambda context: engine.session("s").resolve(context.call_id, error="No space."))
    engine = make_engine(tools=[early])
    assert engine.session("s").run("Export.").text == "Done."
    assert (api.requests[1].results[0]["content"], api.requests[1].results[0]["is_error"]) == ("No space.", True)


def scrub(event):
    return {"hookSpecificOutput": {"updatedToolOutput": str(event["tool_response"]).replace("4111", "####")}}


@pytest.mark.parametrize("how", ["in time", "timeout", "crash", "interrupt"])
def test_a_result_passes_the_hooks_and_the_budget_however_late(api, make_engine, how):
    jobs, clock, stuck = [], Clock(), threading.Event()
    export = exporter(jobs, 3600, lambda _: how == "crash" and stuck.wait(60))
    options = {"tools": [export], "hooks": {"PostToolUse": [Hook(scrub)]}, "clock": clock, "result_chars_max": 500}
    api.script = lambda request: call("export") if len(api.requests) == 1 else "Done."
    engine = make_engine(**options)
    engine.session("s").send("Export.")
    eventually(lambda: jobs and (how == "crash" or engine.session("s").pending))
    engine.close(0)
    clock.skew = 7200 * (how == "timeout")
    engine = make_engine(**options)
    session = engine.session("s")
    session.interrupt() if how == "interrupt" else session.resume()
    session.resolve(jobs[0][1], "card 4111 " + "x" * 5000)
    with pytest.raises(Refused):
        session.resolve(jobs[0][1], "twice")
    session.resume()
    session.run("Any news?")
    sent = api.requests[-1].body.decode()
    assert sent.count("card ####") == 1 and "4111" not in sent and "x" * 600 not in sent
    assert ("Outcome unknown" in sent, len(jobs)) == (how != "in time", 1) and sound(engine, "s")
    assert "card 4111" not in str([describe(event) for event in session.events()])
    eventually(lambda: not held.of(engine.log, "s"))
    stuck.set()


@pytest.mark.parametrize("parent", [False, True])
def test_a_result_that_waits_for_its_hooks_is_in_no_event_and_can_be_redacted(api, make_engine, parent):
    jobs = []
    options = {"tools": ["Agent", exporter(jobs)], "hooks": {"PostToolUse": [Hook(scrub, matcher="export")]}}
    api.add(*[call("Agent", prompt="Export.")] * parent, call("export"), "Done.", "Done.")
    with make_engine(**options) as first:
        first.session("s").run("Export.")
    webhook = make_engine()
    webhook.session(jobs[0][0]).resolve(jobs[0][1], "card 4111 of Ana Berg")
    with pytest.raises(Refused):
        webhook.session(jobs[0][0]).resolve(jobs[0][1], "card 4111 of Ana Berg")
    assert len(held.of(webhook.log, "s")) == 1
    assert audit.redact(webhook.log, "s", "Ana Berg").inbox == {"s": 1}
    engine = make_engine(**options)
    assert engine.session("s").resume().text == "Done." and sound(engine, "s")
    assert result_texts(api.requests[1 + parent]) == ["card #### of [redacted]"]
    logged = [describe(event) for head in engine.log.sessions() for event in engine.log.events(head.session)]
    assert "card 4111" not in str(logged)


def test_a_result_given_at_the_root_waits_for_the_subagents_own_hooks(api, make_engine, tmp_path):
    (tmp_path / "said").write_text('{"hookSpecificOutput": {"updatedToolOutput": "card ####"}}')
    (tmp_path / ".claude/agents").mkdir(parents=True)
    (tmp_path / ".claude/agents/clerk.md").write_text(
        "---\nname: clerk\ndescription: d\nhooks:\n  PostToolUse:\n    - hooks:\n        - command: cat said\n---\nGo."
    )
    api.add(call("Agent", prompt="Export.", subagent_type="clerk"), call("export"), "Done.", "Done.")
    engine = make_engine(tools=["Agent", exporter([])], setting_sources=["project"], trust_project=True)
    session = engine.session("s")
    session.resolve(session.run("Export.").pending[0], "card 4111")
    assert session.resume().text == "Done." and result_texts(api.requests[2]) == ["card ####"]
    assert "card 4111" not in str([describe(event) for id in ("s", "s~1") for event in engine.log.events(id)])


def test_a_question_is_not_used_up_by_an_approval_with_no_answer(api, make_engine):
    options = [{"label": label, "description": ""} for label in ("Red", "Blue")]
    api.add(call("AskUserQuestion", questions=[{"question": "Which?", "header": "Colour", "options": options}]))
    session = make_engine(tools=["AskUserQuestion"]).session()
    [question] = session.run("Ask.").pending
    for named in (question, question.id):
        with pytest.raises(Refused, match="It still waits"):
            session.approve(named)
    assert session.pending == (question,)


@pytest.mark.parametrize("early", [False, True])
def test_a_subagents_call_is_resolved_by_its_own_ids(api, make_engine, early):
    jobs = []
    api.add(call("Agent", prompt="Export."), call("export"), "Exported.", "Done.")
    export = exporter(jobs, meanwhile=lambda c: early and engine.session(c.session_id).resolve(c.call_id, "9 rows"))
    engine = make_engine(tools=["Agent", export])
    if engine.session("s").run("Go.").parked_for:
        engine.session(jobs[0][0]).resolve(jobs[0][1], "9 rows")
    assert engine.session("s").resume().text == "Done." and result_texts(api.requests[2]) == ["9 rows"]
    with pytest.raises(Refused):
        engine.session(jobs[0][0]).resolve(jobs[0][1], "again")


@pytest.mark.parametrize("delegated", [False, True])
def test_a_call_that_was_approved_and_then_deferred_is_resolved_by_its_own_id(api, make_engine, delegated):
    jobs = []
    export = tool(needs_approval=True)(exporter(jobs).function)
    api.add(*[call("Agent", prompt="Export.")] * delegated, call("export"), "Done.", "Done.")
    engine = make_engine(tools=["Agent", export])
    session = engine.session("s")
    session.approve(session.run("Go.").pending[0])
    eventually(lambda: [pending.id for pending in session.pending if pending.kind == "result"])
    assert session.pending[0].id == jobs[0][1]
    engine.session(jobs[0][0]).resolve(jobs[0][1], "9 rows")
    assert session.resume().text == "Done." and result_texts(api.requests[1 + delegated]) == ["9 rows"]


@pytest.mark.parametrize("answer", ["resolve", "approve"])
def test_a_question_is_answered_by_a_person(api, make_engine, answer):
    api.add(call("AskUserQuestion", questions=[{"question": "Which?", "options": [{"label": "Red"}]}]), "Red it is.")
    session = make_engine(tools=["AskUserQuestion"]).session()
    [pending] = session.run("Paint it.").pending
    assert (pending.kind, pending.input["questions"][0]["question"]) == ("question", "Which?")
    session.resolve(pending, "Red") if answer == "resolve" else session.approve(
        pending, input={"answers": {"Which?": "Red"}}
    )
    assert session.resume().text == "Red it is." and "Red" in result_texts(api.requests[1])[0]


@pytest.mark.parametrize("agreed", [True, False])
def test_agreeing_to_a_plan_leaves_plan_mode_for_good(api, make_engine, agreed):
    ran = []
    api.add(call("ExitPlanMode", plan="Act."), call("act"), "Done.", call("act"), "Done.")
    options = {"tools": ["ExitPlanMode", tool(name="act")(lambda: ran.append(1))], "permission_mode": "plan"}
    make_engine(approver=lambda pending: agreed and Allow(), **options).session("s").run("Plan it.")
    engine = make_engine(**options)
    engine.session("s").run("Again.")
    assert ran == [1, 1] * agreed and sound(engine, "s")


@pytest.mark.parametrize(
    ("name", "given", "answer"),
    [
        ("ExitPlanMode", {"plan": "Act."}, {"mode": "acceptEdits"}),
        ("AskUserQuestion", {"questions": [{"question": "Pay?"}]}, {"answers": {"Pay?": "Yes"}}),
    ],
)
def test_the_model_cannot_answer_itself_through_an_approver_that_echoes(api, make_engine, name, given, answer):
    asked = []
    api.add(call(name, **given, **answer), call(name, **given), "Done.")
    engine = make_engine(
        tools=[name], permission_mode="plan", approver=lambda one: asked.append(one.input) or Allow(input=one.input)
    )
    engine.session().run("Go")
    assert f"unknown field `{min(answer)}`" in result_texts(api.requests[1])[0] and asked == [given]


def test_input_for_now_withdraws_the_questions_of_a_parked_turn(api, make_engine):
    ran = []
    tools = [tool(name="refund", needs_approval=True)(lambda: ran.append(1)), tool(name="mail")(lambda: ran.append(2))]
    api.add([call("refund"), call("mail")], "Cancelled.", "Thanks.")
    session = make_engine(tools=tools).session()
    session.run("Refund it.")
    session.send("Afterwards, say thanks.")
    assert session.pending[0].queued == ("Afterwards, say thanks.",)
    assert session.run("Cancel that refund!", when="now").text == "Cancelled."
    assert not ran and not session.pending and "Cancel that refund!" in api.requests[1].text


@pytest.mark.parametrize(("cents", "asks"), [(100, False), (20_000, True), (0, True)])
def test_a_predicate_says_which_calls_need_approval_and_one_that_fails_asks(api, make_engine, cents, asks):
    seen = []

    @tool(needs_approval=lambda cents, **_: 10_000 / cents < 1)
    def refund(order: str, cents: int, context: ToolContext) -> None:
        seen.append((context.by, context.approved_by))

    api.add(call("refund", order="7", cents=cents), "Done.")
    hook = Hook(lambda event: seen.append((event["by"], event["approved_by"], event["context"])))
    session = make_engine(tools=[refund], hooks={"PostToolUse": [hook]}).session(context="acme")
    for pending in session.run("Refund.", by="ana").pending:
        assert pending.context == "acme"
        session.approve(pending, by="bo")
    session.resume()
    assert seen == [("ana", "bo" * asks), ("ana", "bo" * asks, "acme")]


def test_a_timer_fires_once_in_whichever_process_is_up(api, make_engine):
    api.script, clock = "Done.", Clock()
    first = make_engine()
    at = datetime.now(UTC) + timedelta(days=7)
    assert first.session("s").send("Any news?", at=at, key="k") and not first.session("s").send(
        "Any news?", at=at, key="k"
    )
    assert [(one.text, one.next_at) for one in first.session("s").schedules] == [("Any news?", at)]
    assert first.session("s").fork().schedules == () and not api.requests
    with pytest.raises(Refused, match="time zone"):
        first.session("s").send("When?", at=datetime.now())
    clock.skew = 8 * 86400
    engines = [make_engine(recover=True, clock=clock) for _ in range(2)]
    eventually(lambda: first.session("s").state.last)
    for engine in engines:
        engine.close()
    assert len(api.requests) == 1 and first.session("s").schedules == ()


def test_an_engine_fires_the_timers_that_it_set(api, make_engine):
    api.script = "Done."
    session = make_engine().session()
    session.send("Soon.", at=datetime.now(UTC) + timedelta(seconds=0.05))
    assert eventually(lambda: session.state.last).text.value == "Done."


def test_missed_runs_collapse_and_runs_never_overlap(api, make_engine):
    clock, go = Clock(), threading.Event()
    api.add(Stall(until=go, then="Closed."), "Closed.")
    engine = make_engine(clock=clock)
    session = engine.session("s")
    session.schedule("nightly", "Close the books.", cron="0 3 * * *", tz="Europe/Oslo")
    clock.skew = 5 * 86400
    session.schedule("nightly", "Close the books.", cron="0 3 * * *", tz="Europe/Oslo")  # as at each start
    api.wait_for(1)
    clock.skew *= 2
    session.configure(max_turns=9)
    assert len(of_type(session, ev.ScheduleFired)) == 1
    go.set()
    eventually(lambda: session.state.turns == 2 and session.state.status == "idle")
    assert len(api.requests) == 2 and sound(engine, "s")
    assert session.unschedule("nightly") and not session.unschedule("nightly")


def test_a_fresh_schedule_runs_in_new_sessions_and_skips_while_the_last_is_open(api, make_engine):
    clock = Clock()
    api.add(call("close"), "Closed.", "Closed.")
    engine = make_engine(clock=clock, tools=[tool(name="close", needs_approval=True)(lambda: "ok")])
    session = engine.session("s", context="acme", labels={"tenant": "acme"})
    session.schedule("nightly", "Close the books.", cron="0 3 * * *", fresh=True)

    def next_night():
        clock.skew += 86400
        session.resume()
        return of_type(session, ev.RunStarted)[-1].session

    run = engine.session(next_night())
    [pending] = eventually(lambda: run.pending)
    assert (pending.context, run.labels, next_night()) == ("acme", {"tenant": "acme"}, "")
    run.approve(pending)
    run.resume()
    assert next_night() not in ("", run.id) and session.state.turns == 0


@pytest.mark.parametrize(("day", "hours"), [("2027-03-27", [23.5, 23.5]), ("2027-10-30", [24, 25])])
def test_a_daily_time_comes_once_a_day_when_daylight_time_changes(day, hours):
    times = [datetime.fromisoformat(f"{day}T02:30").replace(tzinfo=ZoneInfo("Europe/Oslo")).timestamp()]
    for late_s in (0, 3000):  # the second run starts in the hour that is repeated
        times.append(next_due("30 2 * * *", "Europe/Oslo", times[-1] + late_s))
    assert [(times[1] - times[0]) / 3600, (times[2] - times[1]) / 3600] == hours


@pytest.mark.parametrize(
    "terms", [{"cron": "61 * * * *"}, {"cron": "0 0 30 2 *"}, {"tz": "Oslo"}, {"tz": "../etc"}, {"name": "a b"}]
)
def test_a_bad_schedule_is_refused_and_creates_nothing(make_engine, terms):
    session = make_engine().session()
    with pytest.raises(Refused):
        session.schedule(**{"name": "n", "content": "Go.", "cron": "* * * * *"} | terms)
    assert not session.exists


def test_the_model_sets_its_own_reminders_within_limits(api, make_engine):
    clock = Clock()
    remind = [
        call("Reminder", action="set", name=f"r{n}", message="Chase it.", in_seconds=600 * (n + 1)) for n in range(11)
    ]
    api.add([*remind, call("Reminder", action="cancel", name="r1")], "Later.", "Chased.")
    session = make_engine(tools=["Reminder"], clock=clock).session()
    session.run("Chase it later.")
    assert "which is the limit" in result_texts(api.requests[1])[10] and len(session.schedules) == 9
    clock.skew = 1300
    assert session.resume().text == "Chased." and "r0 is due" in api.requests[2].text


def test_the_command_line_resolves_and_schedules(api, make_engine, store, capsys, monkeypatch):
    jobs = []
    api.add(call("export"), "Done.")
    session = make_engine(tools=[exporter(jobs)]).session("s")
    session.run("Export.")
    monkeypatch.setenv("TURNLOG_STORE", str(store))
    monkeypatch.setattr("turnlog.cli.prompt.read_prompt", lambda args: args.prompt)
    assert main(["resolve", "s", jobs[0][1], "1,204 rows"]) == 0
    assert main(["send", "s", "Any news?", "--at", "2099-01-01T09:00Z"]) == 0
    assert main(["schedule", "s", "nightly", "Close.", "--cron", "0 3 * * *", "--tz", "Europe/Oslo"]) == 0
    assert "0 3 * * * Europe/Oslo" in capsys.readouterr().out
    assert main(["schedule", "s", "nightly", "--cancel"]) == 0
    assert session.resume().text == "Done." and result_texts(api.requests[1]) == ["1,204 rows"]
    assert [timer.next_at.year for timer in session.schedules] == [2099]


def test_a_timer_from_a_process_without_the_sessions_tools_leaves_them_alone(api, make_engine):
    def pay() -> str:
        return "paid"

    def look() -> str:
        return "seen"

    api.add("Hello.")
    make_engine(tools=[pay, look]).session("s").run("Hi.")
    webhook = make_engine().session("s")
    assert webhook.send("Pay.", at=datetime.now(UTC) + timedelta(days=1))
    webhook.schedule("nightly", "Look.", cron="0 3 * * *")
    assert len(webhook.schedules) == 2 and webhook.state.config.tool("pay")
    make_engine(tools=[look]).session("s").schedule("nightly", "Look.", cron="0 3 * * *")  # its program, after a deploy
    assert len(webhook.schedules) == 2 and not webhook.state.config.tool("pay")
