"""Streams that break the protocol's order: no changing call starts twice, and harmless breaks cost no request."""

import json

import pytest
from engine.test_streams import block, message, text
from support import frames, of_type

from turnlog import events as ev
from turnlog import tool
from turnlog.testing import RawStream, Spliced, call, twice

START = {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 5}}}
STOP = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}


def use(index, id, cents=5, name="pay"):
    start = {"type": "tool_use", "id": id, "name": name, "input": {}}
    return block(index, start, {"type": "input_json_delta", "partial_json": json.dumps({"cents": cents})})


def calling(*blocks):
    return message(*blocks, stop_reason="tool_use")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def session(api, make_engine, paid):
    @tool
    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    @tool(read_only=True)
    def quote(cents: int) -> int:
        return cents

    return make_engine(tools=[pay, quote]).session()


AMBIGUOUS = {
    "a second message": Spliced(call("pay", cents=5), ["Paying.", call("pay", cents=5)]),
    "a second message inside a block": RawStream(frames(START, *use(0, "a")[:2]) + calling(use(0, "b"))),
    "a second message's blocks alone": RawStream(calling(use(0, "a"), use(0, "b"))),
    "a block that begins again while open": RawStream(calling(use(0, "a")[:2], use(0, "a"))),
    "a block after the stop reason": RawStream(frames(START, *use(0, "a"), STOP, *use(1, "b"))),
    "two calls under one id": RawStream(calling(use(0, "a", 5), use(1, "a", 6))),
    "a delta after its block": RawStream(calling(use(0, "a"), use(0, "a")[1:])),
    "an early stop reason, and a cut": RawStream(
        frames({"type": "message_start", "message": {"stop_reason": "tool_use"}}, *use(0, "a"))
    ),
    "tool_use with no block": RawStream(calling()),
    "tool_use with only text": RawStream(calling(text(0, "Paying."))),
}


@pytest.mark.parametrize("fault", AMBIGUOUS)
def test_an_ambiguous_response_is_discarded_and_none_of_its_calls_run(api, session, paid, fault):
    api.add(AMBIGUOUS[fault], call("pay", cents=7), "Done.")
    assert session.run("Pay").text == "Done."
    assert paid == [7] and [failed.failure for failed in of_type(session, ev.ModelFailed)] == ["cut"]


CLEAR = {
    "one call twice": twice(call("pay", cents=5)),
    "a block closed twice": RawStream(calling(use(0, "a"), use(0, "a")[2:])),
    "a block opened twice": RawStream(calling(use(0, "a")[:1], use(0, "a"))),
    "an empty message first": RawStream(frames(START) + calling(use(0, "a"))),
    "the whole message twice": RawStream(calling(use(0, "a")) + calling(use(0, "b"))),
    "a second message after the stop reason": RawStream(frames(START, *use(0, "a"), STOP) + calling(use(0, "b"))),
    "no event lines": RawStream(
        b"".join(line for line in calling(use(0, "a")).splitlines(True) if not line.startswith(b"event"))
        + b"data: [DONE]\n\n"
    ),
}


@pytest.mark.parametrize("fault", CLEAR)
def test_a_break_with_one_meaning_costs_no_request(api, session, paid, fault):
    api.add(CLEAR[fault], "Done.")
    assert (session.run("Pay").text, paid, len(api.requests)) == ("Done.", [5], 2)


def test_a_response_that_is_served_again_in_the_next_step_does_not_pay_again(api, session, paid):
    api.add(*[RawStream(calling(use(0, "a")))] * 2, "Done.")
    assert (session.run("Pay").text, paid) == ("Done.", [5])


def test_reused_ids_are_made_unique_and_keep_their_results(api, session, paid):
    steps = [use(0, "a", 1)], [use(0, "a", 2)], [use(0, "a", 3, "quote"), use(1, "a", 4, "quote")]
    api.add(*(RawStream(calling(*blocks)) for blocks in steps), "Done.")
    assert (session.run("Pay").text, paid, len(api.requests)) == ("Done.", [1, 2], 4)
    sent = [part for turn in api.requests[-1].messages for part in turn["content"]]
    asked = {part["id"]: part["input"]["cents"] for part in sent if part["type"] == "tool_use"}
    answered = {asked[part["tool_use_id"]]: part["content"] for part in sent if part["type"] == "tool_result"}
    assert answered == {1: "paid", 2: "paid", 3: "3", 4: "4"}
