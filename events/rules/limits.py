"""The dollar budget, which covers a session's whole life and all its subagents."""

from collections.abc import Sequence

from turnlog.events.rules.decision import stop
from turnlog.events.state import State
from turnlog.events.types import TurnStopping
from turnlog.events.usage import since, total


def over_budget(state: State) -> TurnStopping | None:
    budget = state.settings.max_budget_usd
    if budget is None:
        return None
    if (spent := total(state.ledger).nanodollars / 1e9) >= budget:
        return stop("budget_exhausted", f"The session has spent ${spent:.4f} of its ${budget:g} (max_budget_usd).")
    for usage in since(state.ledger, state.turn.ledger_before) if state.turn else ():
        if usage.unpriced:
            return stop(
                "budget_exhausted", f"max_budget_usd cannot be kept: {usage.model} answered at an unknown cost."
            )
    return None


def tree_is_over_budget(root: State, descendants: Sequence[State]) -> bool:
    """Counting what subagents have spent and not yet reported, which no one log knows."""
    states = (root, *descendants)
    live = {state.session for state in descendants}
    reports = [child for state in states if state.turn for child in state.turn.children if child.child in live]
    spent = sum(total(state.ledger).nanodollars for state in states) - sum(total(r.usage).nanodollars for r in reports)
    return spent / 1e9 >= (root.settings.max_budget_usd or float("inf"))
