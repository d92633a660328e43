"""Puts what a project's files say into a session's config. It blocks, so it runs on a thread."""

import os
from functools import partial, reduce

import msgspec

from turnlog.actors.model.client import ModelClient
from turnlog.config import models
from turnlog.config.builder import ConfigBuilder
from turnlog.config.options import AgentDefinition, merged
from turnlog.events.content import Json
from turnlog.events.permissions import Rule
from turnlog.events.permissions.paths import inside
from turnlog.events.rules.commands import HELP
from turnlog.project.context import prompts
from turnlog.project.context.expansion import preloaded
from turnlog.project.context.files import BadFile
from turnlog.project.context.findings import Findings
from turnlog.project.context.memory import INDEX, Memory
from turnlog.project.context.source import ProjectContext
from turnlog.project.context.templates import Template
from turnlog.project.layers import options_in, sandbox_denials
from turnlog.project.layout import Layout
from turnlog.project.plugins import plugin_guards
from turnlog.project.servers import managed_servers
from turnlog.project.skill import Skill
from turnlog.project.survey import Survey
from turnlog.project.trust import Trust

WARNINGS_MAX = 50


def apply_files(builder: ConfigBuilder, model: ModelClient) -> None:
    options, layout = builder.options, Layout.of(builder.options.cwd)
    sources = options.setting_sources
    trust = None if options.trust_project or not {"project", "local"} & set(sources) else Trust.load()
    survey = Survey.of(
        layout,
        sources,
        accepted=trust.accepted(layout) if trust else None,
        saved=trust.saved_rules(layout) if trust else (),
        given=options.settings,
    )
    _add_settings(builder, survey, model)
    _add_rules(builder, survey)
    _add_servers(builder, survey)
    templates = survey.templates()
    _add_templates(builder, survey, templates)
    _add_agents(builder, survey, templates)
    memory = _add_memory(builder, survey.findings) if options.memory_dir else None
    instructions = survey.instructions()
    instructions.check(builder.policy(), survey.findings)
    attaches = bool(sources or options.settings) if options.attachments is None else options.attachments
    if sources or memory or attaches:
        builder.context = ProjectContext(
            instructions=instructions, templates=templates if sources else None, memory=memory, attaches=attaches
        )
    builder.looks_up = bool(memory) or "Skill" in builder.tools
    builder.warnings += _warnings(survey)
    _name_withheld(builder, survey, bool(trust and trust.covering(layout)))


def _add_settings(builder: ConfigBuilder, survey: Survey, model: ModelClient) -> None:
    layers, warnings, cwd = survey.layers, survey.findings.warnings, builder.options.cwd
    options = reduce(merged, (options_in(file, cwd, warnings) for file in layers.files), Json())
    builder.fall_back_on(options | models.options_in_settings(options.get("env", {}), model))
    for file in layers.files:
        forbids = file.values.permissions.disable_bypass_permissions_mode
        if forbids and builder.options.permission_mode == "bypassPermissions":
            raise BadFile(file.path, "it forbids the permission mode bypassPermissions")
    builder.key_helper = next((f.values.api_key_helper for f in reversed(layers.files) if f.values.api_key_helper), "")
    builder.hooks += [*layers.hooks(), *plugin_guards(survey.layout, layers)]
    builder.guidance += [prompts.language(file.values.language) for file in layers.files if file.values.language][-1:]


def _add_rules(builder: ConfigBuilder, survey: Survey) -> None:
    managed_only = survey.layers.says("allow_managed_permission_rules_only", "managed")
    roots = dict.fromkeys(("project", "local", "given", "managed"), builder.options.cwd) | {"user": survey.layout.user}
    for behavior, carried in builder.rules.items():
        found = [
            Rule(text, roots.get(file.scope) or os.path.dirname(os.path.dirname(file.path)))
            for file in reversed(survey.layers.files)
            for text in getattr(file.values.permissions, behavior)
            if not (managed_only and behavior == "allow" and file.scope != "managed")
        ]
        builder.rules[behavior] = list(dict.fromkeys([*found, *carried]))
    for file in survey.layers.files if builder.options.sandbox else ():
        fresh = sandbox_denials(file, survey.layout.cwd)
        builder.rules["deny"] = list(dict.fromkeys([*builder.rules["deny"], *fresh]))


