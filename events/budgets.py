"""Budgets by label: what all the sessions of one tenant may spend in a day or a month. Periods are in UTC."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from turnlog.events.errors import ConfigError
from turnlog.events.labels import checked_labels

Period = Literal["day", "month"]
PERIODS: tuple[Period, ...] = ("day", "month")
USD_MAX = 1e9


@dataclass(frozen=True, slots=True)
class Budget:
    """Each value of `label` may spend `usd` in a period. With `value`, that one gets this amount instead."""

    label: str
    usd: float
    per: Period = "day"
    value: str | None = None

    def __post_init__(self) -> None:
        checked_labels({self.label: "any" if self.value is None else self.value})
        if isinstance(self.usd, bool) or not isinstance(self.usd, int | float) or not 0 <= self.usd <= USD_MAX:
            raise ConfigError(f"a budget's usd must be a number from 0 to {USD_MAX:,.0f}, not {self.usd!r:.40}")
        if self.per not in PERIODS:
            raise ConfigError(f'a budget is per "day" or "month", not {self.per!r:.40}')


@dataclass(frozen=True, slots=True)
class Balance:
    """A budget as it stands for one value of its label."""

    label: str
    value: str
    per: Period
    usd: float
    spent_usd: float
    resets_at: float

    @property
    def exhausted(self) -> bool:
        return self.spent_usd >= self.usd

    def has_room(self, ahead_usd: float, own_usd: float) -> bool:
        """Says whether the budget covers a request and those in flight at their highest cost, or none is in flight."""
        return not ahead_usd or self.spent_usd + ahead_usd + own_usd <= self.usd


def period_name(per: Period, at: float) -> str:
    """Names the period that holds a time. A month's name begins the names of its days."""
    return f"{datetime.fromtimestamp(math.floor(at), UTC):{'%Y-%m-%d' if per == 'day' else '%Y-%m'}}"


def period_end(per: Period, at: float) -> float:
    day = datetime.fromtimestamp(math.floor(at), UTC).replace(hour=0, minute=0, second=0)
    return (day + timedelta(1) if per == "day" else (day.replace(day=1) + timedelta(32)).replace(day=1)).timestamp()
