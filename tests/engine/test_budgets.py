import json
import shutil
import threading
import time
from datetime import UTC, datetime

import pytest
from support import eventually, of_type

from turnlog import Budget, ConfigError, audit, tool
from turnlog import events as ev
from turnlog.cli import main
from turnlog.events.budgets import period_end
from turnlog.testing import Cut, Reply, Stall, call
from turnlog.testing.invariants import check_invariants

DEAR = {"input_tokens": 100_000, "output_tokens": 0}  # twenty cents
ACME = {"tenant": "acme"}
look = tool(name="look", read_only=True)(lambda: "seen")


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


class Clock:
    """It runs at the usual speed from wherever it is set."""

    def __init__(self, start="2027-01-30T12:00"):
        self.set(utc(start))

    def set(self, at):
        self._offset = at - time.time()

    def __call__(self):
        return time.time() + self._offset


def two_steps(request):
    return Reply(call("look") if len(request.messages) == 1 else "Done.", usage=DEAR)


def spent(engine, labels=ACME):
    return [balance.spent_usd for balance in engine.budgets.balances(labels)]


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def budgeted(make_engine, clock):
    def make(usd=0.1, per="day", **options):
        return make_engine(**{"tools": [look], "clock": clock, "budgets": [Budget("tenant", usd, per)]} | options)

    return make


@pytest.mark.parametrize(("per", "resets"), [("day", "2027-01-31"), ("month", "2027-02-01")])
def test_a_turn_parks_at_its_tenants_budget_until_the_period_ends(api, budgeted, clock, per, resets):
    api.script = two_steps
    engine = budgeted(per=per)
    session = engine.session("s", labels=ACME)
    result = session.run("Go")
    assert (result.parked_for, result.is_error, result.retry_at) == (
        "budget",
        False,
        pytest.approx(utc(resets), abs=0.01),
    )
    assert engine.session(labels=ACME).run("Go").parked_for == session.resume(force=True).parked_for == "budget"
    assert len(api.requests) == 1
    assert engine.session(labels={"tenant": "globex"}).run("Go").steps == 1
    assert engine.session().run("Go").text == "Done."
    clock.set(utc(resets) + 1)
    assert session.resume().text == "Done."
    assert spent(engine) == [0.2]
    check_invariants(session.events())
    assert not audit.replay(engine.log, "s").difference


def test_raising_one_tenants_budget_restarts_its_turns_and_no_others(api, budgeted):
    api.script = two_steps
    engine = budgeted()
    ours, theirs = engine.session("ours", labels=ACME), engine.session("theirs", labels={"tenant": "globex"})
    assert ours.run("Go").parked_for == theirs.run("Go").parked_for == "budget"
    assert engine.budgets.set(Budget("tenant", 0.15, value="acme")) == []
    assert engine.budgets.set(Budget("tenant", 5, value="acme"), by="finance") == ["ours"]
    eventually(lambda: of_type(ours, ev.TurnEnded))
    assert [event.by for event in of_type(ours, ev.TurnUnparked)] == ["finance"]
    assert engine.log.head("theirs").parked_for == "budget"


def test_a_raise_between_the_check_and_the_parking_is_not_missed(api, budgeted, monkeypatch):
    api.script = "Done."
    engine = budgeted(0)
    table, read = engine.log.budgets, engine.log.budgets.balances

    def raced(*args):
        found = read(*args)
        table.set(Budget("tenant", 5))
        return found

    monkeypatch.setattr(table, "balances", raced)
    session = engine.session(labels=ACME)
    session.send("Go")
    eventually(lambda: of_type(session, ev.TurnEnded))
    assert len(of_type(session, ev.TurnParked)) == 1


def test_a_turn_held_by_two_budgets_waits_for_the_later_that_is_still_spent(api, budgeted):
    engine = budgeted(budgets=[Budget("tenant", 0, "day"), Budget("team", 0, "month")])
    session = engine.session("s", labels=ACME | {"team": "sales"})
    assert session.run("Go").retry_at == pytest.approx(utc("2027-02-01"), abs=0.01)
    assert engine.budgets.remove("team", "month") == []
    eventually(lambda: engine.log.head("s").wake_at == pytest.approx(utc("2027-01-31"), abs=0.01))


