"""Whether a call may run."""

from functools import lru_cache

import msgspec

from turnlog.events.content import Content
from turnlog.events.permissions.types import Place, Policy, Reach, Verdict
from turnlog.events.settings import ToolSpec


def policy_of(content: Content) -> Policy:
    return _decode(content.data)


@lru_cache(maxsize=256)
def _decode(data: bytes) -> Policy:
    return msgspec.json.decode(data, type=Policy)


def judge(policy: Policy, tool: ToolSpec, reach: Reach, hook: str = "") -> Verdict:
    """`hook` is what the PreToolUse hooks decided: nothing, "allow" or "ask"."""
    if hides(policy, tool.name):
        return Verdict("deny", "rule", tool.name)
    if hook == "ask":
        return Verdict("ask", "hook")
    if any(rule.text == tool.name for rule in policy.allow):
        return Verdict("allow", "rule", tool.name)
    if hook == "allow":
        return Verdict("allow", "hook")
    if tool.needs_approval:
        return Verdict("ask", "needs_approval")
    if tool.source == "function":
        return Verdict("allow", "function")
    if tool.read_only:
        return Verdict("allow", "read_only")
    return Verdict("ask", "mode", policy.mode)


def hides(policy: Policy, tool: str) -> bool:
    """Whether every call of the tool is denied, so that it need not be offered."""
    return any(rule.text == tool for rule in policy.deny)


def may_read(policy: Policy, place: Place) -> bool:
    """Whether a search may show this file."""
    return not any(place.real == folder or place.real.startswith(f"{folder}/") for folder in policy.hidden)
