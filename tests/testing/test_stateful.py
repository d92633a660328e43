"""The state machine, on turnlog itself and on a tool that is unsound. MACHINE_RUNS=N searches at random."""

import os
import re
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import invariant, run_state_machine_as_test

from turnlog import Defer, Engine, Hook, ToolContext, tool, views
from turnlog.testing import EngineMachine

RUNS = int(os.environ.get("MACHINE_RUNS", "0"))
QUIET = settings(
    report_multiple_bugs=False,
    phases=[Phase.generate, Phase.shrink],
    deadline=None,
    database=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)


class Shop(EngineMachine):
    """It has a tool of every kind. Each notes its effects under its idempotency key."""

    inputs = {"pay": [{"cents": 5}, {"cents": 500}], "transfer": [{}], "export": [{}], "put": [{}]}

    def __init__(self):
        super().__init__()
        self.effects = Counter()  # by tool and key
        self.tries = Counter()  # by session and call, of tools that must never run again by themselves

    def make_engine(self, **options):
        @tool(read_only=True)
        def look(order: int) -> str:
            return "It is on its way."

        @tool(needs_approval=lambda cents: cents > 100)
        def pay(cents: int, context: ToolContext) -> str:
            assert cents <= 100 or context.approved_by
            self.tries[context.session_id, context.call_id] += 1
            self.effects["pay", context.idempotency_key] = 1
            return "Paid."

        @tool(reconcile=lambda context: "Moved." if self.effects["transfer", context.idempotency_key] else None)
        async def transfer(context: ToolContext) -> str:
            self.effects["transfer", context.idempotency_key] += 1
            return "Moved."

        @tool(idempotent=True)
        def put() -> str:
            return "Stored."

        @tool
        def export(context: ToolContext) -> str:
            self.tries[context.session_id, context.call_id] += 1
            raise Defer(timeout_s=3600)

        hooks = {
            "PreToolUse": [Hook(lambda _: None, matcher="pay")],
            "PostToolUse": [Hook(lambda _: None, matcher="export")],
        }
        return Engine(tools=[look, pay, transfer, put, export], hooks=hooks, approval_timeout_s=86_400, **options)

    @invariant()
    def nothing_acts_twice(self):
        assert set(self.tries.values()) <= {1}

    @invariant()
    def no_tool_fails(self):
        calls = [one for id in self.ids for one in views.read(self.session(id).events()) if isinstance(one, views.Call)]
        assert not [call for call in calls if call.result and "AssertionError" in call.result.text]


@pytest.mark.machine
@pytest.mark.timeout(0 if RUNS else 900)
def test_turnlog_holds_under_the_machine():
    search = settings(QUIET, max_examples=RUNS or 60, derandomize=not RUNS, stateful_step_count=30)
    run_state_machine_as_test(Shop, settings=search)


def test_each_rule_has_its_effect():
    shop = Shop()
    try:
        shop.crash("before", "tool_finished")
        shop.send("a", [[("transfer", {})], [("pay", {"cents": 500})], [("export", {})]], "next")
        shop.deploy("pay")
        shop.approve("a 0 pay", True)
        shop.fork("a", 0)
        shop.resolve("a 0 export", False)
        shop.send_later("b", [[("export", {})]], 61)
        shop.advance_clock(61)
        shop.advance_clock(3601)
        shop.crash("after", "input_received")
        shop.interrupt("b")
        shop.interrupt("b")
        shop.redact("message-0001")
        told = {id: shop.session(id).messages() for id in shop.ids}
        events = {id: [event.type for event in shop.session(id).events()] for id in shop.ids}
        assert [call.status for message in told["a"] for call in message.calls] == ["ok", "invalid", "ok"]
        assert list(shop.effects.values()) == [1] and "reconcile_requested" in events["a"]
        assert [call.status for message in told["b"] for call in message.calls] == ["unknown"]
        assert shop.session("b").state.last.reason == "aborted_streaming"
        assert "message-0001" not in told["fork-1"][0].text
    finally:
        shop.teardown()


class Unsound(EngineMachine):
    sessions = {"a": {}}

    def __init__(self):
        super().__init__()
        self.paid = Counter()

    def make_engine(self, **options):
        @tool(idempotent=True)
        def pay(context: ToolContext) -> str:
            self.paid[context.idempotency_key] += 1
            return "Paid."

        return Engine(tools=[pay], **options)

    @invariant()
    def nothing_is_paid_twice(self):
        assert set(self.paid.values()) <= {1}, "paid twice"


@pytest.mark.machine
@pytest.mark.timeout(900)
def test_a_failure_shrinks_to_a_short_transcript():
    with pytest.raises(AssertionError, match="paid twice") as failure:
        run_state_machine_as_test(Unsound, settings=settings(QUIET, max_examples=500, stateful_step_count=8))
    steps = re.findall(r"^state\.(?!nothing|teardown).*", "\n".join(failure.value.__notes__), re.MULTILINE)
    print(*steps, sep="\n")
    assert len(steps) <= 3 and any("('pay', {})" in step for step in steps)
