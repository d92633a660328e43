"""Deferred calls, questions and timers, as queries, messages and profiles read them."""

import time
from datetime import UTC, datetime, timedelta

from support import eventually

from turnlog import Defer, audit, tool
from turnlog.testing import call

ASK = {"questions": [{"question": "Which?"}]}


def rows(engine, sql):
    return [tuple(row) for row in audit.query(engine.log, sql).rows]


def test_a_deferred_call_shows_its_wait_its_result_and_who_gave_it(api, make_engine):
    @tool
    def export(patience: float) -> str:
        raise Defer(patience)

    api.add(call("export", patience=600), "Done.", call("export", patience=0.001), "It is late.", "Noted.")
    engine = make_engine(tools=[export])
    session = engine.session("s")
    [first] = session.run("Export.").pending
    assert session.messages()[1].calls[0].status == "deferred"
    session.resolve(first, "12 rows", by="worker")
    session.resume()
    session.send("Again.")
    eventually(lambda: session.state.last.turn == 2)
    session.resolve(session.messages()[4].calls[0].id, "34 rows", by="straggler")
    session.resume()
    assert rows(engine, "SELECT outcome, deferred, resolved_by, late_result, approved_by FROM calls ORDER BY call") == [
        ("ok", "result", "worker", None, None),
        ("ok", "result", "straggler", "34 rows", None),
    ]
    assert rows(engine, "SELECT outcome FROM approvals ORDER BY call") == [("answered",), ("expired",)]
    assert [one.result for message in session.messages() for one in message.calls] == ["12 rows", "34 rows"]
    assert set(next(audit.profile(engine.log, "s")).by_kind) == {"model", "tool", "result"}


def test_a_question_is_answered_refused_or_withdrawn_and_only_a_refusal_is_a_denial(api, make_engine):
    api.add(*(call("AskUserQuestion", **ASK) for _ in range(3)), "Done.")
    engine = make_engine(tools=["AskUserQuestion"])
    session = engine.session("s")
    session.approve(session.run("Go").pending[0], input={"answers": {"Which?": "Red"}}, by="ana")
    session.deny(session.resume().pending[0], by="bo")
    session.resume()
    assert len(session.run("Never mind.", when="now").denials) == 1
    both = (
        "SELECT a.outcome, c.outcome, resolved_by, denied_by FROM calls c JOIN approvals a USING (call) ORDER BY call"
    )
    assert rows(engine, both) == [
        ("answered", "ok", "ana", None),
        ("denied", "denied", None, "bo"),
        ("withdrawn", "cancelled", None, None),
    ]


def test_each_firing_of_a_timer_is_a_row_and_a_reminder_is_not_the_users_word(api, make_engine):
    api.add(call("Reminder", action="set", name="chase", message="Chase it.", in_seconds=60), *["Done."] * 4)
    skew = [0]
    engine = make_engine(tools=["Reminder"], clock=lambda: time.time() + skew[0])
    session = engine.session("s")
    session.run("Go")
    session.send("Any news?", at=datetime.now(UTC) + timedelta(hours=1), by="ana")
    session.schedule("nightly", "Old words.", cron="0 3 * * *", by="ops")
    session.schedule("nightly", "Close the books.", cron="0 3 * * *", fresh=True, by="ops")
    skew[0] = 25 * 3600
    session.resume()
    run = eventually(lambda: session.schedules[0].last_session)
    session.unschedule("nightly")
    assert rows(engine, "SELECT set_by, outcome, run_session FROM timers ORDER BY seq") == [
        ("Reminder", "fired", None),
        ("ana", "fired", None),
        ("ops", "replaced", None),
        ("ops", "fired", run),
        ("ops", "cancelled", None),
    ]
    assert rows(engine, "SELECT text FROM timers WHERE run_session IS NOT NULL") == [("Close the books.",)]
    timed = [(message.role, message.by) for message in session.messages() if message.timer]
    assert timed == [("system", "Reminder"), ("user", "ana")]
