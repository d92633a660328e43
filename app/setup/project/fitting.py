"""Putting what the files say into a session's kit. It blocks, so it runs on a thread."""

import os
from functools import partial, reduce

from turnlog.actors.context import words
from turnlog.actors.context.expansion import preloaded
from turnlog.actors.context.files import BadFile
from turnlog.actors.context.findings import Findings
from turnlog.actors.context.memory import INDEX, Memory
from turnlog.actors.context.source import ProjectContext
from turnlog.actors.context.templates import Template
from turnlog.actors.hooks.hook import hooks_from_settings
from turnlog.actors.tools.builtin.skill import Skill
from turnlog.events.content import Json
from turnlog.events.permissions import Rule
from turnlog.events.permissions.paths import inside
from turnlog.events.rules.commands import HELP
from turnlog.setup.kit import Kit
from turnlog.setup.options import merged
from turnlog.setup.project.layers import options_in
from turnlog.setup.project.layout import Layout
from turnlog.setup.project.survey import Survey
from turnlog.setup.project.trust import Trust

WARNINGS_MAX = 50


def fit_out(kit: Kit) -> None:
    options, layout = kit.options, Layout.of(kit.options.cwd)
    sources = options.setting_sources
    trust = None if options.trust_project or not {"project", "local"} & set(sources) else Trust.load()
    survey = Survey.of(
        layout,
        sources,
        trusted=trust is None or bool(trust.covering(layout)),
        saved=trust.saved_rules(layout) if trust else (),
        given=options.settings,
    )
    _add_settings(kit, survey)
    _add_rules(kit, survey)
    if not options.strict_mcp_config:
        kit.mcp_servers |= survey.servers()
    templates = survey.templates()
    _add_templates(kit, survey, templates)
    _add_agents(kit, survey)
    memory = _add_memory(kit, survey.findings) if options.memory_dir else None
    instructions = survey.instructions()
    instructions.check(kit.policy(), survey.findings)
    attaches = bool(sources or options.settings) if options.attachments is None else options.attachments
    if sources or memory or attaches:
        kit.context = ProjectContext(
            instructions=instructions, templates=templates if sources else None, memory=memory, attaches=attaches
        )
    kit.looks_up = bool(memory) or "Skill" in kit.tools
    kit.warnings += _warnings(survey)


def _add_settings(kit: Kit, survey: Survey) -> None:
    layers, warnings, cwd = survey.layers, survey.findings.warnings, kit.options.cwd
    kit.fall_back_on(reduce(merged, (options_in(file, cwd, warnings) for file in layers.files), Json()))
    for file in layers.files:
        forbids = file.values.permissions.disable_bypass_permissions_mode
        if forbids and kit.options.permission_mode == "bypassPermissions":
            raise BadFile(file.path, "it forbids the permission mode bypassPermissions")
    for file in layers.with_hooks():
        hooks, remarks = hooks_from_settings(file.values.hooks, file.path, cwd)
        kit.hooks += hooks
        warnings += remarks
    kit.guidance += [words.language(file.values.language) for file in layers.files if file.values.language][-1:]


def _add_rules(kit: Kit, survey: Survey) -> None:
    managed_only = survey.layers.says("allow_managed_permission_rules_only", "managed")
    roots = dict.fromkeys(("project", "local", "given", "managed"), kit.options.cwd) | {"user": survey.layout.user}
    for behavior, carried in kit.rules.items():
        found = [
            Rule(text, roots.get(file.scope) or os.path.dirname(os.path.dirname(file.path)))
            for file in reversed(survey.layers.files)
            for text in getattr(file.values.permissions, behavior)
            if not (managed_only and behavior == "allow" and file.scope != "managed")
        ]
        kit.rules[behavior] = list(dict.fromkeys([*found, *carried]))


def _add_templates(kit: Kit, survey: Survey, templates: dict[str, Template]) -> None:
    for name, template in templates.items():
        if template.for_user and name not in HELP:
            kit.commands[name] = f"{template.description} {template.hint}".strip()
        if template.is_skill:
            kit.skills[name] = partial(preloaded, template, kit.options.cwd)
        if template.forks and "Agent" not in kit.options.tools:
            survey.findings.warnings.append(f"{template.path}: without the Agent tool, context: fork has no effect")
    logged = kit.state.logged_config
    had_tool = logged is not None and logged.tool("Skill") is not None  # taking it away would cost the cache
    if "Skill" in kit.options.tools and (had_tool or any(template.for_model for template in templates.values())):
        kit.tools["Skill"] = Skill(templates)
    personal = os.path.join(survey.layout.user, "skills")
    if folders := [template.folder for template in templates.values() if inside(template.path, personal)]:
        roots = (personal, *map(os.path.realpath, (personal, *filter(os.path.islink, folders))))
        kit.rules["allow"] += [Rule("Read(/**)", root) for root in dict.fromkeys(roots)]  # the files that they name


def _add_agents(kit: Kit, survey: Survey) -> None:
    kit.agents |= survey.agents()
    for name, agent in kit.agents.items():
        if missing := [skill for skill in agent.skills if skill not in kit.skills]:
            survey.findings.warnings.append(f"the agent {name} names skills that are not there: {', '.join(missing)}")


def _add_memory(kit: Kit, findings: Findings) -> Memory:
    memory = Memory(kit.options.memory_dir)
    if os.path.lexists(memory.folder) and not os.path.isdir(memory.folder):
        raise BadFile(memory.folder, "memory_dir must be a folder")
    kit.guidance.insert(0, words.memory_guidance(memory.folder, INDEX))
    kit.rules["allow"].append(Rule("Edit(/**)", os.path.realpath(memory.folder)))
    memory.notes(kit.policy(), findings.warnings)
    return memory


def _warnings(survey: Survey) -> list[str]:
    warnings = list(dict.fromkeys(survey.findings.warnings))
    if len(warnings) > WARNINGS_MAX:
        warnings[WARNINGS_MAX:] = [f"{len(warnings) - WARNINGS_MAX:,} more warnings about files are not shown"]
    if kinds := dict.fromkeys(item.kind for item in survey.findings.withheld):
        off = f"{survey.layout.cwd} is not trusted, so these are off: its {', '.join(kinds)}"
        warnings.insert(0, f"{off}. Run `turnlog trust` there to see them and turn them on")
    return warnings
