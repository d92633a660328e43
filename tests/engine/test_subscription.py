import asyncio

import pytest

from turnlog import EngineClosed, TextDelta, UnknownSession, audit
from turnlog.events import types as ev
from turnlog.events.content import describe

SECRET = "plum-7731-plum"


def through_turn(items, turn):
    heard = []
    for item in items:
        heard.append(item)
        if isinstance(item, ev.TurnEnded) and item.turn == turn:
            break
    return heard


def events_in(items):
    return [item for item in items if isinstance(item, ev.Event)]


@pytest.mark.parametrize("backlog", [0, 3, 100_000])
def test_each_event_comes_once_and_in_order_whoever_runs_the_session(api, make_engine, monkeypatch, backlog):
    monkeypatch.setattr("turnlog.audit.subscription.ITEMS_MAX", backlog)
    monkeypatch.setattr("turnlog.audit.subscription.PAGE_BYTES", 600)
    api.add("One.", "Two.", "Three.", "Four.")
    here, there = make_engine().session("s"), make_engine().session("s")
    with here.subscribe() as subscription:
        assert subscription.take(0) == []
        for session in (here, there, here, there):
            session.run("Count")
        heard = through_turn(subscription, 4)
    assert events_in(heard) == here.events()
    if backlog > 3:
        assert "".join(item.text for item in heard if isinstance(item, TextDelta)) == "One.Three."


def test_an_async_subscriber_starts_after_an_event_and_hears_of_the_engines_end(api, make_engine):
    api.add("One.")
    engine, heard = make_engine(), []
    session = engine.session()
    session.run("Count")
    expected = session.events(3)

    async def listen():
        async for event in session.subscribe(3):
            heard.append(event)
            if isinstance(event, ev.TurnEnded):
                await engine.aclose()

    with pytest.raises(EngineClosed):
        asyncio.run(listen())
    assert heard == expected


def test_a_subscription_ends_when_its_session_is_deleted(api, make_engine):
    api.add("One.")
    session = make_engine().session()
    session.run("Count")
    with session.subscribe(session.state.seq) as subscription:
        assert subscription.take(0) == []
        audit.delete(session.engine.log, session.id)
        with pytest.raises(UnknownSession, match="deleted"):
            next(iter(subscription))


def test_repeats_results_and_events_show_the_replacement_after_a_redaction(api, make_engine):
    api.add(f"It is {SECRET}.", f"Still {SECRET}.")
    session = make_engine().session()
    session.run(f"Remember {SECRET}", key="first")
    session.run("And now?")
    audit.redact(session.engine.log, session.id, SECRET)

    repeat, last = session.run(f"Remember {SECRET}", key="first").text, session.resume().text
    assert repeat.startswith("It is ") and last.startswith("Still ") and SECRET not in repeat + last
    with session.subscribe() as subscription:
        for events in (session.events(), through_turn(subscription, 2)):
            assert SECRET not in str([describe(event) for event in events])
            assert [event.text.value for event in events if isinstance(event, ev.TurnEnded)] == [repeat, last]
    assert len(api.requests) == 2
