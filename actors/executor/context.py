"""What a tool can see and do while it runs."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Any, TypeVar

from msgspec.structs import replace

from turnlog.actors.masking import MASK, Masker
from turnlog.actors.worker import Job
from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.content import Content, clean
from turnlog.events.permissions import Policy
from turnlog.events.rules.results import result_chars_max
from turnlog.events.signals import ToolProgress
from turnlog.events.state import Call, State

T = TypeVar("T")


class ToolContext:
    """Annotate one parameter of a tool with this type to get it. The model never sees that parameter."""

    def __init__(self, job: Job, call: Call) -> None:
        self._job = job
        self._call = call
        self._began = time.monotonic()

    @property
    def session_id(self) -> str:
        return self._job.state.session

    @property
    def call_id(self) -> str:
        return self._call.block.id

    @property
    def idempotency_key(self) -> str:
        """The same for every try of this call, and for the model's repeat of one whose outcome is unknown."""
        return self._call.started.key if self._call.started else ""

    @property
    def context(self) -> Any:
        """The JSON given as `engine.session(id, context=...)`."""
        given = self._job.state.config.context
        return given.value if given else None

    @property
    def labels(self) -> dict[str, str]:
        """The labels that the session was created with."""
        return self._job.state.labels

    @property
    def by(self) -> str:
        """Who gave the input that began the turn."""
        return self._job.session.asked_by

    @property
    def approved_by(self) -> str:
        """Who approved this call; empty if it needed no approval."""
        return self._job.state.approved_by(self._call.number)

    @property
    def cwd(self) -> str:
        return self._job.resources.policy.cwd

    @property
    def env(self) -> dict[str, str]:
        """The session's environment, for child processes."""
        return self._job.resources.environment(self._job.state)

    @cached_property
    def cancelled(self) -> threading.Event:
        """Set when the call times out or is cancelled. A thread cannot be stopped, so long work should look."""
        return threading.Event()

    def progress(self, text: str = "") -> None:
        """Tell subscribers how it is going. Safe on any thread."""
        elapsed, text = time.monotonic() - self._began, clean(text)
        said = self._job.services.secrets.of(self.session_id).text(text) if text else ""
        self._job.session.publish([ToolProgress(self.call_id, self._call.block.name, elapsed, said)])


class CallContext(ToolContext):
    """The fuller view that built-in tools get."""

    def __init__(self, job: Job, call: Call) -> None:
        super().__init__(job, call)
        self.job = job
        self.call = call
        self.partial_output: Callable[[], str] = str  # what to show if the call is cut short
        self.detached = False
        self.output_of: Call | None = None  # the background command whose output this call returns
        self.straggler: asyncio.Future[Any] | None = None  # user code that runs on after the call was given up
        self.thread_is_busy = False
        self.files: dict[str, tuple[str | int, ...]] = {}  # by real path: the digest, and the span if only part is seen
        self.shell_cwd: str | None = None
        self.todos: object = None
        self.notices: list[Block] = []

    @property
    def state(self) -> State:
        """As of the call's start, so with the traces of all that finished before it."""
        return self.job.state

    @property
    def changing(self) -> bool:
        return not (self.call.started and self.call.started.read_only)

    @property
    def policy(self) -> Policy:
        return self.job.policy

    @property
    def masker(self) -> Masker:
        return self.job.services.secrets.of(self.session_id)

    @property
    def result_chars_max(self) -> int:
        return result_chars_max(self.state, self.call.block.name)

    def in_thread(self, function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
        return self.job.services.threads.run(function, *args)

    def sightings(self, path: str) -> list[list[Any]]:
        """Returns what earlier calls put in `files` for this path, newest first."""
        prefix = Content.of([path]).data[:-1] + b","
        files = reversed(self.state.workspace.files)
        return [seen.value[1:] for seen in files if seen.available and seen.data.startswith(prefix)]

    def in_user_code(self, function: Callable[[], Any]) -> Awaitable[Any]:
        """Run the call's own work, plain or async."""
        work = function if inspect.iscoroutinefunction(function) else partial(self._on_thread, function)
        return self.job.services.user_code.call(work, abandoned=lambda running: setattr(self, "straggler", running))

    def _on_thread(self, function: Callable[[], Any]) -> Any:
        self.thread_is_busy = True
        try:
            return function()
        finally:
            self.thread_is_busy = False

    def repeats_mask(self) -> bool:
        """Whether the model has put into this call the mask that it was shown in a secret's place."""
        mask = MASK.encode()
        shown = (block.content for block in self.state.view if block.origin not in ("model", "input"))
        return mask in self.call.block.content.data and any(mask in content.data for content in shown)

    async def record(self, event: ev.Event) -> None:
        """Return once the event is on disk, so that what follows can be accounted for after a crash."""
        if not await self.job.session.record(event):
            raise asyncio.CancelledError

    async def ask(self, question: ev.ApprovalRequested) -> ev.ApprovalAnswered:
        """Put a question to the approver or a person. It may be days before this returns."""
        link, question = self.job.session, replace(question, source=question.source or question.id)
        await link.record(question)
        while True:
            approval = link.state.approval_for(question.call, question.source)
            if approval is None:
                raise asyncio.CancelledError
            if approval.answer:
                return approval.answer
            await link.changed()

    def detach(self) -> None:
        """Once `run` has returned, do the tool's `run_task` in the background."""
        self.detached = True

    def traces(self) -> ev.ToolEffects | None:
        if not (self.files or self.notices or self.shell_cwd or self.todos is not None):
            return None
        return ev.ToolEffects(
            tuple(Content.of((path, *seen)) for path, seen in self.files.items()),
            Content.of(self.shell_cwd) if self.shell_cwd else None,
            None if self.todos is None else Content.of(self.todos),
            tuple(self.notices),
        )
