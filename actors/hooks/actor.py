"""The hook runner actor. It also puts questions to the application's approver."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

import msgspec

from turnlog.actors import logs
from turnlog.actors.executor.output import explain
from turnlog.actors.hooks import answers
from turnlog.actors.hooks.answers import Answer, Ran
from turnlog.actors.hooks.approver import ask_approver
from turnlog.actors.hooks.command import run_command
from turnlog.actors.hooks.hook import Hook
from turnlog.actors.hooks.payload import payload_of
from turnlog.actors.hooks.transcript import Transcripts
from turnlog.actors.worker import Job, Worker
from turnlog.events import types as ev
from turnlog.events.permissions import Policy, Rule, judge, reach_of

BACKGROUND_HOOKS_MAX = 64  # one more makes its turn wait for a place
BACKGROUND_GRACE_S = 3.0  # when the engine closes; then they are ended


class HookRunner(Worker):
    def __init__(self) -> None:
        super().__init__()
        self._transcripts = Transcripts()
        self._background: set[asyncio.Task[None]] = set()

    async def work(self, job: Job) -> ev.Event:
        request = job.event
        if isinstance(request, ev.ApproverAsked):
            return await ask_approver(job, request.id)
        assert isinstance(request, ev.HookRequested)
        hooks = _chosen(job, request)
        awaited = [hook for hook in hooks if not hook.background]
        try:
            started = [await self._start(job, request, hook) for hook in hooks if hook.background]
            given = await self._consult(job, request, awaited)
        except asyncio.CancelledError:
            return answers.merge(request, [answers.read(hook, Ran(failure="was cancelled")) for hook in awaited])
        return _verdict(job, request, [*given, *started])

    async def _consult(self, job: Job, request: ev.HookRequested, hooks: Sequence[Hook]) -> list[Answer]:
        async with AsyncExitStack() as stack:
            path, problem = "", ""
            if any(hook.reads_transcript for hook in hooks):
                try:
                    path = await stack.enter_async_context(self._transcripts.of(job))
                except OSError as error:
                    problem = f"could not start, as its transcript could not be written ({error})"
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(_answer(job, request, hook, path, problem)) for hook in hooks]
        return [task.result() for task in tasks]

    async def _start(self, job: Job, request: ev.HookRequested, hook: Hook) -> Answer:
        if self._finish_background not in job.runtime.on_close:
            job.runtime.on_close.append(self._finish_background)
        while len(self._background) >= BACKGROUND_HOOKS_MAX:
            await asyncio.wait(self._background, return_when=asyncio.FIRST_COMPLETED)
        self._background.add(task := asyncio.create_task(self._in_background(job, request, hook)))
        task.add_done_callback(self._background.discard)
        return Answer({"hook": hook.describe(), "background": True})

    async def _in_background(self, job: Job, request: ev.HookRequested, hook: Hook) -> None:
        if context := _verdict(job, request, await self._consult(job, request, [hook])).context:
            job.runtime.scheduler.audit(job.state.session, ev.NoticesQueued(blocks=context))

    async def _finish_background(self) -> None:
        if self._background:
            _, late = await asyncio.wait(self._background, timeout=BACKGROUND_GRACE_S)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)


def _chosen(job: Job, request: ev.HookRequested) -> list[Hook]:
    """Those whose condition holds, each once."""
    distinct: dict[object, Hook] = {}
    for hook in (job.resources.hooks[index] for index in request.hooks):
        if not hook.only_if or _rule_matches(job, request.key, Rule(hook.only_if, hook.project_dir)):
            what = (hook.describe(), hook.project_dir) if isinstance(hook.run, str) else id(hook.run)
            distinct.setdefault((what, hook.background, hook.on_failure), hook)
    return list(distinct.values())


def _rule_matches(job: Job, number: int, rule: Rule) -> bool:
    """As a deny rule would match, so that a guard also sees the calls that only may be its concern."""
    call = job.state.call(number)
    spec = job.state.spec(call) if call else None
    if call is None or spec is None:
        return True
    reach = reach_of(call.check.reach if call.check else None)
    cwd, home = job.resources.policy.cwd, job.resources.policy.home
    bare = Policy(mode="bypassPermissions", cwd=cwd, home=home)
    return judge(msgspec.structs.replace(bare, deny=(rule,)), spec, reach) != judge(bare, spec, reach)


async def _answer(job: Job, request: ev.HookRequested, hook: Hook, transcript: str, problem: str) -> Answer:
    if hook.unsupported:
        return answers.read(hook, Ran(failure="could not start, as turnlog does not run hooks of that type"))
    if problem and hook.reads_transcript:
        return answers.read(hook, Ran(failure=problem))
    payload = payload_of(job, request, transcript if hook.reads_transcript else "")
    tool = payload.get("tool_name", "")
    if isinstance(hook.run, str):
        return answers.read(hook, await run_command(job, hook, hook.run, payload), tool)
    try:
        async with asyncio.timeout(hook.timeout_s) as limit:
            ran = Ran(returned=await job.runtime.user_code.call(hook.run, payload))
    except Exception as error:
        ran = Ran(failure=f"timed out after {hook.timeout_s:g} s" if limit.expired() else f"raised {explain(error)}")
    return answers.read(hook, ran, tool)


def _verdict(job: Job, request: ev.HookRequested, given: Sequence[Answer]) -> ev.HookFinished:
    verdict = answers.merge(request, given)
    if verdict.warning:
        said = job.runtime.secrets.masked(verdict.warning).value
        logs.logger().warning(f"hook: {said!r}", session=job.state.session, point=request.point)
    return verdict
