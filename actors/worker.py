"""The shape of every actor that does work for sessions: an intent comes in as a job, and an outcome goes back.

Each job runs as a task beside the actor's inbox, so a cancel is always heard.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from turnlog.actors.handle import SessionHandle
from turnlog.actors.hooks.hook import Hook
from turnlog.actors.loop import LoopActor
from turnlog.actors.services import Services
from turnlog.events.blocks import Block
from turnlog.events.permissions import Policy
from turnlog.events.rules.calls import turn_denials
from turnlog.events.settings import Config
from turnlog.events.state import State
from turnlog.events.types import Event

# "stop": the outcome is wanted, and must come promptly. "abandon": the session is leaving, and will resume.
Cancellation = Literal["stop", "abandon"]


@dataclass(frozen=True, kw_only=True)
class SharedResources:
    """The part of a session's resources that every worker sees."""

    config: Config
    policy: Policy
    environment: Callable[[State], dict[str, str]]  # for that turn's commands and hooks: free of credentials
    hooks: Sequence[Hook] = ()  # in the order of `config.hooks`
    approver: Callable[..., Any] | None = None
    summariser: Callable[..., Any] | None = None
    check_output: Callable[[str], object] | None = None  # the parsed answer; raises ValueError if it does not fit
    prices: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    key_helper: str = ""  # the command that prints the API key
    sandbox: bool = False

    def instructions_near(self, state: State, paths: Sequence[str]) -> tuple[Block, ...]:
        """Returns the unseen instruction files that apply to these paths. It blocks."""
        return ()


class Job(msgspec.Struct, frozen=True, eq=False):
    id: int
    event: Event  # the intent, already committed
    state: State  # just after it
    body: tuple[bytes, ...]  # of a model request, in pieces
    resources: SharedResources
    own: Any  # the part that only this worker gets: the executor's tools, or the context loader's source
    session: SessionHandle
    services: Services
    caller: Context  # the context variables of whoever began the turn

    @property
    def policy(self) -> Policy:
        """The session's rules, with those that the turn's slash commands deny."""
        policy, denials = self.resources.policy, turn_denials(self.state)
        return msgspec.structs.replace(policy, deny=(*policy.deny, *denials)) if denials else policy


@dataclass(frozen=True, slots=True)
class Cancel:
    job: int
    how: Cancellation  # the job's `CancelledError` has it as its argument


class Worker(LoopActor):
    def __init__(self) -> None:
        super().__init__()
        self._tasks: dict[int, asyncio.Task[None]] = {}

    async def work(self, job: Job) -> Event | tuple[Event, ...] | None:
        """Do what the intent asks. Where the session waits for an outcome, a cancel must still return one."""
        raise NotImplementedError

    def on_receive(self, message: Job | Cancel) -> None:
        loop = asyncio.get_running_loop()
        if isinstance(message, Job):
            self._tasks[message.id] = loop.create_task(self._run(message), context=message.caller.copy())
        elif task := self._tasks.pop(message.job, None):
            loop.call_soon(task.cancel, message.how)  # after the task's first step, or its handlers would never run

    async def _run(self, job: Job) -> None:
        try:
            outcome = await self.work(job) or ()
            job.session.finish(job.id, outcome if isinstance(outcome, tuple) else (outcome,))
        except BaseException as error:
            cancelled = job.id not in self._tasks and isinstance(error, asyncio.CancelledError)
            job.session.finish(job.id, (), None if cancelled else error)
        self._tasks.pop(job.id, None)

    def supervise(self, message: object, error: BaseException) -> None:
        """The worker carries on, and only the job in hand is lost."""
        if isinstance(message, Job):
            message.session.finish(message.id, (), error)
