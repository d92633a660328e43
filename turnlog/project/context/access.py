"""The permission rules, for the files that the engine reads and writes without a tool call."""

from collections.abc import Sequence

from msgspec.structs import replace

from turnlog.actors.hooks.hook import Hook
from turnlog.events.permissions import Policy, Reach, Rule, Verdict, judge, may_read
from turnlog.events.rules.hooks import matches
from turnlog.events.settings import ToolSpec
from turnlog.tools.paths import place

_READ = ToolSpec("Read", "builtin", read_only=True, inspects=True)
_EDIT = ToolSpec("Edit", "builtin", inspects=True)


def judge_reading(policy: Policy, hooks: Sequence[Hook], path: str) -> Verdict:
    """Judges it as if the model had called Read."""
    return judge_unhooked(policy, hooks, _READ, Reach(reads=(place(path, policy.cwd, policy.home),)))


def judge_unhooked(policy: Policy, hooks: Sequence[Hook], tool: ToolSpec, reach: Reach) -> Verdict:
    """Judges work that no hook will see. If one could block that call or rewrite its output, the verdict is to ask."""
    bare = Policy(mode="bypassPermissions", cwd=policy.cwd, home=policy.home)

    def watches(hook: Hook) -> bool:
        if hook.point not in ("PreToolUse", "PostToolUse") or hook.background or not matches(hook.matcher, tool.name):
            return False
        condition = replace(bare, deny=(Rule(hook.only_if or tool.name, hook.project_dir),))
        return judge(condition, tool, reach).behavior != "allow"

    verdict = judge(policy, tool, reach)
    return Verdict("ask", "hook") if verdict.behavior == "allow" and any(map(watches, hooks)) else verdict


def bars_reading(policy: Policy, path: str) -> bool:
    """Whether a deny or ask rule covers it, or it is in the store. Being outside the working folders is no bar."""
    return not may_read(policy, place(path, policy.cwd, policy.home))


def bars_editing(policy: Policy, path: str) -> bool:
    """Says whether the rules keep the path from being edited, whatever the mode."""
    reach = Reach(edits=(place(path, policy.cwd, policy.home),))
    return judge(replace(policy, mode="bypassPermissions"), _EDIT, reach).behavior != "allow"


def reason(verdict: Verdict) -> str:
    return f"the rule {verdict.rule}" if verdict.basis == "rule" else f"{verdict.basis} {verdict.rule}".strip()
