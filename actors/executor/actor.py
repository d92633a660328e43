"""The tool executor actor. Whatever a tool does, its call ends in exactly one outcome."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.output import as_result, explain
from turnlog.actors.executor.tool import Interrupted, NotApplied, Tool, ToolError
from turnlog.actors.worker import Job, Worker
from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import Block, notice, result_block
from turnlog.events.content import Content
from turnlog.events.errors import IllegalEvent

PROGRESS_EVERY_S = 5.0
INSPECT_TIMEOUT_S = 30.0


class ToolExecutor(Worker):
    async def work(self, job: Job) -> ev.Event:
        event, state = job.event, job.state
        if isinstance(event, ev.ReapRequested):
            from turnlog.actors.processes import reap

            return ev.OrphansReaped(killed=await job.runtime.threads.run(reap, state.orphans))
        assert isinstance(event, ev.ToolStarted | ev.CheckRequested | ev.ReconcileRequested | ev.TaskStarted)
        task = state.task(event.call) if isinstance(event, ev.TaskStarted) else None
        call = task.call if task else state.call(event.call)
        if call is None:
            raise IllegalEvent(f"call {event.call} is not open")
        return await _WORK[type(event)](job.resources.tools.get(call.block.name), CallContext(job, call))


def _arguments(tool: Tool | None, context: CallContext) -> tuple[Tool, Any]:
    if tool is None:
        raise ToolError(prompts.unknown_tool(context.call.block.name))
    return tool, tool.validate(context.call.input)


async def _check(tool: Tool | None, context: CallContext) -> ev.Event:
    call = context.call
    try:
        tool, args = _arguments(tool, context)
        if not tool.spec.inspects:
            return ev.CallChecked(call=call.number)
        async with asyncio.timeout(INSPECT_TIMEOUT_S):
            found = await tool.inspect(args, context)
    except Exception as error:
        return ev.CallChecked(call=call.number, problem=Content.of(explain(error)))
    resolved = None if found.input is None else Content.of(found.input)
    return ev.CallChecked(call=call.number, input=resolved, reach=Content.of(found.reach))


async def _run(tool: Tool | None, context: CallContext) -> ev.Event:
    try:
        tool, args = _arguments(tool, context)
    except Exception as error:
        return _finished(context, "invalid", _error(context, explain(error)))
    outcome, output = await _attempt(context, tool.timeout_s, lambda: tool.run(args, context))
    if outcome != "ok":
        return _finished(context, outcome, _error(context, str(output)))
    try:
        return _finished(context, "ok", as_result(context.call_id, output))
    except Exception as error:
        return _finished(
            context, "error", _error(context, f"The tool ran, but its result is unusable: {explain(error)}")
        )


async def _attempt(
    context: CallContext, timeout_s: float | None, work: Callable[[], Awaitable[object]]
) -> tuple[ev.Outcome, object]:
    """The outcome, and the tool's output or the words that take its place."""
    loop = asyncio.get_running_loop()

    heartbeat: asyncio.TimerHandle

    def beat() -> None:
        nonlocal heartbeat
        context.progress()
        heartbeat = loop.call_later(PROGRESS_EVERY_S, beat)

    heartbeat = loop.call_later(PROGRESS_EVERY_S, beat)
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
        return "error", explain(error)
    finally:
        heartbeat.cancel()


def _cut_short(context: CallContext, outcome: ev.Outcome, how: str) -> tuple[ev.Outcome, str]:
    context.cancelled.set()
    started = context.call.started
    changing = not (started and started.read_only)
    return "unknown" if changing else outcome, prompts.interrupted(how, changing, context.partial_output())


async def _reconcile(tool: Tool | None, context: CallContext) -> ev.Event:
    try:
        tool, args = _arguments(tool, context)
        async with asyncio.timeout(tool.timeout_s):
            return _finished(context, "ok", as_result(context.call_id, await tool.reconcile(args, context)))
    except NotApplied:
        return ev.CallReopened(call=context.call.number, why="not_applied")
    except (Exception, asyncio.CancelledError) as error:
        why = "" if isinstance(error, asyncio.CancelledError) else f"\nChecking it failed: {explain(error)}"
        return _finished(context, "unknown", _error(context, prompts.OUTCOME_UNKNOWN + why))


async def _run_task(tool: Tool | None, context: CallContext) -> ev.Event:
    async def work() -> str:
        found, args = _arguments(tool, context)
        return await found.run_task(args, context)

    outcome, output = await _attempt(context, None, work)
    number = context.call.number
    how = {"ok": "finished", "error": "failed"}.get(outcome, "was stopped")
    limit, text, whole = context.result_chars_max, str(output), None
    if len(text) > limit:
        gap = prompts.result_cut(len(text), None, "TaskOutput" if context.state.config.tool("TaskOutput") else "")
        text, whole = text[: limit // 2] + gap + text[-(limit // 2) :], Content.of(text)
    said = notice(prompts.task_ended(number, how, text), f"task-{number}")
    return ev.TaskFinished(call=number, outcome=outcome, notice=said, output=whole)


def _error(context: CallContext, text: str) -> Block:
    return result_block(context.call_id, text, is_error=True)


def _finished(context: CallContext, outcome: ev.Outcome, result: Block) -> ev.ToolFinished:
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
    ev.ToolStarted: _run,
    ev.ReconcileRequested: _reconcile,
    ev.TaskStarted: _run_task,
}
