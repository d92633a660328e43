"""Permission updates as the protocol words them: those that we suggest, and those that a client sends back."""

import os
from collections.abc import Sequence
from typing import Literal

import msgspec

from turnlog.cli.launch import own_options
from turnlog.events.content import Json
from turnlog.events.errors import Refused
from turnlog.events.permissions import Behavior, check_rule, parse_mode, policy_of, reach_of, suggest_rules
from turnlog.events.state import State
from turnlog.events.types import ApprovalRequested

_FILES: dict[str, Literal["local", "project", "user"]] = {
    "localSettings": "local",
    "projectSettings": "project",
    "userSettings": "user",
}


class RuleValue(msgspec.Struct, rename="camel"):
    tool_name: str
    rule_content: str | None = None

    @property
    def text(self) -> str:
        return f"{self.tool_name}({self.rule_content})" if self.rule_content else self.tool_name


class Update(msgspec.Struct):
    type: Literal["addRules", "replaceRules", "removeRules", "setMode", "addDirectories", "removeDirectories"]
    rules: list[RuleValue] = []
    behavior: Behavior | None = None
    mode: str = ""
    directories: list[str] = []
    destination: Literal["session", "localSettings", "projectSettings", "userSettings"] = "session"


def allowing(state: State, request: ApprovalRequested) -> tuple[str, ...]:
    """The narrowest rules that would let this call run unasked; none if no rule could."""
    spec = state.config.tool(request.tool)
    if spec is None or request.kind != "permission" or request.basis == "hook":
        return ()
    reach = reach_of(request.reach)
    return suggest_rules(policy_of(state.config.policy), spec, reach)


def suggestions(state: State, id: str) -> list[Json]:
    approval = state.approval(id)
    parted = [rule.partition("(") for rule in (allowing(state, approval.request) if approval else ())]
    rules = [{"toolName": tool} | ({"ruleContent": rest[:-1]} if rest else {}) for tool, _, rest in parted]
    return [{"type": "addRules", "rules": rules, "behavior": "allow", "destination": "session"}] if rules else []


def apply(state: State, updates: Sequence[Update]) -> Json:
    """Save the rules that are meant for a settings file, and return the session's changed options. Blocks."""
    own, cwd = own_options(state), policy_of(state.config.policy).cwd
    changes: Json = {}
    for update in updates:
        if update.destination != "session" and update.type != "addRules":
            raise Refused(f"turnlog supports {update.type} only with the destination session")
        if update.type == "setMode":
            changes["permission_mode"] = parse_mode(update.mode)
            continue
        name, items = _items(update, cwd)
        before = [] if update.type == "replaceRules" else (own | changes).get(name, [])
        others = [item for item in before if item not in items]
        changes[name] = others if update.type.startswith("remove") else others + items
    _save(cwd, [update for update in updates if update.destination != "session"])
    return changes


def _items(update: Update, cwd: str) -> tuple[str, list[str]]:
    """The option that the update changes, and what it adds or removes."""
    if update.type.endswith("Directories"):
        return "add_dirs", [os.path.normpath(os.path.join(cwd, os.path.expanduser(one))) for one in update.directories]
    if update.behavior is None:
        raise Refused(f"{update.type} needs a behavior")
    for rule in update.rules:
        check_rule(rule.text, update.behavior)
    return update.behavior, [rule.text for rule in update.rules]


def _save(cwd: str, updates: Sequence[Update]) -> None:
    """The session gets these rules too, since it may not read that file."""
    from turnlog.project import save_rule

    for update in updates:
        for rule in update.rules:
            save_rule(cwd, rule.text, update.behavior or "ask", _FILES[update.destination])
