"""The crash fixture passes tools that are sound, and names the cut that breaks each one that is not."""

from functools import partial

import pytest

from turnlog import ConfigError, Defer, Engine, ToolContext, tool
from turnlog.testing import CrashTestFailed, HTTPError, call

SCRIPT = [call("pay", cents=5), "Paid."]


class Bank:
    def __init__(self):
        self.paid = []

    def pay(self, cents: int, context: ToolContext) -> str:
        self.paid.append(context.idempotency_key)
        return "ok"

    async def pay_once(self, cents: int, context: ToolContext) -> str:
        if context.idempotency_key not in self.paid:
            self.paid.append(context.idempotency_key)
        return "ok"

    def find(self, context):
        return "ok" if context.idempotency_key in self.paid else None

    def paid_once(self, session):
        assert len(self.paid) == 1, f"paid {len(self.paid)} times"


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def crash(turnlog_crashes, bank):
    def run(function, script=SCRIPT, *, marks=None, **options):
        make_engine = partial(Engine, tools=[tool(name="pay", **marks or {})(function)])
        options = {"check": bank.paid_once, "reset": bank.paid.clear} | options
        return turnlog_crashes(make_engine, "Pay.", script, **options)

    return run


def test_a_sound_tool_is_cut_at_each_commit_and_each_of_its_lines(crash, bank):
    points = crash(bank.pay, marks={"reconcile": bank.find, "needs_approval": True})
    before, after, inside = ([p[1:] for p in points if p.when == when] for when in ("before", "after", "in"))
    assert {("approval_answered", 1), ("tool_finished", 1), ("model_responded", 2)} <= set(before)
    assert {("turn_parked", 1), ("tool_started", 1), ("turn_ended", 1)} <= set(after)
    assert len(inside) == 2


def test_an_async_tool_that_honours_its_key_survives_the_models_repeat(crash, bank):
    assert sum(point.when == "in" for point in crash(bank.pay_once)) == 3


@pytest.mark.parametrize(
    ("marks", "repeats", "times"),
    [
        pytest.param({"idempotent": True}, False, 2, id="wrongly idempotent"),
        pytest.param({"read_only": True}, False, 2, id="wrongly read-only"),
        pytest.param({"reconcile": lambda: None}, False, 2, id="reconcile never finds it"),
        pytest.param({"reconcile": lambda: "ok"}, False, 0, id="reconcile always finds it"),
        pytest.param({}, True, 2, id="the key is ignored"),
    ],
)
def test_an_unsound_tool_is_caught(crash, bank, marks, repeats, times):
    with pytest.raises(CrashTestFailed, match=f"After a crash .*paid {times} times") as failure:
        crash(bank.pay, marks=marks, repeat_unknown=repeats)
    before, after = str(failure.value).split(f"--- crash {failure.value.point} ---")
    assert "tool_started" in before and "work_lost" in after


def test_a_fault_that_only_a_cut_inside_the_call_shows(crash, bank):
    noted = []

    def pay(cents: int, context: ToolContext) -> str:
        if context.idempotency_key not in noted:
            bank.paid.append(cents)
            noted.append(context.idempotency_key)
        return "ok"

    with pytest.raises(CrashTestFailed, match="paid 2 times") as failure:
        crash(pay, marks={"idempotent": True}, reset=lambda: (noted.clear(), bank.paid.clear()))
    assert failure.value.point.what == f"pay, before test_crash_testing.py:{pay.__code__.co_firstlineno + 3}"


def test_a_deferred_result_is_supplied_by_answer(crash, bank):
    async def pay(cents: int, context: ToolContext) -> str:
        await bank.pay_once(cents, context)
        raise Defer

    with pytest.raises(ConfigError, match="pay waits for a result: give answer="):
        crash(pay)
    points = crash(pay, answer=lambda session, pending: session.resolve(pending.id, "Settled."))
    assert ("before", "call_deferred", 1) in points


def test_slips_in_the_test_itself_are_named(crash, bank, turnlog_crashes, tmp_path):
    with pytest.raises(CrashTestFailed, match="With no crash: AssertionError: check returned False"):
        crash(bank.pay, check=lambda session: False)
    with pytest.raises(ConfigError, match="the script has 1 replies"):
        crash(bank.pay, SCRIPT[:1])
    with pytest.raises(ConfigError, match="is a fault"):
        crash(bank.pay, [HTTPError(529)])
    with pytest.raises(ConfigError, match="made with the options it is given"):
        turnlog_crashes(lambda **_: Engine(tmp_path / "own"), "Hi.", ["Hello."], check=print, reset=print)
