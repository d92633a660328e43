"""A server's questions travel as approvals do."""

import time

import pytest
from support import result_texts

from turnlog import Allow, Deny
from turnlog.testing import call


@pytest.mark.parametrize("protocol", ["legacy", "modern"])
def test_a_question_parks_the_turn_and_the_deadline_waits_for_the_person(api, connect, shop, protocol):
    api.script = [call("mcp__shop__ship"), "Done."]
    session = connect({"shop": shop | {"protocol": protocol, "timeout": 500}})
    [pending] = session.run("go").pending
    assert (pending.kind, pending.origin, pending.input["message"]) == ("elicitation", "shop", "Where to?")
    assert pending.input["schema"]["required"] == ["city"]
    time.sleep(0.55)
    session.approve(pending, input={"city": "Oslo"})
    assert session.resume().text == "Done."
    assert result_texts(api.requests[1]) == ["to Oslo, express False"]


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"approver": lambda _: Allow({"city": "Lima"})}, "to Lima"),
        ({"approver": lambda _: Deny()}, "decline"),
        ({"on_ask": "deny"}, "cancel"),
        ({"approver": lambda _: Allow({"city": {"name": "Lima"}})}, "values must be strings"),
    ],
)
def test_the_server_learns_how_its_question_was_answered(connect, use, shop, options, told):
    assert told in use(connect({"shop": shop}, **options), "mcp__shop__ship_the_old_way")


def test_over_stdio_a_question_finds_its_call_among_several(api, connect, shop_stdio):
    api.script = [[call("mcp__shop__dawdle"), call("mcp__shop__ship_the_old_way"), call("mcp__shop__dawdle")], "Done."]
    session = connect({"shop": shop_stdio})
    [pending] = session.run("go").pending
    assert pending.tool == "mcp__shop__ship_the_old_way"
    session.approve(pending, input={"city": "Oslo"})
    session.resume()
    assert result_texts(api.requests[1]) == ["dawdled", "to Oslo", "dawdled"]


@pytest.mark.parametrize("protocol", ["legacy", "modern"])
def test_an_interrupt_withdraws_the_question_and_keeps_the_connection(api, connect, use, shop, protocol):
    api.script = [call("mcp__shop__ship")]
    session = connect({"shop": shop | {"protocol": protocol}})
    assert session.run("go").reason == "parked"
    session.interrupt()
    assert (session.resume().reason, session.pending) == ("aborted_tools", ())
    assert use(session, "mcp__shop__price", item="tea") == "tea: 250"


def test_a_question_that_its_process_took_along_is_asked_again(api, connect, shop):
    shop = shop | {"readOnlyTools": ["ship"]}
    api.script = [call("mcp__shop__ship"), "Done."]
    session = connect({"shop": shop})
    [first] = session.run("go").pending
    session.engine.close()
    session = connect({"shop": shop})
    [second] = session.resume().pending
    assert second.id != first.id
    session.approve(second, input={"city": "Rome"})
    assert session.resume().text == "Done."
