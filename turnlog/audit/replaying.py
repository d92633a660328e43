"""Replay: today's rules over a session's recorded inputs and outcomes. No model is called and no tool is run.

Wherever the record holds a decision, `decide` must make the same one; and where a run of decisions ends, it must
have no more. Between two events from outside it is not asked, as the engine does not always ask there either.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from turnlog.audit.formatting import CHARS_MAX, clip, format_event
from turnlog.audit.history import History, tree
from turnlog.audit.progress import Progress, counted, silent
from turnlog.audit.replay_overrides import ReplayOverrides
from turnlog.audit.selection import call_of
from turnlog.events import types as ev
from turnlog.events.content import Content, encode
from turnlog.events.decider import decide
from turnlog.events.reducer import reduce
from turnlog.events.rules import calls
from turnlog.events.state import State
from turnlog.store import Log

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
    """A session and its subagents. With `options`, as if it had been given those too."""
    supposition = ReplayOverrides(options) if options else None
    runs = [_Run(History(log, head), supposition) for head in tree(log, session)]
    differences = [difference for run in runs if (difference := run.first_difference(progress))]
    earliest = min(differences, key=lambda difference: difference.at, default=None)
    return Replayed(len(runs), sum(run.decisions for run in runs), earliest)


class _Run:
    def __init__(self, history: History, supposition: ReplayOverrides | None) -> None:
        self.decisions = 0
        self._history, self._supposition = history, supposition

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
            if self._supposition and isinstance(event, ev.Configured):
                event = replace(event, config=self._supposition.over(event.config))
            state, deciding = reduce(state, event), event.decided
        if deciding and (more := expected or decide(state)):
            return self._difference(state, None, more[0])
        return None

    def _same(self, recorded: ev.Event | None, replayed: ev.Event | None) -> bool:
        if recorded is None or replayed is None or type(recorded) is not type(replayed):
            return recorded is replayed
        if isinstance(recorded, ev.ModelRequested) and not recorded.extra:  # erased or not, it has only its digest
            return self._essence(recorded) == self._essence(replayed)
        return self._essence(recorded) == self._essence(replayed) or recorded.seq in self._history.erased

    def _essence(self, event: ev.Event) -> bytes:
        event = replace(event, seq=0, at=0.0, decided=False)
        if isinstance(event, ev.ModelRequested):
            event = replace(event, renderer=0, digest=None)
        if self._supposition:
            event = _without_reasons(event)
        return msgspec.msgpack.encode(event, enc_hook=lambda content: content.data)

    def _difference(self, state: State, recorded: ev.Event | None, replayed: ev.Event | None) -> Difference:
        seq = state.seq + 1
        redacted = any(erasure.seq > seq > min(erasure.erased, default=seq) for erasure in self._history.erasures)
        summary = _summary(state, recorded, replayed)
        at = recorded.at if recorded else state.at
        return Difference(self._history.head.session, seq, at, summary, recorded, replayed, redacted)


def _without_reasons(event: ev.Event) -> ev.Event:
    """Under other options, the same act may have another rule behind it, or another figure in its message."""
    match event:
        case ev.ToolStarted() | ev.ApprovalRequested():
            return replace(event, basis="", rule=None)
        case ev.ToolFinished(outcome="denied"):
            return replace(event, basis="", rule=None, result=replace(event.result, content=Content.of(""), tokens=0))
        case ev.TurnStopping():
            return replace(event, detail=None)
        case ev.RetryScheduled():
            return replace(event, attempts_max=0)
    return event


def _summary(state: State, recorded: ev.Event | None, replayed: ev.Event | None) -> str:
    call = state.call(call_of(state, recorded) if recorded else 0) or state.call(getattr(replayed, "call", 0))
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
