"""An effect happens once, in its order, and as it was approved."""

import asyncio
import threading
import time

import pytest
from support import eventually, of_type, result_texts

from turnlog import Hook, KeyConflict, OutcomeUnknown, ToolContext, ToolError, audit, tool
from turnlog import events as ev
from turnlog.actors.runtime import dispatch
from turnlog.events.keys import InputKeys
from turnlog.testing import Reply, Stall, call


class Gateway:
    """Pays once for each key, and then fails as it is told to."""

    def __init__(self, *failures):
        self.paid, self.failures = {}, list(failures)

    def tool(self, **options):
        def pay(cents: int, context: ToolContext) -> str:
            self.paid.setdefault(context.idempotency_key, cents)
            if self.failures:
                raise self.failures.pop(0)
            return "Paid."

        return tool(**options)(pay)


def outcomes(session):
    return [event.outcome for event in of_type(session, ev.ToolFinished)]


@pytest.mark.parametrize("error", [TimeoutError("read timed out"), OutcomeUnknown("the gateway hung up"), SystemExit()])
def test_a_tool_that_raises_after_acting_keeps_its_key_until_a_repeat_succeeds(api, make_engine, error):
    gateway = Gateway(error)
    api.add(call("pay", cents=5), call("pay", cents=5), call("pay", cents=5), "Done.")
    session = make_engine(tools=[gateway.tool()]).session()
    session.run("Pay twice.")
    assert outcomes(session) == ["unknown", "ok", "ok"] and len(gateway.paid) == 2
    assert ["same idempotency key" in request.text for request in api.requests] == [False, False, True, False]


def test_a_tool_error_leaves_no_doubt(api, make_engine):
    gateway = Gateway(ToolError("Declined."))
    api.add(call("pay", cents=5), call("pay", cents=5), "Done.")
    session = make_engine(tools=[gateway.tool()]).session()
    session.run("Pay.")
    assert outcomes(session) == ["error", "ok"] and len(gateway.paid) == 2


@pytest.mark.parametrize(("found", "first", "keys"), [("Found it.", "ok", 2), (None, "error", 1), (1j, "unknown", 1)])
def test_reconcile_is_asked_about_an_exception(api, make_engine, found, first, keys):
    gateway = Gateway(TimeoutError())
    api.add(call("pay", cents=5), call("pay", cents=5), "Done.")
    session = make_engine(tools=[gateway.tool(reconcile=lambda: found + "" if found else None)]).session()
    session.run("Pay.")
    assert outcomes(session) == [first, "ok"] and len(gateway.paid) == keys


@pytest.mark.parametrize(("hours", "payments"), [(23, 1), (25, 2)])
def test_a_doubt_lasts_a_day(api, make_engine, hours, payments):
    gateway, skew = Gateway(TimeoutError()), [0]
    api.add(call("pay", cents=5), "Unsure.", call("pay", cents=5), "Done.")
    session = make_engine(tools=[gateway.tool()], clock=lambda: time.time() + skew[0]).session()
    session.run("Pay.")
    skew[0] = hours * 3600
    session.run("Pay.")
    assert len(gateway.paid) == payments


PAY, DELEGATE = call("pay", cents=5), call("Agent", prompt="Pay.")


@pytest.mark.parametrize(
    "script",
    [
        [DELEGATE, PAY, "Unsure.", PAY],
        [PAY, DELEGATE, PAY, "Paid."],
        [DELEGATE, PAY, "Unsure.", DELEGATE, PAY, "Paid."],
        [DELEGATE, DELEGATE, PAY, "Unsure.", "Unsure.", PAY],
    ],
    ids=["by the parent", "by a subagent", "by another subagent", "two levels up"],
)
def test_a_repeat_anywhere_in_the_tree_keeps_the_key_until_one_succeeds(api, make_engine, script):
    gateway = Gateway(TimeoutError())
    api.add(*script, "Done.", PAY, "Done.")
    engine = make_engine(tools=["Agent", gateway.tool()])
    assert engine.session("s").run("Pay.").text == "Done." and len(gateway.paid) == 1
    assert engine.session("s").run("Pay a second time.").text == "Done." and len(gateway.paid) == 2
    assert audit.verify(engine.log, "s").ok and audit.replay(engine.log, "s").difference is None


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("how", ["fails", "is interrupted"])
def test_a_subagent_that_gives_no_report_lists_what_it_changed(api, make_engine, how, nested):
    look = tool(name="look", read_only=True)(lambda: "Seen.")
    end = Reply("Hm.", stop_reason="unheard_of") if how == "fails" else Stall()
    api.add(*[DELEGATE] * (1 + nested), call("look"), PAY, *["Paid."] * nested, end, "Done.", "Done.")
    session = make_engine(tools=["Agent", Gateway().tool(), look]).session()
    session.send("Pay.")
    if how != "fails":
        eventually(lambda: len(api.requests) == 4 + 2 * nested)
        session.interrupt()
    session.run("Is it paid?")
    [account] = [finished.result.text for finished in of_type(session, ev.ToolFinished)]
    assert 'pay {"cents": 5}: ok' in account and "look" not in account


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("then", ["denied", "removed", "resumed"])
def test_a_payment_that_a_crash_cut_off_in_a_subagent_is_in_doubt_until_it_is_settled(api, make_engine, then, depth):
    keys, stuck = [], threading.Event()

    @tool(reconcile=lambda cents: "Paid.")
    def pay(cents: int, context: ToolContext) -> str:
        keys.append(context.idempotency_key)
        stuck.wait(60)
        return "Paid."

    api.add(*[DELEGATE] * depth, PAY, *["Paid."] * depth * (then == "resumed"), PAY, "Done.")
    first = make_engine(tools=["Agent", pay])
    first.session("s").send("Pay.")
    eventually(lambda: keys)
    first.close(0)
    stuck.set()
    engine = make_engine(tools=[pay, *["Agent"] * (then != "removed")], deny=["Agent"] * (then == "denied"))
    assert engine.session("s").resume().text == "Done."
    assert len(keys) == 2 and len(set(keys)) == (2 if then == "resumed" else 1)
    assert audit.replay(engine.log, "s").difference is None


