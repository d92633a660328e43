import asyncio
import dataclasses
import enum
import threading
import time
from typing import Annotated, Literal

import pydantic
import pytest
from support import eventually, of_type, result_texts

from turnlog import ConfigError, ToolContext, ToolError, ToolProgress, tool
from turnlog import events as ev
from turnlog.testing import Cut, Stall, call, raw_call


class Size(enum.Enum):
    SMALL = "small"


@dataclasses.dataclass
class Address:
    street: str


class Line(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)


class Basket(pydantic.BaseModel):
    lines: list[Line]


def test_the_schema_comes_from_the_signature_and_docstring(api, make_engine):
    got = []

    @tool
    def order(size: Size, to: Address, basket: Basket, context: ToolContext, speed: Literal["slow", "fast"] = "slow",
              note: Annotated[str | None, "For the driver."] = None):  # fmt: skip
        """Place an order.

        Args:
            size: How big the box is.
        """
        got.append((size, to, basket, speed, note, context.context))
        return Line(count=2)

    good = {"size": "small", "to": {"street": "High St"}, "basket": {"lines": [{"count": 1}]}}
    api.add([call("order", **good), call("order", **good | {"basket": {"lines": [{"count": 0}]}})], "Done.")
    make_engine(tools=[order]).session(context={"tenant": "acme"}).run("Go")
    [definition] = api.requests[0].json["tools"]
    properties = definition["input_schema"]["properties"]
    assert definition["description"] == "Place an order."
    assert definition["input_schema"]["required"] == ["size", "to", "basket"]
    assert (properties["size"]["description"], properties["note"]["description"]) == (
        "How big the box is.",
        "For the driver.",
    )
    assert "context" not in properties and b"acme" not in api.requests[1].body
    assert got == [(Size.SMALL, Address("High St"), Basket(lines=[Line(count=1)]), "slow", None, {"tenant": "acme"})]
    placed, refused = result_texts(api.requests[1])
    assert placed == '{"count":2}' and "greater than 0" in refused


def test_a_decorated_function_or_method_can_still_be_called(api, make_engine):
    class Shop:
        stock = 3

        @tool(read_only=True)
        def count(self, extra: int) -> int:
            return self.stock + extra

    api.add(call("count", extra=1), "Done.")
    make_engine(tools=[Shop().count]).session().run("Go")
    assert (api.requests[1].text, Shop().count(2)) == ("4", 5)


def starred(*words, **options): ...
def lazy():
    yield


def opaque(lock: threading.Thread): ...


@pytest.mark.parametrize(
    ("function", "why"), [(lambda: 1, "name"), (starred, "words"), (lazy, "generator"), (opaque, "JSON cannot carry")]
)
def test_a_function_that_cannot_be_a_tool_is_refused(function, why):
    with pytest.raises(ConfigError, match=why):
        tool(function)


def test_every_call_gets_one_result_in_order_whatever_goes_wrong(api, make_engine):
    class Rude(Exception):
        def __str__(self):
            raise ValueError

    failures = {
        "plain": KeyError("x"),
        "meant": ToolError("No such order."),
        "exit": SystemExit(3),
        "interrupt": KeyboardInterrupt(),
        "cancel": asyncio.CancelledError(),
        "stop": StopIteration(),
        "timeout": TimeoutError("its own"),
        "rude": Rude(),
    }

    @tool
    def fail(how: str):
        raise failures[how]

    @tool
    async def afail(how: str):
        raise failures[how]

    calls = [call(name, how=how) for name in ("fail", "afail") for how in failures]
    calls += [call("imagined"), call("fail", how=7), call("fail", how="x", more=1), raw_call("fail", '{"how": ')]
    api.add(calls, "Done.")
    session = make_engine(tools=[fail, afail]).session()
    assert session.run("Go").text == "Done."
    results = api.requests[1].results
    assert [result["tool_use_id"] for result in results] == [each["id"] for each in calls]
    assert all(result["is_error"] for result in results)
    assert "KeyError: 'x'" in results[0]["content"] and results[1]["content"] == "No such order."
    raised = ["error" if how == "meant" else "unknown" for how in failures]
    assert [event.outcome for event in of_type(session, ev.ToolFinished)] == raised * 2 + ["invalid"] * 4


