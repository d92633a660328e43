"""A turn's result, and the watch that waits for it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from turnlog.actors.executor.schema import from_json
from turnlog.actors.feeds import Feed, Item, Lagged, Quiescent
from turnlog.actors.handle import Receipt
from turnlog.actors.hooks.approver import Pending
from turnlog.events import types as ev
from turnlog.events.content import Content, Json
from turnlog.events.rules.turn_end import end_turn
from turnlog.events.signals import Signal
from turnlog.events.state import State
from turnlog.events.usage import Usage, total
from turnlog.store import Log

_PARKED = {
    "approval": "The turn is waiting for approval.",
    "rate_limit": "The turn is waiting for a rate limit to reset.",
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
    def of(cls, session: str, ended: ev.TurnEnded, output_type: Any = None, **changes: Any) -> "Result":
        output = ended.output.value if ended.output else None
        if output_type and ended.output:
            with suppress(ValueError):  # an earlier turn's answer may have had another schema
                output = from_json(output, output_type)
        fields: Json = {
            "text": ended.text.value,
            "is_error": ended.is_error,
            "reason": ended.reason,
            "output": output,
            "denials": tuple(block.content.value for block in ended.denials),
            "by_model": ended.usage,
        }
        same = ("steps", "stop_reason", "duration_s", "model_s", "failure", "status", "retry_at")
        return cls(session_id=session, **{name: getattr(ended, name) for name in same} | fields | changes)

    @classmethod
    def at_rest(cls, state: State, output_type: Any = None) -> "Result":
        """Of a session that is idle or parked."""
        parked = state.turn and state.turn.parked
        if parked:
            so_far = end_turn(state, "completed", Content.of(_PARKED[parked.reason]))
            pending = tuple(Pending.of(state.session, request) for request in state.pending)
            changes = {"pending": pending, "parked_for": parked.reason, "retry_at": parked.until}
            return cls.of(state.session, so_far, reason="parked", is_error=parked.reason == "crash_loop", **changes)
        if state.last:
            return cls.of(state.session, state.last, output_type)
        return cls(session_id=state.session, text="", is_error=False, reason="completed")


class Watch:
    """Follows a session's feed until the turn that answers one submission has ended or parked."""

    def __init__(self, log: Log, session: str, feed: Feed, key: str) -> None:
        self.feed = feed
        self.result: Result | None = None
        self._log, self._session, self._key = log, session, key
        self._input = self._seen = self._from = 0
        self._output_type: Any = None
        self._own_turn = False
        self._backlog: list[Item] = []

    def begin(self, receipt: Receipt, output_type: Any) -> None:
        self._input = next((event.seq for event in receipt.events if isinstance(event, ev.InputReceived)), 0)
        self._from, self._output_type = receipt.state.seq, output_type
        if self._key and not self._input:  # a repeat: its answer is that of the first, which may be long past
            self._input = receipt.state.keys.input_of(self._key)
            self._backlog = [Lagged()]
            self.feed.wake()
        if receipt.state.status != "running":  # the commit may have logged nothing, and so told no feed
            self.feed.push([Quiescent(receipt.state)])

    def absorb(self, items: Iterable[Item]) -> list[ev.Event | Signal]:
        """What to pass on to the caller."""
        passed: list[ev.Event | Signal] = []
        backlog, self._backlog = self._backlog, []
        for item in chain(backlog, items):
            if self.result:
                break
            if isinstance(item, ev.Event):
                if item.seq > self._seen:
                    self._seen = item.seq
                    passed.append(item)
                    self._consider(item)
            elif isinstance(item, Quiescent):
                if item.state.seq >= self._from:
                    self.result = Result.at_rest(item.state, self._output_type)
            elif isinstance(item, Lagged):
                passed += self.absorb(self._log.events(self._session, self._seen or max(self._input - 1, 0)))
            elif isinstance(item, Exception):
                raise item
            else:
                passed.append(item)
        return passed

    def _consider(self, event: ev.Event) -> None:
        if isinstance(event, ev.TurnStarted) and event.input == self._input:
            self._own_turn = True
        elif isinstance(event, ev.TurnEnded) and self._input in event.inputs:
            self.result = Result.of(self._session, event, self._output_type)
        elif isinstance(event, ev.InputReturned) and event.input == self._input and not self._own_turn:
            self.result = Result(session_id=self._session, text=event.why.value, is_error=True, reason="prompt_blocked")
