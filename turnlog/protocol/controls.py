"""The client's control requests."""

from collections import Counter
from collections.abc import Awaitable, Callable

from turnlog.cli.launch import Launch
from turnlog.config.options import AgentDefinition
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError, Refused
from turnlog.events.permissions import parse_mode
from turnlog.events.rules import commands
from turnlog.events.state import State
from turnlog.protocol import summaries
from turnlog.protocol.inbound import Initialize, shaped

_INSTEAD = {
    "initialize": "it must be the first message, and come once",
    "rewind_files": "use `turnlog rewind ID --to SEQ`, which also branches the conversation",
    "mcp_reconnect": "a server that has died is started again by its next call",
    "mcp_toggle": "choose the servers when the client starts",
}
_CATEGORIES = {
    "instructions": "Instructions",
    "input": "User messages",
    "model": "Responses",
    "result": "Tool results",
    "notice": "Notices",
    "summary": "Summaries",
}


def options_of(request: Initialize) -> Json:
    """What `initialize` adds to the flags."""
    if request.exclude_dynamic_sections:
        raise ConfigError("turnlog does not support exclude_dynamic_sections")
    for name, agent in (request.agents or {}).items():
        if unknown := sorted(agent.keys() - AgentDefinition.__struct_encode_fields__):
            raise ConfigError(f"turnlog does not support {', '.join(unknown)} in the definition of the agent {name}")
    options = {
        "agents": request.agents,
        "system_prompt": request.system_prompt,
        "append_system_prompt": request.append_system_prompt,
        "output_schema": request.json_schema,
        "mcp_servers": {name: {"type": "sdk", "name": name} for name in request.sdk_mcp_servers} or None,
    }
    return {name: value for name, value in options.items() if value is not None}


async def initialize(launch: Launch, request: Initialize) -> Json:
    """Load the session, so that a fault in its settings or servers is heard now."""
    state = await launch.session.aconfigure()
    found = summaries.inventory(state)
    if request.skills is not None and (unwanted := sorted(set(found.get("skills", ())) - set(request.skills))):
        hiding = launch.changing(this_run={"deny": [f"Skill({name})" for name in unwanted]})
        state = await launch.session.aconfigure(**hiding)
    listed = sorted(commands.available(state).items())
    return {
        "commands": [{"name": name, "description": text, "argumentHint": ""} for name, text in listed],
        "agents": [{"name": name} for name in found.get("agents", ())],
        "models": [],
        "account": {},
        "output_style": "default",
        "hook_on_failure_supported": True,
        "session_state": "running" if launch.unfinished else "idle",
    }


async def answer(launch: Launch, request: Json) -> Json:
    subtype = shaped(request.get("subtype"), str, "subtype")
    if subtype not in _HANDLERS:
        instead = f": {_INSTEAD[subtype]}" if subtype in _INSTEAD else ""
        raise Refused(f"turnlog does not support the control request {subtype:.80} here{instead}")
    return await _HANDLERS[subtype](launch, request)


async def _interrupt(launch: Launch, _request: Json) -> Json:
    await launch.session.ainterrupt()
    return {}


async def _set_model(launch: Launch, request: Json) -> Json:
    model = request.get("model")
    await launch.session.aconfigure(model="default" if model is None else model)
    return {}


async def _set_permission_mode(launch: Launch, request: Json) -> Json:
    mode = parse_mode(shaped(request.get("mode"), str, "mode"))
    await launch.session.aconfigure(**launch.changing(permission_mode=mode))
    return {"mode": mode}


async def _set_max_thinking_tokens(launch: Launch, request: Json) -> Json:
    tokens = request.get("max_thinking_tokens")
    await launch.session.aconfigure(thinking="disabled" if tokens == 0 else tokens)
    return {}


async def _mcp_status(launch: Launch, _request: Json) -> Json:
    return {"mcpServers": summaries.inventory(launch.session.state).get("mcp_servers", [])}


async def _stop_task(launch: Launch, request: Json) -> Json:
    session, id = launch.session, shaped(request.get("task_id"), str, "task_id")
    for task in session.state.tasks:
        if str(task.call.number) == id:
            await session.adeliver(ev.TaskStopRequested(call=task.call.number))
            return {}
    raise Refused(f"no task {id:.80} is running")


async def _context_usage(launch: Launch, _request: Json) -> Json:
    state = launch.session.state
    return {
        "categories": [{"name": name, "tokens": tokens, "color": ""} for name, tokens in _shares(state).items()],
        "totalTokens": state.context_tokens,
        "maxTokens": state.window,
        "rawMaxTokens": state.window,
        "percentage": round(100 * state.context_tokens / state.window, 2),
        "model": state.model,
        "isAutoCompactEnabled": state.settings.autocompact,
        "memoryFiles": [],
        "mcpTools": [],
        "agents": [],
        "gridRows": [],
    }


def _shares(state: State) -> dict[str, int]:
    tokens = Counter({"System prompt and tools": state.config.tokens})
    for block in state.view:
        tokens[_CATEGORIES[block.origin]] += block.tokens
    scale = state.context_tokens / max(state.estimate, 1)
    return {name: round(count * scale) for name, count in tokens.most_common()}


_HANDLERS: dict[str, Callable[[Launch, Json], Awaitable[Json]]] = {
    "interrupt": _interrupt,
    "set_model": _set_model,
    "set_permission_mode": _set_permission_mode,
    "set_max_thinking_tokens": _set_max_thinking_tokens,
    "mcp_status": _mcp_status,
    "stop_task": _stop_task,
    "get_context_usage": _context_usage,
}