def _add_servers(builder: ConfigBuilder, survey: Survey) -> None:
    options = builder.options
    builder.server_objection = survey.layers.server_rules().objection
    managed = managed_servers(survey.layout) if survey.sources else None
    hosted = all(server.get("type") == "sdk" for server in options.mcp_servers.values())
    if managed is not None and (options.mcp_config or not hosted):
        raise BadFile(survey.layout.managed_servers, "it lists the only MCP servers that may run, so give no others")
    if not options.strict_mcp_config:
        builder.mcp_servers |= survey.servers() if managed is None else managed


def _add_templates(builder: ConfigBuilder, survey: Survey, templates: dict[str, Template]) -> None:
    for name, template in templates.items():
        if template.for_user and name not in HELP:
            builder.commands[name] = f"{template.description} {template.hint}".strip()
        if template.is_skill:
            builder.skills[name] = partial(preloaded, template, builder.options.cwd)
        if template.forks and "Agent" not in builder.options.tools:
            survey.findings.warnings.append(f"{template.path}: context: fork needs the Agent tool")
    logged = builder.state.logged_config
    had_tool = logged is not None and logged.tool("Skill") is not None  # taking it away would cost the cache
    if "Skill" in builder.options.tools and (had_tool or any(template.for_model for template in templates.values())):
        builder.tools["Skill"] = Skill(templates)
    personal = os.path.join(survey.layout.user, "skills")
    if folders := [template.folder for template in templates.values() if inside(template.path, personal)]:
        roots = (personal, *map(os.path.realpath, (personal, *filter(os.path.islink, folders))))
        builder.rules["allow"] += [Rule("Read(/**)", root) for root in dict.fromkeys(roots)]  # the files that they name


def _add_agents(builder: ConfigBuilder, survey: Survey, templates: dict[str, Template]) -> None:
    for name, file in survey.agents().items():
        builder.agents[name] = msgspec.convert(file.definition, AgentDefinition)
        if name not in builder.options.agents:
            builder.agent_hooks[name] = file.hooks
    for agents in (builder.agents, builder.options.agents):  # an agent that preloads a skill takes its limits too
        for name, agent in agents.items():
            denied = [rule for skill in agent.skills if skill in templates for rule in templates[skill].denied]
            agents[name] = msgspec.structs.replace(agent, disallowed_tools=(*agent.disallowed_tools, *denied))
    for name, agent in builder.agents.items():
        if missing := [skill for skill in agent.skills if skill not in builder.skills]:
            survey.findings.warnings.append(f"the agent {name} names skills that are not there: {', '.join(missing)}")


def _add_memory(builder: ConfigBuilder, findings: Findings) -> Memory:
    memory = Memory(builder.options.memory_dir)
    if os.path.lexists(memory.folder) and not os.path.isdir(memory.folder):
        raise BadFile(memory.folder, "memory_dir must be a folder")
    builder.guidance.insert(0, prompts.memory_guidance(memory.folder, INDEX))
    builder.rules["allow"].append(Rule("Edit(/**)", os.path.realpath(memory.folder)))
    memory.notes(builder.policy(), findings.warnings)
    return memory


def _warnings(survey: Survey) -> list[str]:
    warnings = list(dict.fromkeys(survey.findings.warnings))
    if len(warnings) > WARNINGS_MAX:
        warnings[WARNINGS_MAX:] = [f"{len(warnings) - WARNINGS_MAX:,} more warnings about files are not shown"]
    return warnings


def _name_withheld(builder: ConfigBuilder, survey: Survey, trusted_before: bool) -> None:
    if kinds := dict.fromkeys(item.kind for item in survey.findings.withheld):
        off = f"{survey.layout.cwd} is not trusted, so these are off: its {', '.join(kinds)}"
        if trusted_before:
            off = f"{survey.layout.cwd} has changed since you trusted it, so its new {', '.join(kinds)} are off"
        warning = f"{off}. Run `turnlog trust` there to see them and turn them on"
        if "trust_project" in builder.given:  # the command line gives it, and prints the warnings itself
            builder.warnings.insert(0, warning)
        else:
            builder.warn(f"{warning}, or give trust_project=True")
