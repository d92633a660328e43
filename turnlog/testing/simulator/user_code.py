"""Runs an agent's real hooks, approver, predicates and chosen tools in a simulation, through the real workers.

Each job runs to its end within one move, so the seed still decides the order of everything.
"""

import asyncio
import os
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextvars import copy_context
from dataclasses import replace
from random import Random
from typing import Any, TypeVar, cast

import msgspec

from turnlog.actors.executor.actor import ToolExecutor
from turnlog.actors.feeds import Feeds
from turnlog.actors.handle import HostPort, Receipt, SessionHandle, Tree
from turnlog.actors.hooks import held
from turnlog.actors.hooks.actor import HookRunner
from turnlog.actors.loop import LoopThread
from turnlog.actors.resources import SessionResources
from turnlog.actors.services import Services
from turnlog.actors.worker import Job, Worker
from turnlog.events import types as ev
from turnlog.events.machine import Entry
from turnlog.events.permissions import policy_of
from turnlog.events.state import State
from turnlog.store import Log
from turnlog.store.memory import MemoryBackend
from turnlog.testing.simulator.agent import Agent
from turnlog.testing.simulator.model import Model
from turnlog.testing.simulator.store import SessionLog, Store
from turnlog.testing.simulator.workers import Outcome, Steps, Workers, call_of

T = TypeVar("T")


class UserCode:
    """The loop, threads and workers that one simulation needs for the agent's code."""

    def __init__(self, agent: Agent, store: Store, clock: Callable[[], float]) -> None:
        self._thread = LoopThread("turnlog-simulator")
        self._services = services = Services(_TranscriptSource(store), clock)
        self._held: dict[str, dict[tuple[str, int], Any]] = {}  # by session
        config = agent.config()
        self._resources = SessionResources(
            config=config,
            policy=policy_of(config.policy),
            environment=lambda _: services.secrets.without(os.environ),
            tools=agent.real_tools,
            hooks=agent.placed_hooks,
            approver=agent.approver if callable(agent.approver) else None,
        )

        async def workers() -> tuple[Worker, Worker]:
            return ToolExecutor(), HookRunner()

        self.executor, self.hook_runner = self._wait(workers())

    def work(self, worker: Worker, entry: Entry) -> Outcome:
        async def work() -> Outcome:
            return await worker.work(self._job(entry.state, entry.event))

        return self._wait(work())

    def hold(self, state: State, ending: ev.ToolFinished | ev.TaskFinished) -> ev.Event:
        """Keep made-up output for the hooks that must see it first, as the executor does."""

        async def hold() -> ev.Event:
            job, call = self._job(state, ending), call_of(state, ending.call)
            if isinstance(ending, ev.ToolFinished):
                return held.hold_result(job, call, ending, None)
            return held.hold(job, call, ending.outcome, ending.notice.text, lambda _: ending)

        return self._wait(hold())

    def _job(self, state: State, event: ev.Event) -> Job:
        # Background hooks have ended by the time that they are asked about, so none waits for room.
        handle = SessionHandle(cast(HostPort, _NoHost()), Feeds(), state, Tree())
        handle.state = _without_background_hooks(state)
        handle.held = self._held.setdefault(state.session, {})
        resources = replace(self._resources, config=state.config)
        return Job(0, event, state, (), resources, resources.tools, handle, self._services, copy_context())

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._thread.loop).result()

    def close(self) -> None:
        self._services.user_code.close()
        self._thread.stop()
        self._services.threads.close()


class RealWorkers(Workers):
    """Gives the agent's code the jobs that are its own, and makes up the rest."""

    def __init__(self, random: Random, model: Model, committed: Callable[[], State], code: UserCode) -> None:
        super().__init__(random, model, committed)
        self._code = code
        self.deferring = {}

    def start(self, entry: Entry, agent: Agent) -> Steps:
        event, code = entry.event, self._code
        call = entry.state.call(getattr(event, "call", 0))
        tool = call.block.name if call else ""
        match event:
            case ev.HookRequested() if agent.runs_hooks:
                yield code.work(code.hook_runner, entry)
            case ev.ApproverAsked() if callable(agent.approver):
                yield code.work(code.hook_runner, entry)
            case ev.CheckRequested() if tool in agent.real_tools:
                yield code.work(code.executor, entry)
            case ev.ResultAccepted():
                yield code.work(code.executor, entry)
            case ev.ToolStarted() | ev.ReconcileRequested() if tool in agent.tools_that_run:
                outcome = code.work(code.executor, entry)
                if isinstance(event, ev.ToolStarted) and not (event.read_only or event.idempotent) and _acted(outcome):
                    self.effects[event.call] += 1
                yield None  # the process may die with the effect made and the result unlogged
                yield outcome
            case _:
                yield from super().start(entry, agent)

    def _held(self, state: State, ending: ev.ToolFinished | ev.TaskFinished) -> ev.Event:
        return self._code.hold(state, ending) if state.config.hooks else ending


def _acted(outcome: Outcome) -> bool:
    ending = outcome.held if isinstance(outcome, ev.HookRequested) else outcome
    return isinstance(ending, ev.CallDeferred) or (isinstance(ending, ev.ToolFinished) and ending.outcome == "ok")


def _without_background_hooks(state: State) -> State:
    return msgspec.structs.replace(state, hooks=tuple(run for run in state.hooks if not run.request.background))


class _NoHost:
    """A job here ends before anything else happens, so what it reports on the way need not be logged."""

    async def record(self, session: str, event: ev.Event) -> Receipt:
        return Receipt([event], State())

    def report_late(self, session: str, event: ev.Event) -> None:
        """The simulation makes up late results of its own."""


class _TranscriptSource(Log):
    """As much of a log as it takes to write a hook's transcript."""

    def __init__(self, store: Store) -> None:
        super().__init__(MemoryBackend())
        self._store = store

    def reader(self, session: str) -> Any:
        return _Entries(self._store.logs[session])


class _Entries:
    def __init__(self, log: SessionLog) -> None:
        self._entries: Sequence[Entry] = log.entries

    def events(self, after: int, upto: int, *, content: bool) -> Iterator[ev.Event]:
        return (entry.event for entry in self._entries[after:upto])
