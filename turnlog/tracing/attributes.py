"""What spans say. `gen_ai.*` and `error.type` follow the GenAI semantic conventions, and `turnlog.*` is the rest."""

import json
import os
from collections.abc import Iterable
from typing import Any

from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.state import State
from turnlog.events.usage import Usage, total
from turnlog.views import Approval, Call, Request, Wait
from turnlog.views.records import value_of

Values = dict[str, Any]
CONTENT_CHARS_MAX = 16_384  # of one text
_PROVIDERS = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai"}
_CAPTURING = ("true", "span_only", "span_and_event")


class Attributes:
    """Content stays out unless the environment asks for it. So do labels, which can name a customer."""

    def __init__(self, platform: str) -> None:
        capture = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self._content = capture.strip().lower() in _CAPTURING
        self._labels = {name.strip() for name in os.environ.get("TURNLOG_TRACE_LABELS", "").split(",")}
        self._provider = {"gen_ai.provider.name": _PROVIDERS.get(platform, "anthropic")}

    def common(self, state: State) -> Values:
        labels = {f"turnlog.label.{name}": value for name, value in state.labels.items() if name in self._labels}
        return {"gen_ai.conversation.id": state.session, **labels}

    def turn(self, state: State, number: int, resumed: bool) -> tuple[str, Values]:
        agent = state.config.agent or "turnlog"
        return f"invoke_agent {agent}", {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": agent,
            "gen_ai.request.model": state.model,
            "turnlog.turn": number,
            "turnlog.turn.resumed": resumed,
            **self._provider,
        }

    def turn_input(self, blocks: Iterable[Block]) -> Values:
        return {"gen_ai.input.messages": _messages("user", map(_part, blocks))} if self._content else {}

    def turn_ended(self, ended: ev.TurnEnded) -> Values:
        values: Values = {
            "turnlog.turn.outcome": ended.reason,
            "turnlog.turn.steps": ended.steps,
            "turnlog.turn.cost_usd": total(ended.usage).cost_usd,
            "gen_ai.response.finish_reasons": [ended.stop_reason] if ended.stop_reason else None,
            "error.type": ended.reason if ended.is_error else None,
        }
        if self._content:
            answer = {"type": "text", "content": _cut(value_of(ended.text) or "")}
            values["gen_ai.output.messages"] = _messages("assistant", [answer], finish_reason=ended.reason)
        return values

    def request(self, request: Request, asked: ev.Event) -> tuple[str, Values]:
        values: Values = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": request.model,
            "turnlog.request": request.number,
            "turnlog.request.purpose": request.purpose,
            **self._provider,
        }
        if isinstance(asked, ev.ModelRequested):
            values |= {"gen_ai.request.max_tokens": asked.max_tokens, "gen_ai.request.stream": asked.stream}
        return f"chat {request.model}", values

    def request_ended(self, request: Request) -> Values:
        reply, failure = request.reply, request.failure
        values = usage(total(request.usage)) if request.usage and request.outcome != "lost" else {}
        if reply is None:
            status, id = (failure.status, failure.request_id) if failure else (0, "")
            kind = failure.failure if failure else "lost"
            more = {"error.type": kind, "http.response.status_code": status or None, "anthropic.request.id": id or None}
            return values | more
        if self._content:
            parts = map(_part, request.blocks)
            values["gen_ai.output.messages"] = _messages("assistant", parts, finish_reason=reply.stop_reason)
        return values | {
            "gen_ai.response.id": reply.message_id or None,
            "gen_ai.response.model": reply.usage[-1].model if reply.usage else None,
            "gen_ai.response.finish_reasons": [reply.stop_reason],
            "gen_ai.response.time_to_first_chunk": reply.first_byte_ms / 1000 or None,
            "anthropic.request.id": reply.request_id or None,
        }

    def call(self, call: Call, state: State) -> tuple[str, Values]:
        tool = call.tool if state.config.tool(call.tool) else "unknown"  # a name that the model made up is content
        return f"execute_tool {tool}", {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call.id,
            "turnlog.call": call.number,
        }

    def call_ended(self, call: Call) -> Values:
        outcome = call.outcome or ("lost" if call.phase == "lost" else "deferred")
        values: Values = {
            "turnlog.call.outcome": outcome,
            "turnlog.call.basis": call.basis or None,
            "error.type": None if outcome in ("ok", "deferred") else outcome,
        }
        if self._content:
            input = call.proposed_input if call.input is None else call.input
            values["gen_ai.tool.call.arguments"] = _cut(json.dumps(input, ensure_ascii=False))
            values["gen_ai.tool.call.result"] = _cut(call.result.text) if call.result else None
        return values


def wait(record: Wait | Approval) -> tuple[str, Values]:
    if isinstance(record, Wait):
        reason = None if record.kind == "preparation" else record.name
        values = {"turnlog.wait.reason": reason, "turnlog.call": record.call or None}
        return f"wait {record.kind}", {"turnlog.wait.kind": record.kind, **values}
    question = record.question
    kind = "result" if question.kind == "result" else "approval"
    return f"wait {kind}", {
        "turnlog.wait.kind": kind,
        "turnlog.wait.reason": question.kind,
        "turnlog.wait.outcome": record.status,
        "turnlog.call": question.call,
    }


def usage(used: Usage) -> Values:
    """The conventions count cached tokens as input, which the API does not."""
    return {
        "gen_ai.usage.input_tokens": used.input_tokens + used.cache_read_tokens + used.cache_write_tokens,
        "gen_ai.usage.output_tokens": used.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": used.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": used.cache_write_tokens,
        "turnlog.cost_usd": used.cost_usd,
    }


def _messages(role: str, parts: Iterable[Values | None], **more: str) -> str:
    return json.dumps([{"role": role, "parts": list(filter(None, parts)), **more}], ensure_ascii=False)


def _part(block: Block) -> Values | None:
    if not block.content.available:
        return None
    if block.kind == "tool_use":  # its arguments are on its own span
        return {"type": "tool_call", "id": block.id, "name": block.name}
    return {"type": "text", "content": _cut(block.text)} if block.kind == "text" else None


def _cut(text: str) -> str:
    return text[:CONTENT_CHARS_MAX]
