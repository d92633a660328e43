"""What sessions that share one process must not do to each other."""

import asyncio
import contextvars
import threading
import time

import pytest
from support import eventually, of_type

from turnlog import Hook, StoreError, tool
from turnlog import events as ev
from turnlog.testing import HTTPError, Reply, Stall, call

tenant = contextvars.ContextVar("tenant", default="nobody")


def test_tools_and_hooks_see_their_callers_context_and_no_other(api, make_engine):
    seen = []

    @tool(read_only=True)
    def plain():
        seen.append(tenant.get())
        tenant.set("leaked")

    @tool(read_only=True)
    async def awaited():
        seen.append(tenant.get())

    api.script = lambda request: "Done." if request.results else [call("plain"), call("awaited")]
    engine = make_engine(tools=[plain, awaited], hooks={"Stop": [Hook(lambda _: seen.append(tenant.get()))]})

    def serve(session, name):
        if name:
            tenant.set(name)
        engine.session(session).run("Who?")

    for session, name in [("a", "alder"), ("b", "birch"), ("a", "cedar"), ("c", "")]:
        seen.clear()
        contextvars.Context().run(serve, session, name)
        assert seen == [name or "nobody"] * 3


def test_a_blocking_run_inside_an_async_tool_fails_at_once_with_the_remedy(api, make_engine):
    @tool(read_only=True)
    async def ask():
        return engine.session().run("Inner.").text

    api.add(call("ask"), "Done.")
    engine = make_engine(tools=[ask])
    engine.session().run("Outer.")
    assert "await arun" in api.requests[1].text


def test_a_failed_commit_fails_nobody_else_in_its_group(api, make_engine, monkeypatch):
    api.script = "Done."
    engine = make_engine()
    commit, prepare, groups, all_wait = engine.log.commit, engine.log.prepare, [], threading.Event()

    def held_commit(batches):
        groups.append({batch.state.session for batch in batches})
        all_wait.wait(30)
        return commit(batches)

    def failing_prepare(batch, *args):
        if batch.state.session == "bad":
            raise ValueError("it cannot be packed")
        return prepare(batch, *args)

    monkeypatch.setattr(engine.log, "commit", held_commit)
    monkeypatch.setattr(engine.log, "prepare", failing_prepare)

    async def run_all():
        first = asyncio.create_task(engine.session("first").arun("Go."))
        await asyncio.to_thread(eventually, lambda: groups)
        runs = asyncio.gather(*(engine.session(id).arun("Go.") for id in ("a", "bad", "b")), return_exceptions=True)
        await asyncio.to_thread(eventually, lambda: len(engine.loaded) == 4)
        all_wait.set()
        return [await first, *await runs]

    first, a, bad, b = asyncio.run(run_all())
    assert groups[1] == {"a", "bad", "b"} and isinstance(bad, StoreError)
    assert [result.text for result in (first, a, b)] == ["Done."] * 3


def test_store_errors_are_no_crash_loop(api, make_engine, monkeypatch):
    api.script = "Done."
    engine = make_engine(crashes_max=2)
    session, commit = engine.session(), engine.log.commit

    def full_for_answers(batches):
        if batches[0].state.last:
            raise StoreError("the disk is full")
        return commit(batches)

    with monkeypatch.context() as patch:
        patch.setattr(engine.log, "commit", full_for_answers)
        for attempt in (lambda: session.run("Go."), session.resume, session.resume):
            with pytest.raises(StoreError):
                attempt()
    assert session.resume().text == "Done."
    assert {event.cause for event in of_type(session, ev.WorkLost)} == {"fault"}


def test_a_clock_that_steps_back_delays_no_retry(serve, make_engine):
    skew = [0]

    def model(request):
        skew[0] -= 3600
        return "Done." if skew[0] < -3600 else HTTPError(529)

    serve(model)
    assert make_engine(clock=lambda: time.time() + skew[0]).session().run("Go.").text == "Done."


def delegating(children, child):
    def model(request):
        if request.messages[0]["content"][-1]["text"] == "child":
            return child()
        return "Done." if request.results else [call("Agent", prompt="child") for _ in range(children)]

    return model


def test_subagents_reserve_the_budget_for_their_requests_in_flight(api, make_engine):
    api.script = delegating(10, lambda: Reply("Report.", usage={"input_tokens": 100, "output_tokens": 30_000}))
    result = (
        make_engine(tools=["Agent"], max_budget_usd=0.5, prices={"claude-sonnet-5-6": {"input": 2, "output": 10}})
        .session()
        .run("Go.")
    )
    assert result.reason == "budget_exhausted" and 0.5 <= result.cost_usd < 0.5 + 0.31


def test_a_lone_request_goes_though_its_dearest_case_is_over_the_budget(api, make_engine):
    api.script = delegating(3, lambda: "Report.")
    result = make_engine(tools=["Agent"], max_budget_usd=0.01).session().run("Go.")
    assert (result.text, len(api.requests)) == ("Done.", 5)


def test_an_ample_budget_holds_no_subagent_back(api, make_engine):
    go = threading.Event()
    api.script = delegating(5, lambda: Stall(until=go, then="Report."))
    session = make_engine(tools=["Agent"], max_budget_usd=50).session()
    session.send("Go.")
    api.wait_for(6)
    go.set()
    assert session.resume().text == "Done."
