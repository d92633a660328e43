import os

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from turnlog import events as ev
from turnlog.events import Content, State, decide, fold, reduce
from turnlog.events.authors import with_author
from turnlog.events.chain import GENESIS, Sealer, content_digest, decode_envelope
from turnlog.events.errors import IllegalEvent
from turnlog.events.invariants import Violation
from turnlog.testing import invariants, strategies
from turnlog.testing.simulator import Agent, simulate

quick = settings(
    max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@settings(quick, max_examples=150)
@given(strategies.events(), st.integers(1, 2**31))
def test_any_event_comes_back_from_its_record_and_its_envelope_holds_no_content(event, seq):
    event = msgspec.structs.replace(event, seq=seq)
    record, sealed = Sealer(os.urandom).seal(event, GENESIS)
    previous, digest, decoded = decode_envelope(record.envelope)
    assert (previous, decoded, ev.describe(sealed)) == (GENESIS, sealed, ev.describe(with_author(event)))
    assert digest == (content_digest(record.salt, record.parts) if record.parts else None)
    assert not any(len(part) > 20 and part in record.envelope for part in record.parts)


@quick
@given(strategies.histories())
def test_erasing_all_content_does_not_change_the_fold(history):
    assert fold(map(invariants.without_content, history.events)) == history.state


@quick
@given(strategies.states())
def test_a_state_is_deeply_immutable_and_deciding_is_repeatable(state):
    def parts(value):
        yield value
        inner = msgspec.structs.astuple(value) if isinstance(value, msgspec.Struct) else value
        for part in inner if isinstance(inner, tuple) else ():
            yield from parts(part)

    for part in parts(state):
        frozen = isinstance(part, msgspec.Struct) and part.__struct_config__.frozen
        assert frozen or isinstance(part, tuple | str | bytes | int | float | Content | None)
    assert ev.describe(decide(state)) == ev.describe(decide(state))


def test_a_gap_or_an_impossible_event_is_named():
    state = fold(simulate(0, Agent(), moves=0).events)
    with pytest.raises(IllegalEvent, match=r"event 9 .* cannot follow event 2"):
        reduce(state, ev.TimePassed(seq=9))
    with pytest.raises(IllegalEvent, match=r"event 3 \(tool_started\) .* call 1 is not open"):
        reduce(state, ev.ToolStarted(seq=3, call=1, tool="t", key="k", basis="rule"))
    assert decide(State()) == ()


def test_an_open_turn_fails_the_check_that_turns_end():
    events = simulate(1, Agent(), moves=20).events
    ended = next(event.seq for event in events if isinstance(event, ev.TurnEnded))
    with pytest.raises(Violation, match="neither ended nor parked"):
        invariants.turns_end_or_park(events[: ended - 1])
