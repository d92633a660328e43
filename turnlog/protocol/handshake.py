"""`initialize`: the options that it gives a session, and what its answer tells the client."""

from turnlog import __version__
from turnlog.config.options import AgentDefinition
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.features import takes
from turnlog.events.models import EFFORTS, canonical, model_id, nearest_reasoning
from turnlog.events.permissions import parse_mode
from turnlog.events.rules import commands
from turnlog.events.settings import Config
from turnlog.protocol import summaries
from turnlog.protocol.conversation import Conversation
from turnlog.protocol.inbound import Initialize, shaped

_UNSUPPORTED = ("exclude_dynamic_sections", "plan_mode_instructions", "tool_aliases", "plugins")
_CACHE_BOUNDARY = "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__"  # a marker among the parts of a system prompt
_TIMEOUT_MS_MIN = 1000  # by the protocol, a shorter one counts as none


def options_of(request: Initialize) -> Json:
    """Returns what `initialize` adds to the flags."""
    if unsupported := [name for name in _UNSUPPORTED if getattr(request, name)]:
        raise ConfigError(f"turnlog does not support {', '.join(unsupported)}")
    system = request.system_prompt
    if isinstance(system, list):
        system = "\n\n".join(part for part in system if part and part != _CACHE_BOUNDARY)
    hosted = {name: _hosted(name, request) for name in request.sdk_mcp_servers}
    servers = (request.mcp_servers or {}) | hosted
    options = {
        "agents": request.agents and {name: _agent(name, agent) for name, agent in request.agents.items()},
        "system_prompt": system,
        "append_system_prompt": request.append_system_prompt,
        "output_schema": request.json_schema,
        "mcp_servers": servers or None,
        "settings": request.settings,
    }
    return {name: value for name, value in options.items() if value is not None}


def _hosted(name: str, request: Initialize) -> Json:
    entry: Json = {"type": "sdk", "name": name}
    if config := request.sdk_mcp_server_configs.get(name):
        entry |= {"tools": config.tools} if config.tools else {}
        entry |= {"timeout": config.timeout} if config.timeout and config.timeout >= _TIMEOUT_MS_MIN else {}
    return entry


def _agent(name: str, given: Json) -> Json:
    """Drops the fields that turnlog lacks if they are switched off, and refuses them otherwise."""
    known = AgentDefinition.__struct_encode_fields__
    if unknown := sorted(field for field, value in given.items() if value and field not in known):
        raise ConfigError(f"turnlog does not support {', '.join(unknown)} in the definition of the agent {name}")
    agent = {field: value for field, value in given.items() if field in known and value is not None}
    if "permissionMode" in agent:
        agent["permissionMode"] = parse_mode(shaped(agent["permissionMode"], str, "permissionMode"))
    return agent


async def initialize(conversation: Conversation, request: Initialize) -> Json:
    """Reads the session's settings and servers, so that a fault in them is heard now, and returns the answer."""
    config = await conversation.configure()
    found = summaries.inventory(config)
    if request.skills is not None and (unwanted := sorted(set(found.get("skills", ())) - set(request.skills))):
        config = await conversation.configure(this_run={"deny": [f"Skill({name})" for name in unwanted]})
    listed = sorted((commands.HELP | (config.commands.value if config.commands else {})).items())
    answer: Json = {
        "commands": [{"name": name, "description": text, "argumentHint": ""} for name, text in listed],
        "agents": [{"name": name, **found.get("agent_details", {}).get(name, {})} for name in found.get("agents", ())],
        "models": models(config),
        "account": {},
        "output_style": "default",
        "available_output_styles": ["default"],
        "claude_code_version": __version__,
        "fast_mode_state": "on" if config.settings.fast else "off",
        "hook_on_failure_supported": True,
        "session_state": "running" if conversation.resuming else "idle",
    }
    applied = {"hooks": request.hooks, "settings": request.settings, "mcp_servers": request.mcp_servers}
    return answer | {f"{name}_applied": True for name, given in applied.items() if given is not None}


def models(config: Config) -> list[Json]:
    """Lists the aliases of the session's platform."""
    aliases = dict(config.settings.model_aliases)
    return [_model(name, model_id(name, aliases)) for name in dict.fromkeys(("default", *aliases))]


def _model(alias: str, id: str) -> Json:
    model = canonical(id)
    efforts = [effort for effort in EFFORTS if nearest_reasoning(model, None, effort)[1] == effort]
    return {
        "value": alias,
        "resolvedModel": id,
        "displayName": alias.capitalize(),
        "description": id,
        "supportsEffort": bool(efforts),
        "supportedEffortLevels": efforts,
        "supportsAdaptiveThinking": nearest_reasoning(model, "adaptive", None)[0] == "adaptive",
        "supportsFastMode": takes(model, "speed"),
        "supportsAutoMode": False,
    }
