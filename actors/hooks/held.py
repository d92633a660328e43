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
from turnlog.events.blocks import result_block
from turnlog.events.content import Content, Json
from turnlog.events.rules import hooks
from turnlog.events.rules.calls import hook_payload
from turnlog.events.state import Call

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
