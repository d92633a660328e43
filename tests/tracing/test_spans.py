import json
import signal
import subprocess
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from support import eventually, of_type, python

from turnlog import Budget, ConfigError, Defer, ToolError, audit, tool
from turnlog import events as ev
from turnlog.testing import HTTPError, Reply, Stall, call

look = tool(name="look", read_only=True)(lambda what="": "PRIVATE result")
refund = tool(name="refund", needs_approval=True)(lambda: "Refunded.")


class Traces:
    def __init__(self):
        self._exporter, self.provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("application").start_as_current_span

    def named(self, start=""):
        spans = [span for span in self._exporter.get_finished_spans() if span.name.startswith(start)]
        return sorted(spans, key=lambda span: span.start_time)

    def tree(self, parent=None):
        """Each span's name, with its children if it has any."""
        children = (span for span in self.named() if (span.parent and span.parent.span_id) == parent)
        pairs = ((span.name.split(" claude")[0], self.tree(span.context.span_id)) for span in children)
        return [{name: below} if below else name for name, below in pairs]


@pytest.fixture
def traces():
    return Traces()


@pytest.fixture
def traced(make_engine, traces):
    return lambda **options: make_engine(tracer_provider=traces.provider, **options)


def links(span):
    return [link.context.span_id for link in span.links]


def test_a_turn_joins_its_callers_trace_with_its_retries_tools_and_subagents(api, traced, traces):
    @tool(read_only=True)
    def plain():
        with traces.span("query"):
            return "rows"

    @tool(read_only=True)
    async def awaited():
        with traces.span("fetch"):
            return "page"

    api.script = [HTTPError(529), call("plain"), call("Agent", prompt="Help"), call("awaited"), "Report.", "Done."]
    with traces.span("checkout"):
        result = traced(tools=[plain, awaited, "Agent"]).session("s").run("Go")
    subagent = {"invoke_agent general-purpose": ["chat", {"execute_tool awaited": ["fetch"]}, "chat"]}
    steps = ["chat", "wait retry", "chat", {"execute_tool plain": ["query"]}, "chat"]
    assert traces.tree() == [
        {"checkout": [{"invoke_agent turnlog": [*steps, {"execute_tool Agent": [subagent]}, "chat"]}]}
    ]
    failed, *chats = traces.named("chat")
    assert (failed.attributes["error.type"], failed.attributes["http.response.status_code"]) == ("overloaded", 529)
    assert not failed.status.is_ok and failed.kind == trace.SpanKind.CLIENT
    for spans in (chats, traces.named("invoke_agent")):
        assert sum(span.attributes["turnlog.cost_usd"] for span in spans) == pytest.approx(api.cost_usd)
    turn = traces.named("invoke_agent turnlog")[0].attributes
    assert (turn["gen_ai.conversation.id"], turn["turnlog.turn.cost_usd"]) == ("s", result.cost_usd)


def test_a_chat_span_counts_cached_tokens_as_input(api, traced, traces):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30, "output_tokens": 4}
    api.script = Reply("Done.", usage=usage)
    traced(model="claude-sonnet-5-6").session().run("Go")
    [chat] = traces.named("chat")
    expected = {
        "operation.name": "chat",
        "provider.name": "anthropic",
        "request.model": "claude-sonnet-5-6",
        "response.finish_reasons": ("end_turn",),
        "usage.input_tokens": 240,
        "usage.cache_read.input_tokens": 200,
        "usage.cache_creation.input_tokens": 30,
        "usage.output_tokens": 4,
    }
    assert chat.name == "chat claude-sonnet-5-6"
    assert {name: chat.attributes[f"gen_ai.{name}"] for name in expected} == expected


def test_no_content_leaves_unless_it_is_asked_for(api, traced, traces, monkeypatch):
    @tool(read_only=True)
    def fail():
        raise ToolError("PRIVATE error")

    def run():
        calls = [call("look", what="PRIVATE input"), call("fail"), call("PRIVATE_name")]
        api.script = [HTTPError(500, message="PRIVATE message"), calls, "PRIVATE answer"]
        labels = {"tenant": "PRIVATE tenant", "user": "PRIVATE user"}
        traced(tools=[look, fail], system_prompt="PRIVATE system").session(labels=labels).run(
            "PRIVATE prompt", by="PRIVATE by"
        )
        return "".join(span.to_json() for span in traces.named())

    assert "PRIVATE" not in run()
    errors = {span.name: span.attributes.get("error.type") for span in traces.named("execute_tool")}
    assert errors == {"execute_tool look": None, "execute_tool fail": "error", "execute_tool unknown": "invalid"}
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    monkeypatch.setenv("TURNLOG_TRACE_LABELS", "tenant")
    exported = run()
    assert all(f"PRIVATE {word}" in exported for word in ("prompt", "input", "result", "answer", "tenant"))
    assert "PRIVATE user" not in exported
    [message] = json.loads(traces.named("invoke_agent")[-1].attributes["gen_ai.input.messages"])
    assert message == {"role": "user", "parts": [{"type": "text", "content": "PRIVATE prompt"}]}


