"""Every legal transition, one function for each kind of event, grouped by what the event is about."""

from turnlog.events.transitions import calls, history, responses, session, turns, waits
from turnlog.events.transitions.table import TRANSITIONS

__all__ = ["TRANSITIONS", "calls", "history", "responses", "session", "turns", "waits"]
