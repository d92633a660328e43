"""Tokens and dollars, by model."""

from collections.abc import Iterable

from turnlog.events.value import Value


class Usage(Value, frozen=True):
    """What one response used, or the sum of many. Input tokens leave out cached ones, as the API's do."""

    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_5m_tokens: int = 0
    cache_write_1h_tokens: int = 0
    web_searches: int = 0
    nanodollars: int = 0  # whole numbers, so that a total is exactly the sum of its parts
    unpriced: int = 0  # responses from a model whose price is unknown
    incomplete: int = 0  # responses that ended before their usage was reported

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced else self.nanodollars / 1e9

    @property
    def cache_write_tokens(self) -> int:
        return self.cache_write_5m_tokens + self.cache_write_1h_tokens

    def plus(self, other: "Usage", times: int = 1) -> "Usage":
        return Usage(
            self.model,
            self.input_tokens + times * other.input_tokens,
            self.output_tokens + times * other.output_tokens,
            self.cache_read_tokens + times * other.cache_read_tokens,
            self.cache_write_5m_tokens + times * other.cache_write_5m_tokens,
            self.cache_write_1h_tokens + times * other.cache_write_1h_tokens,
            self.web_searches + times * other.web_searches,
            self.nanodollars + times * other.nanodollars,
            self.unpriced + times * other.unpriced,
            self.incomplete + times * other.incomplete,
        )


Ledger = tuple[Usage, ...]  # one entry a model


def add(ledger: Ledger, charges: Iterable[Usage], times: int = 1) -> Ledger:
    for charge in charges:
        for index, entry in enumerate(ledger):
            if entry.model == charge.model:
                ledger = (*ledger[:index], entry.plus(charge, times), *ledger[index + 1 :])
                break
        else:
            ledger = (*ledger, Usage(charge.model).plus(charge, times))
    return ledger


def since(ledger: Ledger, earlier: Ledger) -> Ledger:
    return tuple(entry for entry in add(ledger, earlier, -1) if entry != Usage(entry.model))


def total(ledger: Iterable[Usage]) -> Usage:
    result = Usage()
    for entry in ledger:
        result = result.plus(entry)
    return result
