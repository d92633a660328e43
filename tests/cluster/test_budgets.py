import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import eventually

from turnlog import Budget
from turnlog.testing import Reply

pytestmark = pytest.mark.cluster
ACME = {"tenant": "acme"}


def test_nodes_share_a_budget_and_a_raise_on_one_restarts_a_turn_on_another(api, node):
    api.script = Reply("Done.", usage={"input_tokens": 100_000, "output_tokens": 0})  # twenty cents
    one, other = node("one", budgets=[Budget("tenant", 0.1)]), node("other")
    one.say("first", labels=ACME)
    one.until("first")
    other.say("second", labels=ACME)
    assert other.until("second", "parked")["parked_for"] == "budget"
    assert one.ok("PUT", "/v1/budgets", label="tenant", value="acme", usd=5)["restarted"] == ["second"]
    other.until("second")
    assert [balance.spent_usd for balance in one.engine.budgets.balances()] == [0.4]


def test_a_turn_joins_the_trace_of_a_request_that_another_node_took(api, node):
    api.script = "Done."
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    runs, takes = node("runs", tracer_provider=provider), node("takes", tracer_provider=TracerProvider())
    runs.create("s")
    headers = {"traceparent": f"00-{7:032x}-{9:016x}-01"}
    assert takes.post("/v1/sessions/s/messages", json={"content": "Go"}, headers=headers).is_success
    eventually(lambda: len(exporter.get_finished_spans()) == 2)
    turn = exporter.get_finished_spans()[-1]
    assert (turn.context.trace_id, turn.parent.span_id) == (7, 9)
