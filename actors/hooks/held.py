"""Output that hooks must see before the log does.

The executor keeps such output in memory, and asks for the hooks in place of finishing the call. The request holds the
outcome without the output, which is all that the log ever learns if the hooks fail or the process dies.
"""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from turnlog.actors.hooks.choice import chosen
from turnlog.actors.worker import Job
from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import Block, result_block
from turnlog.events.content import Content, Json
from turnlog.events.rules import hooks
from turnlog.events.rules.calls import hook_payload
from turnlog.events.rules.deferrals import is_error
from turnlog.events.state import Call
from turnlog.store import held

Output = str | list[Json]
Ending = ev.ToolFinished | ev.TaskFinished
# The span that is logged for a file whose text a hook changed. It is empty, so the file cannot be written back whole.
REWRITTEN = [0, 0, 0, 0]


@dataclass(frozen=True, slots=True)
class Held:
    output: Output
    hooks: dict[int, Call]  # each hook's index in the config, in the order of running, with the call that it matched
    finish: Callable[[Output], Ending]


def hooks_for(job: Job, call: Call, outcome: ev.Outcome, source: Call | None = None) -> dict[int, Call]:
    """The hooks that see this output; none if nothing waits for any of them, since then none can rewrite it.

    `source` is the background command whose output the call returns.
    """
    found: dict[int, Call] = {}
    for subject in filter(None, (call, source)):
        for index in hooks.after_output(job.state, subject.block.name, outcome):
            found.setdefault(index, subject)
    found = {index: found[index] for index in chosen(job, found)}
    return found if any(not job.resources.hooks[index].background for index in found) else {}


def hold(
    job: Job,
    call: Call,
    outcome: ev.Outcome,
    output: Output,
    finish: Callable[[Output], Ending],
    source: Call | None = None,
) -> ev.Event:
    """Finish the call or task, or ask for the hooks that must see its output first."""
    if not (due := hooks_for(job, call, outcome, source)):
        return finish(output)
    withheld = finish(prompts.withheld(outcome))
    job.session.held[withheld.type, call.number] = Held(output, due, finish)
    return ev.HookRequested(
        point="PostToolUse" if outcome == "ok" else "PostToolUseFailure",
        key=call.number,
        hooks=tuple(due),
        payload=Content.of(hook_payload(call)),
        held=withheld,
    )


def hold_result(job: Job, call: Call, finished: ev.ToolFinished, source: Call | None) -> ev.Event:
    def finish(output: Output) -> ev.ToolFinished:
        traces = finished.traces
        if traces and output != original and call.block.name == "Read":
            traces = replace(traces, files=tuple(Content.of([*seen.value[:2], *REWRITTEN]) for seen in traces.files))
        result = result_block(call.block.id, output, is_error=finished.outcome != "ok")
        return replace(finished, result=result, traces=traces)

    if finished.outcome == "invalid" or not hooks_for(job, call, finished.outcome, source):
        return finished
    original = job.services.secrets.of(job.state.session).json(finished.result.content.value["content"])
    return hold(job, call, finished.outcome, original, finish, source)


async def resolved_result(job: Job, call: Call, logged: Block) -> Block:
    """Returns the result that `resolve` left in the store for the hooks. An import has only what was logged."""
    if not logged.name:
        return logged
    event = await job.services.threads.run(held.get, job.services.log, job.state.session, logged.name)
    if not isinstance(event, ev.CallResolved):
        return result_block(
            call.block.id, prompts.withheld("error" if is_error(logged) else "ok"), is_error=is_error(logged)
        )
    job.services.spawn(_remove_once_used(job, call, logged.name))
    return result_block(call.block.id, event.result.content.value["content"], is_error=is_error(logged))


async def _remove_once_used(job: Job, call: Call, name: str) -> None:
    session = job.session
    while session.state.result_for(call.block.id) or ((now := session.state.call(call.number)) and not now.finished):
        if session.left.done():  # it will be accepted again
            return
        await session.changed()
    await job.services.threads.run(held.change, job.services.log, session.id, name, None)