def slow_tool(release, landed):
    @tool(timeout=0.05)
    def set_price(cents: int, context: ToolContext) -> str:
        if not landed and cents == 1:
            release.wait(60)
        landed.append((cents, context.idempotency_key))
        return f"Set to {cents}."

    return set_price


def test_a_late_result_reaches_the_model_and_ends_the_doubt(api, make_engine):
    release, landed = threading.Event(), []
    api.add(call("set_price", cents=1), "Unsure.", call("set_price", cents=1), "Done.")
    session = make_engine(tools=[slow_tool(release, landed)]).session()
    session.run("Set it.")
    release.set()
    eventually(lambda: of_type(session, ev.LateResult))
    session.run("Again.")
    assert "it succeeded" in api.requests[2].text and "Set to 1." in api.requests[2].text
    assert landed[0][1] != landed[1][1]


def test_a_correction_waits_for_the_call_that_was_given_up(api, make_engine):
    release, landed = threading.Event(), []
    api.add(call("set_price", cents=1), call("set_price", cents=100), "Done.")
    session = make_engine(tools=[slow_tool(release, landed)]).session()
    session.send("Set it.")
    eventually(lambda: len(of_type(session, ev.ToolStarted)) == 2)
    release.set()
    session.resume()
    eventually(lambda: len(landed) == 2)
    assert [cents for cents, _ in landed] == [1, 100]


def test_the_next_engine_waits_for_a_thread_that_the_last_one_left(api, make_engine):
    release, landed, began = threading.Event(), [], threading.Event()

    @tool
    def set_price(cents: int) -> None:
        if cents == 1:
            began.set()
            release.wait(60)
        landed.append(cents)

    api.add(call("set_price", cents=1), call("set_price", cents=100), "Done.")
    first = make_engine(tools=[set_price])
    first.session("s").send("Set it.")
    assert began.wait(20)
    first.close(0)
    make_engine(tools=[set_price], late_call_wait_s=0.01).session("s").resume()
    assert "is still running" in result_texts(api.requests[-1])[0] and landed == []
    release.set()


def test_another_engines_calls_do_not_end_the_wait_for_an_async_tool(api, make_engine, tmp_path):
    release, landed = threading.Event(), []

    @tool(timeout=0.05)
    async def set_price(cents: int) -> None:
        try:
            await asyncio.sleep(60 * (cents == 1))
        except asyncio.CancelledError:
            await asyncio.to_thread(release.wait, 60)
        landed.append(cents)

    api.add(*(step for cents in (1, 7, 100) for step in (call("set_price", cents=cents), "Done.")))
    session = make_engine(tools=[set_price], late_call_wait_s=0.01).session()
    session.run("Set it.")
    make_engine(tools=[set_price], store=tmp_path / "other").session().run("Set another.")
    session.run("Correct it.")
    assert "is still running" in result_texts(api.requests[-1])[0] and 100 not in landed
    release.set()


def test_a_thread_that_never_ends_refuses_one_call_and_no_more(api, make_engine):
    release, landed = threading.Event(), []
    api.add(call("set_price", cents=1), call("set_price", cents=100), call("set_price", cents=100), "Done.")
    session = make_engine(tools=[slow_tool(release, landed)], late_call_wait_s=0.01).session()
    session.run("Set it.")
    assert "is still running" in result_texts(api.requests[2])[0]
    assert eventually(lambda: [cents for cents, _ in landed]) == [100]
    release.set()


