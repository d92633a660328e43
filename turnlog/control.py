"""Reaching a session whoever owns it: directly if this process can run it, and otherwise through its inbox."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from turnlog.actors.feeds import Feed, Quiescent
from turnlog.actors.handle import Events
from turnlog.actors.resources import MissingTools, NoCredentials
from turnlog.actors.runtime import Runtime
from turnlog.config.options import loggable
from turnlog.events import types as ev
from turnlog.events.admission import admit
from turnlog.events.content import Json, map_content
from turnlog.events.errors import Refused
from turnlog.store import SessionBusy, UnknownSession

INTERRUPT_WAIT_S = 5.0


async def deliver(
    runtime: Runtime, session: str, event: ev.Event, before: Events = (), overrides: Json | None = None
) -> bool:
    """Return once the event is on disk. False if it was a repeat, or meant nothing."""
    create = isinstance(event, ev.InputReceived)
    try:
        receipt = await runtime.submit(session, [*before, event], overrides=overrides, create=create)
        return any(type(logged) is type(event) for logged in receipt.events)
    except (SessionBusy, MissingTools) as obstacle:
        if isinstance(obstacle, NoCredentials) and create:
            raise
        posted = await runtime.threads.run(post, runtime, session, event, overrides)
        if posted and isinstance(obstacle, SessionBusy):
            runtime.scheduler.wake(session)  # the owner may have let go without seeing it
        return posted


def post(runtime: Runtime, session: str, event: ev.Event, overrides: Json | None = None) -> bool:
    """Leave the event in the session's inbox, unless it is stale. It blocks, and starts nothing."""
    log = runtime.log
    try:
        state = log.with_inbox(session, content=bool(overrides))
    except UnknownSession:  # its owner is creating it just now
        if not isinstance(event, ev.InputReceived):
            raise
    else:
        logged = state.config.overrides.value if overrides and state.config.overrides else {}
        if changed := [name for name, value in loggable(overrides or {}).items() if logged.get(name, {}) != value]:
            raise Refused(f"session {session} is running elsewhere, so its {changed[0]} cannot be changed from here")
        if isinstance(event, ev.InterruptRequested) and state.turn:
            event = replace(event, turn=state.turn.started.turn)  # so that it cannot hit a later turn
        if admit(state, event) is None:
            return False
    log.post(session, map_content(replace(event, at=runtime.clock()), runtime.secrets.masked))
    return True


async def interrupt(runtime: Runtime, session: str, by: str) -> bool:
    """Where this process runs the turn, also wait for it to end."""
    if session not in runtime.live and await is_at_rest(runtime, session):
        return False
    runtime.feeds.add(session, feed := Feed(only=(ev.TurnEnded,)))
    try:
        interrupted = await deliver(runtime, session, ev.InterruptRequested(by=by))
        with suppress(TimeoutError):
            async with asyncio.timeout(INTERRUPT_WAIT_S):
                while interrupted and session in runtime.live:
                    if any(not isinstance(item, Quiescent) for item in await feed.atake()):
                        break
        return interrupted
    finally:
        runtime.feeds.remove(session, feed)


async def is_at_rest(runtime: Runtime, session: str) -> bool:
    """Whether it has no open turn, no queued input and no mail."""

    def look() -> bool:
        mail = runtime.log.backend.inbox(session)  # first: whoever takes it moves the head
        head = runtime.log.backend.head(session)
        return not mail and (head is None or head.status == "idle")

    return await runtime.threads.run(look)
