"""What the driver tells a tracer. `turnlog.tracing` makes spans of it, and this base class does nothing."""

from collections.abc import Sequence
from contextvars import Context

from turnlog.actors.feeds import Item
from turnlog.actors.handle import SessionHandle
from turnlog.events.types import Event


class Tracer:
    """Its methods run on the actors' loop. They must neither block nor raise."""

    def opened(self, session: SessionHandle) -> None:
        """The session has been loaded, and nothing has been added to its log yet."""

    def committed(self, session: str, items: Sequence[Item], caller: Context | None) -> None:
        """Reports a commit. `caller` has the context variables of whoever submitted part of it, if anyone did."""

    def job_context(self, session: str, intent: Event, caller: Context) -> Context:
        """Returns the context variables that the work for `intent` runs with."""
        return caller

    def unloaded(self, session: str) -> None:
        """The session has left memory."""
