"""Decides whether a call may run. The order of the tests in `_weigh` is the order of precedence."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from turnlog.events.content import Content
from turnlog.events.permissions.grants import changes_nothing, grant, is_inert, rule_for_line
from turnlog.events.permissions.only import exceeded
from turnlog.events.permissions.protected import protected_name
from turnlog.events.permissions.restrictions import below, certain, covering, possible, uses_of
from turnlog.events.permissions.rules import Rules, rules_for
from turnlog.events.permissions.types import Policy, Reach, Use, Verdict
from turnlog.events.settings import ToolSpec

_NO_REACH = Reach()
_decode_reach = msgspec.json.Decoder(Reach).decode


def reach_of(content: Content | None) -> Reach:
    return _decode_reach(content.data) if content else _NO_REACH


def policy_of(content: Content) -> Policy:
    return _decode(content.data)


@lru_cache(maxsize=256)
def _decode(data: bytes) -> Policy:
    return msgspec.json.decode(data, type=Policy)


def judge(policy: Policy, tool: ToolSpec, reach: Reach, hook: str = "") -> Verdict:
    """Returns the verdict on a call. `hook` is what the PreToolUse hooks decided: nothing, "allow" or "ask"."""
    verdict = _weigh(policy, tool, reach, hook)
    if verdict.behavior == "ask" and policy.mode == "dontAsk":
        return Verdict("deny", "mode", policy.mode)
    return verdict


def _weigh(policy: Policy, tool: ToolSpec, reach: Reach, hook: str) -> Verdict:
    name, mode = tool.name, policy.mode
    rules = rules_for(policy, name)
    uses = uses_of(reach) if reach.reads or reach.edits or reach.parts else ()

    if uses and (cause := _touches_store(rules, uses)):
        return Verdict("deny", "store", cause)
    if rule := certain(rules.deny, name, reach, uses):
        return Verdict("deny", "rule", rule)
    if policy.only and (patterns := exceeded(policy, tool, reach)):
        return Verdict("deny", "agent_tools", f"this agent may use only {patterns}")
    if mode == "plan" and not (tool.read_only or is_inert(tool) or changes_nothing(reach)):
        return Verdict("deny", "mode", mode)

    if hook == "ask":
        return Verdict("ask", "hook")
    if rule := certain(rules.ask, name, reach, uses):
        return Verdict("ask", "rule", rule)
    # Whoever wrote out the whole line has seen what we cannot see through.
    spelled_out = reach.command and rule_for_line(rules.allow, reach)
    if not spelled_out and (rule := possible(rules.deny, name, reach, uses) or possible(rules.ask, name, reach, uses)):
        return Verdict("ask", "unclear", rule)
    if uses and mode != "bypassPermissions" and (protected := protected_name(policy, uses)):
        return Verdict("ask", "protected", protected)

    if hook == "allow":
        return Verdict("allow", "hook")
    if tool.needs_approval:
        return Verdict("allow", "rule", rule) if (rule := rules.allow.by_name) else Verdict("ask", "needs_approval")
    if mode == "bypassPermissions":
        return Verdict("allow", "mode", mode)
    return Verdict("allow", "rule", spelled_out) if spelled_out else grant(policy, rules, tool, reach)


def _touches_store(rules: Rules, uses: Sequence[Use]) -> str:
    for use in uses:
        if use.place and any(covering(rules.store, use.place)):
            return f"{use.place.path} is part of turnlog's own store"
        if use.place and use.how in ("scan", "sweep") and any(below(rules.store, use.place)):
            return f"{use.place.path} holds turnlog's own store, so name only the folders in it that you need"
    return ""