def refund_in(unit, ran, **options):
    def refund(amount: unit, note: str = "") -> str:
        ran.append(amount)
        return "Refunded."

    return tool(needs_approval=True, **options)(refund)


@pytest.mark.parametrize(
    ("unit", "options", "runs"),
    [(float, {}, False), (int, {"version": "2"}, False), (int, {"description": "Reworded."}, True)],
)
def test_an_approval_does_not_outlive_its_tool(api, make_engine, unit, options, runs):
    ran = []
    api.add(call("refund", amount=2500), "Done.")
    [pending] = make_engine(tools=[refund_in(int, ran)]).session("s").run("Refund.").pending
    session = make_engine(tools=[refund_in(unit, ran, **options)]).session("s")
    session.approve(pending)
    assert session.resume().text == "Done." and ran == [2500] * runs
    assert ("has been changed" in api.requests[1].text) != runs


def test_a_waiting_call_whose_input_was_redacted_does_not_run(api, make_engine):
    ran = []
    api.add(call("refund", amount=1, note="to NO9386011117947"), "Done.")
    engine = make_engine(tools=[refund_in(int, ran)])
    session = engine.session("s")
    session.run("Refund.")
    audit.redact(engine.log, "s", "NO9386011117947")
    assert session.resume().text == "Done." and not ran
    assert "erased while it waited" in api.requests[1].text


def test_the_model_is_told_of_an_edited_input(api, make_engine):
    api.add(call("refund", amount=2500), "Done.")
    session = make_engine(tools=[refund_in(int, [])]).session()
    session.approve(session.run("Refund.").pending[0], input={"amount": 100})
    session.resume()
    assert 'it was given {"amount": 100}' in api.requests[1].text


def test_a_key_with_other_content_is_refused_by_the_owner_and_through_the_inbox(api, make_engine):
    api.add("Seven.", Stall())
    session, elsewhere = make_engine().session("s"), make_engine().session("s")
    session.run("Where is order 7?", key="a")
    assert session.run("Where is order 7?", key="a").text == "Seven."
    for give in (session.run, session.send):
        with pytest.raises(KeyConflict):
            give("Cancel order 8", key="a")
    session.send("Hold on.")
    assert elsewhere.send("By post.", key="b") and not elsewhere.send("By post.", key="b")
    for key in "ab":
        with pytest.raises(KeyConflict):
            elsewhere.send("Cancel order 8", key=key)


def test_keys_are_never_forgotten():
    keys = InputKeys()
    for seq in range(1, 10_001):
        keys = keys.adding(f"key-{seq}", seq)
    assert [keys.input_of(key) for key in ("key-1", "key-10000", "key-0", "")] == [1, 10_000, 0, 0]


@pytest.mark.parametrize(("width", "same", "steps"), [(1, True, 25), (2, True, 25), (1, False, 30)])
def test_a_model_that_repeats_itself_is_told_and_then_stopped(api, make_engine, width, same, steps):
    @tool(read_only=True)
    def look(at: int) -> str:
        return "Nothing." if same else f"Poll {len(api.requests)}."

    api.script = lambda request: [call("look", at=at) for at in range(width)]
    result = make_engine(tools=[look], max_turns=30).session().run("Find it.")
    assert (result.reason, result.steps) == ("repeated_calls" if same else "max_turns", steps)
    assert [n for n, request in enumerate(api.requests) if "times in a row" in request.text] == [5] * same


@pytest.mark.parametrize(
    ("calls", "hooks", "syncs_max"),
    [
        ([call("pay")], [], 2),
        ([call("Bash", command="echo hello > greeting")], [], 3),
        ([call("pay")], ["PreToolUse", "PostToolUse"], 4),
        ([call("look", page=page) for page in range(10)], [], 12),
    ],
    ids=["a function", "Bash", "two hooks", "ten reads"],
)
def test_a_streamed_step_syncs_only_where_something_acts(api, make_engine, monkeypatch, calls, hooks, syncs_max):
    monkeypatch.setattr(dispatch, "STREAMING_DELAY_S", 60)  # so that a slow machine counts the same
    monkeypatch.setattr(dispatch, "CHECKING_DELAY_S", 60)

    @tool
    def pay():
        return "Paid."

    @tool(read_only=True)
    def look(page: int):
        return "Seen."

    api.add(Reply("Working on it.", *calls, delay=0.002), "Done.")
    engine = make_engine(
        tools=[pay, look, "Bash"], allow=["Bash"], hooks={name: [Hook(lambda _: None)] for name in hooks}
    )
    commit, syncs = engine.log.commit, []
    monkeypatch.setattr(engine.log, "commit", lambda batches: (syncs.append(len(api.requests)), commit(batches))[1])
    session = engine.session()
    session.run("Go.")
    assert [event.outcome for event in of_type(session, ev.ToolFinished)] == ["ok"] * len(calls)
    assert 2 <= syncs.count(1) <= syncs_max  # between the first request and the second