def test_the_store_keeps_budgets_and_spend_through_restarts_forks_and_deletion(api, budgeted, store):
    api.script = Reply("Done.", usage=DEAR)
    with budgeted() as engine:
        engine.session("first", labels=ACME).run("Go")
        audit.fork(engine.log, "first", None, "fork")
        audit.delete(engine.log, [head.session for head in engine.sessions()], by="admin")
        assert engine.sessions() == []
    with budgeted(budgets=()) as engine:  # a process that was given none obeys the store's
        assert spent(engine) == [0.2]
        assert engine.session("second", labels=ACME).run("Go").parked_for == "budget"
    with budgeted(0.3) as engine:
        assert engine.session("second").resume().text == "Done."
        engine.budgets.set(Budget("tenant", 9))
    with budgeted(0.3) as engine:  # a restart does not undo the operator's change, but a new amount does
        assert engine.budgets.defaults() == [Budget("tenant", 9)]
    assert budgeted(2).budgets.defaults() == [Budget("tenant", 2)]


def test_subagents_summaries_side_work_and_broken_attempts_count_once(api, budgeted):
    api.script = [call("Agent", prompt="Help"), Cut(after="Half an answer"), "The report.", "Done."]
    engine = budgeted(50, tools=["Agent"], side_work=["next_prompt"])
    session = engine.session("s", labels=ACME)
    session.run("Go")
    eventually(lambda: not engine.loaded)
    session.run("/compact")
    eventually(lambda: not engine.loaded)
    assert of_type(session, ev.SideFinished) and of_type(session, ev.SummaryStaged)
    assert spent(engine) == [pytest.approx(engine.log.head("s").cost_usd, abs=1e-12)] != [0]


@pytest.mark.parametrize("then", ["raise", "restart", "next day", "interrupt"])
@pytest.mark.parametrize("background", [False, True])
def test_a_subagent_that_meets_the_budget_parks_its_parent(api, budgeted, clock, then, background):
    def script(request):
        if request.messages[0]["content"][-1]["text"] == "Help":
            return two_steps(request)
        return call("Agent", prompt="Help", run_in_background=background) if len(request.messages) == 1 else "All done."

    api.script = script
    engine = budgeted(tools=["Agent", look])
    session = engine.session("s", labels=ACME)
    assert session.run("Go").parked_for == "budget"
    if then == "interrupt":
        session.interrupt()
        assert session.resume().reason.startswith("aborted")
    else:
        if then != "raise":
            engine.close()
            clock.set(clock() + 86_400 * (then == "next day"))
            engine = budgeted(tools=["Agent", look])
        engine.budgets.set(Budget("tenant", 0.5 if then != "next day" else 0.1, value="acme"))
        if then == "next day":  # the subagent's last step spends the new day's too
            assert engine.session("s").resume().parked_for == "budget"
            engine.budgets.set(Budget("tenant", 0.5, value="acme"))
        assert engine.session("s").resume().text == "All done."
    assert engine.log.head("s~1").status == "idle"
    check_invariants(engine.session("s").events())
    assert not audit.replay(engine.log, "s").difference


def test_a_summary_that_meets_the_budget_parks_and_drops_no_history(api, budgeted):
    api.script = "A long answer. " * 1000
    engine = budgeted(50, context_window=20_000, collapse_at=None)
    session = engine.session("s", labels=ACME)
    while session.state.context_tokens < 13_000 if engine.sessions() else True:
        session.run("Go")
    engine.budgets.set(Budget("tenant", 0))
    assert session.run("More. " * 2500).parked_for == "budget"
    assert of_type(session, ev.CompactionRequested) and not of_type(session, ev.HistoryRewritten)
    engine.budgets.set(Budget("tenant", 50))
    assert not session.resume().is_error
    assert {event.reason for event in of_type(session, ev.HistoryRewritten)} == {"autocompact"}


def test_sessions_that_start_together_overshoot_by_less_than_one_request(api, budgeted):
    api.script = Reply("Done.", usage={"input_tokens": 0, "output_tokens": 10_000}, delay=0.002)  # ten cents
    engine = budgeted(0.55, max_tokens=10_000)
    for _ in range(40):
        engine.session(labels=ACME).send("Go")
    eventually(lambda: not engine.loaded)
    assert spent(engine) == [0.6]
    assert sum(head.parked_for == "budget" for head in engine.sessions()) == 34


def test_a_request_that_waits_for_room_can_be_interrupted_and_frees_its_place(api, budgeted):
    go = threading.Event()
    api.script = [Stall(until=go, then="First."), "Third."]
    engine = budgeted(0.01)
    first, second, third = (engine.session(labels=ACME) for _ in range(3))
    first.send("Go")
    eventually(lambda: api.requests)
    second.send("Go")
    third.send("Go")
    second.interrupt()
    assert second.resume().reason == "aborted_streaming" and len(api.requests) == 1
    go.set()
    assert third.resume().text == "Third."


