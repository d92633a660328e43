"""Agent definitions from `.claude/agents`."""

import os
import re

from turnlog.config.options import AgentDefinition
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import check_rule
from turnlog.project.context.files import BadFile, markdown_under, read_text
from turnlog.project.context.findings import Findings
from turnlog.project.context.frontmatter import Document
from turnlog.project.context.templates import DESCRIPTION_CHARS_MAX, model_in, warn_of_ignored
from turnlog.project.settings import mode_named

_NAME = re.compile(r"\w[\w .:-]{0,99}")
_ONLY_DESCRIPTIVE = ("color", "version", "author", "tags", "category")
_LIMITS = ("tools", "disallowedTools", "permissionMode", "maxTurns")


def agents_in(folder: str, fence: str, findings: Findings) -> dict[str, AgentDefinition]:
    """Of one `.claude` folder. One whose limits cannot be understood is left out, never run without them."""
    found: dict[str, AgentDefinition] = {}
    for path in markdown_under(os.path.join(folder, "agents"), findings.warnings):
        try:
            if findings.admits(path, fence) and os.path.basename(path).lower() != "readme.md":
                document = Document(path, read_text(path) or "")
                name = document.text("name")
                if not (_NAME.fullmatch(name) and document.text("description")):
                    raise BadFile(path, "an agent needs a plain name and a description in its frontmatter")
                if name in found:
                    raise BadFile(path, f"another file has the name {name}")
                found[name] = _definition(document, findings)
        except BadFile as error:
            findings.warnings.append(f"{error}, so it is left out")
    return found


def _definition(document: Document, findings: Findings) -> AgentDefinition:
    path, turns, mode = document.path, document.text("maxTurns"), document.text("permissionMode")
    if turns and not re.fullmatch(r"[1-9][0-9]{0,8}", turns):
        raise BadFile(path, "maxTurns must be a positive whole number")
    # `allowed-tools` is the field of skills, but whoever writes it here means to limit the agent.
    listing = next((name for name in ("tools", "allowed-tools") if document.text(name)), None)
    tools, denied = document.words(listing) if listing else None, document.words("disallowedTools")
    try:
        findings.warnings += [f"{path}: {warning}" for rule in denied for warning in check_rule(rule, "deny")]
        permission_mode = mode_named(mode) if mode else None
    except ConfigError as error:
        raise BadFile(path, str(error).rstrip(".")) from None
    definition = AgentDefinition(
        description=document.text("description")[:DESCRIPTION_CHARS_MAX],
        prompt=document.body,
        tools=tools,
        disallowed_tools=denied,
        model=model_in(document) or "inherit",
        permission_mode=permission_mode,
        max_turns=int(turns) if turns else None,
        skills=document.words("skills"),
    )
    narrowed = [f"the parentheses in tools: {tool}" for tool in tools or () if "(" in tool]
    warn_of_ignored(path, document.untaken(_ONLY_DESCRIPTIVE, _LIMITS) + narrowed, findings)
    return definition
