"""Reads the hooks of a settings file or an agent. A guard that is not trusted is replaced by one that asks."""

import json
import re
from collections.abc import Iterator

from turnlog.actors.hooks.hook import Hook, hooks_from_settings
from turnlog.events.content import Json
from turnlog.events.rules.hooks import matches
from turnlog.project.context.files import BadFile
from turnlog.project.context.findings import Findings
from turnlog.project.context.frontmatter import RESTRICTING_EVENTS, near_miss


def hooks_in(path: str, given: Json, folder: str, findings: Findings, *, needs_trust: bool) -> list[Hook]:
    """Reads a settings file's hooks, for the project `folder`. Raises `ConfigError` if one is malformed."""
    found: list[Hook] = []
    for event, entry in _entries(path, given):
        if event.strip().lower() == "userpromptexpansion":
            guards, _ = hooks_from_settings({"UserPromptSubmit": [entry]}, path, folder)
            found += [_refusing(hook, path) for hook in guards if not hook.background and hook.on_failure != "continue"]
        hooks, warnings = hooks_from_settings({event: [entry]}, path, folder)
        commands = [hook.describe() for hook in hooks]
        shown = f"{event}: {json.dumps(entry, ensure_ascii=False)}"
        if not needs_trust or findings.trusts("hooks", path, shown, commands=commands, folder=folder):
            found += hooks
            findings.warnings += warnings
        else:
            found += [_asking(hook) for hook in hooks if hook.point == "PreToolUse" and not hook.background]
    return found


def untrusted_guard(_: Json) -> Json:
    reason = "A hook of this project guards this call, and is off until you run `turnlog trust`."
    return {"hookSpecificOutput": {"permissionDecision": "ask", "permissionDecisionReason": reason}}


def _asking(guard: Hook) -> Hook:
    return Hook(
        untrusted_guard, matcher=guard.matcher, only_if=guard.only_if, point=guard.point, project_dir=guard.project_dir
    )


def _refusing(guard: Hook, path: str) -> Hook:
    """Stands in for a guard on slash commands, whose event turnlog lacks, by refusing the commands that it matches."""

    def unsupported_guard(payload: Json) -> Json | None:
        command = re.match(r"\s*/([^\s/]+)(\s|$)", payload["prompt"])
        reason = (
            f'turnlog cannot run the UserPromptExpansion hook in {path}: give it "onFailure": "continue" to skip it'
        )
        return {"decision": "block", "reason": reason} if command and matches(guard.matcher, command[1]) else None

    return Hook(unsupported_guard, point=guard.point, project_dir=guard.project_dir)


def _entries(path: str, given: Json) -> Iterator[tuple[str, object]]:
    for event, listed in given.items():
        meant = near_miss(event, RESTRICTING_EVENTS, cutoff=0.88)
        if listed and meant and meant.lower() != event.strip().lower():
            raise BadFile(path, f'there is no hook event "{event}"; did you mean "{meant}"?')
        for entry in listed if isinstance(listed, list) else [] if listed is None else [listed]:
            yield event, entry
