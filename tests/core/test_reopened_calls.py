"""A lost call is judged again when it starts: its tool may be redefined after it was reopened."""

import pytest

from turnlog import events as ev
from turnlog.events.blocks import Block, text_block
from turnlog.events.chain import GENESIS, Sealer
from turnlog.events.machine import Machine
from turnlog.events.settings import ToolSpec
from turnlog.events.state import State
from turnlog.testing.simulator import Agent


def configured(**traits):
    return ev.Configured(config=Agent(tools=[ToolSpec("act", inspects=True, **traits)]).config())


@pytest.mark.parametrize("was", ["read_only", "idempotent"])
@pytest.mark.parametrize("still", [True, False])
def test_a_reopened_call_starts_only_if_its_tool_is_still_safe(was, still):
    machine = Machine(State(), GENESIS, lambda: 1_800_000_000.0, Sealer(bytes))

    def decided(*events):
        for event in events:
            machine.offer(event)
        return [entry.event for entry in machine.settle()]

    prompt = ev.InputReceived(blocks=(text_block("Go.", "input"),))
    decided(ev.SessionStarted(session="s", nonce="n"), configured(**{was: True}), prompt)
    use = Block.of({"type": "tool_use", "id": "toolu_1", "name": "act", "input": {}}, "model")
    decided(ev.ModelResponded(request=1, blocks=(use,), stop_reason="tool_use"))
    assert decided(ev.CallChecked(call=1))[0].type == "tool_started"
    assert decided(ev.WorkLost(cause="crash"))[0].type == "call_reopened"

    outcome = decided(configured(**{was: still}), ev.CallChecked(call=1))[0]
    assert (outcome.type == "tool_started") if still else (outcome.outcome == "unknown")
