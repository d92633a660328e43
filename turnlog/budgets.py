"""`Budgets`: read and change a store's budgets, and restart the turns that a change has made room for."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

from turnlog.actors import logs
from turnlog.actors.feeds import Quiescent
from turnlog.actors.runtime import Runtime
from turnlog.audit.coverage import check_spelling, count_covered
from turnlog.events import types as ev
from turnlog.events.budgets import Balance, Budget, Period, period_name
from turnlog.events.errors import ConfigError, TurnlogError
from turnlog.events.labels import Labels, checked_labels, near_miss
from turnlog.store import Log, UnknownSession
from turnlog.store.log import SUBAGENT_MARK, os_user

_LABELS_NOTED = 4096


def checked_budgets(budgets: Sequence[Budget]) -> Sequence[Budget]:
    if not isinstance(budgets, list | tuple) or not all(isinstance(budget, Budget) for budget in budgets):
        raise ConfigError('budgets must be a list such as [Budget(label="tenant", usd=50, per="day")]')
    if len({(budget.label, budget.value, budget.per) for budget in budgets}) < len(budgets):
        raise ConfigError("two of the budgets have the same label, value and period")
    return budgets


def _warn_of_near_miss(name: str, value: str | None, declared: frozenset[str]) -> None:
    if close := near_miss(value or name, declared):
        has, budget = (f"{name}={value}", f"{name}={close}") if value else (name, close)
        logs.logger().warning(f"sessions with the label {has} are not under the budget for {budget}: is one misspelt?")


class Budgets:
    """Budgets are kept in the store, so a change holds at once for every process. These methods block."""

    def __init__(self, log: Log, clock: Callable[[], float] = time.time) -> None:
        self._log, self._clock = log, clock
        self._wake: Callable[[str], object] = lambda session: None
        self._declared: dict[str, set[str]] = {}  # each label's values, with "" for all of them
        self._warn_of = lru_cache(_LABELS_NOTED)(_warn_of_near_miss)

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

    def set(self, budget: Budget, *, by: str = "", ahead: bool = False) -> list[str]:
        """Adds or changes a budget. Returns the parked sessions that may now go on.

        A label that no session has, and that is nearly one that some have, is refused unless it is set `ahead` of them.
        """
        if not ahead:
            check_spelling(self._log, {budget.label: budget.value})
        self._log.budgets.set(budget)
        return self._unpark_all(by)

    def covered(self, label: str, value: str | None = None) -> int:
        """Counts the sessions that have this label, with any value if none is given."""
        return count_covered(self._log, {label: value})

    def remove(self, label: str, per: Period = "day", value: str | None = None, *, by: str = "") -> list[str]:
        """Removes a budget, or raises `ConfigError` if there is none. Returns the sessions that may now go on."""
        Budget(label, 0, per, value)  # checks the arguments
        if not self._log.budgets.remove(label, value, per):
            raise ConfigError(f"there is no budget a {per} for {f'{label}={value}' if value else f'each {label}'}")
        return self._unpark_all(by)

    def declare(self, budgets: Sequence[Budget]) -> None:
        """Stores a program's budgets. One that it gave before keeps any amount that `set` has given it since."""
        for budget in budgets:
            self._declared.setdefault(budget.label, set()).add(budget.value or "")
        if self._log.budgets.declare(budgets):
            self._unpark_all("")

    def note_labels(self, labels: Labels) -> None:
        """Warns, once for each, of a session's label that a declared budget nearly names. It reads nothing."""
        for name, value in labels.items() if self._declared else ():
            if (values := self._declared.get(name)) is None:
                self._warn_of(name, None, frozenset(self._declared.keys() - labels.keys()))
            elif "" not in values and value not in values:
                self._warn_of(name, value, frozenset(values))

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
