"""What a response's usage would cost."""

from turnlog.testing.server.shapes import JSON

FAST_FACTOR = 2.0
US_ONLY_FACTOR = 1.1


def price_usd(model: str, usage: JSON) -> float:
    """Raises `LookupError` for a model with no known price."""
    if not usage:
        return 0.0
    factor = FAST_FACTOR if usage.get("speed") == "fast" else 1.0
    factor *= US_ONLY_FACTOR if usage.get("inference_geo") == "us" else 1.0
    # Iterations, if there are any, are the billing record: the top-level counts leave some of them out.
    tokens = sum(_price(part.get("model") or model, _counts(part)) for part in usage.get("iterations") or [usage])
    searches = (usage.get("server_tool_use") or {}).get("web_search_requests")
    return tokens * factor + (_price(model, {"web_searches": searches}) if searches else 0.0)


def _counts(usage: JSON) -> dict[str, int]:
    read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    written_1h = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
    return {
        "input_tokens": (usage.get("input_tokens") or 0) + read + written,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "cache_write_5m_tokens": written - written_1h,
        "cache_write_1h_tokens": written_1h,
        "output_tokens": usage.get("output_tokens") or 0,
    }


def _price(model: str, counts: dict[str, int]) -> float:
    from genai_prices import Usage, calc_price  # slow to load, and most tests never ask

    return float(calc_price(Usage(**counts), model, provider_id="anthropic").total_price)
