"""The store's budgets, and the counters of what each label has spent. Every process on a store shares both.

A label's value is stored only as a keyed hash, so erasing a customer leaves its totals and no trace of its name.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import msgspec

from turnlog.events.budgets import PERIODS, Balance, Budget, Period, period_end, period_name
from turnlog.events.errors import ConfigError
from turnlog.events.labels import REDACTED, Labels
from turnlog.store.backend import Backend, Put

BUDGETS_MAX = 10_000
_RECORD = "budgets"
_HASHES_CACHED = 4096


class _Limit(msgspec.Struct, frozen=True, array_like=True):
    usd: float
    declared: float | None = None  # what a program last gave. Giving it again does not undo an operator's change


_Limits = dict[str, _Limit]  # by LABEL=HASH=PERIOD, where the hash is empty for every value of the label
_decode = lru_cache(1)(msgspec.json.Decoder(_Limits).decode)


class BudgetTable:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._hash = lru_cache(_HASHES_CACHED)(lambda label, value: backend.blind(f"spend {label}={value}"))

    def counts(self, labels: Labels, charges: Iterable[tuple[float, int]]) -> list[tuple[str, int]]:
        """Turns times and nanodollars into amounts for the counters, which are kept by label and day."""
        amounts: Counter[str] = Counter()
        for at, nanodollars in charges:
            for label, value in labels.items():
                amounts[self._counter(label, value, "day", at)] += nanodollars
        return list(amounts.items())

    def balances(self, labels: Labels, now: float) -> list[Balance]:
        """Reads each budget that applies to a session with these labels."""
        limits, found = self._limits(), []
        for label, value in labels.items() if limits else ():
            for per in PERIODS:
                if limit := self._limit_of(limits, label, value, per):
                    spent = sum(self._backend.counters(self._counter(label, value, per, now)).values())
                    found.append(Balance(label, value, per, limit.usd, spent / 1e9, period_end(per, now)))
        return found

    def _limit_of(self, limits: _Limits, label: str, value: str, per: Period) -> _Limit | None:
        if own := limits.get(self._key(label, value, per)):
            return own
        if REDACTED in value:  # nobody can tell whose it was, and a redaction must not lift a limit
            found = (limit for key, limit in limits.items() if key.split("=")[::2] == [label, per])
            return min(found, key=lambda limit: limit.usd, default=None)
        return limits.get(self._key(label, None, per))

    def defaults(self) -> list[Budget]:
        """Lists the budgets that are for every value of their label."""
        found = {key: limit.usd for key, limit in self._limits().items() if "==" in key}
        labels = sorted({key.partition("=")[0] for key in found})
        keys = ((label, per, self._key(label, None, per)) for label in labels for per in PERIODS)
        return [Budget(label, found[key], per) for label, per, key in keys if key in found]

    def declare(self, budgets: Sequence[Budget]) -> bool:
        """Stores those that differ from what was last declared. Returns whether any did."""
        given = {self._key(one.label, one.value, one.per): one.usd for one in budgets}

        def change(limits: _Limits) -> None:
            for key, usd in given.items():
                if key not in limits or limits[key].declared != usd:
                    limits[key] = _Limit(usd, usd)

        return self._update(change)

    def set(self, budget: Budget) -> None:
        key = self._key(budget.label, budget.value, budget.per)

        def change(limits: _Limits) -> None:
            limits[key] = _Limit(budget.usd, limits[key].declared if key in limits else None)

        self._update(change)

    def remove(self, label: str, value: str | None, per: Period) -> bool:
        key = self._key(label, value, per)
        return self._update(lambda limits: limits.pop(key, None))

    def _update(self, change: Callable[[_Limits], object]) -> bool:
        while True:
            stored = self._backend.get(_RECORD)
            before = _decode(stored or b"{}")
            change(limits := dict(before))
            if limits == before:
                return False
            if len(limits) > BUDGETS_MAX:
                raise ConfigError(f"a store holds at most {BUDGETS_MAX:,} budgets")
            if self._backend.update([Put(_RECORD, msgspec.json.encode(limits), stored)]):
                return True

    def _limits(self) -> _Limits:
        return _decode(self._backend.get(_RECORD) or b"{}")

    def _key(self, label: str, value: str | None, per: Period) -> str:
        return f"{label}={'' if value is None else self._hash(label, value)}={per}"

    def _counter(self, label: str, value: str, per: Period, at: float) -> str:
        return f"spend/{self._hash(label, value)}/{period_name(per, at)}"
