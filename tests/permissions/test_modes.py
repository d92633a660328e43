"""Precedence, modes and rules on whole tools."""

import pytest

from turnlog.events.content import Content
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Policy, Reach, Rule, Verdict, hides, judge, may_read, policy_of
from turnlog.events.settings import ToolSpec

MODES = ("default", "acceptEdits", "plan", "dontAsk", "bypassPermissions")
CHARGE = ToolSpec("charge")
REFUND = ToolSpec("refund", needs_approval=True)
MCP_READER = ToolSpec("mcp__db__get", "mcp", read_only=True)
FETCH = ToolSpec("WebFetch", "builtin", read_only=True, inspects=True)


def decide(tool, subject="", hook="", mode="default", **rules):
    policy = Policy(mode=mode, **{kind: tuple(map(Rule, texts)) for kind, texts in rules.items()})
    return judge(policy, tool, Reach(subject=subject), hook)


@pytest.mark.parametrize(
    ("tool", "answers"),
    [
        (ToolSpec("look", read_only=True), "allow allow allow allow allow"),
        (CHARGE, "allow allow deny allow allow"),
        (REFUND, "ask ask deny deny ask"),
        (MCP_READER, "ask ask ask deny allow"),
        (ToolSpec("mcp__db__put", "mcp"), "ask ask deny deny allow"),
        (ToolSpec("Agent", "builtin", delegates=True), "allow allow allow allow allow"),
        (ToolSpec("TaskStop", "builtin"), "allow allow allow allow allow"),
        (FETCH, "ask ask ask deny allow"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_kind_of_tool_in_each_mode(tool, answers):
    assert [decide(tool, mode=mode).behavior for mode in MODES] == answers.split()


def test_edits_in_each_mode(world):
    assert [world.edit("a", mode=mode).behavior for mode in MODES] == ["ask", "allow", "deny", "deny", "allow"]
    assert [world.edit("../a", mode=mode).behavior for mode in MODES] == ["ask", "ask", "deny", "deny", "allow"]


@pytest.mark.parametrize("mode", ["default", "bypassPermissions"])
def test_deny_beats_ask_beats_allow_whatever_a_hook_says(mode):
    rules = {"hook": "allow", "mode": mode, "allow": ["charge"]}
    assert decide(CHARGE, **rules, ask=["charge"], deny=["ch*"]) == Verdict("deny", "rule", "ch*")
    assert decide(CHARGE, **rules, ask=["charge"]) == Verdict("ask", "rule", "charge")
    assert decide(CHARGE, **rules | {"hook": "ask"}) == Verdict("ask", "hook")
    assert decide(MCP_READER, hook="allow", mode=mode) == Verdict("allow", "hook")


def test_nothing_lets_a_change_through_in_plan_mode():
    for more in ({"hook": "allow"}, {"hook": "ask"}, {"allow": ["charge"]}, {"ask": ["charge"]}):
        assert decide(CHARGE, mode="plan", **more) == Verdict("deny", "mode", "plan")


def test_only_a_rule_that_names_a_tool_lifts_its_need_for_approval():
    assert decide(REFUND, allow=["refund"]) == Verdict("allow", "rule", "refund")
    assert decide(REFUND, allow=["*", "ref*", "Refund"]) == Verdict("ask", "needs_approval")


def test_manual_is_default_and_so_is_auto():
    assert Policy(mode="auto") == Policy()
    assert policy_of(Content.of(Policy(mode="manual"))) == Policy()
    with pytest.raises(ConfigError, match="'automatic' is unknown"):
        Policy(mode="automatic")


@pytest.mark.parametrize(
    ("rule", "allows", "denies"),
    [
        *((rule, True, True) for rule in ("mcp__db", "mcp__db__*", "mcp__db__get", "mcp__db__g*")),
        *((rule, False, True) for rule in ("*", "mcp__*", "mcp__d*", "mcp__DB")),
        *((rule, False, False) for rule in ("mcp__d", "mcp__db__ge", "mcp__db2")),
    ],
)
def test_mcp_rules(rule, allows, denies):
    assert (decide(MCP_READER, allow=[rule]).behavior == "allow") == allows
    assert hides(Policy(deny=(Rule(rule),)), MCP_READER.name) == denies


@pytest.mark.parametrize(
    ("rule", "hidden"),
    [
        *(("Bash", "Bash"), ("Bash(*)", "Bash"), ("bash", "Bash"), ("Bash(rm *)", ""), ("Read(.env)", "")),
        *(("Edit", "Edit Write"), ("Write", "Write"), ("Read", "Read Grep"), ("Task", "Agent")),
    ],
)
def test_a_denial_of_every_call_hides_the_tool(rule, hidden):
    policy = Policy(deny=(Rule(rule),))
    assert [
        tool for tool in ("Bash", "Edit", "Write", "Read", "Grep", "Agent") if hides(policy, tool)
    ] == hidden.split()


def test_a_denial_of_a_file_tool_holds_for_the_shell_too(world):
    assert world.otherwise("deny", ["cat README.md", "echo a > f"], deny=["Read", "Edit"]) == {}
    assert world.otherwise("allow", ["ls", "git status"], deny=["Read", "Edit"]) == {}


def test_agents_and_skills_are_matched_by_name():
    agent, skill = ToolSpec("Agent", "builtin"), ToolSpec("Skill", "builtin")
    assert decide(agent, "Explore", deny=["Agent(explore)"]).behavior == "deny"
    assert decide(agent, "Explorer", deny=["Agent(Explore)"]).behavior == "allow"
    assert decide(skill, "deploy", ask=["Skill(deploy *)"]) == Verdict("ask", "rule", "Skill(deploy *)")
    assert decide(skill, "deploy", deny=["Agent(deploy)"]).behavior == "allow"


@pytest.mark.parametrize(
    ("url", "allowed", "denied"),
    [
        ("https://a.x.com/p", "allow", "deny"),
        ("HTTP://A.b.X.com.:8080", "allow", "deny"),
        ("https://x.com", "ask", "allow"),
        ("https://a.x.com@y.com/a.x.com", "ask", "allow"),
        ("https://y.com\\@a.x.com", "ask", "ask"),
    ],
)
def test_domain_rules(url, allowed, denied):
    rules = ["WebFetch(domain:*.x.com)"]
    assert decide(FETCH, url, allow=rules).behavior == allowed
    assert decide(FETCH, url, mode="bypassPermissions", deny=rules).behavior == denied


def test_a_broken_rule_disables_no_other_and_never_widens(world):
    lenient = {"mode": "bypassPermissions"}
    assert world.bash("rm x", allow=["Bash(("], deny=["Bash(", "Bash(rm *)"], **lenient).behavior == "deny"
    assert world.bash("ls", deny=["Bash(rm *"], **lenient) == Verdict("ask", "rule", "Bash(rm *")
    assert world.bash("make", allow=["Bash(make"]).behavior == "ask"
    assert world.read("README.md", deny=["Read([a)"]).behavior == "ask"
    assert not may_read(world.policy(deny=["Read([a)"]), world.place("README.md"))
    assert decide(CHARGE, deny=["charge(amount:5)"]) == Verdict("ask", "unclear", "charge(amount:5)")
