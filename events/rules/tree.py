"""The limits that a session shares with its subagents. No one log knows them, so these rules read several states.

Each log reports to its parent's a little later, and work is ranked by when it was logged. So every member of a tree
comes to the same verdict, with no tally kept anywhere.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal

from turnlog.events import types as ev
from turnlog.events.state import Call, State
from turnlog.events.usage import total

States = Mapping[str, State]  # by session. A root's id is a prefix of all the others
Cost = Callable[[State, ev.ModelRequested], float]  # the most that a request could cost, in dollars


def budget_verdict(
    states: States, state: State, request: ev.ModelRequested, cost: Cost
) -> Literal["go", "wait", "stop"]:
    """Lets a request go if the budget covers it and those ahead of it at their highest cost, or none is ahead."""
    root = states[min(states)]
    budget, spent = root.settings.max_budget_usd, _spent(states, root) / 1e9
    if budget is None:
        return "go"
    if spent >= budget:
        return "stop"
    ahead = [
        cost(other, attempt.request)
        for other in states.values()
        if other.turn and (attempt := other.turn.attempt) and attempt.in_flight
        if (attempt.request.at, other.session) < (request.at, state.session)
    ]
    return "wait" if ahead and spent + sum(ahead) + cost(state, request) > budget else "go"


def _spent(states: States, state: State) -> int:
    reported = {report.child: total(report.usage).nanodollars for report in _reports(state)}
    unreported = (_spent(states, child) - reported.get(child.session, 0) for child in _children(states, state))
    return total(state.ledger).nanodollars + sum(unreported)


def delegation_refusal(states: States, session: str, call: Call) -> str:
    """Why this call may not start a subagent; empty if it may."""
    root = states[min(states)]
    settings, running, waiting = root.settings, 0, []
    for state in states.values():
        begun = {report.call for report in _reports(state)}
        for other in _delegations(state):
            running += other.number in begun
            waiting += [] if other.number in begun else [_rank(state.session, other)]
    if _rank(session, call) not in waiting:  # it began before a restart
        return ""
    ahead = sum(rank < _rank(session, call) for rank in waiting)
    if _started(states, root) + ahead >= settings.subagents_max:
        return f"This turn has used all {settings.subagents_max} of its subagents. Do the rest yourself."
    if running + ahead >= settings.parallel_subagents_max:
        return f"{running + ahead} subagents are at work, which is the limit. Wait, or do it yourself."
    return ""


def _started(states: States, state: State) -> int:
    if state.turn is None:
        return state.subagents
    beneath = {report.child: report.subagents for report in _reports(state)}
    beneath |= {
        child.session: _started(states, child) for child in _children(states, state) if child.session in beneath
    }
    return len(beneath) + sum(beneath.values())


def _rank(session: str, call: Call) -> tuple[float, str, int]:
    return call.started.at if call.started else 0.0, session, call.number


def _delegations(state: State) -> Iterator[Call]:
    yield from (task.call for task in state.tasks if task.delegates)
    for call in state.turn.calls if state.turn else ():
        if call.phase == "running" and (spec := state.spec(call)) and spec.delegates:
            yield call


def _reports(state: State) -> tuple[ev.SubagentSpent, ...]:
    return state.turn.children if state.turn else ()


def _children(states: States, state: State) -> Iterator[State]:
    """Gives the subagents of the open turn. A turn that has ended has had their last reports."""
    return (other for id, other in states.items() if state.turn and id.rpartition("~")[0] == state.session)
