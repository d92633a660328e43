"""Decides whether a call that nothing forbids may run unasked: as harmless, by the mode or by allow rules."""

from collections.abc import Iterable

from turnlog.events.permissions.grammar import BLANKS, INERT, WEB
from turnlog.events.permissions.paths import inside
from turnlog.events.permissions.restrictions import CHANGING, below, is_bare, subject_of
from turnlog.events.permissions.rules import Rules, ToolRules
from turnlog.events.permissions.types import Part, Place, Policy, Reach, Use, Verdict
from turnlog.events.settings import ToolSpec

_FUNCTION = Verdict("allow", "function")
_READ_ONLY = Verdict("allow", "read_only")
_OUTSIDE = Verdict("ask", "outside")


def changes_nothing(reach: Reach) -> bool:
    """Says whether a command line is known to do no more than read."""
    return (
        bool(reach.command)
        and not reach.opaque
        and all(part.effect in ("reads", "redirect") for part in reach.parts)
        and not any(use.how in CHANGING for part in reach.parts for use in part.uses)
    )


def is_inert(tool: ToolSpec) -> bool:
    return tool.source == "builtin" and tool.name in INERT


def rule_for_line(allow: ToolRules, reach: Reach) -> str:
    """Returns the allow rule that spells out this very command line."""
    line = reach.command.strip(BLANKS)
    exact = (rule for rule in allow.subjects if rule.subjects[0].exact and rule.subjects[0].matches(line))
    return next((rule.text for rule in exact), "")


def grant(policy: Policy, rules: Rules, tool: ToolSpec, reach: Reach) -> Verdict:
    if rules.allow.whole:
        return Verdict("allow", "rule", rules.allow.whole)
    if tool.source == "function":
        return _FUNCTION
    if reach.opaque:
        return Verdict("ask", "opaque", reach.opaque)
    if reach.command:
        return _together(grant_part(policy, rules, part) for part in reach.parts)
    if subject := subject_of(tool.name, reach):
        for rule in rules.allow.subjects:
            if any(pattern.matches(subject) for pattern in rule.subjects):
                return Verdict("allow", "rule", rule.text)
    if is_inert(tool):
        return Verdict("allow", "inert")
    if tool.source == "builtin" and tool.name not in WEB and (tool.read_only or reach.edits):
        return _together(grant_use(policy, rules, use) for use in file_uses(reach))
    return Verdict("ask", "mode", policy.mode)


def file_uses(reach: Reach) -> list[Use]:
    reads = (Use("read", place) for place in reach.reads if place not in reach.edits)
    return [*reads, *(Use("edit", place) for place in reach.edits)]


def grant_part(policy: Policy, rules: Rules, part: Part) -> Verdict:
    if part.effect == "inner":
        return _READ_ONLY
    verdict = Verdict("ask", "mode", policy.mode)
    if part.effect in ("reads", "redirect") or (part.effect == "files" and policy.mode == "acceptEdits"):
        verdict = _together(grant_use(policy, rules, use) for use in part.uses)
    if verdict.behavior == "allow" and (lost := [p for p in part.replaces if not _named_for_edits(rules.allow, p)]):
        verdict = Verdict("ask", "unread", lost[0].path)
    if verdict.behavior == "allow" or part.effect == "redirect":
        return verdict
    rule = _rule_for_part(rules.allow, part)
    return Verdict("allow", "rule", rule) if rule else verdict


def grant_use(policy: Policy, rules: Rules, use: Use) -> Verdict:
    place, changes = use.place, use.how in CHANGING
    if place is None:
        return Verdict("ask", "unclear")
    if use.how == "history":
        for restricting in (rules.deny, rules.ask):
            if rule := next(below(restricting.reads, place), ""):
                return Verdict("ask", "unclear", rule)
    at_home = any(inside(place.real, folder) for folder in policy.folders)
    if at_home and not changes:
        return _READ_ONLY
    if at_home and policy.mode == "acceptEdits":
        return Verdict("allow", "mode", policy.mode)
    allowed = rules.allow.edits if changes else rules.allow.reads
    if allowed.covers(place.path) and allowed.covers(place.real):
        return Verdict("allow", "rule", next(allowed.covering(place.real)))
    return Verdict("ask", "mode", policy.mode) if at_home else _OUTSIDE


def _named_for_edits(allow: ToolRules, place: Place) -> bool:
    """Says whether an allow rule gives a path that covers the file. A bare `Edit` says no more than acceptEdits."""
    return not all(map(is_bare, allow.edits.covering(place.real)))


def _rule_for_part(allow: ToolRules, part: Part) -> str:
    for rule in allow.subjects:
        for pattern in rule.subjects if part.effect != "exact" or rule.subjects[0].exact else ():
            if pattern.matches(part.text) or (part.plain and pattern.matches(part.plain)):
                return rule.text
            # `timeout 5 make *` may name the wrapper, but `timeout *` says nothing about what it wraps.
            spelled_out = part.lead and pattern.pieces[0].startswith(part.lead + part.text.partition(" ")[0])
            if spelled_out and pattern.matches(part.lead + part.text):
                return rule.text
    return ""


def _together(verdicts: Iterable[Verdict]) -> Verdict:
    """Returns the first verdict that asks, or else one that names every rule that was needed."""
    result, rules = _READ_ONLY, dict[str, None]()
    for verdict in verdicts:
        if verdict.behavior != "allow":
            return verdict
        if verdict.basis == "rule":
            rules[verdict.rule] = None
        elif verdict.basis == "mode":
            result = verdict
    return Verdict("allow", "rule", ", ".join(rules)) if rules else result
