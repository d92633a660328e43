"""From the API's usage to ours, at today's prices. The prices are those of the genai-prices package."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from turnlog.events.content import Json
from turnlog.events.usage import Ledger, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

Prices = Mapping[str, Mapping[str, float]]
PRICE_FIELDS = ("input", "output", "cache_read", "cache_write_5m", "cache_write_1h")
_US_ONLY_FACTOR = Decimal("1.1")  # the package has no variant for it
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
    return _price(model, given, "", now) is not None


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
    price = _price(charge.model, given, str(usage.get("speed") or ""), now)
    if price is None:
        return replace(charge, unpriced=1)
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=charge.input_tokens + charge.cache_read_tokens + charge.cache_write_tokens,
        output_tokens=charge.output_tokens,
        cache_read_tokens=charge.cache_read_tokens,
        cache_write_tokens=charge.cache_write_tokens,
        cache_write_1h_tokens=charge.cache_write_1h_tokens,
        web_searches=charge.web_searches,
    )
    dollars = price.calc_price(counts)["total_price"]
    if usage.get("inference_geo") == "us":
        dollars *= _US_ONLY_FACTOR
    return replace(charge, nanodollars=round(dollars * 10**9))


def _price(model: str, given: Prices, speed: str, now: float) -> "ModelPrice | None":
    if model in given:
        return _given_price(**given[model])
    return _listed_price(model, speed, int(now // _DAY_S))


@lru_cache(maxsize=64)
def _given_price(input: float, output: float, **cache: float) -> "ModelPrice":
    from genai_prices.types import ModelPrice

    rates = {
        "input_mtok": input,
        "output_mtok": output,
        "cache_read_mtok": cache.get("cache_read", input / 10),
        "cache_write_mtok": cache.get("cache_write_5m", input * 1.25),
        "cache_write_1h_mtok": cache.get("cache_write_1h", input * 2),
    }
    return ModelPrice(**{name: Decimal(str(rate)) for name, rate in rates.items()})


@lru_cache(maxsize=256)
def _listed_price(model: str, speed: str, day: int) -> "ModelPrice | None":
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
