"""The simulator runs an agent's own code, and refuses what it cannot honour."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import pytest

from turnlog import ConfigError, Deny, Hook, ToolContext, tool, views
from turnlog import events as ev
from turnlog.events import prompts
from turnlog.events.settings import ToolSpec
from turnlog.testing import Agent, check_invariants, simulate
from turnlog.testing.simulator import SimulationFailed

SEEDS = range(12)


@tool(needs_approval=lambda cents: cents > 100)
def refund(cents: int, why: Literal["late", "broken"]) -> str:
    raise AssertionError("it was not chosen to run")


def calls(agent, tool="refund", seeds=SEEDS):
    histories = [simulate(seed, agent, moves=60) for seed in seeds]
    found = [record for history in histories for record in views.read(history.events) if isinstance(record, views.Call)]
    return [call for call in found if call.tool == tool]


def test_arguments_come_from_the_schema_and_the_predicate_decides_who_is_asked():
    ran = [call for call in calls(Agent(tools=[refund]), seeds=range(25)) if call.ran]
    assert {call.input["why"] for call in ran} == {"late", "broken"}
    unasked = [call.input["cents"] for call in ran if not call.approved_by]
    assert unasked and max(unasked) <= 100 < max(call.input["cents"] for call in ran)


def test_no_call_starts_under_a_guard_that_denies_all():
    made = calls(Agent(tools=[refund], hooks={"PreToolUse": [lambda _: {"decision": "block", "reason": "No."}]}))
    assert any(call.basis == "hook" for call in made) and not any(call.runs for call in made)


def test_a_command_hook_runs_with_its_transcript():
    command = """test -s "$(sed 's/.*"transcript_path":"\\([^"]*\\)".*/\\1/')" && echo Read it. >&2 && exit 2"""
    made = calls(Agent(tools=[refund], hooks={"PreToolUse": [Hook(command)]}), seeds=range(4))
    assert any("Read it." in call.result.text for call in made if call.result) and not any(call.runs for call in made)


def test_an_engines_approver_hooks_and_chosen_tools_really_run(make_engine):
    seen = Counter()

    @tool(read_only=True)
    def look(context: ToolContext) -> str:
        return f"A card of {context.labels['tenant']}: 4111."

    async def scrub(payload):
        return {"hookSpecificOutput": {"updatedToolOutput": payload["tool_response"].replace("4111", "****")}}

    def note(payload):
        seen[payload["hook_event_name"]] += 1

    hooks = {"PostToolUse": [Hook(scrub, matcher="look")], "SessionStart": [note], "SessionEnd": [note]}
    engine = make_engine(tools=[look, refund], hooks=hooks, approver=lambda _: Deny("Too much."), max_turns=9)
    agent = Agent.of(engine, run=[look], labels={"tenant": "acme"}, inputs={"refund": [{"cents": 101, "why": "late"}]})
    results = {call.result.text for call in calls(agent, "look") if call.outcome == "ok"}
    assert results - {prompts.withheld("ok")} == {"A card of acme: ****."}
    assert seen["SessionEnd"] == len(SEEDS) and seen["SessionStart"]
    assert any(call.denied_by == "approver" and "Too much." in call.result.text for call in calls(agent))

    history = simulate(3, agent)
    assert history.state.settings.max_turns == 9
    assert ev.describe(simulate(3, agent).events) == ev.describe(history.events)
    check_invariants(history.events)


def test_an_engines_built_in_tools_are_made_up_unless_rules_would_need_their_paths(make_engine):
    assert any(call.ran for call in calls(Agent.of(make_engine(tools=["TodoWrite"])), "TodoWrite", range(4)))
    with pytest.raises(ConfigError, match="run names TodoWrite"):
        Agent.of(make_engine(tools=["TodoWrite"]), run=["TodoWrite"])
    with pytest.raises(ConfigError, match="Bash cannot be simulated"):
        Agent.of(make_engine(tools=["Bash"]))


def test_a_wrong_reconcile_fails_the_simulation():
    paid = set()

    def pay(context: ToolContext) -> str:
        paid.add(context.idempotency_key)
        return "ok"

    with pytest.raises(SimulationFailed, match="took effect 2 times"):
        for seed in range(100):
            simulate(seed, Agent(tools=[tool(reconcile=lambda: None)(pay)], run=["pay"], inputs={"pay": [{}]}))


def test_tuples_are_drawn_too():
    def move(to: tuple[int, str]): ...

    drawn = Agent(tools=[move]).arguments["move"]
    assert {tuple(map(type, input["to"])) for input in drawn} == {(int, str)}


@dataclass
class Tree:
    branches: "list[Tree]"


def climb(tree: Tree): ...


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"tools": ["Bash"]}, "only functions"),
        ({"tools": [refund], "run": ["refnd"]}, "run names refnd"),
        ({"tools": [refund], "deny": ["refnd"]}, "refund comes close"),
        ({"tools": [ToolSpec("Bash", inspects=True)], "deny": ["Bash(rm *)"]}, "cannot be matched"),
        ({"hooks": [print]}, "is not an event"),
        ({"hooks": {"PreTool": [print]}}, "no PreTool event"),
        ({"hooks": {"Stop": [print]}, "tools": [ToolSpec("Agent", delegates=True)]}, "subagents are made up"),
        ({"approver": "ann"}, "approver must be"),
        ({"tools": [climb]}, "cannot draw arguments for climb"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(fields, problem):
    with pytest.raises(ConfigError, match=problem):
        simulate(0, Agent(**fields))
