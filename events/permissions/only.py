"""Holds a subagent to the patterns in its `tools`, such as `Bash(git *)`."""

from functools import lru_cache

from msgspec.structs import replace

from turnlog.events.permissions.grammar import EDITORS, READERS, parse
from turnlog.events.permissions.grants import grant, rule_for_line
from turnlog.events.permissions.restrictions import CHANGING
from turnlog.events.permissions.rules import rules_for
from turnlog.events.permissions.types import Part, Policy, Reach, Rule
from turnlog.events.settings import ToolSpec


def exceeded(policy: Policy, tool: ToolSpec, reach: Reach) -> str:
    """Returns the patterns that the call falls outside, or nothing. They are read as allow rules are."""
    for patterns in policy.only:
        if parse(patterns[0]).tool == tool.name and not _covered(_allowing(policy, patterns), tool, reach):
            return ", ".join(patterns)
    return ""


@lru_cache(maxsize=256)
def _allowing(policy: Policy, patterns: tuple[str, ...]) -> Policy:
    """Makes a policy in which nothing but these patterns lets a call run."""
    tool = parse(patterns[0]).tool
    family = "Read" if tool in READERS else "Edit" if tool in EDITORS else tool
    allow = tuple(Rule(f"{family}({parse(pattern).pattern})") for pattern in patterns)
    return Policy(allow=allow, cwd=policy.cwd, home=policy.home, links=policy.links)


def _covered(policy: Policy, tool: ToolSpec, reach: Reach) -> bool:
    rules = rules_for(policy, tool.name)
    if reach.command and rule_for_line(rules.allow, reach):
        return True
    # A harmless command such as `ls` must match a pattern too, and no pattern covers a redirection that writes.
    parts = tuple(part if part.effect in ("exact", "inner") else _as_program(part) for part in reach.parts)
    return grant(policy, rules, tool, replace(reach, parts=parts)).basis == "rule"


def _as_program(part: Part) -> Part:
    if part.effect != "redirect":
        return replace(part, effect="runs")
    return part if any(use.how in CHANGING for use in part.uses) else replace(part, effect="inner")
