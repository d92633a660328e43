"""The tool executor actor. Whatever a tool does, its call ends in exactly one outcome."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from turnlog.actors import logs
from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.json_text import as_meant
from turnlog.actors.executor.output import as_result, explain
from turnlog.actors.executor.stragglers import Stragglers
from turnlog.actors.executor.tool import Defer, Interrupted, NotApplied, Tool, ToolError
from turnlog.actors.hooks import held
from turnlog.actors.hooks.payload import words_of
from turnlog.actors.worker import Job, Worker
from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import Block, notice, result_block
from turnlog.events.content import Content
from turnlog.events.errors import IllegalEvent
from turnlog.events.rules.calls import remarks
from turnlog.events.rules.deferrals import is_error
from turnlog.events.state import Call, State

PROGRESS_EVERY_S = 5.0
INSPECT_TIMEOUT_S = 30.0


class ToolExecutor(Worker):
    def __init__(self) -> None:
        super().__init__()
        self._stragglers = Stragglers()

    async def work(self, job: Job) -> ev.Event:
        event, state = job.event, job.state
        if isinstance(event, ev.ReapRequested):
            from turnlog.actors.processes import planted, reap

            killed = await job.services.threads.run(reap, state.orphans)
            notes = await job.services.threads.run(planted.after_crash, state.orphans)
            for note in notes:
                logs.logger().warning(f"sandbox: {note!r}", session=state.session)
            return ev.OrphansReaped(killed=killed, notices=(notice("\n".join(notes)),) if notes else ())
        assert isinstance(
            event, ev.ToolStarted | ev.CheckRequested | ev.ReconcileRequested | ev.TaskStarted | ev.ResultAccepted
        )
        call = _call_of(event, state)
        if call is None:
            raise IllegalEvent(f"call {event.call} is not open")
        tools: Mapping[str, Tool] = job.own
        tool, context = tools.get(call.block.name), CallContext(job, call)
        if isinstance(event, ev.ToolStarted):
            answer = await self._run_in_turn(tool, context)
        elif isinstance(event, ev.ReconcileRequested):
            answer = await self._reconcile_in_turn(tool, context)
        else:
            answer = await _WORK[type(event)](tool, context)
        if state.config.hooks and isinstance(answer, ev.ToolFinished):
            return held.hold_result(job, call, answer, context.output_of)
        return answer

    async def _run_in_turn(self, tool: Tool | None, context: CallContext) -> ev.Event:
        try:
            if context.changing and tool and not tool.spec.delegates:
                await self._stragglers.wait(context)
        except ToolError as error:
            return _finished(context, "error", _error(context, str(error)))
        except asyncio.CancelledError:
            return _finished(context, "cancelled", _error(context, prompts.CALL_NOT_RUN))
        finished = await _run(tool, context)
        if context.straggler:
            self._stragglers.add(context.straggler, context)
        return finished

    async def _reconcile_in_turn(self, tool: Tool | None, context: CallContext) -> ev.Event:
        """The lost call's thread may be running still, and then "not applied" would only mean "not yet"."""
        try:
            await self._stragglers.wait(context)
        except (ToolError, asyncio.CancelledError):
            return _finished(context, "unknown", _error(context, prompts.OUTCOME_UNKNOWN))
        return await _reconcile(tool, context)


def _call_of(event: ev.Event, state: State) -> Call | None:
    number = getattr(event, "call", 0)
    task = state.task(number) if isinstance(event, ev.TaskStarted) else None
    late = (waiting.call for waiting in state.results if waiting.call and waiting.call.number == number)
    return task.call if task else state.call(number) or next(late, None)


async def _arguments(tool: Tool | None, context: CallContext) -> tuple[Tool, Any]:
    if tool is None:
        raise ToolError(prompts.unknown_tool(context.call.block.name))
    spec = tool.spec
    if (spec.source != "builtin" or spec.name == "Bash") and not spec.read_only and context.repeats_mask():
        raise ToolError(prompts.MASK_IN_INPUT)
    input = as_meant(context.call.input, tool.schema)
    if not tool.validates_in_user_code:
        return tool, tool.validate(input)
    try:
        async with asyncio.timeout(INSPECT_TIMEOUT_S) as limit:
            return tool, await context.job.services.user_code.call(tool.validate, input)
    except TimeoutError:
        if not limit.expired():
            raise
        raise ToolError(f"The tool's check of its input did not end within {INSPECT_TIMEOUT_S:g} s.") from None


