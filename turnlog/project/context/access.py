"""The permission rules, for the files that the engine reads and writes without a tool call."""

from msgspec.structs import replace

from turnlog.events.permissions import Policy, Reach, Verdict, judge, may_read
from turnlog.events.settings import ToolSpec
from turnlog.tools.paths import place

_READ = ToolSpec("Read", "builtin", read_only=True, inspects=True)
_EDIT = ToolSpec("Edit", "builtin", inspects=True)


def judge_reading(policy: Policy, path: str) -> Verdict:
    """As if the model had called Read."""
    return judge(policy, _READ, Reach(reads=(place(path, policy.cwd, policy.home),)))


def bars_reading(policy: Policy, path: str) -> bool:
    """Whether a deny or ask rule covers it, or it is in the store. Being outside the working folders is no bar."""
    return not may_read(policy, place(path, policy.cwd, policy.home))


def bars_editing(policy: Policy, path: str) -> bool:
    """By the rules alone, whatever the mode."""
    reach = Reach(edits=(place(path, policy.cwd, policy.home),))
    return judge(replace(policy, mode="bypassPermissions"), _EDIT, reach).behavior != "allow"


def reason(verdict: Verdict) -> str:
    return f"the rule {verdict.rule}" if verdict.basis == "rule" else f"{verdict.basis} {verdict.rule}".strip()
