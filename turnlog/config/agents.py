"""Subagents' resources. It is cut from the parent's, so a child can never do more than its parent may."""

from dataclasses import replace

from turnlog.config import prompts
from turnlog.config.builder import ConfigBuilder
from turnlog.config.options import AgentDefinition, parse
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Mode
from turnlog.events.settings import FORMER_NAMES
from turnlog.events.state import State
from turnlog.store.log import SUBAGENT_MARK
from turnlog.tools.builtin.agent import DEFAULT_AGENT, Agent

_BUILT_IN = {
    DEFAULT_AGENT: AgentDefinition(description="Any task of several steps. It has all your tools."),
    "Explore": AgentDefinition(description="Finds and reads code. It changes nothing.", tools=("Read", "Glob", "Grep")),
}
_PARENT_ONLY_HOOKS = ("SessionStart", "SessionEnd", "UserPromptSubmit", "Stop", "Notification")
_NARROWEST_FIRST: tuple[Mode, ...] = ("plan", "dontAsk", "default", "acceptEdits", "bypassPermissions")


def contribute(builder: ConfigBuilder) -> None:
    builder.agents = _BUILT_IN | builder.agents | builder.options.agents
    if "Agent" in builder.options.tools and builder.options.subagent_depth_max:
        builder.tools["Agent"] = Agent(
            {name: agent.description for name, agent in builder.agents.items()}, builder.tree
        )


def for_child(parent: ConfigBuilder, state: State, brief: Json) -> ConfigBuilder:
    agent = parent.agents.get(brief["type"])
    if agent is None:
        raise ConfigError(f"the agent {brief['type']} is no longer defined")
    skills = [parent.skills[name]() for name in agent.skills if name in parent.skills]
    model = brief["model"] or agent.model
    modes = (parent.options.permission_mode, agent.permission_mode or parent.options.permission_mode)
    given = parent.given | {
        "subagent": brief,
        "system_prompt": agent.prompt or None,
        "append_system_prompt": "\n\n".join([*skills, prompts.SUBAGENT]),
        "model": parent.options.model if model == "inherit" else model,
        "permission_mode": min(modes, key=_NARROWEST_FIRST.index),
        "deny": [*parent.options.deny, *agent.disallowed_tools],
        "max_turns": agent.max_turns or parent.options.max_turns,
        "max_budget_usd": brief.get("budget"),
        # Its questions, its crashes and its answer's form are its parent's affair.
        "on_ask": "park",
        "approval_timeout_s": None,
        "crashes_max": 1 << 30,
        "output_schema": None,
        "token_budget": None,
        "side_work": [],
        "collapse_at": None,  # a summary that outlasted its turn would be paid for and never used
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
        hooks=[hook for hook in parent.hooks if hook.spec.point not in _PARENT_ONLY_HOOKS],
        approver=None,
        output_type=None,
        looks_up=False,
        warnings=[],
        releases=[],
    )


def _offered(name: str, listed: tuple[str, ...] | None) -> bool:
    names = {FORMER_NAMES.get(entry) or entry.partition("(")[0].removesuffix("__*") for entry in listed or ()}
    return (
        listed is None
        or "*" in names
        or name in names
        or any(name.startswith(f"{n}__") for n in names if n.startswith("mcp__"))
    )
