"""What the host asks its driver to do, in order."""

from collections.abc import Sequence
from contextvars import Context

import msgspec

from turnlog.actors.feeds import Item
from turnlog.actors.handle import Receipt
from turnlog.actors.resources import SessionResources
from turnlog.actors.runtime.messages import Alarm, Submit
from turnlog.actors.worker import Cancellation
from turnlog.events.machine import Entry
from turnlog.events.state import State
from turnlog.store import Batch


class Load(msgspec.Struct, frozen=True):
    """Read a session and its inbox, and resolve its config. Answered by `Loaded` or `ReadFailed`."""

    request: Submit
    acquire: bool  # take the lock on its tree first
    cached: tuple[bytes, State] | None  # a state that need not be folded again, if the log still ends in this hash


class Refresh(msgspec.Struct, frozen=True):
    """Read a loaded session's inbox, and resolve any overrides. Answered by `Refreshed` or `ReadFailed`."""

    request: Submit
    state: State


class Opened(msgspec.Struct, frozen=True):
    state: State


class Commit(msgspec.Struct, frozen=True):
    """Store these in one synced transaction. Answered by `Committed`, and no other is asked for until then."""

    batches: Sequence[Batch]


class Advanced(msgspec.Struct, frozen=True):
    """A session's log now holds these items, and folds to this state."""

    state: State
    items: Sequence[Item]
    caller: Context | None = None  # of whoever submitted some of them


class Dispatch(msgspec.Struct, frozen=True):
    """Give a committed intent to its worker. Answered by `Finished`."""

    job: int
    entry: Entry
    resources: SessionResources
    caller: Context | None


class Cancel(msgspec.Struct, frozen=True):
    job: int
    entry: Entry
    how: Cancellation


class Publish(msgspec.Struct, frozen=True):
    session: str
    items: Sequence[Item]


class Reply(msgspec.Struct, frozen=True):
    ticket: object
    result: Receipt | BaseException


class SetAlarm(msgspec.Struct, frozen=True):
    """Send the host this alarm after the delay, in place of any other of its session and kind."""

    alarm: Alarm
    delay_s: float


class Dispose(msgspec.Struct, frozen=True):
    resources: SessionResources


class Release(msgspec.Struct, frozen=True):
    """Give up the lock on a tree of sessions."""

    root: str


class Unloaded(msgspec.Struct, frozen=True):
    """The session has left memory, and its alarms are void."""

    state: State
    error: BaseException | None
    at_rest: bool  # it left by itself, so its deadline or its inbox may bring it back


Effect = (
    Load | Refresh | Opened | Commit | Advanced | Dispatch | Cancel | Publish | Reply | SetAlarm | Dispose | Release
    | Unloaded
)  # fmt: skip
