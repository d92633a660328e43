"""From the API's usage to ours, at today's prices. The prices are those of the genai-prices package."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from operator import mul
from typing import Any

import msgspec
from msgspec.structs import replace

from turnlog.events.content import Json
from turnlog.events.usage import Ledger, Usage

Prices = Mapping[str, Mapping[str, float]]
# Highest first: the prompt size above which a tier applies, and its nanodollars for each of a `Usage`'s counts.
Tariff = tuple[tuple[int, tuple[float, ...]], ...]
PRICE_FIELDS = ("input", "output", "cache_read", "cache_write_5m", "cache_write_1h")
_US_ONLY = 1.1  # the package has no variant for it
_DAY_S = 86_400


def charges(model: str, usage: Json, given: Prices, now: float, *, incomplete: bool = False) -> Ledger:
    """Where a response lists its iterations, they are the bill: the top-level counts leave some out."""
    parts = usage.get("iterations") or [usage]
    found = [_counted(part.get("model") or model, part, usage) for part in parts]
    searches = _count(usage.get("server_tool_use") or {}, "web_search_requests")
    if searches or incomplete:
        found[-1] = replace(found[-1], web_searches=searches, incomplete=int(incomplete))
    return tuple(_priced(charge, usage, given, now) for charge in found)


def context_tokens(usage: Json) -> int:
    messages = [part for part in usage.get("iterations") or () if part.get("type", "").endswith("message")]
    last = next((part for part in reversed(messages) if part["type"] != "advisor_message"), usage)
    fields = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    return sum(_count(last, field) for field in fields)


def has_price(model: str, given: Prices, now: float) -> bool:
    return _tariff(model, given, "", now) is not None


def _count(usage: Json, field: str) -> int:
    value = usage.get(field)
    return value if isinstance(value, int) and 0 <= value < 1 << 40 else 0


def _counted(model: str, part: Json, whole: Json) -> Usage:
    written = _count(part, "cache_creation_input_tokens")
    split = part.get("cache_creation") or {}
    for_an_hour = _count(split, "ephemeral_1h_input_tokens")
    if for_an_hour and part is whole and not _count(split, "ephemeral_5m_input_tokens"):
        for_an_hour = max(for_an_hour, written)  # the split comes at the start only, and the total may have grown
    return Usage(
        str(model)[:200],
        _count(part, "input_tokens"),
        _count(part, "output_tokens"),
        _count(part, "cache_read_input_tokens"),
        max(written - for_an_hour, _count(split, "ephemeral_5m_input_tokens")),
        for_an_hour,
    )


def _priced(charge: Usage, usage: Json, given: Prices, now: float) -> Usage:
    tariff = _tariff(charge.model, given, str(usage.get("speed") or ""), now)
    if tariff is None:
        return replace(charge, unpriced=1)
    prompt = charge.input_tokens + charge.cache_read_tokens + charge.cache_write_tokens
    rates = next(rates for start, rates in tariff if prompt > start)
    counts = msgspec.structs.astuple(charge)[1:7]
    nanodollars = sum(map(mul, counts, rates))
    return replace(charge, nanodollars=round(nanodollars * (_US_ONLY if usage.get("inference_geo") == "us" else 1)))


def _tariff(model: str, given: Prices, speed: str, now: float) -> Tariff | None:
    if price := given.get(model):
        base = price["input"]
        usual = {"cache_read": base / 10, "cache_write_5m": base * 1.25, "cache_write_1h": base * 2}
        return ((-1, (*(1000 * (usual | dict(price))[field] for field in PRICE_FIELDS), 0.0)),)
    return _listed_tariff(model, speed, int(now // _DAY_S))


@lru_cache(maxsize=256)
def _listed_tariff(model: str, speed: str, day: int) -> Tariff | None:
    """The package's own arithmetic takes a twentieth of a step, so its rates are read once a day."""
    price = _listed_price(model, speed, day)
    if price is None:
        return None
    write = price.cache_write_mtok or price.input_mtok
    listed: tuple[Any, ...] = (price.input_mtok, price.output_mtok, price.cache_read_mtok or price.input_mtok, write)
    listed += (price.cache_write_1h_mtok or write, (price.web_searches_kcount or 0) * 1000)
    starts = sorted({tier.start for rate in listed for tier in getattr(rate, "tiers", ())}, reverse=True)
    return tuple((start, tuple(1000 * _rate_past(start, rate) for rate in listed)) for start in (*starts, -1))


def _rate_past(start: int, rate: Any) -> float:
    tiers = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
    return float(tiers[-1] if tiers else getattr(rate, "base", rate) or 0)


def _listed_price(model: str, speed: str, day: int) -> Any:
    import genai_prices

    for provider in ("anthropic", "aws") if "claude" in model else ():
        try:
            return genai_prices.calc_price(
                genai_prices.Usage(input_tokens=0),
                model,
                provider_id=provider,
                genai_request_timestamp=datetime.fromtimestamp(day * _DAY_S, UTC),
                price_context={"speed": speed} if speed else None,
            ).model_price
        except LookupError:
            continue
    return None
