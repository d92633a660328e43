"""From the API's usage to ours, at today's prices. The prices are those of the genai-prices package."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from operator import mul
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from turnlog.events.models import canonical
from turnlog.events.usage import Ledger, Usage

Prices = Mapping[str, Mapping[str, float]]
# Highest first: the prompt size above which a tier applies, and its nanodollars for each of a `Usage`'s counts.
Tariff = tuple[tuple[int, tuple[float, ...]], ...]
PRICE_FIELDS = ("input", "output", "cache_read", "cache_write_5m", "cache_write_1h")
_US_ONLY = 1.1  # the package has no variant for it
_DAY_S = 86_400


Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)] | None


class _Details(msgspec.Struct):
    ephemeral_5m_input_tokens: Count = None
    ephemeral_1h_input_tokens: Count = None
    web_search_requests: Count = None


class Reported(msgspec.Struct):
    """Usage as the API gives it, for a response or for one of its iterations."""

    type: str | None = None
    model: Annotated[str, msgspec.Meta(max_length=200)] | None = None
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_creation: _Details | None = None
    server_tool_use: _Details | None = None
    iterations: list["Reported"] | None = None
    speed: str | None = None
    inference_geo: str | None = None


def reported(usage: object) -> Reported | None:
    """Parses a response's usage. Returns None if there is none, or it is malformed."""
    try:
        return msgspec.convert(usage, Reported) if usage else None
    except (msgspec.ValidationError, UnicodeError):
        return None


def charges(
    model: str, usage: Reported, given: Prices, now: float, cache_ttl: str | None = None, *, incomplete: bool = False
) -> Ledger:
    """Prices a response. Where it lists its iterations, those are billed: the top-level counts leave some out."""
    parts = usage.iterations or [usage]
    found = [_counted(billed_as(model, part.model, {}) if part.model else model, part, cache_ttl) for part in parts]
    searches = (usage.server_tool_use.web_search_requests if usage.server_tool_use else 0) or 0
    if searches or incomplete:
        found[-1] = replace(found[-1], web_searches=searches, incomplete=int(incomplete))
    return tuple(_priced(charge, usage, given, now) for charge in found)


def billed_as(requested: str, answered: str, given: Prices) -> str:
    """Returns the id to price. A platform answers with Anthropic's id for a model, but bills by its own."""
    if requested in given:
        return requested
    is_platforms = not requested.startswith("claude-")
    return requested if is_platforms and canonical(requested) == canonical(answered) else answered


def context_tokens(usage: Reported) -> int:
    messages = [part for part in usage.iterations or () if part.type in ("message", "fallback_message")]
    last = _counted("", messages[-1] if messages else usage)
    return last.input_tokens + last.cache_read_tokens + last.cache_write_tokens + last.output_tokens


def has_price(model: str, given: Prices, now: float) -> bool:
    return _tariff(model, given, "", now) is not None


def _counted(model: str, part: Reported, cache_ttl: str | None = None) -> Usage:
    written, split = part.cache_creation_input_tokens or 0, part.cache_creation or _Details()
    briefly, for_an_hour = split.ephemeral_5m_input_tokens or 0, split.ephemeral_1h_input_tokens or 0
    # The split may be absent. Or it came at the start only, and the total has grown since.
    if not briefly and (for_an_hour or cache_ttl == "1h"):
        for_an_hour = max(for_an_hour, written)
    fresh, output, read = part.input_tokens or 0, part.output_tokens or 0, part.cache_read_input_tokens or 0
    return Usage(model, fresh, output, read, max(written - for_an_hour, briefly), for_an_hour)


def _priced(charge: Usage, usage: Reported, given: Prices, now: float) -> Usage:
    tariff = _tariff(charge.model, given, usage.speed or "", now)
    if tariff is None:
        return replace(charge, unpriced=1)
    prompt = charge.input_tokens + charge.cache_read_tokens + charge.cache_write_tokens
    rates = next(rates for start, rates in tariff if prompt > start)
    counts = msgspec.structs.astuple(charge)[1:7]
    nanodollars = sum(map(mul, counts, rates))
    return replace(charge, nanodollars=round(nanodollars * (_US_ONLY if usage.inference_geo == "us" else 1)))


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

    for provider, name in _listings(model):
        try:
            return genai_prices.calc_price(
                genai_prices.Usage(input_tokens=0),
                name,
                provider_id=provider,
                genai_request_timestamp=datetime.fromtimestamp(day * _DAY_S, UTC),
                price_context={"speed": speed} if speed else None,
            ).model_price
        except LookupError:
            continue
    return None


def _listings(model: str) -> list[tuple[str, str]]:
    """Returns the price lists that may hold a model, with its name in each, the most exact first."""
    name = model.rpartition("/")[2]  # after an ARN, or a gateway's name for the provider
    if "claude" not in name.lower():
        return []
    if "anthropic." in name:
        return [("aws", name)]
    if model.startswith("anthropic/") and model.endswith(("-fast", ":batch")):
        return [("openrouter", model)]
    return [("anthropic", canonical(model)), ("anthropic", name), ("aws", name)]
