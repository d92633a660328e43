"""Suggests the rules to save when the answer to a call is "always allow"."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from turnlog.events.permissions.grammar import BLANKS, escape
from turnlog.events.permissions.grants import file_uses, grant_part, grant_use
from turnlog.events.permissions.judge import judge
from turnlog.events.permissions.restrictions import subject_of
from turnlog.events.permissions.rules import rules_for
from turnlog.events.permissions.types import Policy, Reach, Rule
from turnlog.events.settings import ToolSpec


def suggest_rules(policy: Policy, tool: ToolSpec, reach: Reach) -> tuple[str, ...]:
    """Returns the narrowest allow rules that let this call run: none if it already may, or if no rule helps."""
    if judge(policy, tool, reach).behavior != "allow":
        for texts in _candidates(policy, tool, reach):
            saved = tuple(dict.fromkeys(texts))
            if judge(replace(policy, allow=(*policy.allow, *map(Rule, saved))), tool, reach).behavior == "allow":
                return saved
    return ()


def _candidates(policy: Policy, tool: ToolSpec, reach: Reach) -> Iterator[list[str]]:
    rules = rules_for(policy, tool.name)
    if tool.source != "builtin" or not tool.inspects:
        yield [tool.name]
    elif reach.command:
        parts = [part for part in reach.parts if grant_part(policy, rules, part).behavior != "allow"]
        if not reach.opaque and not any(part.dependent or part.effect == "redirect" for part in parts):
            yield [f"{tool.name}({escape(part.text)})" for part in parts]
        yield [f"{tool.name}({escape(reach.command.strip(BLANKS))})"]
    elif reach.subject:
        yield [f"{tool.name}({'domain:' * (tool.name == 'WebFetch')}{escape(subject_of(tool.name, reach))})"]
    else:
        yield [
            f"{'Edit' if use.how == 'edit' else 'Read'}(/{_path_pattern(path)})"
            for use in file_uses(reach)
            if use.place and grant_use(policy, rules, use).behavior != "allow"
            for path in (use.place.path, use.place.real)
        ]


def _path_pattern(path: str) -> str:
    return re.sub(r"\s\Z", r"\\\g<0>", escape(path, special="*?[]"))
