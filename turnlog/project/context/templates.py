"""Slash commands and skills: prompt templates in Markdown files."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from turnlog.events.errors import ConfigError
from turnlog.events.models import MODEL_NAME
from turnlog.events.permissions import check_rule
from turnlog.project.context.files import BadFile, entries, first_spelling, markdown_under, read_text
from turnlog.project.context.findings import Findings
from turnlog.project.context.frontmatter import RESTRICTING_EVENTS, Document, near_miss

SKILLS_MAX = 1000
DESCRIPTION_CHARS_MAX = 1500
INLINE_COMMAND = re.compile(r"(?<![\w`!])!`([^`\n]+)`|^```![ \t]*\n((?:(?!```).*\n)++)```", re.MULTILINE)
_ONLY_DESCRIPTIVE = ("license", "compatibility", "metadata", "version", "author", "tags", "category")
_LIMITS = ("disable-model-invocation", "disallowed-tools", "hooks")


@dataclass(frozen=True, kw_only=True)
class Template:
    name: str
    path: str
    body: str
    description: str
    is_skill: bool
    alias: str = ""
    hint: str = ""
    argument_names: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()  # allow rules, for as long as it is in use
    denied: tuple[str, ...] = ()  # deny rules, for the turn
    model: str = ""
    for_model: bool = True
    for_user: bool = True
    forks: bool = False
    agent: str = ""
    commands_barred: str = ""  # why its !`commands` may not run

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    @property
    def commands(self) -> list[str]:
        return [command_in(found) for found in INLINE_COMMAND.finditer(self.body)] if "!" in self.body else []


def command_in(found: re.Match[str]) -> str:
    return (found[1] or found[2]).strip()


def templates_in(folder: str, fence: str, findings: Findings) -> dict[str, Template]:
    """Reads one `.claude` folder. A skill beats a command of the same name, and a broken file is left out."""
    found: dict[str, Template] = {}
    for name, path, is_skill in _files(folder, findings):
        try:
            if findings.admits(path, fence):
                found[name] = _template(name, path, is_skill, findings)
        except BadFile as error:
            findings.warnings.append(f"{error}, so it is left out")
    return found


def find(templates: Mapping[str, Template], name: str) -> Template | None:
    """Finds a template by its name; failing that, in any letter case, or by an alias that only one has."""
    if name in templates:
        return templates[name]
    wanted = _folded(name)
    by_name = [template for template in templates.values() if _folded(template.name) == wanted]
    matching = by_name or [template for template in templates.values() if _folded(template.alias) == wanted]
    return matching[0] if len(matching) == 1 else None


def model_in(document: Document) -> str:
    model = document.text("model")
    if model and not MODEL_NAME.fullmatch(model):
        raise BadFile(document.path, "model must be the name of one model")
    return named_model(model)


def named_model(written: str) -> str:
    """Returns the name as it is written, for the session to resolve, or "" if it names no model in particular."""
    return "" if written.strip().lower() in ("inherit", "default") else written.strip()


def warn_of_ignored(path: str, fields: list[str], findings: Findings) -> None:
    if fields:
        findings.warnings.append(f"{path}: turnlog does not act on {', '.join(fields)}")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _files(folder: str, findings: Findings) -> Iterator[tuple[str, str, bool]]:
    commands, skills = os.path.join(folder, "commands"), os.path.join(folder, "skills")
    for path in markdown_under(commands, findings.warnings):
        yield _typeable(path[len(commands) + 1 : -len(".md")].replace("/", ":")), path, False
    try:
        listed = entries(skills, SKILLS_MAX + 1)
    except BadFile as error:
        findings.warnings.append(str(error))
        return
    if len(listed) > SKILLS_MAX:
        findings.warnings.append(f"{skills}: it holds more than {SKILLS_MAX:,} entries, and the rest are left out")
    for entry in listed[:SKILLS_MAX]:
        if not entry.name.startswith(".") and (file := first_spelling(entry.path, "SKILL.md")):
            yield _typeable(entry.name), file, True


def _typeable(name: str) -> str:
    return "-".join(
        unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="replace")).split()
    )


def _template(name: str, path: str, is_skill: bool, findings: Findings) -> Template:
    document = Document(path, read_text(path) or "")
    described = " ".join(f"{document.text('description')} {document.text('when_to_use')}".split())
    if not (document.body or described):
        raise BadFile(path, "it is empty")
    context = document.text("context").lower()
    hooks, denied = document.mapping("hooks"), document.words("disallowed-tools")
    if guards := [event for event in hooks if near_miss(event, RESTRICTING_EVENTS)]:
        raise BadFile(path, f"turnlog cannot run its {guards[0]} hooks (a settings file or an agent can have them)")
    try:
        findings.warnings += [f"{path}: {warning}" for rule in denied for warning in check_rule(rule, "deny")]
    except ConfigError as error:
        raise BadFile(path, str(error).rstrip(".")) from None
    for_model = not document.flag("disable-model-invocation", False) and bool(is_skill or described)
    if denied and for_model and is_skill:
        findings.warnings.append(
            f"{path}: disallowed-tools holds only when you type /{name}, so the model cannot load it"
        )
    template = Template(
        name=name,
        path=path,
        body=document.body or described,
        description=described[:DESCRIPTION_CHARS_MAX] or document.body.partition("\n")[0].lstrip("# ")[:100],
        is_skill=is_skill,
        alias=_typeable(document.text("name")) or name.rpartition(":")[2],
        hint=document.text("argument-hint"),
        argument_names=document.words("arguments"),
        allowed=tuple(_sound_rules(path, document.words("allowed-tools"), findings)),
        model=model_in(document),
        denied=denied,
        for_model=for_model and not denied,
        for_user=document.flag("user-invocable", True),
        forks=context == "fork",
        agent=document.text("agent"),
    )
    unknown_context = [f"context: {context}"] if context not in ("", "fork", "inline") else []
    warn_of_ignored(
        path, document.untaken(_ONLY_DESCRIPTIVE, _LIMITS) + unknown_context + ["hooks"] * bool(hooks), findings
    )
    return template


def _sound_rules(path: str, rules: tuple[str, ...], findings: Findings) -> Iterator[str]:
    for rule in rules:
        try:
            check_rule(rule, "allow")
        except ConfigError as error:
            findings.warnings.append(f"{path}: an entry of allowed-tools is left out: {error}")
        else:
            yield rule
