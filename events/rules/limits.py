"""The dollar budget, which covers a session's whole life and all its subagents."""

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
