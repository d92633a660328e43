"""Calls whose outcome is in doubt. A repeat gets the same idempotency key, so that it cannot act twice.

A doubt ends when a repeat succeeds, when the model has heard the call's late result, or after a day. From then on
the same call is a new intention, and gets a new key. A repeat that fails, however late, ends nothing.
A subagent starts with its parent's doubts, and reports its own.
"""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import notice
from turnlog.events.content import copied
from turnlog.events.rules import results
from turnlog.events.state import ELSEWHERE, Call, Doubt, State
from turnlog.events.transitions.doubts import DOUBT_S


def key_for(state: State, call: Call) -> str:
    if call.started:
        return call.started.key
    for doubt in state.doubts:
        earlier = doubt.call
        repeats = earlier.block.name == call.block.name and _parsed(earlier.meant_input) == _parsed(call.meant_input)
        if repeats and state.at < doubt.since + DOUBT_S:
            return doubt.key
    return _own_key(state, call)


def _parsed(value: object) -> object:
    """The value with any JSON text in it read as JSON, since a tool takes "20" and 20 for the same."""
    if isinstance(value, dict):
        return {name: _parsed(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_parsed(item) for item in value]
    if isinstance(value, str):
        with suppress(msgspec.DecodeError):
            return _parsed(msgspec.json.decode(value))
    return value


def reuses_key(state: State, call: Call) -> bool:
    return call.started is not None and call.started.key != _own_key(state, call)


def _own_key(state: State, call: Call) -> str:
    return f"{state.nonce}-{call.number}"


def news_for(state: State, other: State) -> list[ev.Event]:
    """Returns the event, if one is due, that tells `state` of the doubts of its parent or its subagent."""
    known, over = {doubt.key: doubt.since for doubt in state.doubts}, set(state.ended_doubts)
    new = tuple(
        ev.SharedDoubt(doubt.call.block, doubt.call.given_input, doubt.key, doubt.since)
        for doubt in other.doubts
        if doubt.key not in over and doubt.since > max(known.get(doubt.key, 0.0), state.at - DOUBT_S)
    )
    live = {doubt.key for doubt in with_open_calls(other).doubts}
    borrowed = (doubt.key for doubt in state.doubts if doubt.call.number == ELSEWHERE)
    finished = [key for key in borrowed if key.startswith(f"{other.nonce}-") and key not in live]
    ended = tuple(key for key in dict.fromkeys((*other.ended_doubts, *finished)) if key in known)
    return [copied(ev.DoubtsShared(doubts=new, ended=ended))] if new or ended else []


def with_open_calls(state: State) -> State:
    """Adds a doubt for each changing call that has started and has no result, in case it never gets one."""
    begun = ((call, call.started) for call in state.started_calls if call.started and not call.started.read_only)
    doubts = [Doubt(call, start.key, start.at) for call, start in begun if not delegates(state, call)]
    return replace(state, doubts=(*state.doubts, *doubts)) if doubts else state


def delegates(state: State, call: Call) -> bool:
    spec = (call.made_under or state.config).tool(call.block.name)
    return bool(spec and spec.delegates)


def as_early_result(state: State, late: ev.LateResult) -> ev.CallResolved | None:
    """A call may report before the log has given it up. Then it is kept like any result that comes early."""
    call = state.call(late.call)
    is_open = call and call.started and not (call.started.read_only or call.finished or state.result_for(call.block.id))
    if is_open and late.outcome in ("ok", "error") and state.config.rules_version >= 2:
        return ev.CallResolved(id=late.result.id, result=late.result, at=late.at)
    return None


def for_root(state: State, late: ev.LateResult) -> ev.Event:
    """The late result of a subagent that has ended, as an event for its root, whose model can still hear of it."""
    if with_notice(state, late).notice is None:
        return replace(late, call=0)
    return ev.CallResolved(id=late.result.id, result=late.result, origin=state.session, tool=late.tool)


def with_notice(state: State, late: ev.LateResult) -> ev.LateResult:
    """The late result, with a notice for the model if it settles a doubt or was sent by `resolve`."""
    in_doubt = any(doubt.call.number == late.call and not doubt.settled for doubt in state.doubts)
    if not (in_doubt or state.result_for(late.result.id)) or late.outcome not in ("ok", "error"):
        return late
    text, limit = late.result.text, results.result_chars_max(state, late.tool)
    if len(text) > limit:
        text = text[: limit // 2] + prompts.result_cut(len(text), None) + text[-(limit // 2) :]
    return replace(
        late, notice=notice(prompts.late_result(late.tool, late.result.id, late.outcome == "ok", text), "late")
    )
