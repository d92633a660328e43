"""Assembles a session's `Config` from its options and all that was gathered for them. It does no I/O."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from turnlog.actors.executor.tool import Tool
from turnlog.config import models, prompts
from turnlog.config.builder import ConfigBuilder
from turnlog.config.layers import Layers
from turnlog.config.options import resolved_models
from turnlog.config.output_format import enforceable
from turnlog.events.blocks import BYTES_PER_TOKEN
from turnlog.events.content import Content, Json, contents_of, map_content
from turnlog.events.deferred import SEARCH
from turnlog.events.permissions import Policy, hides
from turnlog.events.settings import RULES_VERSION, Config, Settings
from turnlog.tools.builtin import builtin
from turnlog.version import __version__

_CODING_TOOLS = frozenset({"Read", "Write", "Edit", "Bash", "Glob", "Grep"})


class OnDisk(NamedTuple):
    """What the file system says of the session's folders."""

    policy: Policy  # with its links followed
    folder: str  # the digest of the working folder
    facts: str  # for the system prompt; empty unless the session `codes`


def codes(builder: ConfigBuilder) -> bool:
    return bool(_CODING_TOOLS & builder.tools.keys())


def assemble(
    builder: ConfigBuilder, disk: OnDisk, logged: Layers, mask: Callable[[bytes], bytes]
) -> tuple[Config, dict[str, Tool]]:
    """Returns the config, and the tools that it describes. `logged` are the layers without their private values."""
    options, policy, tools = builder.options, disk.policy, dict(builder.tools)
    offered = [tool.definition() for name, tool in tools.items() if not hides(policy, name)]
    if deferred := _deferred(builder, offered, policy):
        from turnlog.tools.builtin.tool_search import ToolSearch

        tools[SEARCH] = ToolSearch(deferred.value)
        offered = [*(found for found in offered if not tools[found["name"]].deferrable), tools[SEARCH].definition()]
    definitions = Content.of([*offered, *options.server_tools]) if offered or options.server_tools else None
    recall = None
    if "Recall" not in tools and not hides(policy, "Recall"):
        tools["Recall"] = builtin("Recall")
        recall = _recall_definition()
    system = tuple(Content.of({"type": "text", "text": text}) for text in _system(builder, disk.facts) if text.strip())
    brief = options.subagent or {}
    config = Config(
        settings=_settings(builder),
        policy=Content.of(policy),
        system=system,
        definitions=definitions,
        recall=recall,
        tools=tuple(tool.spec for tool in tools.values() if tool.spec.name != "Recall" or not hides(policy, "Recall")),
        hooks=tuple(hook.spec for hook in builder.hooks),
        extra_body=_content(options.extra_body),
        output_schema=None if options.output_schema is None else Content.of(options.output_schema),
        context=None if options.context is None else Content.of(options.context),
        options=_content(logged.engine),
        overrides=_content(logged.own),
        commands=_content(builder.commands),
        inventory=_content(_inventory(builder)),
        tokens=sum(content.size for content in (*system, definitions) if content) // BYTES_PER_TOKEN,
        prepares=builder.context is not None,
        looks_up=builder.looks_up,
        has_approver=builder.approver is not None,
        program_guards=builder.program_guards,
        agent=brief.get("type", ""),
        background=brief.get("background", False),
        folder=disk.folder,
        engine_version=__version__,
        app_version=options.app_version,
        output_format=_content(enforceable(options.output_schema)) if options.output_schema else None,
        rules_version=RULES_VERSION,
        deferred=deferred,
    )
    # What is logged already is referred to, so an unchanged config is an equal one.
    known = {content.data: content for content in contents_of(builder.state.logged_config) if content.available}
    return map_content(config, lambda content: known.get(mask(content.data), content)) if known else config, tools


def _deferred(builder: ConfigBuilder, offered: list[Json], policy: Policy) -> Content | None:
    """Returns the definitions to keep out of requests, if they are large enough for a search to pay."""
    limit = builder.options.defer_tools_above_tokens
    found = [definition for definition in offered if builder.tools[definition["name"]].deferrable]
    if not found or limit is None or SEARCH in builder.tools or hides(policy, SEARCH):
        return None
    content = Content.of(found)
    return content if content.size // BYTES_PER_TOKEN > limit else None


def _settings(builder: ConfigBuilder) -> Settings:
    values = {name: getattr(builder.options, name) for name in Settings.__struct_fields__}
    values |= resolved_models(builder.options, builder.aliases, planning=builder.options.permission_mode == "plan")
    values["platform"] = models.platform_for(builder.state, builder.options.platform, builder.platform)
    return Settings(**values)


def _system(builder: ConfigBuilder, fresh: str) -> list[str]:
    options = builder.options
    base = (prompts.CODING if fresh else "") if options.system_prompt is None else options.system_prompt
    layers = "\n\n".join(text for text in (base, *builder.guidance, options.append_system_prompt) if text)
    if not fresh:
        return [layers]
    # The facts stay as they were logged, since changing a word would cost the whole cached history.
    logged = builder.state.logged_config
    facts = logged.system[-1].value["text"] if logged and logged.system and logged.system[-1].available else ""
    return [layers, facts if facts.partition("\n")[0] == fresh.partition("\n")[0] else fresh]


def _inventory(builder: ConfigBuilder) -> Json:
    found = {
        "mcp_servers": builder.servers,
        "agents": sorted(builder.agents) if "Agent" in builder.tools else [],
        "agent_details": {
            name: {"description": agent.description, "model": agent.model}
            for name, agent in builder.agents.items()
            if "Agent" in builder.tools
        },
        "skills": sorted(builder.skills),
        "hooks": [hook.describe() for hook in builder.hooks],
        "key_helper": bool(builder.key_helper),
        "warnings": builder.warnings,
    }
    return {name: items for name, items in found.items() if items}


def _content(value: Json | None) -> Content | None:
    return Content.of(value) if value else None


@cache
def _recall_definition() -> Content:
    return Content.of(builtin("Recall").definition())
