"""The model stream actor."""

import asyncio

from msgspec.structs import replace

from turnlog.actors.handle import Submit
from turnlog.actors.model import errors
from turnlog.actors.model.exchange import Exchange
from turnlog.actors.worker import Job, Worker
from turnlog.events import types as ev
from turnlog.events.blocks import Block, answer_of
from turnlog.events.content import Content
from turnlog.events.rules.limits import tree_is_over_budget
from turnlog.store.log import SUBAGENT_MARK, root_of

# Below this the window cannot matter for any model in the table, so the first requests do not wait to learn it.
DESCRIBE_FROM_TOKENS = 50_000


class ModelStream(Worker):
    async def work(self, job: Job) -> ev.Event:
        request = job.event
        assert isinstance(request, ev.ModelRequested)
        if request.purpose != "main":
            return await Exchange(job, request).run()
        if job.state.config.agent and job.state.settings.max_budget_usd and _tree_is_over_budget(job):
            return errors.failed(request.request, "budget", "the session and its subagents have spent max_budget_usd")
        try:
            await _learn_limits(job, request.model)
        except asyncio.CancelledError:
            return errors.failed(request.request, "cancelled", "it was cancelled")
        exchange = Exchange(job, request)
        outcome = await exchange.run()
        if job.resources.check_output and isinstance(outcome, ev.ModelResponded):
            return _with_output(job, outcome, exchange.blocks)
        return outcome


def _tree_is_over_budget(job: Job) -> bool:
    """The root stops its subagents once their reports reach it. This keeps them from racing ahead until then."""
    root, live = root_of(job.state.session), job.runtime.live
    descendants = [link.state for session, link in live.items() if session.startswith(root + SUBAGENT_MARK)]
    return root in live and tree_is_over_budget(live[root].state, descendants)


async def _learn_limits(job: Job, model: str) -> None:
    state = job.state
    if state.settings.context_window or any(limits.model == model for limits in state.limits):
        return
    matters = state.context_tokens >= DESCRIBE_FROM_TOKENS or not state.limits_of(model).known
    if matters and (limits := await job.runtime.model.describe(model, job.resources.key_helper)):
        job.session.tell(Submit([ev.ModelDescribed(limits=limits)]))


def _with_output(job: Job, reply: ev.ModelResponded, blocks: list[Block]) -> ev.ModelResponded:
    turn, check = job.state.open_turn, job.resources.check_output
    if check is None or reply.stop_reason not in ev.ORDINARY_STOPS or any(block.kind == "tool_use" for block in blocks):
        return reply
    try:
        answer = answer_of([*(turn.answer if turn.continuing else ()), *blocks])
        return replace(reply, output=Content.of(check(answer)))
    except ValueError as problem:
        return replace(reply, output_problem=Content.of(str(problem)[:2000]))
