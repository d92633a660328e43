"""The context loader actor. What it reads from disk, and what it writes there, enters the log as an event."""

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
        event = job.event
        source: ContextSource | None = job.own
        if isinstance(event, ev.PreparationRequested):
            return await _prepare(job, source, event.input)
        if isinstance(event, ev.SideFinished):
            return await _remember(job, source, event)
        try:
            async with asyncio.timeout(SIDE_TIMEOUT_S):
                return await _look_up(job, source)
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


async def _remember(job: Job, source: ContextSource | None, event: ev.SideFinished) -> ev.MemoryWritten | None:
    if not (source and event.asked and event.kind in _MEMORY_WORK):
        return None
    notes: dict[str, str | None] = {}  # filled as they are written, so that a failure half way is recorded truly
    problem = None
    try:
        async with asyncio.timeout(SIDE_TIMEOUT_S):
            writes = source.remember(job.state, event.kind, event.text.value, event.asked.value["text"])
            await job.services.threads.run(notes.update, writes)
    except Exception as error:  # it costs no turn
        problem = Content.of(str(error) or "Writing took too long, and more notes may still change.")
        logs.logger().warning("side work failed", session=job.state.session, error=problem.value)
    return ev.MemoryWritten(request=event.request, notes=Content.of(dict(notes)) if notes else None, problem=problem)


async def _look_up(job: Job, source: ContextSource | None) -> ev.Event | None:
    event, run = job.event, job.services.threads.run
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
