"""The hook runner actor. It also puts questions to the application's approver."""

import asyncio
import copy
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace

from turnlog.actors import logs
from turnlog.actors.executor.output import explain
from turnlog.actors.hooks import answers
from turnlog.actors.hooks.answers import Answer, Ran
from turnlog.actors.hooks.approver import ask_approver
from turnlog.actors.hooks.choice import chosen
from turnlog.actors.hooks.command import run_command
from turnlog.actors.hooks.held import Ending
from turnlog.actors.hooks.hook import CALL_GUARDS, CALL_POINTS, Hook
from turnlog.actors.hooks.payload import output_fields, payload_of
from turnlog.actors.hooks.transcript import Transcripts
from turnlog.actors.worker import Job, Worker
from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.content import Content, Json

BACKGROUND_HOOKS_MAX = 64  # in one session; one more makes its turn wait for a place
STOPPING_GRACE_S = 1.0  # for hooks that get a call's output after its turn was told to stop
_CANCELLED = Ran(failure="was cancelled")


class HookRunner(Worker):
    def __init__(self) -> None:
        super().__init__()
        self._transcripts = Transcripts()

    async def work(self, job: Job) -> ev.Event | tuple[ev.Event, ...]:
        request = job.event
        if isinstance(request, ev.ApproverAsked):
            return await ask_approver(job, request.id)
        assert isinstance(request, ev.HookRequested)
        if request.held:
            return await self._chain(job, request, request.held)
        call = job.state.call(request.key) if request.point in CALL_POINTS else None
        due = request.hooks if request.background else chosen(job, dict.fromkeys(request.hooks, call))
        later = [] if request.background else [index for index in due if job.resources.hooks[index].background]
        hooks = [job.resources.hooks[index] for index in due if index not in later]
        try:
            async with self._runner(job, hooks) as runner:
                given = await runner.side_by_side(hooks, request.payload.value)
            await _wait_for_room(job, len(later))
        except asyncio.CancelledError:
            return answers.merge(request, [answers.read(hook, _CANCELLED) for hook in hooks])
        _warn(job, request, given)
        return answers.merge(request, given), *(_background(job, request, index, request.payload) for index in later)

    async def _chain(self, job: Job, request: ev.HookRequested, withheld: Ending) -> tuple[ev.Event, ...]:
        """Pass held output through its hooks, one after another. Only what the last one leaves is logged."""
        held, configured = job.session.held.pop((withheld.type, request.key)), job.resources.hooks
        later = [index for index in held.hooks if configured[index].background]
        due = [(configured[index], call) for index, call in held.hooks.items() if index not in later]
        stopping = job.state.turn and job.state.turn.stopping and request.awaited
        output, given = held.output, list[Answer]()
        with suppress(asyncio.CancelledError, TimeoutError):
            async with asyncio.timeout(STOPPING_GRACE_S if stopping else None):
                async with self._runner(job, [hook for hook, _ in due]) as runner:
                    for hook, call in due:
                        fields = output_fields(hook.spec.point, call, withheld.outcome, output)
                        given.append(answer := await runner.answer(hook, copy.deepcopy(fields)))
                        if answer.decision == "block":  # the hooks after it may rely on what it takes out
                            output = prompts.withheld(withheld.outcome)
                        elif answer.updated is not None:
                            output = answer.updated
                await _wait_for_room(job, len(later))
        _warn(job, request, given)
        given += [answers.cut_short(hook) for hook, _ in due[len(given) :]]
        blocked = any(answer.decision == "block" for answer in given)
        if blocked:
            output = prompts.withheld(withheld.outcome)
        verdict = answers.merge(request, [answers.logged(answer, hide=output != held.output) for answer in given])
        payloads = (output_fields(configured[i].spec.point, held.hooks[i], withheld.outcome, output) for i in later)
        started = (_background(job, request, i, Content.of(told)) for i, told in zip(later, payloads, strict=True))
        return verdict, withheld if blocked else held.finish(output), *started

    @asynccontextmanager
    async def _runner(self, job: Job, hooks: Sequence[Hook]) -> AsyncIterator["_Runner"]:
        async with AsyncExitStack() as stack:
            path, problem = "", ""
            if any(hook.reads_transcript for hook in hooks):
                try:
                    path = await stack.enter_async_context(self._transcripts.of(job))
                except OSError as error:
                    problem = f"could not start, as its transcript could not be written ({error})"
            yield _Runner(job, path, problem)


@dataclass(frozen=True, slots=True)
class _Runner:
    job: Job
    transcript: str
    transcript_problem: str

    async def side_by_side(self, hooks: Sequence[Hook], fields: Json) -> list[Answer]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self.answer(hook, copy.deepcopy(fields))) for hook in hooks]
        given = [task.result() for task in tasks]
        # A later rewrite of the input would undo an earlier one, so its hook is asked again, about the new input.
        rewritten = None
        for at, hook in enumerate(hooks):
            updated = given[at].updated
            if hook.point in CALL_GUARDS and updated is not None and rewritten not in (None, updated):
                given[at] = await self.answer(hook, fields | {"tool_input": copy.deepcopy(rewritten)})
            rewritten = rewritten if given[at].updated is None else given[at].updated
        return given

    async def answer(self, hook: Hook, fields: Json) -> Answer:
        if hook.unsupported:
            return answers.read(hook, Ran(failure="could not start, as turnlog does not run hooks of that type"))
        if self.transcript_problem and hook.reads_transcript:
            return answers.read(hook, Ran(failure=self.transcript_problem))
        payload = payload_of(self.job, hook.spec.point, fields, self.transcript if hook.reads_transcript else "")
        ran = replace(await self._run(hook, payload), masker=self.job.services.secrets.of(self.job.state.session))
        return answers.read(hook, ran, payload.get("tool_name", ""))

    async def _run(self, hook: Hook, payload: Json) -> Ran:
        if isinstance(hook.run, str):
            return await run_command(self.job, hook, hook.run, payload)
        try:
            async with asyncio.timeout(hook.timeout_s) as limit:
                return Ran(returned=await self.job.services.user_code.call(hook.run, payload))
        except Exception as error:
            how = f"timed out after {hook.timeout_s:g} s" if limit.expired() else f"raised {explain(error)}"
            return Ran(failure=how)


def _background(job: Job, request: ev.HookRequested, index: int, payload: Content) -> ev.HookRequested:
    point = job.resources.hooks[index].spec.point
    return ev.HookRequested(point=point, key=request.key, hooks=(index,), payload=payload, background=True)


async def _wait_for_room(job: Job, wanted: int) -> None:
    while wanted and sum(run.request.background for run in job.session.state.hooks) >= BACKGROUND_HOOKS_MAX:
        await job.session.changed()


def _warn(job: Job, request: ev.HookRequested, given: Sequence[Answer]) -> None:
    if warnings := [warning for answer in given for warning in answer.warnings]:
        said = job.services.secrets.of(job.state.session).text("\n".join(warnings))
        logs.logger().warning(f"hook: {said!r}", session=job.state.session, point=request.point)
