"""The shape of every actor that does work for sessions: an intent comes in as a job, and an outcome goes back.

Each job runs as a task beside the actor's inbox, so a cancel is always heard.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from turnlog.actors.feeds import Item
from turnlog.actors.loop import LoopActor
from turnlog.actors.resources import SessionResources
from turnlog.events.state import State
from turnlog.events.types import Event

if TYPE_CHECKING:
    from turnlog.actors.handle import SessionHandle
    from turnlog.actors.runtime import Runtime


@dataclass(eq=False, slots=True)
class Job:
    event: Event  # the intent, already committed
    state: State  # just after it
    body: bytes  # of a model request
    resources: SessionResources
    session: "SessionHandle"
    # "stop": the outcome is wanted, and must come promptly. "abandon": the session is leaving, and will resume.
    cancelled: Literal["stop", "abandon"] | None = None
    task: "asyncio.Task[None] | None" = None

    @property
    def runtime(self) -> "Runtime":
        return self.session.runtime

    def publish(self, items: Sequence[Item]) -> None:
        self.runtime.feeds.publish(self.state.session, items)


@dataclass(frozen=True, slots=True)
class Cancel:
    job: Job


@dataclass(frozen=True, slots=True)
class Finished:
    job: Job
    outcome: Event | tuple[Event, ...] | None  # several are committed together
    error: BaseException | None = None  # the worker's own fault, as opposed to a failure that it can name


class Worker(LoopActor):
    async def work(self, job: Job) -> Event | tuple[Event, ...] | None:
        """Do what the intent asks. Where the session waits for an outcome, a cancel must still return one."""
        raise NotImplementedError

    def on_receive(self, message: Job | Cancel) -> None:
        loop = asyncio.get_running_loop()
        if isinstance(message, Job):
            message.task = loop.create_task(self._run(message))
        elif task := message.job.task:
            loop.call_soon(task.cancel)  # after the task's first step, or its handlers would never run

    async def _run(self, job: Job) -> None:
        try:
            finished = Finished(job, await self.work(job))
        except BaseException as error:
            quiet = job.cancelled and isinstance(error, asyncio.CancelledError)
            finished = Finished(job, None, None if quiet else error)
        job.task, job.body = None, b""
        job.session.tell(finished)

    def supervise(self, message: object, error: BaseException) -> None:
        """A worker keeps nothing between messages, so it carries on, and only the job in hand is lost."""
        job = message.job if isinstance(message, Cancel) else message
        if isinstance(job, Job):
            job.session.tell(Finished(job, None, error))
