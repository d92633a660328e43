"""`reduce`: the state after one more event.

Each kind of event has one transition, in the `transitions` package. None of them reads content, a clock or
anything else outside its two arguments.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from turnlog.events.errors import IllegalEvent
from turnlog.events.state import State
from turnlog.events.transitions import TRANSITIONS
from turnlog.events.types import Event


def reduce(state: State, event: Event) -> State:
    if event.seq != state.seq + 1:
        raise IllegalEvent(f"event {event.seq} ({event.type}) cannot follow event {state.seq}")
    try:
        after = TRANSITIONS[type(event)](state, event)
    except IllegalEvent as error:
        raise IllegalEvent(f"event {event.seq} ({event.type}) is illegal here: {error}") from None
    return replace(after, seq=event.seq, at=event.at if event.at > state.at else state.at)


def fold(events: Iterable[Event], state: State | None = None) -> State:
    state = state or State()
    for event in events:
        state = reduce(state, event)
    return state