def test_a_turn_that_waits_for_approval_goes_on_in_the_approvers_trace_with_a_link(api, traced, traces):
    api.script = [call("refund"), "Done."]
    with traced(tools=[refund]) as engine, traces.span("ask"):
        [pending] = engine.session("s").run("Go").pending
    session = traced(tools=[refund]).session("s")
    with traces.span("approve"):
        session.approve(pending)
    session.resume()
    assert traces.tree() == [
        {"ask": [{"invoke_agent turnlog": ["chat", "wait approval"]}]},
        {"approve": [{"invoke_agent turnlog": ["execute_tool refund", "chat"]}]},
    ]
    first, second = traces.named("invoke_agent")
    assert first.attributes["turnlog.turn.parked_for"] == "approval" and second.attributes["turnlog.turn.resumed"]
    assert links(second) == [first.context.span_id, first.parent.span_id]
    assert audit.replay(session.engine.log, "s").difference is None


def test_a_deferred_call_and_a_budget_are_waits(api, traced, traces):
    @tool
    def export():
        raise Defer()

    api.script = [call("export"), "Done."]
    engine = traced(tools=[export], budgets=[Budget("tenant", 0)])
    session = engine.session(labels={"tenant": "acme"})
    session.run("Go")
    engine.budgets.set(Budget("tenant", 5))
    session.resolve(session.resume().pending[0].id, "Rows.")
    assert session.resume().text == "Done."
    assert [span.attributes["turnlog.wait.reason"] for span in traces.named("wait")] == ["budget", "result"]
    assert [span.attributes["turnlog.call.outcome"] for span in traces.named("execute_tool")] == ["deferred", "ok"]
    stretches = traces.named("invoke_agent")
    assert [links(span) for span in stretches[1:]] == [[span.context.span_id] for span in stretches[:2]]


def test_a_turn_that_resumes_after_a_crash_links_to_it_and_shows_what_was_lost(api, traced, traces, store, tmp_path):
    api.script = lambda request: "Done." if request.results else call("look")  # a read can start, and kill, mid-stream
    code = """
import os, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from turnlog import Engine, tool

@tool(read_only=True)
def look(what=""):
    print(trace.get_current_span().parent.span_id, flush=True)
    os.kill(os.getpid(), 9)

engine = Engine(sys.argv[1], tools=[look], cwd=sys.argv[2])
trace.set_tracer_provider(TracerProvider())
engine.session("s").run("Go")
"""
    with python(code, store, tmp_path, stdout=subprocess.PIPE) as process:
        crashed = int(process.stdout.readline())
    assert process.returncode == -signal.SIGKILL
    assert traced(tools=[look]).session("s").resume().text == "Done."
    [turn], (lost, again) = traces.named("invoke_agent"), traces.named("execute_tool")
    assert links(turn) == [crashed] == [lost.parent.span_id]
    assert lost.attributes["error.type"] == "lost"
    assert (again.parent, again.attributes["turnlog.call.outcome"]) == (turn.context, "ok")


def test_input_that_waited_through_a_restart_joins_its_senders_trace(api, traced, traces):
    api.script = [Stall(until=threading.Event()), "First.", "Second."]
    with traced() as engine:
        engine.session("s").send("One")
        eventually(lambda: api.requests)
        with traces.span("sender"):
            engine.session("s").send("Two")
    session = traced().session("s")
    session.resume()
    eventually(lambda: len(traces.named("invoke_agent")) == 3)
    outcomes = [span.attributes["turnlog.turn.outcome"] for span in traces.named("invoke_agent")]
    assert outcomes == ["suspended", "completed", "completed"]
    assert {"sender": [{"invoke_agent turnlog": ["chat"]}]} in traces.tree()


def test_concurrent_callers_keep_their_own_traces_and_trace_state(api, traced, traces):
    api.script = lambda request: call("look") if len(request.messages) == 1 else "Done."
    engine = traced(tools=[look])
    for number in range(1, 6):
        state = trace.TraceState([("vendor", str(number))])
        caller = trace.SpanContext(number, number, True, trace.TraceFlags(1), state)
        with trace.use_span(trace.NonRecordingSpan(caller)):
            engine.session(str(number)).send("Go")
    eventually(lambda: len(traces.named()) == 20)
    for span in traces.named():
        assert (
            span.attributes["gen_ai.conversation.id"]
            == str(span.context.trace_id)
            == span.context.trace_state["vendor"]
        )


def test_a_provider_that_fails_or_samples_nothing_costs_the_turn_nothing(api, make_engine):
    class Broken(SpanProcessor):
        def on_start(self, span, parent_context=None):
            raise RuntimeError("broken")

    broken = TracerProvider(shutdown_on_exit=False)
    broken.add_span_processor(Broken())
    for provider in (broken, TracerProvider(ALWAYS_OFF, shutdown_on_exit=False), trace.NoOpTracerProvider()):
        api.script = [call("look"), "Done."]
        assert make_engine(tools=[look], tracer_provider=provider).session().run("Go").text == "Done."
    with pytest.raises(ConfigError, match="tracer_provider"):
        make_engine(tracer_provider="http://localhost:4318")


def test_without_a_provider_nothing_is_logged_or_imported(api, make_engine, store):
    api.script = "Done."
    session = make_engine().session()
    session.run("Go")
    assert not of_type(session, ev.TurnTraced)
    code = """
import sys
from turnlog import Engine

Engine(sys.argv[1], slash_commands=True).session().run("/help")
print([name for name in sys.modules if name.startswith(("opentelemetry", "turnlog.tracing.spans"))])
"""
    with python(code, store, stdout=subprocess.PIPE) as process:
        assert process.stdout.read() == "[]\n"
