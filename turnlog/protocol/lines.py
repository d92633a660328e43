"""From a session's steps to stream-json lines.

A line is never taken back, so a response appears only once it is kept, and its calls' results only after it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from turnlog.actors.hooks.responses import as_response
from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.content import Json
from turnlog.events.permissions import policy_of
from turnlog.events.rules import calls, hooks
from turnlog.events.signals import RawStreamEvent
from turnlog.events.state import Call, State, Turn
from turnlog.protocol import summaries
from turnlog.protocol.ids import line_id
from turnlog.protocol.steps import Step
from turnlog.results import Result
from turnlog.store.log import root_of

_SUMMARISING = ("collapse", "autocompact", "reactive", "manual", "truncate")
_RETRY_ERRORS = {
    "rate_limit": "rate_limit",
    "overloaded": "overloaded",
    "server_error": "server_error",
    "authentication": "authentication_failed",
    "billing": "billing_error",
    "invalid": "invalid_request",
    "not_found": "model_not_found",
}
_TASK_STATUSES = {"ok": "completed", "cancelled": "stopped", "unknown": "stopped"}


@dataclass(frozen=True, kw_only=True)
class Extras:
    """Lines that are left out unless they are asked for."""

    partial: bool = False
    hooks: bool = False
    user_input: bool = False
    subagent_text: bool = False


class Translator:
    def __init__(self, extras: Extras) -> None:
        self.extras = extras
        self._introduced = False
        self._parts = count()

    def lines(self, step: Step) -> Iterator[Json]:
        if isinstance(step.event, ev.TurnStarted) and not step.parent_id:
            yield from self._introduction(step.after)
        for line in self._bodies(step):
            yield from self._introduction(step.after) if not step.parent_id else ()
            if line["type"] in ("assistant", "user", "stream_event") or step.parent_id:
                line["parent_tool_use_id"] = step.parent_id
            yield self.stamped(line, step.after)
        if outcome := result_of(step):
            yield from self.closing(outcome, step.after, step.before.turn)

    def closing(self, outcome: Result, state: State, turn: Turn | None = None) -> Iterator[Json]:
        yield from self._introduction(state)
        yield self.stamped(summaries.result(outcome, state, turn), state)
        self._introduced = False

    def stamped(self, line: Json, state: State) -> Json:
        session = state.session
        return line | {"session_id": root_of(session), "uuid": line_id(session, state.seq, next(self._parts))}

    def _introduction(self, state: State) -> Iterator[Json]:
        if not self._introduced:
            self._introduced = True
            yield self.stamped(summaries.init(state), state)

    def _bodies(self, step: Step) -> Iterator[Json]:
        if isinstance(step.event, RawStreamEvent):
            yield {"type": "stream_event", "event": step.event.event}
            return
        if message := _kept_response(step):
            if step.parent_id and not self.extras.subagent_text:
                message["content"] = [block for block in message["content"] if block["type"] == "tool_use"]
            if message["content"]:
                yield {"type": "assistant", "message": message}
        for call in _new_results(step):
            yield _user([call.result]) | {"tool_use_result": _structured_result(step.before, call)}
        if isinstance(step.event, ev.InputDelivered) and self.extras.user_input and not step.parent_id:
            received = next(q.received for q in step.before.queue if q.received.seq == step.event.input)
            yield _user(received.blocks, received.typed and len(received.blocks) == 1) | {"isReplay": True}
        if isinstance(step.event, ev.HistoryRewritten) and step.event.reason == "clear":
            fresh = line_id(step.after.session, step.after.seq)
            yield {"type": "conversation_reset", "trigger": "clear", "new_conversation_id": fresh}
        if news := self._news(step):
            yield {"type": "system"} | news

    def _news(self, step: Step) -> Json | None:
        event, extras = step.event, self.extras
        match event:
            case ev.RetryScheduled():
                return {
                    "subtype": "api_retry",
                    "attempt": event.attempt,
                    "max_retries": event.attempts_max,
                    "retry_delay_ms": round(event.delay_s * 1000),
                    "error_status": event.status if event.status >= 400 else None,
                    "error": _RETRY_ERRORS.get(event.failure, "unknown"),
                }
            case ev.HookRequested() if extras.hooks:
                return {"subtype": "hook_started"} | _hook_names(event)
            case ev.HookFinished() if extras.hooks:
                request = next(run.request for run in step.before.hooks if run.request.seq == event.request)
                return {"subtype": "hook_response"} | _hook_names(request) | _hook_outcome(event)
            case _ if step.parent_id:
                return None
            case ev.HistoryRewritten() if event.reason in _SUMMARISING:
                trigger = "manual" if event.reason == "manual" else "auto"
                metadata = {"trigger": trigger, "pre_tokens": event.tokens_before, "layer": event.reason}
                return {"subtype": "compact_boundary", "compact_metadata": metadata}
            case ev.Configured() if step.before.turn and (mode := _mode(step.after)) != _mode(step.before):
                return {"subtype": "status", "status": None, "permissionMode": mode}
            case ev.ResponseDiscarded() if extras.partial and _is_main(step.before, event.request):
                return {"subtype": "response_discarded", "reason": event.reason}
            case ev.TaskStarted():
                return {"subtype": "task_started"} | _task(step.after, event.call)
            case ev.TaskFinished():
                ending = {"status": _TASK_STATUSES.get(event.outcome, "failed"), "summary": event.notice.text}
                return {"subtype": "task_notification", "output_file": ""} | _task(step.before, event.call) | ending
        return None


def result_of(step: Step) -> Result | None:
    """Returns the result, if the step ends or parks a turn of the session itself."""
    if step.parent_id:
        return None
    if isinstance(step.event, ev.TurnEnded):
        return Result.of(step.after.session, step.event)
    return Result.at_rest(step.after) if isinstance(step.event, ev.TurnParked) else None


def _mode(state: State) -> str:
    return policy_of(state.config.policy).mode


def _is_main(state: State, request: int) -> bool:
    attempt = state.attempt(request)
    return attempt is not None and attempt.request.purpose == "main"


def _user(blocks: Sequence[Block], as_text: bool = False) -> Json:
    content = blocks[0].text if as_text else [block.content.value for block in blocks]
    return {"type": "user", "message": {"role": "user", "content": content}}


def _structured_result(state: State, call: Call) -> object:
    """Returns `tool_use_result`, in the shape that hooks get as `tool_response`."""
    result, spec = call.result.content.value, state.spec(call)
    if result.get("is_error") or spec is None:
        return f"Error: {call.result.text}"
    return as_response(spec, call.input, result.get("content", ""))


def _kept_response(step: Step) -> Json | None:
    was, turn = step.before.turn, step.after.turn
    if not isinstance(step.event, ev.ModelResponded | ev.ResponseKept) or not (was and was.attempt and turn):
        return None
    if turn.attempt:
        return None
    outcome = step.event if isinstance(step.event, ev.ModelResponded) else was.attempt.outcome
    reply = outcome if isinstance(outcome, ev.ModelResponded) else None  # None: text that an interrupt cut short
    added = step.after.view.since(step.before.view.length)
    return {
        "id": reply.message_id if reply else "",
        "type": "message",
        "role": "assistant",
        "model": was.attempt.request.model,
        "content": [block.content.value for block in added if block.origin == "model"],
        "stop_reason": reply.stop_reason if reply else None,
        "stop_sequence": None,
        "usage": summaries.api_usage(outcome.usage if outcome else ()),
    }


def _new_results(step: Step) -> list[Call]:
    was, turn = step.before.turn, step.after.turn
    if was and was.calls and not was.attempt and (turn is None or turn.attempt):  # the step is over
        ready = [call for call in was.calls if call.finished]
    else:
        ready = _settled(step.after)
    shown = {call.number for call in _settled(step.before)} if ready else ()
    return [call for call in ready if call.number not in shown]


def _settled(state: State) -> list[Call]:
    turn = state.turn
    if turn is None or turn.attempt:
        return []
    return [call for call in turn.calls if call.finished and not _may_be_rewritten(state, call, call.finished)]


def _may_be_rewritten(state: State, call: Call, finished: ev.ToolFinished) -> bool:
    """Says whether a hook may replace this result to hide something, so that the client must not get it yet."""
    point = calls.post_hook_point(finished)
    if call.started is None or call.replaced_by or not hooks.matching(state, point, finished.tool):
        return False
    run = hooks.run_of(state, point, call.number)
    if run and run.request.held:  # its hooks ran before the result was logged
        return False
    return not (run and run.result) or run.result.updated is not None or run.result.failed


def _hook_names(request: ev.HookRequested) -> Json:
    return {"hook_id": str(request.seq), "hook_event": request.point, "hook_name": request.point}


def _hook_outcome(event: ev.HookFinished) -> Json:
    return {
        "outcome": "error" if event.failed else "success",
        "decision": event.decision or None,
        "output": event.reason.value if event.reason else "",
        "hooks": event.report.value if event.report else [],
    }


def _task(state: State, number: int) -> Json:
    about: Json = {"task_id": str(number), "description": ""}
    if task := state.task(number):
        given = task.call.input
        about["description"] = given.get("description") or given.get("command") or task.call.block.name
        about |= {"tool_use_id": task.call.block.id, "task_type": "local_agent" if task.delegates else "local_bash"}
    return about
