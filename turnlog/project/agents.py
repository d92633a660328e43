"""Reads agent definitions from `.claude/agents`."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from turnlog.actors.hooks.hook import Hook
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import check_rule
from turnlog.project.context.files import BadFile, markdown_under, read_text
from turnlog.project.context.findings import Findings
from turnlog.project.context.frontmatter import Document
from turnlog.project.context.templates import DESCRIPTION_CHARS_MAX, model_in, warn_of_ignored
from turnlog.project.settings import mode_named

_NAME = re.compile(r"\w[\w .:-]{0,99}")
_ONLY_DESCRIPTIVE = ("color", "version", "author", "tags", "category")
_LIMITS = ("tools", "disallowedTools", "permissionMode", "maxTurns", "hooks")
_UNENFORCED = ("isolation", "readonly", "sandbox", "permission", "permissions", "deny")

HookReader = Callable[[str, Json], list[Hook]]  # from a file's path and its `hooks:`


@dataclass(frozen=True)
class AgentFile:
    definition: Json  # as in the `agents` option
    hooks: list[Hook]


def agents_in(folder: str, fence: str, read_hooks: HookReader, findings: Findings) -> dict[str, AgentFile]:
    """Reads one `.claude` folder. An agent whose limits cannot be enforced is left out, never run without them."""
    found: dict[str, AgentFile] = {}
    for path in markdown_under(os.path.join(folder, "agents"), findings.warnings):
        try:
            if findings.admits(path, fence) and os.path.basename(path).lower() != "readme.md":
                document = Document(path, read_text(path) or "")
                name = document.text("name")
                if not (_NAME.fullmatch(name) and document.text("description")):
                    raise BadFile(path, "an agent needs a plain name and a description in its frontmatter")
                if name in found:
                    raise BadFile(path, f"another file has the name {name}")
                hooks = document.mapping("hooks")
                found[name] = AgentFile(_definition(document, findings), read_hooks(path, hooks))
        except ConfigError as error:
            findings.warnings.append(f"{error}, so it is left out")
    return found


def _definition(document: Document, findings: Findings) -> Json:
    path, turns, mode = document.path, document.text("maxTurns"), document.text("permissionMode")
    if turns and not re.fullmatch(r"[1-9][0-9]{0,8}", turns):
        raise BadFile(path, "maxTurns must be a positive whole number")
    # `allowed-tools` is the field of skills, but whoever writes it here means to limit the agent.
    listing = next((name for name in ("tools", "allowed-tools") if document.text(name)), None)
    tools, denied = document.words(listing) if listing else None, document.words("disallowedTools")
    try:
        findings.warnings += [f"{path}: {warning}" for rule in denied for warning in check_rule(rule, "deny")]
        for rule in (tool for tool in tools or () if "(" in tool):
            check_rule(rule, "allow")
        permission_mode = mode_named(mode) if mode else None
    except ConfigError as error:
        raise BadFile(path, str(error).rstrip(".")) from None
    definition = {
        "description": document.text("description")[:DESCRIPTION_CHARS_MAX],
        "prompt": document.body,
        "tools": tools,
        "disallowedTools": denied,
        "model": model_in(document) or "inherit",
        "permissionMode": permission_mode,
        "maxTurns": int(turns) if turns else None,
        "skills": document.words("skills"),
    }
    document.refuse(_UNENFORCED)
    warn_of_ignored(path, document.untaken(_ONLY_DESCRIPTIVE, _LIMITS), findings)
    return definition
