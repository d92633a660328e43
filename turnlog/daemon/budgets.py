"""Reads and changes budgets for a client."""

from typing import Annotated

import msgspec
from msgspec import Meta

from turnlog.budgets import Budgets
from turnlog.daemon.access import Access
from turnlog.daemon.holds import Ahead
from turnlog.daemon.shapes import LabelQuery
from turnlog.events.budgets import USD_MAX, Balance, Budget, Period


class BudgetReport(msgspec.Struct, frozen=True):
    budgets: Annotated[list[Budget], Meta(description="Those for every value of a label, unless labels were chosen.")]
    balances: list[Balance]


class BudgetChange(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    label: str
    usd: Annotated[float, Meta(ge=0, le=USD_MAX, description="Null removes the budget.")] | None
    per: Period = "day"
    value: Annotated[str | None, Meta(description="One value of the label; by default, each of them.")] = None
    ahead: Ahead = False


class Restarted(msgspec.Struct, frozen=True):
    restarted: Annotated[list[str], Meta(description="The parked sessions that may now go on.")]
    sessions: Annotated[int, Meta(description="How many have the label so far.")]


def report(budgets: Budgets, query: LabelQuery, access: Access) -> BudgetReport:
    """Reports budgets. A principal with labels sees only their balances, since others cover sessions beyond it."""
    labels = access.narrowed(query.labels)
    if labels:
        return BudgetReport([], budgets.balances(access.scope or labels))
    return BudgetReport(budgets.defaults(), budgets.balances())


def change(budgets: Budgets, asked: BudgetChange, by: str) -> Restarted:
    if asked.usd is None:
        freed = budgets.remove(asked.label, asked.per, asked.value, by=by)
    else:
        freed = budgets.set(Budget(asked.label, asked.usd, asked.per, asked.value), by=by, ahead=asked.ahead)
    return Restarted(freed, budgets.covered(asked.label, asked.value))
