"""Stands in for a session's tools, approver and hooks, and answers from a recording."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import msgspec

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Defer, Inspection, Tool, ToolError
from turnlog.actors.hooks.approver import Allow, Deny, Pending
from turnlog.actors.hooks.hook import Hook
from turnlog.actors.resources import SessionResources
from turnlog.audit.comparing.recording import LOG_TOOLS, Exchange, Recording
from turnlog.events import prompts
from turnlog.events.content import Json
from turnlog.events.rules.deferrals import is_error
from turnlog.views import Approval, Call
from turnlog.views.records import value_of

NOT_RECORDED = "This call was not run, and no result is available for it. Do not try it again."


class StandIns:
    def __init__(self, recording: Recording, before_result: Callable[[Call, CallContext], Awaitable[None]]) -> None:
        self.turn = 0  # of the recording
        self.before_result = before_result
        self._recorded: dict[bytes, list[Call]] = {}  # by tool and input
        self._approvals: dict[int, Approval] = {}
        self._matches: dict[str, Call] = {}  # by the id of the new call
        self._used: set[int] = set()
        for exchange in recording.exchanges:
            self._add(exchange)

    def _add(self, exchange: Exchange) -> None:
        self._approvals |= exchange.approvals
        for call in exchange.calls:
            self._recorded.setdefault(_key(call), []).append(call)

    def proposed(self, call: Call) -> None:
        """Pair a new call with an equal recorded one: the next of this turn, or else that of the nearest turn."""
        equal = self._recorded.get(_key(call), [])
        usable = [old for old in equal if old.number not in self._used or old.read_only]
        self._matches.pop(call.id, None)  # not every server's ids are unique
        if usable:
            match = min(usable, key=lambda old: (abs(old.turn - self.turn), old.number in self._used))
            self._matches[call.id] = match
            self._used.add(match.number)

    def discarded(self, call: Call) -> None:
        if match := self._matches.pop(call.id, None):
            self._used.discard(match.number)

    def replacing(self, resources: SessionResources, *, run_hooks: bool) -> SessionResources:
        """Returns the resources with nothing in them that acts, apart from the hooks if those are to run."""
        tools = {
            name: tool if name in LOG_TOOLS and tool.spec.source == "builtin" else _RecordedTool(tool, self)
            for name, tool in resources.tools.items()
        }
        ours = (Hook(self._guard, point="PreToolUse"), Hook(self._permit, point="PermissionRequest"))
        hooks, config = resources.hooks if run_hooks else ours, resources.config
        settings = msgspec.structs.replace(config.settings, side_work=(), on_ask="park", park_on_rate_limit=False)
        config = msgspec.structs.replace(
            config, settings=settings, hooks=tuple(hook.spec for hook in hooks), has_approver=True
        )
        return replace(resources, config=config, tools=tools, hooks=hooks, approver=self._approve)

    async def result(self, context: CallContext) -> object:
        call = self._matches.get(context.call_id)
        if call is None or call.outcome in ("denied", "invalid"):
            raise ToolError(NOT_RECORDED)
        await self.before_result(call, context)
        if call.result is None:  # the recording ends while it waits, so this run ends here too
            raise Defer
        if is_error(call.result):
            raise ToolError(call.result.text)
        return call.result.content.value.get("content", "")

    def _approve(self, pending: Pending) -> Allow | Deny | None:
        call = self._matches.get(pending.id)
        if call is None or (approval := self._approvals.get(call.number)) is None:
            return Allow()  # that it was asked is a difference already, and its stand-in does nothing
        if (answer := approval.answer) is None:
            return Deny(prompts.WITHDRAWN) if approval.end_seq else None
        if answer.behavior == "allow":
            return Allow(value_of(answer.input), answer.by)
        return Deny(value_of(answer.message) or "", answer.interrupt, answer.by)

    def _guard(self, payload: Json) -> Json | None:
        if (call := self._matches.get(payload["tool_use_id"])) is None:
            return None
        said: Json = {"updatedInput": value_of(call.edit)} if call.editor == "hook" else {}
        approval = self._approvals.get(call.number)
        if call.outcome == "denied" and call.basis in ("hook", "hook_failure") and call.result:
            reason = call.result.text.removeprefix(prompts.blocked(""))
            said = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        elif approval and approval.question.basis in ("hook", "deferred"):
            said["permissionDecision"] = "ask"
        elif call.basis == "hook":
            said["permissionDecision"] = "allow"
        return {"hookSpecificOutput": said}

    def _permit(self, payload: Json) -> Json | None:
        call = self._matches.get(payload["tool_use_id"])
        allowed = call is not None and call.ran and call.basis == "hook"
        return {"hookSpecificOutput": {"decision": {"behavior": "allow"}}} if allowed else None


def _key(call: Call) -> bytes:
    return msgspec.json.encode([call.tool, call.proposed_input], order="sorted")


class _RecordedTool(Tool):
    """It checks and judges its input as the real tool does, and never runs it."""

    def __init__(self, real: Tool, stand_ins: StandIns) -> None:
        self.spec, self.description, self._real, self._stand_ins = real.spec, real.description, real, stand_ins
        self.validates_in_user_code = real.validates_in_user_code

    @property
    def schema(self) -> Json:
        return self._real.schema

    def validate(self, input: Json) -> Any:
        return self._real.validate(input)

    async def inspect(self, args: Any, call: CallContext) -> Inspection:
        return await self._real.inspect(args, call)

    async def needs_approval(self, args: Any, call: CallContext) -> bool:
        return await self._real.needs_approval(args, call)

    async def run(self, args: Any, call: CallContext) -> object:
        return await self._stand_ins.result(call)
