"""Derives a subagent's config from its parent's, so that a child can never do more than its parent may."""

from collections.abc import Iterator
from dataclasses import replace

from turnlog.config import prompts
from turnlog.config.builder import ConfigBuilder
from turnlog.config.options import IN_SUBAGENT, AgentDefinition, parse
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.models import is_known
from turnlog.events.permissions import Mode, check_rule
from turnlog.events.settings import FORMER_NAMES
from turnlog.events.state import State
from turnlog.store.log import SUBAGENT_MARK
from turnlog.tools.builtin import BUILTIN_TOOLS
from turnlog.tools.builtin.agent import DEFAULT_AGENT, Agent

_BUILT_IN = {
    DEFAULT_AGENT: AgentDefinition(description="Any task of several steps. It has all your tools."),
    "Explore": AgentDefinition(description="Finds and reads code. It changes nothing.", tools=("Read", "Glob", "Grep")),
}
WARNINGS_MAX = 10
_PARENT_ONLY_HOOKS = ("SessionStart", "SessionEnd", "UserPromptSubmit", "Stop", "Notification")
_NARROWEST_FIRST: tuple[Mode, ...] = ("plan", "dontAsk", "default", "acceptEdits", "bypassPermissions")


def contribute(builder: ConfigBuilder) -> None:
    builder.agents = _BUILT_IN | builder.agents | builder.options.agents
    if "Agent" in builder.options.tools and builder.options.subagent_depth_max:
        builder.tools["Agent"] = Agent({name: agent.description for name, agent in builder.agents.items()})
        warnings = [line for name, agent in builder.agents.items() for line in _unknowns(builder, name, agent)]
        if len(warnings) > WARNINGS_MAX:
            warnings[WARNINGS_MAX:] = [f"{len(warnings) - WARNINGS_MAX:,} more warnings about agents are not shown"]
        builder.warnings += warnings


def _unknowns(builder: ConfigBuilder, name: str, agent: AgentDefinition) -> Iterator[str]:
    if agent is _BUILT_IN.get(name):
        return
    present = [*builder.tools, *(tool.get("name", "") for tool in builder.options.server_tools)]
    known = [*present, *BUILTIN_TOOLS]
    unknown = [entry for entry in agent.tools or () if not any(_offered(tool, (entry,)) for tool in known)]
    if agent.tools and not any(_offered(tool, agent.tools) for tool in present):
        yield f"the agent {name} has no tools, since this session has none of {', '.join(agent.tools)}"
    elif unknown:
        yield f"the agent {name} runs without tools that turnlog does not know: {', '.join(unknown)}"
    if agent.model != "inherit" and not is_known(agent.model):
        yield f"the agent {name} names a model that turnlog does not know, and it is sent as written: {agent.model}"


def for_child(parent: ConfigBuilder, mode: Mode, state: State, brief: Json) -> ConfigBuilder:
    """Builds a subagent's config. `mode` is the parent's logged one, which may be newer than its options."""
    agent = parent.agents.get(brief["type"])
    if agent is None:
        raise ConfigError(f"the agent {brief['type']} is no longer defined")
    skills = [parent.skills[name]() for name in agent.skills if name in parent.skills]
    model = brief["model"] or agent.model
    modes = (mode, agent.permission_mode or mode)
    given = parent.given | {
        **IN_SUBAGENT,
        "subagent": brief,
        "system_prompt": agent.prompt or None,
        "append_system_prompt": "\n\n".join([*skills, prompts.SUBAGENT]),
        "model": parent.options.model if model == "inherit" else model,
        "permission_mode": min(modes, key=_NARROWEST_FIRST.index),
        "deny": [*parent.options.deny, *brief.get("deny", ()), *agent.disallowed_tools],
        "max_turns": agent.max_turns or parent.options.max_turns,
        "max_budget_usd": brief.get("budget"),
        "server_tools": [tool for tool in parent.options.server_tools if _offered(tool.get("name", ""), agent.tools)],
    }
    if modes[0] == "dontAsk" and modes[1] == "plan":  # plan mode would ask where its parent refuses
        given["on_ask"] = "deny"
    deepest = state.session.count(SUBAGENT_MARK) >= parent.options.subagent_depth_max
    tools = {
        name: tool
        for name, tool in parent.tools.items()
        if _offered(name, agent.tools) and not (name == "Agent" and deepest)
    }
    return replace(
        parent,
        state=state,
        given=given,
        options=parse(given),
        tools=tools,
        hooks=[
            *(hook for hook in parent.hooks if hook.spec.point not in _PARENT_ONLY_HOOKS),
            *parent.agent_hooks.get(brief["type"], ()),
        ],
        only=(*parent.only, *_patterns(agent.tools or (), [*parent.tools, *BUILTIN_TOOLS])),
        approver=None,
        output_type=None,
        looks_up=False,
        warnings=[],
        releases=[],
    )


def _patterns(listed: tuple[str, ...], tools: list[str]) -> Iterator[tuple[str, ...]]:
    """Yields the rules of each tool that is listed with a pattern, unless it is also listed without one."""
    for tool in dict.fromkeys(tools):
        entries = [entry for entry in listed if _offered(tool, (entry,))]
        if entries and all("(" in entry for entry in entries):
            rules = tuple(tool + entry[entry.index("(") :] for entry in entries)
            for rule in rules:
                check_rule(rule, "allow")
            yield rules


def _offered(name: str, listed: tuple[str, ...] | None) -> bool:
    if listed is None:
        return True
    written = (entry.partition("(")[0].strip().removesuffix("__*") for entry in listed)
    names, name = {FORMER_NAMES.get(one, one).lower() for one in written}, name.lower()
    return "*" in names or name in names or any(name.startswith(f"{n}__") for n in names if n.startswith("mcp__"))
