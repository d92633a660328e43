import pytest

from turnlog import Refused, messages, tool
from turnlog.events import types as ev
from turnlog.events.blocks import parts_of
from turnlog.events.settings import Settings
from turnlog.testing import Stall, call

WORD = {"type": "text", "text": "a"}


def picture(size):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * size}}


@pytest.mark.parametrize(
    "content",
    [
        [WORD] * 10_001,
        [{"type": "search_result", "source": "s", "title": "t", "content": [WORD] * 10_000}],
        [{"type": "document", "source": {"type": "content", "content": [WORD] * 10_000}}],
    ],
)
def test_a_message_with_too_many_blocks_is_refused_and_nothing_is_logged(api, make_engine, content):
    engine = make_engine()
    with pytest.raises(Refused, match="10,001 blocks, and the limit is 10,000"):
        engine.session("s").send(content)
    with pytest.raises(Refused, match="10,001 blocks"):
        engine.session("s", messages=[{"role": "user", "content": content}])
    assert not engine.session("s").exists


@pytest.mark.parametrize(
    ("output", "kept"),
    [
        ([WORD] * 3, ["a"] * 3),
        ([WORD] * 9, [*"aaa", "[6 more blocks were not kept: a result holds at most 3 blocks and 10 characters.]"]),
        ([{"type": "text", "text": "first" + "-" * 99 + "final"}], ["first\n[99 characters were not kept.]\nfinal"]),
        ([picture(12), WORD], ["[Left out: this image of 12 characters is over the result's limit.]", "a"]),
    ],
)
def test_a_tools_blocks_are_cut_to_the_limits(api, make_engine, monkeypatch, output, kept):
    monkeypatch.setattr("turnlog.actors.executor.output.BLOCKS_MAX", 3)
    monkeypatch.setattr("turnlog.actors.executor.output.LOGGED_CHARS_MAX", 10)
    api.add([call("flood")], "Done.")
    session = make_engine(tools=[tool(name="flood")(lambda: output)]).session()
    assert session.run("Go").text == "Done."
    [finished] = [event for event in session.events() if isinstance(event, ev.ToolFinished)]
    assert finished.outcome == "ok"
    assert [part["text"] for part in parts_of(finished.result.content.value)] == kept


@pytest.mark.parametrize("through_inbox", [False, True])
def test_input_past_the_queues_bytes_is_refused_until_there_is_room(api, make_engine, through_inbox):
    api.add(Stall(), "Second.", "Third.", "Fourth.")
    owner = make_engine(queued_bytes_max=3000).session("s")
    sender = make_engine(queued_bytes_max=3000).session("s") if through_inbox else owner
    owner.send("x" * 5000)  # an empty queue takes any input
    api.wait_for(1)
    sender.send("a" * 1000)
    sender.send("b" * 1000)
    with pytest.raises(Refused, match=r"limit is 3,000 \(queued_bytes_max\)"):
        sender.send("c" * 1000)
    owner.interrupt()
    assert owner.resume().text == "Third."
    assert owner.run("c" * 1000).text == "Fourth."


def test_the_inbox_of_a_session_that_is_still_being_created_is_bounded(make_engine, monkeypatch):
    monkeypatch.setattr("turnlog.control.Settings", lambda: Settings(queued_inputs_max=2))
    session = make_engine().session("s")
    assert session.post(messages.received("one")) and session.post(messages.received("two"))
    with pytest.raises(Refused, match="queued_inputs_max"):
        session.post(messages.received("three"))
    assert len(session.engine.log.inbox("s")) == 2
