"""The model stream actor. It owns the client, with its slots and its rate limits."""

import asyncio
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from turnlog.actors.hooks.held import hooks_for
from turnlog.actors.model import errors
from turnlog.actors.model.budgets import dearest
from turnlog.actors.model.client import ModelClient
from turnlog.actors.model.exchange import Exchange
from turnlog.actors.worker import Job, Worker
from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import Block, answer_of, text_block
from turnlog.events.content import Content
from turnlog.events.models import assumed_limits
from turnlog.events.rules.tree import budget_verdict

# Below this the window cannot matter for any model in the table, so the first requests do not wait to learn it.
DESCRIBE_FROM_TOKENS = 50_000


class ModelStream(Worker):
    def __init__(self, client: ModelClient) -> None:
        super().__init__()
        self._client = client

    async def work(self, job: Job) -> ev.Event:
        request = job.event
        assert isinstance(request, ev.ModelRequested)
        exchange = Exchange(job, request, self._client)
        if request.purpose != "main" and not request.call:
            return await exchange.run()
        try:
            if not await _within_budget(job, request):
                return errors.failed(
                    request.request, "budget", "the session and its subagents have spent max_budget_usd"
                )
            if request.call:
                return _held_for_hooks(job, request.call, await exchange.run())
            await self._learn_limits(job, request.model)
        except asyncio.CancelledError:
            return errors.failed(request.request, "cancelled", "it was cancelled")
        outcome = await exchange.run()
        if job.resources.check_output and isinstance(outcome, ev.ModelResponded):
            with suppress(asyncio.CancelledError):  # the response has been paid for, so it is logged all the same
                return await job.services.threads.run(_with_output, job, outcome, exchange.blocks)
        return outcome

    async def _learn_limits(self, job: Job, model: str) -> None:
        state = job.state
        if state.settings.context_window or any(limits.model == model for limits in state.limits):
            return
        matters = state.context_tokens >= DESCRIBE_FROM_TOKENS or not assumed_limits(model).known
        if matters and (limits := await self._client.describe(model, job.resources.key_helper)):
            job.session.report(ev.ModelDescribed(limits=limits))


async def _within_budget(job: Job, request: ev.ModelRequested) -> bool:
    """Wait until the budget that a tree of sessions shares has room for this request, or is spent."""
    tree = job.session.tree
    while len(tree.states) > 1:
        if (verdict := budget_verdict(tree.states, job.state, request, partial(dearest, job))) != "wait":
            return verdict == "go"
        await tree.changed()
    return True


def _held_for_hooks(job: Job, number: int, outcome: ev.ModelResponded | ev.ModelFailed) -> ev.Event:
    """A web tool makes its output of this response. If hooks must see that first, the response is not logged."""
    call = job.state.call(number)
    if call is None or not outcome.blocks or not hooks_for(job, call, "ok"):
        return outcome
    job.session.held[job.event.type, number] = outcome.blocks
    return replace(outcome, blocks=(text_block(prompts.RESPONSE_HELD, "notice"),))


def _with_output(job: Job, reply: ev.ModelResponded, blocks: list[Block]) -> ev.ModelResponded:
    turn, check = job.state.open_turn, job.resources.check_output
    if check is None or reply.stop_reason not in ev.ORDINARY_STOPS or any(block.kind == "tool_use" for block in blocks):
        return reply
    try:
        answer = answer_of([*(turn.answer if turn.continuing else ()), *blocks])
        return replace(reply, output=Content.of(check(answer)))
    except ValueError as problem:
        return replace(reply, output_problem=Content.of(str(problem)[:2000]))
