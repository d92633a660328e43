"""A turn's result."""

from dataclasses import dataclass
from typing import Any

from turnlog.actors.hooks.approver import Pending
from turnlog.events import types as ev
from turnlog.events.content import Content, Json
from turnlog.events.rules.turn_end import end_turn
from turnlog.events.state import State
from turnlog.events.usage import Usage, total

_PARKED = {
    "approval": "The turn is waiting for approval.",
    "result": "The turn is waiting for a result.",
    "rate_limit": "The turn is waiting for a rate limit to reset.",
    "budget": "The turn is waiting for a budget to be raised, or for its next period.",
    "crash_loop": "The turn is parked because its process died each time that it was resumed. Resume it with force.",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    session_id: str
    text: str  # the answer; or what went wrong, and the remedy
    is_error: bool
    reason: str
    output: Any = None
    pending: tuple[Pending, ...] = ()
    parked_for: str = ""
    by_model: tuple[Usage, ...] = ()
    steps: int = 0
    stop_reason: str = ""
    denials: tuple[Json, ...] = ()  # the tool_use blocks
    duration_s: float = 0.0
    model_s: float = 0.0
    failure: str | None = None  # for an API error, its kind
    status: int = 0
    retry_at: float = 0.0

    @property
    def usage(self) -> Usage:
        """Of this turn, with its subagents, summaries and failed attempts."""
        return total(self.by_model)

    @property
    def cost_usd(self) -> float | None:
        return self.usage.cost_usd

    @classmethod
    def of(cls, session: str, ended: ev.TurnEnded, **changes: Any) -> "Result":
        fields: Json = {
            "text": ended.text.value,
            "is_error": ended.is_error,
            "reason": ended.reason,
            "output": ended.output.value if ended.output else None,
            "denials": tuple(block.content.value for block in ended.denials),
            "by_model": ended.usage,
        }
        same = ("steps", "stop_reason", "duration_s", "model_s", "failure", "status", "retry_at")
        return cls(session_id=session, **{name: getattr(ended, name) for name in same} | fields | changes)

    @classmethod
    def at_rest(cls, state: State) -> "Result":
        """Makes the result of a session that is idle or parked."""
        parked = state.turn and state.turn.parked
        if parked:
            so_far = end_turn(state, "completed", Content.of(_PARKED[parked.reason]))
            pending = tuple(Pending.of(state.session, request, state) for request in state.pending)
            changes = {"pending": pending, "parked_for": parked.reason, "retry_at": parked.until}
            return cls.of(state.session, so_far, reason="parked", is_error=parked.reason == "crash_loop", **changes)
        if state.last:
            return cls.of(state.session, state.last)
        return cls(session_id=state.session, text="", is_error=False, reason="completed")
