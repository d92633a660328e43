"""Calls whose outcome is in doubt. A repeat gets the same idempotency key, so that it cannot act twice.

A doubt ends when a repeat succeeds, when the model has heard the call's late result, or after a day. From then on
the same call is a new intention, and gets a new key.
"""

from msgspec.structs import replace

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import notice
from turnlog.events.rules import hooks
from turnlog.events.state import Call, State
from turnlog.events.transitions.calls import DOUBT_S

_LATE_CHARS_MAX = 2000


def key_for(state: State, call: Call) -> str:
    if call.started:
        return call.started.key
    for doubt in state.doubts:
        earlier = doubt.call
        repeats = earlier.block.name == call.block.name and earlier.meant_input == call.meant_input
        if repeats and state.at < doubt.since + DOUBT_S:
            return doubt.key
    return _own_key(state, call)


def reuses_key(state: State, call: Call) -> bool:
    return call.started is not None and call.started.key != _own_key(state, call)


def _own_key(state: State, call: Call) -> str:
    return f"{state.nonce}-{call.number}"


def with_notice(state: State, late: ev.LateResult) -> ev.LateResult:
    """The late result, with a notice for the model if it settles a doubt."""
    doubt = next((doubt for doubt in state.doubts if doubt.call.number == late.call and not doubt.settled), None)
    if doubt is None or late.outcome not in ("ok", "error"):
        return late
    succeeded = late.outcome == "ok"
    # No hook has seen this output, and one might have taken something out of it.
    vetted = not hooks.matching(state, "PostToolUse" if succeeded else "PostToolUseFailure", late.tool)
    output = late.result.text[:_LATE_CHARS_MAX] if vetted else ""
    return replace(late, notice=notice(prompts.late_result(late.tool, doubt.call.block.id, succeeded, output), "late"))
