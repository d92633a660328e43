"""Replay: today's rules over a session's recorded inputs and outcomes. No model is called and no tool is run.

Wherever the record holds a decision, `decide` must make the same one; and where a run of decisions ends, it must
have no more. Between two events from outside it is not asked, as the engine does not always ask there either.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from turnlog.audit.formatting import CHARS_MAX, clip, format_event
from turnlog.audit.history import History, tree
from turnlog.audit.progress import Progress, counted, silent
from turnlog.audit.replay_overrides import ReplayOverrides
from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.content import Content, encode
from turnlog.events.decider import decide
from turnlog.events.reducer import reduce
from turnlog.events.rules import calls
from turnlog.events.state import State
from turnlog.events.value import Value
from turnlog.store import Log
from turnlog.views import Reading

_OBJECTIONS = {"deny": "denied", "ask": "held for approval"}


class Difference(msgspec.Struct, frozen=True):
    session: str
    seq: int
    at: float
    summary: str
    recorded: ev.Event | None  # None: the record waits here
    replayed: ev.Event | None  # None: the rules now would
    redacted: bool = False  # content before this has been erased since, which may be the whole reason


class Replayed(msgspec.Struct, frozen=True):
    sessions: int
    decisions: int  # that came out the same
    difference: Difference | None  # the earliest


def replay(
    log: Log, session: str, options: Mapping[str, Any] | None = None, *, progress: Progress = silent
) -> Replayed:
    """Replays a session and its subagents. With `options`, it runs as if it had been given those too."""
    overrides = ReplayOverrides(options) if options else None
    runs = [_Run(History(log, head), overrides) for head in tree(log, session)]
    differences = [difference for run in runs if (difference := run.first_difference(progress))]
    earliest = min(differences, key=lambda difference: difference.at, default=None)
    return Replayed(len(runs), sum(run.decisions for run in runs), earliest)


class _Run:
    def __init__(self, history: History, overrides: ReplayOverrides | None) -> None:
        self.decisions = 0
        self._reading = Reading()
        self._history, self._overrides = history, overrides

    def first_difference(self, progress: Progress) -> Difference | None:
        head, state, deciding = self._history.head, State(), False
        expected: deque[ev.Event] = deque()
        for event in counted(self._history.events(), progress, f"replaying {head.session}", head.seq):
            if isinstance(event, ev.SessionForked):  # it may cut a run of decisions anywhere
                expected.clear()
            elif event.decided or deciding:
                expected = expected or deque(decide(state))
                recorded, replayed = event if event.decided else None, expected.popleft() if expected else None
                if not self._same(recorded, replayed):
                    return self._difference(state, recorded, replayed)
                self.decisions += event.decided
            if self._overrides and isinstance(event, ev.Configured):
                event = replace(event, config=self._overrides.over(event.config))
            self._reading.take(event)
            state, deciding = reduce(state, event), event.decided
        if deciding and (more := expected or decide(state)):
            return self._difference(state, None, more[0])
        return None

    def _same(self, recorded: ev.Event | None, replayed: ev.Event | None) -> bool:
        if recorded is None or replayed is None or type(recorded) is not type(replayed):
            return recorded is replayed
        same = self._essence(recorded, recorded.seq) == self._essence(replayed, 0)
        if isinstance(recorded, ev.ModelRequested) and not recorded.extra:  # erased or not, it has only its digest
            return same
        return same or recorded.seq in self._history.erased

    def _essence(self, event: ev.Event, seq: int) -> bytes:
        event = replace(event, seq=0, at=0.0, decided=False)
        if isinstance(event, ev.ModelRequested):
            event = replace(event, renderer=0, digest=None)
        if self._overrides:
            event = _without_reasons(event)
        return msgspec.msgpack.encode(_without_wording(event, seq), enc_hook=lambda content: content.data)

    def _difference(self, state: State, recorded: ev.Event | None, replayed: ev.Event | None) -> Difference:
        seq = state.seq + 1
        redacted = any(erasure.seq > seq > min(erasure.erased, default=seq) for erasure in self._history.erasures)
        summary = _summary(state, recorded, replayed, self._reading.call_of(recorded) if recorded else 0)
        at = recorded.at if recorded else state.at
        return Difference(self._history.head.session, seq, at, summary, recorded, replayed, redacted)


def _without_wording(value: object, seq: int) -> object:
    """The decision less the engine's own words in it, which a release may change. `seq` is where they are held."""
    match value:
        case Block(content=content) if content.seq == seq:
            return value.origin, value.kind, value.id
        case ev.TurnEnded(is_error=True) | ev.TurnEnded(steps=0):
            value = replace(value, text=Content.of(""))
        case ev.InputReturned() | ev.SummaryFailed():
            value = replace(value, why=Content.of(""))
        case ev.TurnStopping():
            value = replace(value, detail=None)
        case ev.ApprovalAnswered():
            value = replace(value, message=None)
    parts = astuple(value) if isinstance(value, Value) else value
    return [_without_wording(part, seq) for part in parts] if isinstance(parts, tuple) else parts


def _without_reasons(event: ev.Event) -> ev.Event:
    """Clears the rule and the figures behind an act, which may differ under other options."""
    match event:
        case ev.ToolStarted() | ev.ApprovalRequested():
            return replace(event, basis="", rule=None)
        case ev.ToolFinished(outcome="denied"):
            return replace(event, basis="", rule=None)
        case ev.RetryScheduled():
            return replace(event, attempts_max=0)
    return event


def _summary(state: State, recorded: ev.Event | None, replayed: ev.Event | None, number: int) -> str:
    call = state.call(number) or state.call(getattr(replayed, "call", 0))
    if call:
        subject = f"call {call.number}, {call.block.name}({clip(encode(call.input).decode(), CHARS_MAX)}),"
    elif isinstance(recorded, ev.ModelRequested):
        subject = f"request {recorded.request}"
    else:
        subject = ""
    if isinstance(replayed, ev.TurnStopping):
        why = f"{replayed.reason}: {replayed.detail.value}" if replayed.detail else replayed.reason
        return f"{subject} would not have been made ({why})" if subject else f"the turn would have stopped ({why})"
    if call and isinstance(replayed, ev.ToolStarted) and not isinstance(recorded, ev.ToolStarted):
        return f"{subject} would have run without asking"
    if call and call.phase == "new" and (spec := state.spec(call)):
        verdict = calls.verdict_on(
            state, call, spec, ""
        )  # a read that may not start early just waits, and does not say why
        if verdict.behavior in _OBJECTIONS:
            why = f"{verdict.basis}: {verdict.rule}" if verdict.rule else verdict.basis
            return f"{subject} would have been {_OBJECTIONS[verdict.behavior]} ({why})"
    return f"{subject or 'this step'} would have gone otherwise"


def told(event: ev.Event | None) -> str:
    return f"{event.type} {format_event(event)}".rstrip() if event else "(waits)"
