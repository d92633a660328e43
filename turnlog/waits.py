"""From a caller's result or timer to the event that logs it, and from a logged timer to what callers see."""

import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from turnlog.actors.executor.output import as_result
from turnlog.events import cron as crons
from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import result_block, text_of
from turnlog.events.errors import Refused
from turnlog.events.rules import hooks
from turnlog.events.rules.deferrals import admit_result
from turnlog.events.state import State
from turnlog.messages import label
from turnlog.store import Log, held
from turnlog.store.log import SUBAGENT_MARK

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True, slots=True)
class Schedule:
    """A timer that has yet to fire."""

    name: str
    text: str
    next_at: datetime
    cron: str = ""  # empty if it fires once
    tz: str = "UTC"
    fresh: bool = False
    by: str = ""
    last_session: str = ""  # of a fresh schedule: where it last ran


def schedules_of(state: State) -> tuple[Schedule, ...]:
    """The soonest first."""
    return tuple(
        Schedule(
            one.name, text_of(one.terms.blocks), datetime.fromtimestamp(one.due, UTC), one.terms.cron, one.terms.tz,
            one.terms.fresh, one.terms.by, one.session,
        )
        for one in state.schedules
    )  # fmt: skip


def timed(input: ev.InputReceived, at: datetime) -> ev.ScheduleSet:
    """The input, for a later time. It is named here, so that it can be cancelled while it is still in the inbox."""
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise Refused("at must be a datetime with a time zone")
    return _timer(input, name=f"at-{os.urandom(5).hex()}", due=at.timestamp())


def recurring(input: ev.InputReceived, name: str, cron: str, tz: str, fresh: bool, now: float) -> ev.ScheduleSet:
    """The input, at each time that `cron` names."""
    cron = crons.five_fields(label(cron, "cron"))
    if not (due := crons.next_due(cron, label(tz, "tz"), now)):
        raise Refused(f"the cron expression {cron!r} never comes due")
    return _timer(input, name=schedule_name(name), due=due, cron=cron, tz=tz, fresh=bool(fresh))


def _timer(input: ev.InputReceived, **terms: Any) -> ev.ScheduleSet:
    shared = {name: getattr(input, name) for name in ("blocks", "when", "typed", "key", "by")}
    return ev.ScheduleSet(**shared | terms)


def schedule_name(name: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise Refused(f"{name!r:.80} cannot name a schedule: use up to 64 letters, digits and _ . -")
    return name


def resolution(log: Log, session: str, call: str, result: object, error: str | None, by: str) -> ev.CallResolved:
    """Returns the event for the root of `session`. It blocks.

    A result that hooks must see first is left in the store, and the event only names it.
    """
    if error is not None and result is not None:
        raise Refused("give a result or an error, not both")
    call = label(call, "call")
    try:
        block = as_result(call, result) if error is None else result_block(call, str(error), is_error=True)
    except Exception as problem:
        raise Refused(f"the result cannot be used: {problem}") from None
    event, state = ev.CallResolved(id=call, result=block, by=by), log.with_inbox(session, content=False)
    admitted = admit_result(state, event)
    asked, own = state.approval(call), state.resolvable(call)
    tool = admitted.tool or (own.block.name if own else asked.request.tool if asked else "")
    if SUBAGENT_MARK in session:
        event = replace(event, origin=session, tool=tool)
    elif admitted.origin:  # the subagent may have hooks of its own
        state = log.state(admitted.origin, content=False)
    is_plan = asked and asked.request.kind == "plan"
    if is_plan or not hooks.after_output(state, tool, "ok" if error is None else "error"):
        return event
    placeholder = result_block(call, prompts.RESULT_HELD, is_error=error is not None)
    ended = event.origin and state.status == "idle"  # a subagent that has ended runs no hooks, so it is withheld
    return replace(event, result=placeholder if ended else replace(placeholder, name=held.add(log, session, event)))
