"""Reaching a session whoever owns it: directly if this process can run it, and otherwise through its inbox."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import cast

from msgspec.structs import replace

from turnlog.actors.feeds import Feed, Quiescent
from turnlog.actors.handle import Events, Receipt
from turnlog.actors.resources import MissingTools, NewTurnRefused, NoCredentials
from turnlog.actors.runtime import Runtime
from turnlog.config import loading
from turnlog.events import types as ev
from turnlog.events.admission import admit, check_room
from turnlog.events.content import Content, Json
from turnlog.events.errors import KeyConflict, Refused
from turnlog.events.labels import Labels, require_labels
from turnlog.events.rules.timers import is_due
from turnlog.events.settings import Settings
from turnlog.events.state import State
from turnlog.store import Log, SessionBusy, UnknownSession, held
from turnlog.store.log import check_id

INTERRUPT_WAIT_S = 5.0
CREATION_WAIT_S = 5.0
OWNER_WAIT_S = 1.0  # for a live owner to take an answer from its inbox
_INPUTS = (ev.InputReceived, ev.ScheduleSet)


async def deliver(
    runtime: Runtime, session: str, event: ev.Event, before: Events = (), overrides: Json | None = None,
    labels: Labels | None = None,
) -> bool:  # fmt: skip
    """Return once the event is on disk. False if it was a repeat, or meant nothing."""
    create = isinstance(event, _INPUTS)
    try:
        receipt = await runtime.submit(session, [*before, event], overrides=overrides, create=create, labels=labels)
        await check_repeat(runtime, session, event, receipt)
        return any(type(logged) is type(event) for logged in receipt.events)
    except (SessionBusy, MissingTools) as obstacle:
        if isinstance(obstacle, NoCredentials | NewTurnRefused) and is_due(event, runtime.services.clock()):
            raise
        posted = await runtime.services.threads.run(post, runtime, session, event, overrides, labels)
        if posted and isinstance(obstacle, SessionBusy):
            runtime.recovery.wake(session)  # the owner may have let go without seeing it
        return posted
    except Refused:
        await runtime.services.threads.run(_forget_result, runtime.services.log, session, event)
        raise


def post(
    runtime: Runtime, session: str, event: ev.Event, overrides: Json | None = None, labels: Labels | None = None
) -> bool:
    """Leave the event in the session's inbox, unless it is stale. It blocks, and starts nothing."""
    try:
        return _post(runtime, session, event, overrides, labels)
    except Refused:
        _forget_result(runtime.services.log, session, event)
        raise


def _forget_result(log: Log, session: str, refused: ev.Event) -> None:
    """Removes the record in which a refused result was to wait for its hooks."""
    if isinstance(refused, ev.CallResolved) and refused.result.name:
        held.change(log, session, refused.result.name, None)


def _post(runtime: Runtime, session: str, event: ev.Event, overrides: Json | None, labels: Labels | None) -> bool:
    log, event = runtime.services.log, replace(event, at=runtime.services.clock())  # it counts as given now
    before = log.backend.head(check_id(session))
    if labels:
        _await_creation(log, session)
        require_labels(session, log.backend.labels(session), labels)
    try:
        state = log.with_inbox(session, content=bool(overrides))
    except UnknownSession:  # its owner is creating it just now
        if not isinstance(event, _INPUTS):
            raise
        if isinstance(event, ev.InputReceived):
            check_room(Settings(), [one for _, one in log.inbox(session) if isinstance(one, ev.InputReceived)], event)
    else:
        if overrides and (changed := loading.changed_by(runtime.services, state, overrides)):
            raise Refused(f"session {session} is running elsewhere, so its {changed[0]} cannot be changed from here")
        if isinstance(event, ev.InterruptRequested) and state.turn:
            event = replace(event, turn=state.turn.started.turn)  # so that it cannot hit a later turn
        if admit(state, event) is None:
            _check_key(runtime, state, event)
            return False
    runtime.services.post(session, event)
    if isinstance(event, _INPUTS) and event.key:  # another sender may have got in first with this key
        with suppress(UnknownSession):
            _check_key(runtime, log.with_inbox(session, content=False), event)
    if isinstance(event, ev.CallResolved) or (isinstance(event, ev.ApprovalAnswered) and event.behavior != "defer"):
        _check_answer(log, session, event, before.seq if before else 0)
    return True


def _check_answer(log: Log, session: str, answer: ev.CallResolved | ev.ApprovalAnswered, after: int) -> None:
    """Raises `Refused` if a posted answer was overtaken. An owner may be committing another, so it is waited for."""

    def among(events: Iterable[ev.Event | None]) -> bool:
        return any(isinstance(one, type(answer)) and (one.id, one.at) == (answer.id, answer.at) for one in events)

    deadline = time.monotonic() + OWNER_WAIT_S
    while time.monotonic() < deadline and among(event for _, event in log.inbox(session)):
        with suppress(SessionBusy), log.owning(session):
            break  # nobody has it, and the next owner reads the inbox first
        time.sleep(0.01)
    state = log.with_inbox(session, content=False)
    accepted = [*(waiting.resolved for waiting in state.results), *(approval.answer for approval in state.approvals)]
    if not (among(accepted) or among(log.events(session, after, content=False))):
        raise Refused(f"call {answer.id} of session {session} got another answer, or ended, just before this one")


def _await_creation(log: Log, session: str) -> None:
    """Input must not be left for a session whose labels are not known yet: it may turn out to be another tenant's."""
    deadline = time.monotonic() + CREATION_WAIT_S
    while log.backend.head(session) is None and time.monotonic() < deadline:
        time.sleep(0.005)
    log.head(session)


async def check_repeat(runtime: Runtime, session: str, event: ev.Event, receipt: Receipt) -> None:
    """Raise `KeyConflict` if the event was dropped as the repeat of an input that said something else."""
    if isinstance(event, _INPUTS) and not any(isinstance(e, _INPUTS) for e in receipt.events):
        await runtime.services.threads.run(_check_key, runtime, receipt.state, event)


def _check_key(runtime: Runtime, state: State, event: ev.Event) -> None:
    if not isinstance(event, _INPUTS) or not (seq := state.keys.input_of(event.key)):
        return
    waiting: list[ev.InputReceived | ev.ScheduleSet] = [queued.received for queued in state.queue]
    waiting += [schedule.terms for schedule in state.schedules]
    first = next((one for one in waiting if one.seq == seq and not one.blocks[0].content.seq), None)  # in the inbox
    first = first or cast(ev.InputReceived, next(runtime.services.log.events(state.session, seq - 1, seq)))
    said = [block.content for block in runtime.services.secrets.masked(state.session, event).blocks]
    if len(said) != len(first.blocks) or not all(map(_same, (block.content for block in first.blocks), said)):
        raise KeyConflict(event.key)


def _same(first: Content, again: Content) -> bool:
    """Compares two contents; by size alone if the first has been erased."""
    return bool(first.value == again.value if first.available else first.size == again.size)


async def interrupt(runtime: Runtime, session: str, by: str) -> bool:
    """Interrupts the open turn. If this process runs it, it also waits for the turn to end."""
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
    """Whether it has no open turn, no queued input, no timer that is due and nothing in its inbox."""

    def look() -> bool:
        inbox = runtime.services.log.backend.inbox(session)  # first: whoever takes it moves the head
        head = runtime.services.log.backend.head(session)
        return not inbox and (
            head is None or (head.status == "idle" and not 0 < head.wake_at <= runtime.services.clock())
        )

    return await runtime.services.threads.run(look)
