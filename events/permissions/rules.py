"""Compiles a policy's rules once, and groups them by what they apply to."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from turnlog.events.permissions.grammar import EDITORS, READERS, parse, unparsable
from turnlog.events.permissions.paths import PathPattern, PathRules, patterns_of
from turnlog.events.permissions.texts import Wildcard, host_of, joins_commands, readings, spaced
from turnlog.events.permissions.types import Behavior, Policy, Rule

_EVERYWHERE = (PathPattern("/"),)


class Compiled(NamedTuple):
    text: str
    tool: str
    whole: bool = False  # it is about every call of the tool
    subjects: tuple[Wildcard, ...] = ()
    line: Wildcard | None = None  # for a pattern with an operator in it, which no single command would match
    reads: tuple[PathPattern, ...] = ()
    edits: tuple[PathPattern, ...] = ()

    def names(self, tool: str, restricts: bool) -> bool:
        if (self.tool == "Read" and tool in READERS) or (self.tool == "Edit" and tool in EDITORS):
            return True
        named, tool = (self.tool.lower(), tool.lower()) if restricts else (self.tool, tool)
        if named.startswith("mcp__") and "__" not in named.removeprefix("mcp__") and "*" not in named:
            named += "__*"
        return Wildcard(tuple(named.split("*"))).matches(tool)


def compile_rule(rule: Rule, behavior: Behavior, policy: Policy) -> Compiled | None:
    """Compiles one rule, or returns None for an allow rule that is ignored. Raises ConfigError."""
    restricts = behavior != "allow"
    parsed = parse(rule.text)
    tool, pattern = parsed.intended_tool if restricts else parsed.tool, parsed.pattern
    if not restricts and "*" in tool and not re.match(r"mcp__[^*]+__", tool):
        return None
    if pattern is None or (pattern == "*" and (restricts or tool not in (*READERS, *EDITORS))):
        reads, edits = (_EVERYWHERE if tool == family else () for family in ("Read", "Edit"))
        return Compiled(rule.text, tool, whole=True, reads=reads, edits=edits)
    if tool in (*READERS, *EDITORS):
        if not restricts and tool not in ("Read", "Edit"):
            return None
        try:
            paths = tuple(patterns_of(pattern, rule.root, policy, restricts))
        except ValueError as error:
            raise unparsable(rule.text, str(error)) from None
        edits_too = tool in EDITORS or behavior == "deny"
        return Compiled(rule.text, tool, reads=paths if tool in READERS else (), edits=paths if edits_too else ())
    if tool == "WebFetch":
        kind, _, domain = pattern.partition(":")
        if kind != "domain" or re.search("[/@]|:[0-9]+$", domain) or not (host := host_of(domain)):
            raise unparsable(rule.text, "write a host alone, as in WebFetch(domain:example.com)")
        return Compiled(rule.text, tool, subjects=(Wildcard.of(host),))
    if tool == "Bash":
        line = Wildcard.of(f"*{spaced(pattern.removesuffix(':*'))}*") if restricts and joins_commands(pattern) else None
        return Compiled(rule.text, tool, subjects=readings(pattern, restricts), line=line)
    name = pattern.removeprefix("/") if tool == "Skill" else pattern
    return Compiled(rule.text, tool, subjects=readings(name.lower() if restricts else name, restricts))


class RuleList:
    """The allow, the ask or the deny rules of a policy."""

    def __init__(self, policy: Policy, behavior: Behavior) -> None:
        self.restricts = behavior != "allow"
        self.rules = [rule for rule in _compiled(policy, behavior) if rule]
        self.reads = PathRules(((rule.text, path) for rule in self.rules for path in rule.reads), self.restricts)
        self.edits = PathRules(((rule.text, path) for rule in self.rules for path in rule.edits), self.restricts)


class ToolRules(NamedTuple):
    """What one list says about one tool."""

    whole: str  # the first rule that covers every call
    by_name: str  # the same, but only if it spells out the tool's name
    subjects: tuple[Compiled, ...]
    reads: PathRules
    edits: PathRules


class Rules(NamedTuple):
    deny: ToolRules
    ask: ToolRules
    allow: ToolRules
    store: PathRules


@lru_cache(maxsize=4096)
def rules_for(policy: Policy, tool: str) -> Rules:
    deny, ask, allow = (_for_tool(rules, tool) for rules in lists_of(policy))
    return Rules(deny, ask, allow, PathRules(store_patterns(policy), restricts=True))


@lru_cache(maxsize=256)
def lists_of(policy: Policy) -> tuple[RuleList, RuleList, RuleList]:
    return RuleList(policy, "deny"), RuleList(policy, "ask"), RuleList(policy, "allow")


def store_patterns(policy: Policy) -> list[tuple[str, PathPattern]]:
    folders = (*policy.hidden, *(link.real for link in policy.links if link.path in policy.hidden))
    return [(folder, PathPattern(folder)) for folder in folders]


def named_paths(policy: Policy) -> list[str]:
    """Lists the paths that `Policy.links` should cover, where they lead through a symlink."""
    rules = (*_compiled(policy, "deny"), *_compiled(policy, "ask"))
    named = (path.pinned().base for rule in rules if rule for path in (*rule.reads, *rule.edits))
    roots = (rule.root for rule in (*policy.allow, *policy.ask, *policy.deny) if rule.root)
    return list(dict.fromkeys((policy.cwd, policy.home, *policy.hidden, *roots, *named)))


def _for_tool(rules: RuleList, tool: str) -> ToolRules:
    own = [rule for rule in rules.rules if rule.names(tool, rules.restricts)]
    whole = next((rule.text for rule in own if rule.whole), "")
    by_name = next((rule.text for rule in own if rule.whole and rule.tool == tool), "")
    return ToolRules(whole, by_name, tuple(rule for rule in own if rule.subjects), rules.reads, rules.edits)


def _compiled(policy: Policy, behavior: Behavior) -> Iterator[Compiled | None]:
    """Compiles the rules. A broken allow rule is skipped, and a broken deny or ask rule makes its tool ask."""
    for rule in getattr(policy, behavior):
        try:
            yield compile_rule(rule, behavior, policy)
        except ValueError:
            if behavior == "ask":
                yield _stand_in(rule, policy)
    if behavior == "ask":
        for rule in policy.deny:
            try:
                compile_rule(rule, "deny", policy)
            except ValueError:
                yield _stand_in(rule, policy)


def _stand_in(rule: Rule, policy: Policy) -> Compiled | None:
    name = re.match(r"\W*([A-Za-z0-9_-]{1,200})", rule.text)
    whole = compile_rule(Rule(name[1] if name else "*"), "ask", policy)
    return whole._replace(text=rule.text) if whole else None
