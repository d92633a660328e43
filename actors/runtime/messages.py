"""What the host is told. A message is all the news that it gets of the world."""

from collections.abc import Sequence
from contextvars import Context
from typing import Literal

import msgspec

from turnlog.actors.handle import Events
from turnlog.actors.resources import SessionResources
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.labels import Labels
from turnlog.events.state import State
from turnlog.store import Head

Inbox = Sequence[tuple[int, ev.Event]]


class Submit(msgspec.Struct, frozen=True):
    """Log these events after whatever is in the session's inbox. A session takes one submission at a time."""

    session: str
    events: Events = ()
    ticket: object = None  # comes back in the `Reply`; None if nobody waits for one
    overrides: Json | None = None  # if given, even empty, the config is resolved again
    caller: Context | None = None  # the context variables of whoever asked; None if the engine did, unasked
    create: bool = False
    load: bool = True  # False: it is only for a session that is loaded
    after_fault: bool = False
    parent: tuple[SessionResources, State] | None = None  # the host fills it in: what a subagent's config comes from
    labels: Labels | None = None  # a new session gets them, and one that exists must have them


class Loaded(msgspec.Struct, frozen=True):
    """The answer to `Load`."""

    session: str
    head: Head | None  # None for a new session
    state: State
    inbox: Inbox
    resources: SessionResources
    takeover: bool = False  # its last owner may be alive still
    doubts: Sequence[ev.Event] = ()  # what its unfinished subagents may have done


class Refreshed(msgspec.Struct, frozen=True):
    """The answer to `Refresh`."""

    session: str
    inbox: Inbox
    resources: SessionResources | None


class ReadFailed(msgspec.Struct, frozen=True):
    """A `Load` or a `Refresh` failed."""

    session: str
    error: BaseException
    locked: bool = True  # False if it was the lock that could not be had


class Reported(msgspec.Struct, frozen=True):
    """A job that is still running has an event to log."""

    session: str
    event: ev.Event
    ticket: object = None


class Finished(msgspec.Struct, frozen=True):
    session: str
    job: int
    outcome: Sequence[ev.Event]  # committed together
    error: BaseException | None = None  # the worker's own fault, as opposed to a failure that it can name


class Committed(msgspec.Struct, frozen=True):
    """The answer to `Commit`: a result for each of its batches."""

    results: Sequence[Head | Exception]


class Alarm(msgspec.Struct, frozen=True):
    """The answer to `SetAlarm`."""

    session: str
    kind: Literal["deadline", "commit", "grace", "cancel", "evict"]
    at: float = 0.0


class Shutdown(msgspec.Struct, frozen=True):
    """Unload sessions, leaving their turns resumable. Work that is worth finishing gets `grace_s` to finish."""

    sessions: Sequence[str] | None  # None: all of them, and load no more
    grace_s: float


class Flush(msgspec.Struct, frozen=True):
    """No more messages are waiting, so this is the moment to commit what they led to."""


Message = Submit | Loaded | Refreshed | ReadFailed | Reported | Finished | Committed | Alarm | Shutdown | Flush
