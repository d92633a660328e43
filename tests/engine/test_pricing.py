import time

import genai_prices
import pytest
from support import eventually, of_type

from turnlog import events as ev
from turnlog.actors.model import pricing
from turnlog.testing import Reply, Stall


def charges(model, usage):
    return pricing.charges(model, pricing.reported(usage), {}, time.time())


@pytest.mark.parametrize(
    "model", ["claude-sonnet-5-6", "claude-haiku-5-5", "claude-opus-5-6", "claude-haiku-4-5-20251001"]
)
@pytest.mark.parametrize("speed", ["standard", "fast"])
@pytest.mark.parametrize("fresh", [0, 89_000, 89_001, 400_000])
def test_our_arithmetic_gives_the_price_packages_total(model, speed, fresh):
    usage = {
        "input_tokens": fresh,
        "output_tokens": 777,
        "cache_read_input_tokens": 8000,
        "cache_creation_input_tokens": 3000,
        "cache_creation": {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000},
        "server_tool_use": {"web_search_requests": 3},
        "speed": speed,
    }
    counts = genai_prices.Usage(
        input_tokens=fresh + 11_000, output_tokens=777, cache_read_tokens=8000, cache_write_tokens=3000,
        cache_write_1h_tokens=2000, web_searches=3,
    )  # fmt: skip
    expected = genai_prices.calc_price(counts, model, provider_id="anthropic", price_context={"speed": speed})
    [charge] = charges(model, usage)
    assert charge.cost_usd == pytest.approx(float(expected.total_price))


def test_inference_in_the_us_costs_a_tenth_more_and_bedrock_ids_have_prices():
    usage = {"input_tokens": 1_000_000}
    assert charges("claude-sonnet-5-6", usage | {"inference_geo": "us"})[0].cost_usd == 2.2
    assert charges("us.anthropic.claude-sonnet-4-6", usage)[0].cost_usd >= 3


@pytest.mark.parametrize(
    ("requested", "answered", "usd"),
    [
        ("us.anthropic.claude-sonnet-5-6", "claude-sonnet-5-6", 2.2),
        ("global.anthropic.claude-sonnet-5-6", "claude-sonnet-5-6", 2),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-5-6", "claude-sonnet-5-6", 2.2),
        ("eu.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5-20251001", 1.1),
        ("anthropic/claude-sonnet-5.6", "anthropic/claude-sonnet-5.6", 2),
        ("anthropic/claude-sonnet-4.6", "claude-sonnet-4-6", 3),
        ("my-deployment", "claude-opus-5-6", 4),
        ("claude-sonnet-5-6", "claude-opus-5-6", 4),
    ],
)
def test_the_price_is_that_of_the_requested_id_unless_another_model_answered(requested, answered, usd):
    model = pricing.billed_as(requested, answered, {})
    part = {"type": "message", "model": answered, "input_tokens": 100_000}
    for usage in ({"input_tokens": 100_000}, {"iterations": [part]}):
        assert charges(model, usage)[0].cost_usd == pytest.approx(usd / 10)


def test_a_lost_request_is_priced_after_a_long_prompt_has_given_way_to_a_short_one(api, make_engine):
    api.add(Reply("Hello.", usage={"input_tokens": 10, "output_tokens": 1}), Stall(), "Done.")
    with make_engine(system_prompt="Be thorough. " * 500) as first:
        first.session("s").run("Hi")
        first.session("s").send("Again.")
        eventually(lambda: len(api.requests) == 2)
        first.session("s").configure(system_prompt="Be brief.")
    session = make_engine(system_prompt="Be brief.").session("s")
    assert session.resume().text == "Done." and [lost.cause for lost in of_type(session, ev.WorkLost)] == ["shutdown"]
