"""Every legal transition, one function for each kind of event, grouped by what the event is about."""

from turnlog.events.transitions import calls, doubts, history, responses, session, turns, waits
from turnlog.events.transitions.table import TRANSITIONS

__all__ = ["TRANSITIONS", "calls", "doubts", "history", "responses", "session", "turns", "waits"]
