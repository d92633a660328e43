"""TaskOutput and TaskStop, for background commands and subagents. A task's id is the number of its call."""

import asyncio
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import StructTool, ToolError
from turnlog.events import types as ev
from turnlog.events.settings import ToolSpec
from turnlog.tools.builtin import background

WAIT_MS = 30_000
WAIT_MS_MAX = 600_000
STOP_WAIT_S = 5.0
_RECENT_EVENTS = 256


class TaskInput(msgspec.Struct, forbid_unknown_fields=True):
    task_id: str | int


class TaskOutputInput(TaskInput):
    block: Annotated[bool, Meta(description="First wait for the task to end, or for the timeout.")] = False
    timeout: Annotated[float, Meta(ge=0, description=f"In milliseconds, at most {WAIT_MS_MAX}.")] = WAIT_MS


class TaskOutput(StructTool[TaskOutputInput]):
    Input = TaskOutputInput
    spec = ToolSpec("TaskOutput", "builtin", read_only=True)
    description = (
        "Get what a background task has written since you last looked, and whether it is still running. "
        "There is no need to poll: a notice comes when it ends."
    )

    async def run(self, args: TaskOutputInput, call: CallContext) -> str:
        number, link = _number(args, call), call.job.session
        if (task := link.state.task(number)) and task.phase == "lost" and not task.delegates:
            await _wait_for_end(number, STOP_WAIT_S, call)  # it is being reaped
        if link.state.task(number) is None:
            return await _last_words(number, call)
        output, call.output_of = background.output_of(call, number), task.call if task and not task.delegates else None
        if args.block:
            output.waiters += 1
            try:
                await _wait_for_end(number, min(args.timeout, WAIT_MS_MAX) / 1000, call)
            finally:
                output.waiters -= 1
        task = link.state.task(number)
        if task is None:
            rest = output.offer(call).rstrip("\n") if output.left_to_waiters else ""
            return f"{rest}\n{await _last_words(number, call)}".lstrip("\n")
        if task.delegates:
            return f"[Task {number} is a subagent that is still working. Its report will come as a notice.]"
        text = output.offer(call).rstrip("\n")
        return (
            f"{text}\n[Task {number} is still running.]"
            if text
            else f"[Task {number} is still running. No new output.]"
        )


class TaskStop(StructTool[TaskInput]):
    Input = TaskInput
    spec = ToolSpec("TaskStop", "builtin", idempotent=True)
    description = "Stop a background command, with all that it started, or a background subagent."

    async def run(self, args: TaskInput, call: CallContext) -> str:
        number, link = _number(args, call), call.job.session
        told = False
        with suppress(TimeoutError):
            async with asyncio.timeout(STOP_WAIT_S):
                while task := link.state.task(number):
                    if task.phase == "running" and not told:  # just after a crash, it may not be running again yet
                        told = await link.record(ev.TaskStopRequested(call=number))
                    else:
                        await link.changed()
        if link.state.task(number):
            raise ToolError(f"Task {number} has not stopped yet. A notice will come when it has.")
        return f"Task {number} has stopped." if told else f"It had already ended. {await _last_words(number, call)}"


def _number(args: TaskInput, call: CallContext) -> int:
    with suppress(ValueError):
        return int(args.task_id)
    raise _no_such_task(args.task_id, call)


def _no_such_task(id: str | int, call: CallContext) -> ToolError:
    running = ", ".join(str(task.call.number) for task in call.job.session.state.tasks)
    return ToolError(f"There is no background task {id}. Running now: {running or 'none'}.")


async def _wait_for_end(number: int, timeout_s: float, call: CallContext) -> None:
    link = call.job.session
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            while link.state.task(number):
                await link.changed()


async def _last_words(number: int, call: CallContext) -> str:
    """What the model was told when the task ended or was lost. It comes from the log, so it outlives a restart."""
    if said := await call.in_thread(_logged_notice, number, call):
        return said
    raise _no_such_task(number, call)


def _logged_notice(number: int, call: CallContext) -> str:
    reader = call.job.services.log.reader(call.session_id)
    upto, span = reader.head.seq, _RECENT_EVENTS
    while upto and 0 < number < call.call.number and not call.cancelled.is_set():
        after = max(0, upto - span)
        began = False
        for event in reader.events(after, upto, content=False):
            if isinstance(event, ev.TaskFinished) and event.call == number:
                return _retold(reader.load(event))
            began = began or (isinstance(event, ev.ToolFinished) and event.call == number)
        upto, span = 0 if began else after, span * 4
    return ""


def _retold(ended: ev.TaskFinished) -> str:
    if not ended.notice.content.available:
        return f"Background task {ended.call} has ended."
    said = ended.notice.text.removeprefix("<notice>\n").removesuffix("\n</notice>")
    if ended.output and ended.output.available:  # the notice had room for only its start and end
        return "\n".join([said.partition("\n")[0], ended.output.value])
    return said
