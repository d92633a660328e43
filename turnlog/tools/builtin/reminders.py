"""Reminder: the model's own timers. They are few, never soon, and kept apart from the program's schedules."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import StructTool, ToolError
from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import text_block
from turnlog.events.settings import ToolSpec
from turnlog.events.state import Schedule

REMINDERS_MAX = 10
DELAY_MIN_S = 60
DELAY_MAX_S = 366 * 24 * 3600
_PREFIX = "reminder."


class ReminderInput(msgspec.Struct, forbid_unknown_fields=True):
    action: Literal["set", "cancel", "list"]
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{0,40}$", description="Setting a name again replaces it.")] = ""
    message: Annotated[str, Meta(max_length=2000, description="What you will be told.")] = ""
    in_seconds: Annotated[int, Meta(ge=DELAY_MIN_S, le=DELAY_MAX_S)] | None = None
    at: Annotated[datetime, Meta(tz=True, description="In place of in_seconds.")] | None = None


class Reminder(StructTool[ReminderInput]):
    Input = ReminderInput
    spec = ToolSpec("Reminder", "builtin", idempotent=True)
    description = (
        "Set, cancel or list your reminders. When one is due it starts a new turn with its message, so you can end "
        f"this turn now and follow something up later. You can have {REMINDERS_MAX} at a time."
    )

    async def run(self, args: ReminderInput, call: CallContext) -> str:
        if call.state.config.agent:
            raise ToolError("A subagent ends with its report, so it can have no reminders.")
        name, own = _PREFIX + args.name, _reminders(call)
        if args.action == "cancel":
            if name not in own:
                raise ToolError(f"There is no reminder named {args.name!r}.")
            await call.job.session.record(ev.ScheduleCancelled(name=name, by=call.call.block.name))
        elif args.action == "set":
            if len(own.keys() - {name}) >= REMINDERS_MAX:
                raise ToolError(f"You have {REMINDERS_MAX} reminders, which is the limit. Cancel one first.")
            said = text_block(prompts.reminder(args.name, args.message), "input")
            await call.record(ev.ScheduleSet(name=name, blocks=(said,), due=_due(args, call), by=call.call.block.name))
        listed = (f"{key.removeprefix(_PREFIX)}: {_when(one.due)}" for key, one in _reminders(call).items())
        return "\n".join(listed) or "You have no reminders."


def _reminders(call: CallContext) -> dict[str, Schedule]:
    return {one.name: one for one in call.job.session.state.schedules if one.name.startswith(_PREFIX)}


def _due(args: ReminderInput, call: CallContext) -> float:
    now = call.state.at
    if not (args.name and args.message.strip()) or (args.at is None) == (args.in_seconds is None):
        raise ToolError("To set a reminder, give a name, a message, and either in_seconds or at.")
    due = args.at.timestamp() if args.at else now + (args.in_seconds or 0)
    if not DELAY_MIN_S - 1 <= due - now <= DELAY_MAX_S + 1:
        raise ToolError(f"A reminder must be from a minute to a year away. It is now {_when(now)}.")
    return due


def _when(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")
