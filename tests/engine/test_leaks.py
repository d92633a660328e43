"""Permissions that are gained, and values that reach a place where they must not be."""

import functools

import pytest
from support import eventually

from turnlog import ConfigError, tool
from turnlog import events as ev
from turnlog.testing import call


def test_an_argument_bound_with_partial_is_neither_shown_to_the_model_nor_its_to_set(api, make_engine):
    seen = []

    def orders(query: str, tenant: str, token: str) -> None:
        seen.append(tenant)

    bound = tool(name="orders")(functools.partial(orders, tenant="acme", token="db-password-123"))
    api.script = [call("orders", query="all", tenant="globex"), "Done."]
    make_engine(tools=[bound]).session().run("Hi")
    assert ("globex" in seen, b"db-password-123" in api.requests[0].body) == (False, False)


@pytest.mark.parametrize("limit", [{"disallowed_tools": ["wipe"]}, {"permission_mode": "plan"}])
def test_an_agents_limit_under_a_wrong_name_is_refused(make_engine, limit):
    with pytest.raises(ConfigError, match=next(iter(limit))):
        make_engine(tools=["Agent"], agents={"careful": {"description": "Careful"} | limit})


def test_one_approval_never_covers_two_subagents_calls_with_the_same_id(api, make_engine):
    ran = []

    @tool(needs_approval=True)
    def pay(to: str) -> None:
        ran.append(to)

    def script(request):
        task = request.messages[0]["content"][-1]["text"]
        if len(request.messages) > 1:
            return "Done."
        if task == "root":
            return [call("Agent", prompt="ana"), call("Agent", prompt="mallory")]
        return call("pay", to=task) | {"id": "call_0"}  # as a server that numbers each conversation's calls

    api.script = script
    session = make_engine(tools=["Agent", pay]).session()
    session.send("root")
    eventually(lambda: session.pending and sum(head.status == "parked" for head in session.engine.log.sessions()) >= 2)
    pending = session.pending[0]
    session.approve(pending)
    eventually(lambda: ran)
    session.resume()
    assert ran == [pending.input["to"]]


def test_env_and_headers_under_this_run_are_not_logged(api, make_engine):
    api.script = "Done."
    session = make_engine().session(this_run={"env": {"DB_PASSWORD": "hunter2-hunter2"}})
    session.run("Hi")
    assert "hunter2" not in str([ev.describe(event) for event in session.events()])