def test_one_tenants_flood_does_not_starve_another_of_slots(api, make_engine):
    go = threading.Event()
    api.script = lambda request: Stall(until=go, then="Done.")
    engine = make_engine(requests_max=1)
    for ticket in range(8):
        engine.session(labels=ACME | {"ticket": str(ticket)}).send("flood")
    engine.session(labels={"tenant": "globex"}).send("quiet")
    eventually(lambda: "globex" in engine.runtime.model._slots._waiting)
    go.set()
    eventually(lambda: not engine.loaded)
    assert [request.messages[0]["content"][-1]["text"] for request in api.requests].index("quiet") <= 2


@pytest.mark.parametrize("crash", [False, True])
def test_a_lost_request_is_charged_for_its_prompt(api, budgeted, store, tmp_path, crash):
    api.add(Stall())
    with budgeted(usd=5) as engine:
        engine.session("s", labels=ACME, max_budget_usd=0.01).send("word " * 20_000)
        api.wait_for(1)
        if crash:
            shutil.copytree(store, store := tmp_path / "as-it-was")
        engine.close(0)
    engine = budgeted(usd=5, store=store)
    result = engine.session("s").resume()
    assert (result.reason, len(api.requests), result.usage.incomplete) == ("budget_exhausted", 1, 1)
    assert [event.cause for event in of_type(engine.session("s"), ev.WorkLost)] == ["crash" if crash else "shutdown"]
    assert result.usage.input_tokens > 20_000
    assert [engine.session("s").state.cost_usd] == spent(engine) == [audit.cost(engine.log).total.cost_usd]


def test_a_model_with_no_price_is_refused_under_a_budget(api, budgeted):
    result = budgeted(model="home-made").session(labels=ACME).run("Go")
    assert (result.is_error, result.failure, api.requests) == (True, "unpriced", [])


@pytest.mark.parametrize(
    "bad",
    [{"usd": -1}, {"usd": float("nan")}, {"usd": "5"}, {"usd": True}, {"per": "week"}, {"label": "a=b"}, {"value": ""}],
)
def test_a_budget_that_makes_no_sense_is_refused(bad):
    with pytest.raises(ConfigError):
        Budget(**{"label": "tenant", "usd": 1} | bad)


@pytest.mark.parametrize("budgets", [Budget("a", 1), [{"label": "a"}], [Budget("a", 1), Budget("a", 2)]])
def test_a_list_of_budgets_that_makes_no_sense_is_refused(make_engine, budgets):
    with pytest.raises(ConfigError, match="budgets"):
        make_engine(budgets=budgets)


@pytest.mark.parametrize(
    ("per", "at", "end"),
    [
        ("day", "2027-12-31T23:59:59.999999", "2028-01-01"),
        ("day", "2027-03-01", "2027-03-02"),
        ("month", "2028-02-29T08:00", "2028-03-01"),
        ("month", "2027-12-01", "2028-01-01"),
    ],
)
def test_periods_end_at_midnight_in_utc(per, at, end):
    assert period_end(per, utc(at)) == utc(end)


def test_the_command_sets_shows_and_removes_budgets(api, make_engine, store, capsys):
    def budget(*words):
        assert main(["budget", "--store", str(store), *words]) == 0
        return capsys.readouterr().out

    api.script = two_steps
    budget("tenant", "--usd", "0.1", "--per", "month")
    session = make_engine(tools=[look]).session("s", labels=ACME)
    assert session.run("Go").parked_for == "budget"
    assert budget().splitlines()[2].split()[:4] == ["tenant=acme", "month", "$0.1000", "$0.2000"]
    assert json.loads(budget("tenant=acme", "--usd", "3", "--per", "month", "--json"))["restarted"] == ["s"]
    assert session.resume().text == "Done."
    assert json.loads(budget("tenant=acme", "--remove", "--per", "month", "--json"))["balances"][0]["usd"] == 0.1
    assert main(["budget", "--store", str(store), "tenant", "--remove"]) == 1
    assert "no budget a day for each tenant" in capsys.readouterr().err


def test_redacting_a_label_does_not_lift_its_budget(api, budgeted):
    api.script = "Done."
    engine = budgeted(usd=50)
    engine.session("s", labels=ACME).run("Go")
    engine.budgets.set(Budget("tenant", 0, value="acme"))
    audit.redact(engine.log, "s", "acme")
    assert engine.session("s").run("Again").parked_for == "budget"
    assert engine.budgets.set(Budget("tenant", 5, value="[redacted]")) == ["s"]