@pytest.mark.parametrize(
    ("returned", "sent"),
    [
        (None, "(no output)"),
        (" \n", "(no output)"),
        ([{"type": "text", "text": ""}], "(no output)"),
        (b"caf\xc3\xa9 \xff", "café \ufffd"),
        ("half \ud83d a pair", "half \ufffd a pair"),
        ({"name": "\udcff", "n": float("nan")}, '{"name":"\ufffd","n":null}'),
        ([{"type": "text", "id": 1}], '[{"type":"text","id":1}]'),
        ([], "[]"),
    ],
)
def test_any_return_value_makes_a_valid_request(api, make_engine, returned, sent):
    api.add(call("give"), "Done.")
    make_engine(tools=[tool(name="give")(lambda: returned)]).session().run("Half a pair: \ud83d", by="\ud83d")
    assert result_texts(api.requests[1]) == [sent]


def test_reads_run_side_by_side_and_a_change_runs_alone_in_its_order(api, make_engine):
    together, order = threading.Barrier(3, timeout=10), []

    @tool(read_only=True)
    def read(n: int):
        if n < 3:
            together.wait()
        order.append("read")

    @tool
    def change():
        time.sleep(0.02)
        order.append("change")

    api.add([*(call("read", n=n) for n in range(3)), call("change"), call("read", n=3), call("change")], "Done.")
    make_engine(tools=[read, change]).session().run("Go")
    assert order == ["read", "read", "read", "change", "read", "change"]


def test_no_more_reads_run_together_than_the_limit(api, make_engine):
    running, peaks = [], []

    @tool(read_only=True)
    async def read():
        running.append(1)
        peaks.append(len(running))
        await asyncio.sleep(0.05)
        running.pop()

    api.add([call("read") for _ in range(25)], "Done.")
    make_engine(tools=[read]).session().run("Go")
    assert (len(peaks), max(peaks)) == (25, 10)


def test_a_read_starts_while_the_response_streams_but_a_change_waits(api, make_engine):
    ran, go = [], threading.Event()
    read = tool(name="read", read_only=True)(lambda: ran.append("read"))
    change = tool(name="change")(lambda: ran.append("change"))
    api.add(Stall([call("read"), call("change"), call("read")], until=go, then="Those three."), "Done.")
    session = make_engine(tools=[read, change]).session()
    session.send("Go")
    eventually(lambda: of_type(session, ev.ToolFinished) and session.state.calls == 3)
    assert ran == ["read"]
    go.set()
    assert session.resume().text == "Done."
    assert ran == ["read", "change", "read"]


def test_a_discarded_responses_change_never_runs_and_its_read_is_only_audited(api, make_engine):
    ran, started = [], threading.Event()
    read = tool(name="read", read_only=True)(lambda: started.set() or "stale")
    change = tool(name="change")(lambda: ran.append("change"))
    api.add(Stall([call("read"), call("change")], until=started, then=Cut()), "Done.")
    session = make_engine(tools=[read, change]).session()
    assert session.run("Go").text == "Done."
    assert ran == [] and api.requests[1].body == api.requests[0].body


def test_a_change_that_times_out_is_unknown_and_its_repeat_gets_the_same_key(api, make_engine):
    keys = []

    @tool(timeout=0.5)
    async def charge(cents: int, context: ToolContext):
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            await asyncio.Event().wait()
        return "charged"

    api.add(call("charge", cents=5), call("charge", cents=6), call("charge", cents=5), call("charge", cents=5), "Done.")
    make_engine(tools=[charge]).session().run("Go")
    assert "Outcome unknown" in api.requests[1].text
    assert keys[0] == keys[2] and len(set(keys)) == 3


def test_a_tool_reports_progress(api, make_engine):
    @tool
    def slow(context: ToolContext):
        context.progress("half way")

    api.add(call("slow"), "Done.")
    items = list(make_engine(tools=[slow]).session().stream("Go"))
    assert [(item.tool, item.text) for item in items if isinstance(item, ToolProgress)] == [("slow", "half way")]
