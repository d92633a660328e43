"""`Budgets`: read and change a store's budgets, and restart the turns that a change has made room for."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from turnlog.actors.feeds import Quiescent
from turnlog.actors.runtime import Runtime
from turnlog.events import types as ev
from turnlog.events.budgets import Balance, Budget, Period, period_name
from turnlog.events.errors import ConfigError, TurnlogError
from turnlog.events.labels import Labels, checked_labels
from turnlog.store import Log, UnknownSession
from turnlog.store.log import SUBAGENT_MARK, os_user


def checked_budgets(budgets: Sequence[Budget]) -> Sequence[Budget]:
    if not isinstance(budgets, list | tuple) or not all(isinstance(budget, Budget) for budget in budgets):
        raise ConfigError('budgets must be a list such as [Budget(label="tenant", usd=50, per="day")]')
    if len({(budget.label, budget.value, budget.per) for budget in budgets}) < len(budgets):
        raise ConfigError("two of the budgets have the same label, value and period")
    return budgets


class Budgets:
    """Budgets are kept in the store, so a change holds at once for every process. These methods block."""

    def __init__(self, log: Log, clock: Callable[[], float] = time.time) -> None:
        self._log, self._clock = log, clock
        self._wake: Callable[[str], object] = lambda session: None

    def defaults(self) -> list[Budget]:
        """Lists the budgets that are for every value of their label."""
        return self._log.budgets.defaults()

    def balances(self, labels: Labels | None = None) -> list[Balance]:
        """Reads the budgets of these labels; by default, of those of every session that was used this month."""
        now = self._clock()
        if labels is None:
            month = period_name("month", now)
            used = (head.session for head in self._log.roots() if period_name("month", head.updated_at) == month)
            found = sorted({label for root in used for label in self._log.backend.labels(root).items()})
        else:
            found = list(checked_labels(labels).items())
        return [balance for name, value in found for balance in self._log.budgets.balances({name: value}, now)]

    def set(self, budget: Budget, *, by: str = "") -> list[str]:
        """Adds or changes a budget. Returns the parked sessions that may now go on."""
        self._log.budgets.set(budget)
        return self._unpark_all(by)

    def remove(self, label: str, per: Period = "day", value: str | None = None, *, by: str = "") -> list[str]:
        """Removes a budget, or raises `ConfigError` if there is none. Returns the sessions that may now go on."""
        Budget(label, 0, per, value)  # checks the arguments
        if not self._log.budgets.remove(label, value, per):
            raise ConfigError(f"there is no budget a {per} for {f'{label}={value}' if value else f'each {label}'}")
        return self._unpark_all(by)

    def declare(self, budgets: Sequence[Budget]) -> None:
        """Stores a program's budgets. One that it gave before keeps any amount that `set` has given it since."""
        if self._log.budgets.declare(budgets):
            self._unpark_all("")

    def attach(self, runtime: Runtime, call_soon: Callable[..., object]) -> None:
        """Has this runtime carry on the turns that are restarted. `call_soon` reaches its loop."""

        async def look_again(session: str) -> None:
            with suppress(TurnlogError):
                await runtime.services.threads.run(self._unpark, session, "")

        def observe(session: str, items: Sequence[object]) -> None:
            # A budget that is raised between a turn's check and its parking finds no parked turn to restart.
            if isinstance(items[-1], Quiescent) and SUBAGENT_MARK not in session:
                parked = (turn := items[-1].state.turn) and turn.parked
                if parked and parked.reason == "budget" and any(item is parked for item in items):
                    runtime.services.spawn(look_again(session))

        self._wake = lambda session: call_soon(runtime.recovery.wake, session)
        runtime.observers.append(observe)

    def _unpark_all(self, by: str) -> list[str]:
        heads = self._log.backend.all_roots("parked")
        parked = [head for head in heads if head.parked_for == "budget" and not head.untrusted]
        return [head.session for head in reversed(parked) if self._unpark(head.session, by)]

    def _unpark(self, session: str, by: str) -> bool:
        log, now = self._log, self._clock()
        try:
            balances = log.budgets.balances(log.backend.labels(session), now)
            resets_at = max((balance.resets_at for balance in balances if balance.exhausted), default=0.0)
            # If only its month's budget was raised, it must run to park again, until the end of the day.
            if resets_at and resets_at + 1 >= log.head(session).wake_at:
                return False
            log.post(session, ev.TurnUnparked(by=by or os_user(), at=now))
        except UnknownSession:  # it has been deleted meanwhile
            return False
        self._wake(session)
        return not resets_at
