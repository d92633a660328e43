"""The client's control requests, after `initialize`."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from turnlog.cli.launch import own_options
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.errors import Refused, TurnlogError
from turnlog.events.permissions import parse_mode
from turnlog.events.state import State
from turnlog.protocol import handshake, summaries
from turnlog.protocol.conversation import Conversation
from turnlog.protocol.ids import point_of
from turnlog.protocol.inbound import shaped

_INSTEAD = {
    "initialize": "it must be the first message, and come once",
    "mcp_reconnect": "a server that has died is started again by its next call",
    "mcp_toggle": "use mcp_set_servers",
}
# The settings that stand for an option, which would outrank them, with what the option is when they are cleared.
_AS_OPTIONS = {"model": ("model", "default"), "effortLevel": ("effort", None), "fastMode": ("fast", False)}
_UNSUPPORTED_SETTINGS = ("agent", "ultracode", "outputStyle")
_CATEGORIES = {
    "instructions": "Instructions",
    "input": "User messages",
    "model": "Responses",
    "result": "Tool results",
    "notice": "Notices",
    "summary": "Summaries",
}


async def answer(conversation: Conversation, request: Json) -> Json:
    subtype = shaped(request.get("subtype"), str, "subtype")
    if subtype not in _HANDLERS:
        instead = f": {_INSTEAD[subtype]}" if subtype in _INSTEAD else ""
        raise Refused(f"turnlog does not support the control request {subtype:.80} here{instead}")
    return await _HANDLERS[subtype](conversation, request)


async def _interrupt(conversation: Conversation, request: Json) -> Json:
    """Waiting prompts are taken back first, or the next would start as this turn ends."""
    answer: Json = {}
    if request.get("cancel_queued"):
        answer["cancelled"] = [uuid for uuid in await conversation.withdraw() if uuid]
    answer["still_queued"] = conversation.waiting()
    await conversation.interrupt()
    return answer


async def _cancel_prompt(conversation: Conversation, request: Json) -> Json:
    return {"cancelled": bool(await conversation.withdraw(shaped(request.get("message_uuid"), str, "message_uuid")))}


async def _set_model(conversation: Conversation, request: Json) -> Json:
    model = request.get("model")
    await conversation.configure(model="default" if model is None else model)
    return {}


async def _list_models(conversation: Conversation, _request: Json) -> Json:
    return {"models": handshake.models(conversation.config)}


async def _set_permission_mode(conversation: Conversation, request: Json) -> Json:
    mode = parse_mode(shaped(request.get("mode"), str, "mode"))
    await conversation.configure(permission_mode=mode)
    return {"mode": mode}


async def _set_max_thinking_tokens(conversation: Conversation, request: Json) -> Json:
    tokens = request.get("max_thinking_tokens")
    display = {"thinking_display": request["thinking_display"]} if "thinking_display" in request else {}
    await conversation.configure(thinking="disabled" if tokens == 0 else tokens, **display)
    return {}


async def _apply_flag_settings(conversation: Conversation, request: Json) -> Json:
    """Merges the request into the given settings: each key replaces that key, and null removes it."""
    changes = dict(shaped(request.get("settings"), dict, "settings"))
    if unsupported := [key for key in _UNSUPPORTED_SETTINGS if changes.pop(key, None) not in (None, False, "default")]:
        raise Refused(f"turnlog does not support the setting {', '.join(unsupported)}")
    options = {name: changes.pop(key) or cleared for key, (name, cleared) in _AS_OPTIONS.items() if key in changes}
    if changes:
        settings = conversation.launch.given.get("settings")
        if settings is None:
            settings = (await asyncio.to_thread(conversation.session.lasting_options)).get("settings") or {}
        if isinstance(settings, str):
            raise Refused(f"the given settings are a file, so change them there: {settings}")
        options["settings"] = {key: value for key, value in (settings | changes).items() if value is not None}
    await conversation.configure(**options)
    return {}


async def _mcp_status(conversation: Conversation, _request: Json) -> Json:
    config = conversation.config if conversation.paused else conversation.session.state.config
    return {"mcpServers": summaries.inventory(config).get("mcp_servers", [])}


async def _set_mcp_servers(conversation: Conversation, request: Json) -> Json:
    """Replaces the servers that were given as options. Those from settings files stay."""
    servers = shaped(request.get("servers"), dict[str, Json], "servers")
    launch = conversation.launch
    layers = (own_options(launch.state) | launch.given, launch.in_force)
    before = {name for layer in layers for name in layer.get("mcp_servers", ())}
    found = summaries.inventory(await conversation.configure(mcp_servers=servers, this_run={"mcp_servers": {}}))
    up = {server["name"] for server in found.get("mcp_servers", ()) if server["status"] != "failed"}
    errors = {
        name: next((line for line in found.get("warnings", ()) if f"MCP server {name} is not" in line), "it failed")
        for name in servers.keys() - up
    }
    return {"added": sorted(servers.keys() - before), "removed": sorted(before - servers.keys()), "errors": errors}


async def _stop_task(conversation: Conversation, request: Json) -> Json:
    session, id = conversation.session, shaped(request.get("task_id"), str, "task_id")
    for task in () if conversation.paused else session.state.tasks:
        if str(task.call.number) == id:
            await session.adeliver(ev.TaskStopRequested(call=task.call.number))
            return {}
    raise Refused(f"no task {id:.80} is running")


async def _rewind_files(conversation: Conversation, request: Json) -> Json:
    """Puts files back as they were when the model got a prompt. The conversation stays as it is."""
    from turnlog.audit import rewind

    session, dry_run = conversation.session, shaped(request.get("dry_run") or False, bool, "dry_run")
    log, uuid = session.engine.log, shaped(request.get("user_message_id"), str, "user_message_id")
    try:
        if conversation.busy:
            raise Refused("a turn is running: interrupt it, or wait for its result")
        point = await asyncio.to_thread(point_of, log, session.id, uuid)
        done = await asyncio.to_thread(rewind, log, session.id, point, None, dry_run=dry_run)
    except TurnlogError as error:
        if dry_run:
            return {"canRewind": False, "error": str(error)}
        raise
    changed = [file.path for file in done.files]
    return {"canRewind": True, "filesChanged": changed, "filesKept": done.kept, "notUndone": done.not_undone}


async def _context_usage(conversation: Conversation, _request: Json) -> Json:
    state = conversation.session.state
    shares = _shares(state).items()
    return {
        "categories": [{"name": name, "tokens": tokens, "color": "", "kind": "used"} for name, tokens in shares],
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
        "apiUsage": None,
    }


def _shares(state: State) -> dict[str, int]:
    tokens = Counter({"System prompt and tools": state.config.tokens})
    for block in state.view:
        tokens[_CATEGORIES[block.origin]] += block.tokens
    scale = state.context_tokens / max(state.estimate, 1)
    return {name: round(count * scale) for name, count in tokens.most_common()}


_HANDLERS: dict[str, Callable[[Conversation, Json], Awaitable[Json]]] = {
    "interrupt": _interrupt,
    "cancel_async_message": _cancel_prompt,
    "set_model": _set_model,
    "list_models": _list_models,
    "set_permission_mode": _set_permission_mode,
    "set_max_thinking_tokens": _set_max_thinking_tokens,
    "apply_flag_settings": _apply_flag_settings,
    "mcp_status": _mcp_status,
    "mcp_set_servers": _set_mcp_servers,
    "stop_task": _stop_task,
    "rewind_files": _rewind_files,
    "get_context_usage": _context_usage,
}
