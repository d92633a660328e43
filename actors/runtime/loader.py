"""The reads that the host asks for: a session's lock, its log, its inbox and its config."""

import asyncio

from turnlog.actors.handle import Events
from turnlog.actors.model.client import ModelClient
from turnlog.actors.resources import Resolve, SessionResources
from turnlog.actors.runtime.effects import Load, Refresh
from turnlog.actors.runtime.messages import Inbox, Loaded, ReadFailed, Refreshed
from turnlog.actors.services import Services
from turnlog.events import types as ev
from turnlog.events.errors import ConfigError, EngineClosed
from turnlog.events.labels import as_content, require_labels
from turnlog.events.rules import commands
from turnlog.events.state import State
from turnlog.store import Head
from turnlog.store.reader import Reader


class Loader:
    def __init__(self, services: Services, resolve: Resolve, model: ModelClient) -> None:
        self._log, self._in_thread = services.log, services.threads.run
        self._resolve, self._model = resolve, model

    async def load(self, load: Load) -> Loaded | ReadFailed:
        request, locked = load.request, not load.acquire

        def read() -> tuple[Head | None, State, Inbox]:
            nonlocal locked
            if not locked:
                self._log.acquire(request.session)
                locked = True
            return *self._fold(load), self._log.inbox(request.session)

        resources = None
        try:
            head, state, inbox = await self._in_thread(read)
            require_labels(request.session, state.labels, request.labels)
            resources = await self._resources(load, state)
            if _will_call_model(state, [*(event for _, event in inbox), *request.events]):
                await self._model.check_credentials(
                    has_key_helper=bool(resources.key_helper)
                )  # or each waiting turn would be spent on the same error
        except BaseException as error:
            if resources:
                resources.release()
            return _failed(request.session, error, locked)
        takeover = head is not None and self._log.backend.last_writer_may_live(head)
        return Loaded(request.session, head, state, inbox, resources, takeover)

    async def _resources(self, read: Load | Refresh, state: State) -> SessionResources:
        overrides = read.request.overrides or {}
        if read.request.parent and (derive := read.request.parent[0].for_subagent):
            return derive(read.request.parent[1], state, overrides)
        return await self._resolve(state, overrides, read.request.caller is not None)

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


def _will_call_model(state: State, events: Events) -> bool:
    inputs = [queued.received for queued in state.queue] + [e for e in events if isinstance(e, ev.InputReceived)]
    ending = any(isinstance(event, ev.InterruptRequested) for event in events)
    carries_on = state.turn is not None and not (state.turn.stopping or ending)
    return carries_on or any(commands.parse(received)[0] in ("", "compact") for received in inputs)
