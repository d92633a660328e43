"""The client's callbacks, as the engine knows such things: an approver, hooks and MCP servers."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

import msgspec

from turnlog import Allow, Deny, Hook, Pending
from turnlog.cli.launch import Launch
from turnlog.events.content import Json, encode
from turnlog.events.errors import BadAnswer, Refused
from turnlog.events.rules.hooks import GUARDS
from turnlog.protocol import permissions
from turnlog.protocol.encoding import shortened, without_media
from turnlog.protocol.inbound import HookMatcher, shaped
from turnlog.protocol.wire import ClientGone, Wire

_ENVELOPE_BYTES = 1000
_BY = "can_use_tool"
# A callback on one of these only observes, or is about a thing that turnlog never does, so it can go uncalled.
_NEVER_RAISED = (
    "Setup", "Interrupt", "PermissionDenied", "PostModelSwitch", "TaskCreated", "InstructionsLoaded", "CwdChanged",
    "FileChanged", "DirectoryAdded", "WorktreeCreate", "WorktreeRemove",
)  # fmt: skip


class _Verdict(msgspec.Struct, rename="camel"):
    behavior: Literal["allow", "deny"]
    message: str = ""
    interrupt: bool = False
    updated_input: Json | None = None
    updated_permissions: list[permissions.Update] | None = None


class Approver:
    """Asks `can_use_tool`. `launch` is set once the engine, which needs this first, is open."""

    launch: Launch

    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    async def ask(self, pending: Pending) -> Allow | Deny | None:
        """Permissions, questions and plans go to `can_use_tool`, and an MCP server's form to `onElicitation`."""
        with suppress(ClientGone):
            return await (self._elicit if pending.kind == "elicitation" else self._ask_about_call)(pending)
        return None

    async def _elicit(self, pending: Pending) -> Allow | Deny:
        asked = {"message": pending.input["message"], "requested_schema": pending.input["schema"], "mode": "form"}
        answer = await self._wire.ask({"subtype": "elicitation", "mcp_server_name": pending.origin, **asked})
        if answer.get("action") != "accept":
            return Deny(by="client")
        return Allow(answer.get("content") or {}, "client")

    async def _ask_about_call(self, pending: Pending) -> Allow | Deny:
        session = self.launch.session
        state = await asyncio.to_thread(lambda: session.state)
        request: Json = {
            "subtype": "can_use_tool",
            "tool_name": pending.tool,
            "input": pending.input,
            "tool_use_id": pending.id,
            "permission_suggestions": permissions.suggestions(state, pending.id),
            "decision_reason": pending.reason,
            "agent_id": pending.origin or None,
        }
        if pending.kind != "permission":
            request["requires_user_interaction"] = True
        verdict = shaped(await self._wire.ask(request), _Verdict, "answer to can_use_tool")
        if verdict.behavior == "deny":
            return Deny(verdict.message, verdict.interrupt, _BY)
        given = None if verdict.updated_input == pending.input else verdict.updated_input
        if pending.kind == "plan":  # its input is the model's, so only a permission update chooses the next mode
            if given and given.get("plan") not in (None, pending.input["plan"]):
                return Deny(f"The user rewrote the plan. Propose theirs:\n\n{given['plan']}", by=_BY)
            given = None
        if verdict.updated_permissions:
            await asyncio.shield(self._allow_and_update(pending, given, verdict.updated_permissions))
        return Allow(given, _BY)

    async def _allow_and_update(self, pending: Pending, given: Json | None, updates: list[permissions.Update]) -> None:
        """In one commit: a new rule alone would start the call with its old input, and the answer alone would let
        the next call be judged by the old rules."""
        session = self.launch.session
        changes = self.launch.changing(**await asyncio.to_thread(lambda: permissions.apply(session.state, updates)))
        with suppress(Refused):  # an interrupt or another answer came first
            try:
                await self.launch.engine.session(session.id, **changes).aapprove(pending, input=given, by=_BY)
            except BadAnswer:  # the callback's own verdict takes this input to the tool, which tells the model
                return
        await session.aconfigure(**changes)  # for its subagents


def hooks_of(wire: Wire, given: dict[str, list[HookMatcher]]) -> dict[str, list[Hook]]:
    return {
        event: [
            Hook(
                _hook_function(wire, id, entry.on_failure),
                matcher=entry.matcher or "",
                timeout=entry.timeout,
                on_failure=entry.on_failure,
                transcript=True,
            )
            for entry in entries
            for id in entry.hook_callback_ids
        ]
        for event, entries in given.items()
        if event not in _NEVER_RAISED
    }


def _hook_function(wire: Wire, id: str, on_failure: str | None) -> Callable[[Json], Awaitable[Json]]:
    async def run(payload: Json) -> Json:
        # A guard judges the whole of it, or fails. So does a hook that may take something out of a call's text.
        event, limit = payload["hook_event_name"], wire.line_bytes_max - _ENVELOPE_BYTES
        if event.startswith("PostToolUse") and on_failure != "continue":
            payload = without_media(payload) if len(encode(payload)) > limit else payload
        elif event not in GUARDS:
            payload = shortened(payload, limit)
        about = {"callback_id": id, "input": payload, "tool_use_id": payload.get("tool_use_id")}
        return await wire.ask({"subtype": "hook_callback", **about})

    run.__name__ = f"client callback {id}"
    return run


def mcp_sender(wire: Wire) -> Callable[[str, Json], Awaitable[Json | None]]:
    """The function that it returns may be called on any loop."""
    loop = asyncio.get_running_loop()

    async def send(server: str, message: Json) -> Json | None:
        asking = wire.ask({"subtype": "mcp_message", "server_name": server, "message": message})
        answer = (await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asking, loop))).get("mcp_response")
        return answer if isinstance(answer, dict) and "id" in message and "method" in message else None

    return send
