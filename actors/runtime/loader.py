"""The reads that the host asks for: a session's lock, its log, its inbox and its config."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from turnlog.actors.handle import Events
from turnlog.actors.model.client import ModelClient
from turnlog.actors.resources import Purpose, Resolve, SessionResources
from turnlog.actors.runtime.effects import Load, Refresh
from turnlog.actors.runtime.messages import Inbox, Loaded, ReadFailed, Refreshed, Submit
from turnlog.actors.runtime.session import CANCEL_WAIT_S
from turnlog.actors.services import Services
from turnlog.events import types as ev
from turnlog.events.errors import ConfigError, EngineClosed
from turnlog.events.labels import as_content, require_labels
from turnlog.events.rules import commands, doubts
from turnlog.events.rules.timers import is_due
from turnlog.events.state import State
from turnlog.store import Damaged, Head, UnknownSession
from turnlog.store.log import SUBAGENT_MARK
from turnlog.store.reader import Reader


class Loader:
    def __init__(self, services: Services, resolve: Resolve, model: ModelClient) -> None:
        self._log, self._in_thread = services.log, services.threads.run
        self._clock = services.clock
        self._resolve, self._model = resolve, model

    async def load(self, load: Load) -> Loaded | ReadFailed:
        request, locked = load.request, not load.acquire

        def read() -> tuple[Head | None, State, Inbox, list[ev.Event]]:
            nonlocal locked
            if not locked:
                self._log.acquire(request.session)
                locked = True
            head, state = self._fold(load)
            shared = [event for child in self._subagents(state) for event in doubts.news_for(state, child)]
            return head, state, self._log.inbox(request.session), shared

        resources, reading = None, None
        try:
            head, state, inbox, shared = await asyncio.shield(reading := self._in_thread(read))
            require_labels(request.session, state.labels, request.labels)
            resources = await self._resources(load, state)
            if _will_call_model(state, [*(event for _, event in inbox), *request.events], self._clock()):
                # Without this, each waiting turn would be spent on the same error.
                await self._model.check_credentials(has_key_helper=bool(resources.key_helper))
        except BaseException as error:
            if reading and not reading.done():  # the engine is closing, and the thread may yet take the lock
                with suppress(Exception):
                    await asyncio.wait_for(reading, CANCEL_WAIT_S)
            if resources:
                resources.release()
            return _failed(request.session, error, locked)
        takeover = head is not None and self._log.backend.last_writer_may_live(head)
        return Loaded(request.session, head, state, inbox, resources, takeover, shared)

    def _subagents(self, state: State) -> Iterator[State]:
        """Gives the unfinished subagents at any depth. A changed config may keep them from ever reporting."""
        for call in (*state.started_calls, *(task.call for task in state.tasks)):
            id = f"{state.session}{SUBAGENT_MARK}{call.number}"
            if doubts.delegates(state, call):
                with suppress(UnknownSession, Damaged):  # it never began, or its own load will report the damage
                    yield doubts.with_open_calls(child := self._log.state(id))
                    yield from self._subagents(child)

    async def _resources(self, read: Load | Refresh, state: State) -> SessionResources:
        overrides = read.request.overrides or {}
        if read.request.parent and (derive := read.request.parent[0].for_subagent):
            return derive(read.request.parent[1], state, overrides)
        return await self._resolve(state, overrides, _purpose(read.request, state))

    def _fold(self, load: Load) -> tuple[Head | None, State]:
        log, session = self._log, load.request.session
        if load.request.create and log.backend.head(session) is None:
            return None, State(session=session, logged_labels=as_content(load.request.labels))
        head = log.head(session)
        if head.untrusted:
            raise ConfigError(
                f"session {session} was imported or restored from a backup, with options or unfinished work that "
                f"could act here. If you trust its source, and that work has not been done elsewhere, run "
                f"`turnlog trust --session {session}`, or `turnlog trust --all-sessions`"
            )
        if load.cached and load.cached[0] == head.hash:
            return head, load.cached[1]
        return head, log.fold(Reader(log.backend, head))

    async def refresh(self, refresh: Refresh) -> Refreshed | ReadFailed:
        session, overrides = refresh.request.session, refresh.request.overrides
        try:
            require_labels(session, refresh.state.labels, refresh.request.labels)
            inbox = await self._in_thread(self._log.inbox, session)
            resources = None if overrides is None else await self._resources(refresh, refresh.state)
        except BaseException as error:
            return _failed(session, error)
        return Refreshed(session, inbox, resources)


def _failed(session: str, error: BaseException, locked: bool = True) -> ReadFailed:
    return ReadFailed(session, EngineClosed() if isinstance(error, asyncio.CancelledError) else error, locked)


def _purpose(request: Submit, state: State) -> Purpose:
    """Says whether a program has opened the session itself, and so may change its tools and hooks.

    Leaving a late result or a timer does not count: a webhook that has neither must not take them away.
    """
    for event in request.events:
        if isinstance(event, ev.ScheduleSet):
            return "schedule" if event.cron and request.caller is not None else "passing"
        if isinstance(event, ev.CallResolved | ev.ScheduleCancelled) and state.turn is None:
            return "passing"
    return "passing" if request.caller is None else "open"


def _will_call_model(state: State, events: Events, now: float) -> bool:
    inputs = [queued.received for queued in state.queue] + [e for e in events if isinstance(e, ev.InputReceived)]
    timers = [replace(schedule.terms, due=schedule.due) for schedule in state.schedules]
    timers += [event for event in events if isinstance(event, ev.ScheduleSet)]
    if state.turn is None and any(is_due(timer, now) for timer in timers):
        return True
    ending = any(isinstance(event, ev.InterruptRequested) for event in events)
    carries_on = state.turn is not None and not (state.turn.stopping or ending)
    return carries_on or any(commands.parse(received)[0] in ("", "compact") for received in inputs)