async def _check(tool: Tool | None, context: CallContext) -> ev.Event:
    call = context.call
    try:
        tool, args = await _arguments(tool, context)
        # Hooks and approvers must see the values that the tool will get.
        meant = as_meant(call.input, tool.schema)
        changed = {name: value for name, value in meant.items() if value != call.input[name]}
        if not tool.spec.inspects:
            asks = await _needs_approval(tool, args, context) if tool.spec.approval_varies else None
            return ev.CallChecked(call=call.number, input=Content.of(meant) if changed else None, needs_approval=asks)
        async with asyncio.timeout(INSPECT_TIMEOUT_S):
            found = await tool.inspect(args, context)
    except Exception as error:
        return ev.CallChecked(call=call.number, problem=Content.of(explain(error)))
    resolved = Content.of((found.input or meant) | changed) if changed or found.input is not None else None
    return ev.CallChecked(call=call.number, input=resolved, reach=Content.of(found.reach))


async def _needs_approval(tool: Tool, args: Any, context: CallContext) -> bool:
    """Asks the tool's predicate whether this call needs approval. If the predicate fails, it does."""
    try:
        async with asyncio.timeout(INSPECT_TIMEOUT_S):
            return await tool.needs_approval(args, context)
    except Exception as error:
        said = context.masker.text(explain(error))
        logs.logger().warning("needs_approval failed, so the call asks", tool=tool.spec.name, error=said)
        return True


async def _accept(tool: Tool | None, context: CallContext) -> ev.Event:
    accepted = context.job.event
    assert isinstance(accepted, ev.ResultAccepted)
    result = await held.resolved_result(context.job, context.call, accepted.result)
    return _finished(context, "error" if is_error(result) else "ok", result)


async def _run(tool: Tool | None, context: CallContext) -> ev.Event:
    try:
        tool, args = await _arguments(tool, context)
    except Exception as error:
        return _finished(context, "invalid", _error(context, explain(error)))
    except asyncio.CancelledError:
        return _finished(context, "cancelled", _error(context, prompts.CALL_NOT_RUN))
    outcome, output = await _attempt(context, tool.timeout_s, lambda: tool.run(args, context))
    if isinstance(output, Defer):
        return _deferred(context, output)
    if outcome == "error" and context.changing and not isinstance(output, ToolError):
        return await _settle_doubt(tool, context, _words(output))
    if outcome != "ok":
        return _finished(context, outcome, _error(context, _words(output)))
    try:
        return _finished(context, "ok", as_result(context.call_id, output, context.masker))
    except Exception as error:
        unusable = _error(context, f"The tool ran, but its result is unusable: {explain(error)}")
        return replace(_finished(context, "error", unusable), keeps_key=context.changing)


async def _settle_doubt(tool: Tool, context: CallContext, error: str) -> ev.Event:
    """Decides the outcome of a changing tool that raised, perhaps after it had acted."""
    if not tool.spec.reconciles:
        return _finished(context, "unknown", _error(context, prompts.in_doubt(error)))
    context.call = context.job.session.state.call(context.call.number) or context.call  # with any plan that it logged
    checked = await _reconcile(tool, context, prompts.in_doubt(error))
    if not isinstance(checked, ev.CallReopened):
        return checked
    # Its request may only be slow, so a repeat keeps the key.
    return replace(_finished(context, "error", _error(context, prompts.not_applied(error))), keeps_key=True)


def _words(output: object) -> str:
    return explain(output) if isinstance(output, Exception) else str(output)


class _Heartbeat:
    """Tells subscribers at intervals that a call is still running."""

    def __init__(self, context: CallContext) -> None:
        self._context = context
        self._set()

    def _set(self) -> None:
        self.timer = asyncio.get_running_loop().call_later(PROGRESS_EVERY_S, self._beat)

    def _beat(self) -> None:
        self._context.progress()
        self._set()


