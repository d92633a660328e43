"""The invariants as plain functions of a session's events. Each raises `Violation`, naming the first bad event."""

from collections.abc import Iterable, Iterator

from turnlog.events import invariants, render
from turnlog.events.content import contents_of, map_content
from turnlog.events.errors import ContentUnavailable
from turnlog.events.invariants import Violation
from turnlog.events.reducer import fold, reduce
from turnlog.events.state import State
from turnlog.events.types import ContentErased, Event, ModelRequested
from turnlog.store import snapshots
from turnlog.testing.server.validation import refusal


def steps(events: Iterable[Event]) -> Iterator[tuple[State, Event, State]]:
    """Yields each event between the states before and after it."""
    after = State()
    for event in events:
        before, after = after, reduce(after, event)
        yield before, event, after


def _holds(events: Iterable[Event], *kinds: type[invariants.Invariant]) -> None:
    checker = invariants.Checker(kinds)
    for step in steps(events):
        checker.observe(*step)


def requests_are_valid(events: Iterable[Event]) -> None:
    """Checks each unredacted request by the test server's rules, which share no code with the engine."""
    events, renderer = list(events), render.Renderer()
    redacted = [range(min(e.erased), e.seq) for e in events if isinstance(e, ContentErased) and e.erased]
    for before, event, _ in steps(events):
        if isinstance(event, ModelRequested) and not any(event.seq in span for span in redacted):
            try:
                body, _digest = renderer.render(before, event)
            except ContentUnavailable:  # it has been redacted since
                renderer = render.Renderer()
                continue
            if problem := refusal(body, betas=render.betas(before, event)):
                raise Violation(event.seq, f"the API would refuse this request: {problem}")


def calls_get_one_result(events: Iterable[Event]) -> None:
    _holds(events, invariants.CallsAnsweredOnce)


def changing_calls_start_once(events: Iterable[Event]) -> None:
    _holds(events, invariants.ChangesStartOnce)


def input_is_delivered_once(events: Iterable[Event]) -> None:
    _holds(events, invariants.InputDeliveredOnce)


def cost_adds_up(events: Iterable[Event]) -> None:
    _holds(events, invariants.CostAddsUp)


def requests_extend_the_last(events: Iterable[Event]) -> None:
    _holds(events, invariants.HistoryOnlyGrows)


def turns_end_or_park(events: Iterable[Event]) -> None:
    """Checks that every turn has ended or parked, in a session that has come to rest."""
    events = list(events)
    _holds(events, invariants.TurnsEndOnce)
    if (state := fold(events)).status == "running":
        raise Violation(state.seq, "the last turn has neither ended nor parked")


def snapshots_match_the_fold(events: Iterable[Event], cuts: int = 8) -> None:
    """Through the store's own encoding, at `cuts` evenly spaced events, and so with no content."""
    events = list(events)
    states = [after for _, _, after in steps(events)]
    for state in states[:: max(1, len(states) // cuts)]:
        decoded = snapshots.decode(snapshots.encode(state, b""))
        tail = (without_content(event) for event in events[state.seq :])
        if decoded is None or fold(tail, decoded[1]) != states[-1]:
            raise Violation(state.seq, "a snapshot taken here, with the tail, differs from the full fold")


def without_content(event: Event) -> Event:
    return map_content(event, lambda c: type(c)(None, *c.reference())) if contents_of(event) else event


def check_invariants(events: Iterable[Event], *, at_rest: bool = True) -> None:
    """Checks every invariant. Without `at_rest`, the last turn may still be open."""
    events = list(events)
    _holds(events, *invariants.ALL)
    requests_are_valid(events)
    if at_rest:
        turns_end_or_park(events)
    snapshots_match_the_fold(events)
