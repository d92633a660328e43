"""The simulated prompt cache and bill, as the SDK reports them."""

import anthropic
import pytest

from turnlog.testing import Cut, HTTPError, Reply, ScriptedAPI


def text(tokens, letter="x", ttl=None):
    marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    return {"type": "text", "text": letter * 4 * tokens, **marker}


class Bench:
    def __init__(self, client):
        self.now = 0
        self.api = ScriptedAPI("four", clock=lambda: self.now).start()
        self.client = client.with_options(base_url=self.api.url)

    def send(self, *blocks, then=(), **fields):
        """Tokens read, written for five minutes, written for an hour, and uncached."""
        messages = [{"role": "user", "content": list(blocks)}, *then]
        request = {"model": "claude-sonnet-5-6", "max_tokens": 10, "messages": messages} | fields
        usage = self.client.messages.create(**request).usage
        written = usage.cache_creation.ephemeral_5m_input_tokens, usage.cache_creation.ephemeral_1h_input_tokens
        assert usage.cache_creation_input_tokens == sum(written)
        return usage.cache_read_input_tokens, *written, usage.input_tokens

    @property
    def missed(self):
        return self.api.requests[-1].missed_tokens


@pytest.fixture(scope="module")
def client():
    transport = anthropic.DefaultHttpxClient(trust_env=False)
    with anthropic.Anthropic(api_key="dummy", max_retries=0, http_client=transport) as client:
        yield client


@pytest.fixture
def bench(client):
    bench = Bench(client)
    yield bench
    bench.api.stop()


def test_a_moving_marker_reads_what_the_last_one_wrote(bench):
    assert bench.send(text(1000, ttl="5m"), text(5)) == (0, 1000, 0, 5)
    assert bench.send(text(1000), text(5), text(20), cache_control={"type": "ephemeral"}) == (1000, 25, 0, 0)
    assert bench.missed == 0


def test_entries_are_written_only_at_markers(bench):
    bench.send(text(1000), text(10, "a", "5m"))
    assert (bench.send(text(1000), text(10, "b", "5m")), bench.missed) == ((0, 1010, 0, 0), 0)


def test_a_prefix_under_the_models_minimum_is_not_cached(bench):
    assert bench.send(text(511, ttl="5m")) == (0, 0, 0, 511)
    assert bench.send(text(512, ttl="5m")) == (0, 512, 0, 0)
    assert bench.send(text(4095, ttl="5m"), model="claude-haiku-4-5") == (0, 0, 0, 4095)


@pytest.mark.parametrize(("between", "read"), [(18, 1000), (19, 0)])
def test_a_marker_looks_back_twenty_positions(bench, between, read):
    bench.send(text(1000, ttl="5m"))
    assert bench.send(text(1000), *[text(1)] * between, text(1, ttl="5m"))[0] == read
    assert bench.missed == 1000 - read


def test_a_run_of_calls_or_results_is_one_position(bench):
    calls = [{"type": "tool_use", "id": f"t{n}", "name": "Read", "input": {}} for n in range(30)]
    results = [{"type": "tool_result", "tool_use_id": call["id"]} for call in calls]
    step = [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    bench.send(text(1000, ttl="5m"))
    assert bench.send(text(1000), then=step, cache_control={"type": "ephemeral"})[0] == 1000


def test_a_request_without_markers_misses_what_is_cached(bench):
    bench.send(text(1000, ttl="5m"))
    assert (bench.send(text(1000)), bench.missed) == ((0, 0, 0, 1000), 1000)


def test_each_lifetime_runs_from_the_last_read(bench):
    blocks = text(1000, ttl="1h"), text(200, ttl="5m")
    assert bench.send(*blocks) == (0, 200, 1000, 0)
    for seconds, expected in [
        (299, (1200, 0, 0, 0)),
        (299, (1200, 0, 0, 0)),
        (301, (1000, 200, 0, 0)),
        (3599, (1000, 200, 0, 0)),
        (3601, (0, 200, 1000, 0)),
    ]:
        bench.now += seconds
        assert (bench.send(*blocks), bench.missed) == (expected, 0)


TOOL = {
    "name": "T",
    "description": "x" * 4000,
    "input_schema": {"type": "object"},
    "cache_control": {"type": "ephemeral"},
}


@pytest.mark.parametrize(
    ("change", "thousands_read"),
    [
        ({"max_tokens": 99}, 3),
        ({"output_config": {"effort": "low"}}, 2),
        ({"thinking": {"type": "adaptive"}}, 2),
        ({"tool_choice": {"type": "none"}}, 2),
        ({"system": [text(1000, "y", "5m")]}, 1),
        ({"speed": "fast"}, 1),
        ({"tools": [{"type": "web_search_20260209", "name": "web_search"}, TOOL]}, 1),
        ({"tools": [TOOL | {"name": "U"}]}, 0),
        ({"model": "claude-opus-5-6"}, 0),
    ],
)
def test_a_change_invalidates_its_part_and_all_after_it(bench, change, thousands_read):
    fields = {"model": "claude-opus-5-5", "tools": [TOOL], "system": [text(1000, ttl="5m")]}
    bench.send(text(1000, ttl="5m"), **fields)
    assert bench.send(text(1000, ttl="5m"), **fields | change)[0] // 1000 == thousands_read


def test_an_entry_exists_once_a_response_has_begun(bench):
    bench.api.script = [HTTPError(529), Cut(clean=False), "Hi"]
    for error_type in (anthropic.OverloadedError, anthropic.APIConnectionError):
        with pytest.raises(error_type):
            bench.send(text(1000, ttl="5m"))
    assert bench.send(text(1000, ttl="5m"))[0] == 1000
    assert [request.usage.get("cache_creation_input_tokens") for request in bench.api.requests] == [None, 1000, 0]


def test_warming_the_cache_uses_up_no_reply(bench):
    bench.api.script = ["Hi"]
    assert bench.send(text(1000, ttl="5m"), max_tokens=0) == (0, 1000, 0, 0)
    assert bench.send(text(1000, ttl="5m")) == (1000, 0, 0, 0)


def test_the_bill_prices_each_kind_of_token(bench):
    blocks = text(1000, ttl="1h"), text(200, ttl="5m"), text(30)
    bench.send(*blocks)
    bench.send(*blocks)
    first, second = 1000 * 4 + 200 * 2.5 + 30 * 2 + 10, 1200 * 0.1 + 30 * 2 + 10
    assert bench.api.cost_usd == pytest.approx((first + second) / 1e6)


def test_the_bill_counts_searches_iterations_and_fast_mode(bench):
    iterations = [{"input_tokens": 1000}, {"model": "claude-opus-5-6", "output_tokens": 100}]
    bench.api.script = Reply(usage={"iterations": iterations, "server_tool_use": {"web_search_requests": 3}})
    bench.send(text(1), model="claude-opus-5-5", speed="fast")
    assert bench.api.cost_usd == pytest.approx(2 * (1000 * 4 + 100 * 20) / 1e6 + 0.03)


def test_an_unknown_price_is_not_zero(bench):
    bench.send(text(1), model="local")
    with pytest.raises(LookupError, match="local"):
        _ = bench.api.cost_usd