async def _attempt(
    context: CallContext, timeout_s: float | None, work: Callable[[], Awaitable[object]]
) -> tuple[ev.Outcome, object]:
    """The outcome, and the tool's output, or else its exception or the words that take its place."""
    heartbeat = _Heartbeat(context)
    limit = asyncio.timeout(timeout_s)
    try:
        async with limit:
            return "ok", await work()
    except asyncio.CancelledError:
        return _cut_short(context, "cancelled", "was cancelled")
    except Interrupted as interruption:
        return _cut_short(context, "timeout", interruption.how)
    except Exception as error:
        if limit.expired():
            return _cut_short(context, "timeout", f"timed out after {timeout_s:g} s")
        return "error", error
    finally:
        heartbeat.timer.cancel()


def _cut_short(context: CallContext, outcome: ev.Outcome, how: str) -> tuple[ev.Outcome, str]:
    context.cancelled.set()
    text = prompts.interrupted(how, context.changing, context.partial_output())
    return "unknown" if context.changing else outcome, text


async def _reconcile(tool: Tool | None, context: CallContext, doubt: str = prompts.OUTCOME_UNKNOWN) -> ev.Event:
    try:
        tool, args = await _arguments(tool, context)
        async with asyncio.timeout(tool.timeout_s):
            result = as_result(context.call_id, await tool.reconcile(args, context), context.masker)
        return replace(_finished(context, "ok", result), basis="reconciled")
    except Defer as deferral:  # its work has begun, and the result is still to come
        return _deferred(context, deferral)
    except NotApplied:
        return ev.CallReopened(call=context.call.number, why="not_applied")
    except (Exception, asyncio.CancelledError) as error:
        why = "" if isinstance(error, asyncio.CancelledError) else f"\nChecking it failed: {explain(error)}"
        return _finished(context, "unknown", _error(context, doubt + why))


async def _run_task(tool: Tool | None, context: CallContext) -> ev.Event:
    async def work() -> str:
        found, args = await _arguments(tool, context)
        return await found.run_task(args, context)

    outcome, output = await _attempt(context, None, work)
    job, call = context.job, context.call
    text = job.services.secrets.of(job.state.session).text(_words(output))  # before a cut can split a secret
    if tool and tool.spec.delegates:  # the subagent's own calls have been through the hooks
        return _task_finished(context, outcome, text)
    return held.hold(job, call, outcome, text, partial(_task_finished, context, outcome))


def _task_finished(context: CallContext, outcome: ev.Outcome, output: held.Output) -> ev.TaskFinished:
    number = context.call.number
    how = {"ok": "finished", "error": "failed"}.get(outcome, "was stopped")
    limit, text, whole = context.result_chars_max, words_of(output), None
    if len(text) > limit:
        gap = prompts.result_cut(len(text), None, "TaskOutput" if context.state.config.tool("TaskOutput") else "")
        text, whole = text[: limit // 2] + gap + text[-(limit // 2) :], Content.of(text)
    said = notice(prompts.task_ended(number, how, text), f"task-{number}")
    return ev.TaskFinished(call=number, outcome=outcome, notice=said, output=whole)


def _deferred(context: CallContext, deferral: Defer) -> ev.CallDeferred:
    return ev.CallDeferred(call=context.call.number, kind=deferral.kind, timeout_s=deferral.timeout_s or 0.0)


def _error(context: CallContext, text: str) -> Block:
    return result_block(context.call_id, text, is_error=True)


def _finished(context: CallContext, outcome: ev.Outcome, result: Block) -> ev.ToolFinished:
    context.notices += [notice(remark, "remark") for remark in remarks(context.state, context.call)]
    return ev.ToolFinished(
        call=context.call.number,
        tool=context.call.block.name,
        outcome=outcome,
        result=result,
        traces=context.traces(),
        detached=context.detached and outcome == "ok",
    )


_WORK: dict[type[ev.Event], Callable[[Tool | None, CallContext], Awaitable[ev.Event]]] = {
    ev.CheckRequested: _check,
    ev.TaskStarted: _run_task,
    ev.ResultAccepted: _accept,
}
