"""Checks each request against the budgets of its session's labels.

The store knows what has been spent. This process adds its own requests in flight, each at its dearest, so that many
sessions that start together cannot all spend the same last dollar.
"""

import asyncio
from collections.abc import Mapping
from weakref import WeakValueDictionary

from msgspec.structs import replace

from turnlog.actors.model import errors, pricing
from turnlog.actors.model.estimates import prompt_tokens
from turnlog.actors.worker import Job
from turnlog.events import types as ev
from turnlog.events.state import State
from turnlog.events.usage import since, total


class _Account:
    """The nanodollars that this process has reserved for one value of a label. Both totals only grow."""

    def __init__(self) -> None:
        self.reserved = self.released = 0
        self.queue = asyncio.Lock()  # only the first of those that wait looks at the store again
        self.freed = asyncio.Event()


class BudgetGate:
    def __init__(self) -> None:
        self._accounts: WeakValueDictionary[tuple[str, str], _Account] = WeakValueDictionary()

    async def admit(self, job: Job, request: ev.ModelRequested) -> ev.ModelFailed | None:
        """Waits until every budget has room for the request, or returns the failure that takes its place."""
        accounts = {label[0]: self._accounts.setdefault(label, _Account()) for label in job.state.labels.items()}
        verdict = await _try(job, request, accounts, None)
        while isinstance(account := verdict, _Account):
            async with account.queue:
                while verdict is account:
                    account.freed.clear()
                    if (verdict := await _try(job, request, accounts, account)) is account:
                        await account.freed.wait()
        return account


async def _try(
    job: Job, request: ev.ModelRequested, accounts: Mapping[str, _Account], first_in: _Account | None
) -> ev.ModelFailed | _Account | None:
    """Reserves the request's cost and returns None; or returns its failure, or the account to wait for."""
    services, now = job.services, job.services.clock()
    # Taken before the read: a request that ends meanwhile then counts twice, and never not at all.
    released = {label: account.released for label, account in accounts.items()}
    balances = await services.threads.run(services.log.budgets.balances, job.state.labels, now)
    if not balances:
        return None
    if exhausted := [balance for balance in balances if balance.exhausted]:
        last = max(exhausted, key=lambda balance: balance.resets_at)
        why = f"this session's {last.label} has spent ${last.spent_usd:.4f} of its ${last.usd:g} a {last.per}"
        return replace(errors.failed(request.request, "label_budget", why), at=now, retry_after_s=last.resets_at - now)
    if unpriced := _unpriced(job, request):
        return errors.failed(request.request, "unpriced", f"{unpriced}, so no budget can be kept")
    cost = round(dearest(job, job.state, request) * 1e9)
    for balance in balances:
        account = accounts[balance.label]
        ahead = account.reserved - released[balance.label]
        if (account.queue.locked() and first_in is None) or not balance.has_room(ahead / 1e9, cost / 1e9):
            return account
    held = {accounts[balance.label] for balance in balances}
    for account in held:
        account.reserved += cost
    services.spawn(_release_once_logged(job, request, held, cost))
    return None


def _unpriced(job: Job, request: ev.ModelRequested) -> str:
    state = job.state
    if not pricing.has_price(request.model, job.resources.prices, request.at):
        return f"the price of {request.model} is unknown"
    used = since(state.ledger, state.turn.ledger_before) if state.turn else ()
    return next((f"{usage.model} answered at an unknown cost" for usage in used if usage.unpriced), "")


async def _release_once_logged(job: Job, request: ev.ModelRequested, accounts: set[_Account], cost: int) -> None:
    """The commit that logs a request's outcome also adds its real cost to the counters."""
    session = job.session
    while not session.left.done() and (attempt := session.state.attempt(request.request)) and attempt.in_flight:
        await session.changed()
    for account in accounts:
        account.released += cost
        account.freed.set()


def dearest(job: Job, state: State, request: ev.ModelRequested) -> float:
    """Estimates the most that a request could cost, in dollars."""
    usage = pricing.Reported(input_tokens=prompt_tokens(state, request), output_tokens=request.max_tokens)
    return total(pricing.charges(request.model, usage, job.resources.prices, request.at)).nanodollars / 1e9


def tenant_of(state: State) -> str:
    """Names whoever shares a place in the queue for model slots: the label `tenant`, or else the same labels."""
    labels = state.labels
    return labels.get("tenant") or "\n".join(labels.values())
