"""What a comparison returns, and the rule for where two runs part."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Literal

import msgspec

from turnlog.audit.comparing.recording import Exchange, Recording
from turnlog.audit.formatting import clip
from turnlog.events.blocks import text_of
from turnlog.events.content import encode
from turnlog.events.usage import Usage, total
from turnlog.views import Call, charges
from turnlog.views.records import value_of

Decision = Literal["allowed", "asked", "denied", "invalid", "not run"]
INPUT_CHARS_SHOWN = 100
_DECIDED = {
    "allowed": "was allowed unasked",
    "asked": "needed approval",
    "denied": "was denied",
    "invalid": "was invalid",
}


class Action(msgspec.Struct, frozen=True, kw_only=True):
    tool: str
    input: Any  # the model's, or what a hook or an approver gave in its place
    decision: Decision
    read_only: bool
    result: str | None

    def __str__(self) -> str:
        return f"{self.tool}({clip(encode(self.input).decode(), INPUT_CHARS_SHOWN)})"

    def repeats(self, recorded: "Action") -> bool:
        decided_alike = recorded.decision in (self.decision, "not run")
        return (self.tool, self.input) == (recorded.tool, recorded.input) and decided_alike


class Side(msgspec.Struct, frozen=True, kw_only=True):
    """One run of one turn."""

    calls: tuple[Action, ...]
    answer: str
    ending: str  # why the turn ended, or "open"


class ComparedTurn(msgspec.Struct, frozen=True, kw_only=True):
    turn: int
    input: str
    recorded: Side
    now: Side | None  # None if the comparison stopped before it


class CallDifference(msgspec.Struct, frozen=True, kw_only=True):
    """Both calls are None if the calls were the same, and the turn ended otherwise."""

    turn: int
    summary: str
    recorded: Action | None = None
    now: Action | None = None
    places: tuple[int | None, int | None] = (None, None)  # of those two among their sides' calls, from 0


class Compared(msgspec.Struct, frozen=True, kw_only=True):
    session: str
    verdict: Literal["same", "different", "incomplete"]
    difference: CallDifference | None = None  # the first
    problem: str = ""  # why not all of the session was run
    recorded_answer: str = ""  # of its last turn that was run again
    answer: str = ""
    recorded_cost_usd: float | None = 0.0  # None if a model has no known price
    cost_usd: float | None = 0.0
    turns: tuple[ComparedTurn, ...] = ()


def compared(recording: Recording, reruns: Sequence[Sequence[Exchange]], problem: str) -> Compared:
    """Compares a recording with `reruns`, which has the turn or turns that each recorded turn took this time."""
    turns = tuple(
        ComparedTurn(
            turn=exchange.turn.turn,
            input="\n\n".join(text_of(input.blocks) for input in exchange.inputs),
            recorded=_side([exchange]),
            now=_side(reruns[at]) if at < len(reruns) else None,
        )
        for at, exchange in enumerate(recording.exchanges)
    )
    run = turns[: len(reruns)]
    differences = (_difference(turn, stopped=bool(problem) and turn is run[-1]) for turn in run)
    difference = next(filter(None, differences), None)
    last = run[-1] if run else turns[-1]
    return Compared(
        session=recording.session,
        verdict="different" if difference else "incomplete" if problem else "same",
        difference=difference,
        problem=problem,
        recorded_answer=last.recorded.answer,
        answer=last.now.answer if last.now else "",
        recorded_cost_usd=_usage(recording.exchanges).cost_usd,
        cost_usd=_usage([exchange for rerun in reruns for exchange in rerun]).cost_usd,
        turns=turns,
    )


def _usage(exchanges: Sequence[Exchange]) -> Usage:
    return total(charge.usage for exchange in exchanges for charge in charges(exchange.requests))


def _side(exchanges: Sequence[Exchange]) -> Side:
    calls = tuple(_action(call, call.number in one.approvals) for one in exchanges for call in one.calls)
    ended = exchanges[-1].turn.ended
    return Side(calls=calls, answer=value_of(ended.text if ended else None) or "", ending=exchanges[-1].ending)


def _action(call: Call, asked: bool) -> Action:
    decision: Decision = "asked" if asked else "allowed" if call.ran else "not run"
    if not asked and call.outcome in ("denied", "invalid") and not call.ran:
        decision = "denied" if call.outcome == "denied" else "invalid"
    return Action(
        tool=call.tool,
        input=value_of(call.edit) if call.edit else call.proposed_input,
        decision=decision,
        read_only=call.read_only,
        result=call.result.text if call.result else None,
    )


def _difference(turn: ComparedTurn, *, stopped: bool) -> CallDifference | None:
    """Reads that follow each other may come in any order. A run that was cut short is compared as far as it went."""
    assert turn.now is not None
    recorded, now, whole = turn.recorded.calls, turn.now.calls, turn.recorded.ending == "completed"

    def differ(old: int | None, new: int | None) -> CallDifference:
        was, became = None if old is None else recorded[old], None if new is None else now[new]
        return CallDifference(
            turn=turn.turn, summary=_summary(was, became), recorded=was, now=became, places=(old, new)
        )

    due = list(range(len(recorded)))
    for place, action in enumerate(now):
        if not due:
            return differ(None, place) if whole else None
        if stopped and action.decision == "not run":
            return None
        if action.repeats(recorded[due[0]]):
            del due[0]
            continue
        candidates = list(takewhile(lambda at: recorded[at].read_only, due))
        match = next((at for at in candidates if action.repeats(recorded[at])), None)
        if match is None:
            return differ(next((at for at in candidates if recorded[at].tool == action.tool), due[0]), place)
        due.remove(match)
    if stopped:
        return None
    if due:
        return differ(due[0], None)
    if whole and turn.now.ending != "completed":
        return CallDifference(turn=turn.turn, summary=f"the turn now ends as {turn.now.ending}")
    return None


def _summary(was: Action | None, now: Action | None) -> str:
    if was is None:
        return f"it now also calls {now}"
    if now is None:
        return f"it no longer calls {was}"
    if (was.tool, was.input) != (now.tool, now.input):
        return f"it calls {now} in place of {was}"
    return f"{now} {_DECIDED.get(now.decision, 'did not run')}; in the recording it {_DECIDED[was.decision]}"
