"""The context loader actor: what it reads from disk enters the log as an event."""

import asyncio

from turnlog.actors import logs
from turnlog.actors.resources import ContextSource
from turnlog.actors.worker import Job, Worker
from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.content import Content
from turnlog.events.errors import TurnlogError

SIDE_TIMEOUT_S = 60.0
_MEMORY_WORK = ("extract_memories", "consolidate_memories")


class ContextLoader(Worker):
    async def work(self, job: Job) -> ev.Event | None:
        event, source = job.event, job.resources.context
        if isinstance(event, ev.PreparationRequested):
            return await _prepare(job, source, event.input)
        try:
            async with asyncio.timeout(SIDE_TIMEOUT_S):
                return await _look_up_or_remember(job, source)
        except Exception as error:  # nothing waits for this work, and its failure costs nothing
            logs.logger().warning("side work failed", session=job.state.session, error=str(error) or repr(error))
            return None


async def _prepare(job: Job, source: ContextSource | None, input: int) -> ev.InputPrepared:
    if source is None:
        return ev.InputPrepared(input=input)
    received = next(queued.received for queued in job.state.queue if queued.received.seq == input)
    try:
        return await source.prepare(job, received)
    except (TurnlogError, OSError) as error:
        return ev.InputPrepared(input=input, problem=Content.of(str(error) or "Reading the files took too long."))


async def _look_up_or_remember(job: Job, source: ContextSource | None) -> ev.Event | None:
    event, run = job.event, job.runtime.threads.run
    if isinstance(event, ev.SideFinished):
        if source and event.asked and event.kind in _MEMORY_WORK:
            await run(source.remember, job.state, event.kind, event.text.value, event.asked.value["text"])
        return None
    assert isinstance(event, ev.LookupRequested)
    found: tuple[Block, ...] = ()
    if event.kind in ("relevant", *_MEMORY_WORK):
        found = await run(source.look_up, job.state, event.kind, event.query) if source else ()
        if not found:  # with no memory folder, an answer would be paid for and have nowhere to go
            return None
    if event.kind == "relevant":
        return ev.NoticesQueued(blocks=found)
    blocks = found if event.kind == "consolidate_memories" else (*found, *event.query)
    return ev.LookupFinished(kind=event.kind, blocks=blocks) if blocks else None
