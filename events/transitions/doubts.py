"""Changing calls whose outcome is unknown, from the try that leaves a doubt until what ends it."""

from collections.abc import Sequence

from msgspec.structs import replace

from turnlog.events import types as ev
from turnlog.events.state import ELSEWHERE, Call, Doubt, State
from turnlog.events.transitions.table import on

DOUBTS_MAX = 1024
DOUBT_S = 24 * 3600.0


def track_doubt(state: State, call: Call, key: str, event: ev.ToolFinished) -> State:
    """Records a doubt when a try may have acted, and ends it when one with the same key succeeds."""
    begins = event.outcome == "unknown" or event.keeps_key
    if not (begins or (state.doubts and event.outcome == "ok")):
        return state
    state = replace(state, doubts=tuple(doubt for doubt in state.doubts if event.at < doubt.since + DOUBT_S))
    if begins:
        return _adding(state, [Doubt(Call(call.number, call.block, given_input=call.given_input), key, event.at)])
    return end_doubts(state, [doubt.key for doubt in state.doubts if doubt.key == key])


def end_doubts(state: State, keys: Sequence[str]) -> State:
    if not keys:
        return state
    ended = tuple(dict.fromkeys((*state.ended_doubts, *keys)))[-DOUBTS_MAX:]
    return replace(state, doubts=tuple(doubt for doubt in state.doubts if doubt.key not in keys), ended_doubts=ended)


def _adding(state: State, new: Sequence[Doubt]) -> State:
    keys = {doubt.key for doubt in new}
    return replace(state, doubts=(*(doubt for doubt in state.doubts if doubt.key not in keys), *new)[-DOUBTS_MAX:])


@on(ev.DoubtsShared)
def _shared(state: State, event: ev.DoubtsShared) -> State:
    new = [Doubt(Call(ELSEWHERE, one.block, given_input=one.given_input), one.key, one.since) for one in event.doubts]
    return end_doubts(_adding(state, new), event.ended)


@on(ev.LateResult)
def _late_result(state: State, event: ev.LateResult) -> State:
    """The doubt lasts until the notice is delivered, since the model may be repeating the call just now."""
    if event.notice is None:
        return state

    def is_settled(doubt: Doubt) -> bool:  # a repeat's failure says nothing of the try whose key it took
        if doubt.call.number == ELSEWHERE:
            return not event.call and doubt.call.block.id == event.result.id and event.outcome == "ok"
        return doubt.call.number == event.call and (event.outcome == "ok" or doubt.key.endswith(f"-{event.call}"))

    doubts = (replace(doubt, settled=True) if is_settled(doubt) else doubt for doubt in state.doubts)
    results = tuple(waiting for waiting in state.results if waiting.resolved.id != event.result.id)
    owed = tuple(call for call in state.owed if call.number != event.call)
    return replace(state, doubts=tuple(doubts), results=results, owed=owed, notices=(*state.notices, event.notice))
