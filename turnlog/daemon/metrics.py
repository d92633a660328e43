"""Prometheus metrics. Counters see what this process commits; no label comes from a session's id or its text."""

import sys
from collections.abc import Sequence, Sized

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from turnlog.events import types as ev
from turnlog.events.usage import Usage

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600, 3600)
_TOKENS = ("input", "output", "cache_read", "cache_write")


class Metrics:
    def __init__(self, loaded: Sized, subscribers: Sized) -> None:
        self.registry = registry = CollectorRegistry()  # its own, so that it can share a process with another app's

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"turnlog_{name}", about, labels, registry=registry)

        def histogram(name: str, about: str, *labels: str) -> Histogram:
            return Histogram(f"turnlog_{name}_seconds", about, labels, registry=registry, buckets=_SECONDS)

        ProcessCollector(registry=registry)
        for name, about, measure in (
            ("sessions_loaded", "Sessions and subagents that are in memory", loaded.__len__),
            ("subscribers", "Open event streams", subscribers.__len__),
            ("python_blocks", "Blocks of memory that Python has in use", sys.getallocatedblocks),
        ):
            Gauge(f"turnlog_{name}", about, registry=registry).set_function(measure)
        self.requests = counter("http_requests", "Requests answered", "route", "status")
        self.latency = histogram("http_response", "Time until a response begins", "route")
        self.dropped = counter("subscribers_dropped", "Subscribers dropped for not reading")
        self.webhook_attempts = counter("webhook_attempts", "Tries at a webhook", "receiver", "outcome")
        self.webhook_lag = Gauge(
            "turnlog_webhook_lag_seconds", "The age of the oldest undelivered webhook", ["receiver"], registry=registry
        )
        self._events = counter("events", "Events committed", "type")
        self._turns = counter("turns", "Turns ended, subagents' included", "reason")
        self._calls = counter("tool_calls", "Tool calls finished", "outcome")
        self._failures = counter("model_failures", "Model requests that failed", "failure")
        self._tokens = counter("tokens", "Tokens billed", "model", "kind")
        self._dollars = counter("cost_usd", "Dollars spent, where the price is known", "model")
        self._turn_s = histogram("turn", "The length of a turn")
        self._first_byte_s = histogram("model_first_byte", "Time until a model's response begins")

    def observe(self, session: str, items: Sequence[object]) -> None:
        for event in items:
            if not isinstance(event, ev.Event):
                continue
            self._events.labels(event.type).inc()
            match event:
                case ev.TurnEnded():
                    self._turns.labels(event.reason).inc()
                    self._turn_s.observe(event.duration_s)
                case ev.ToolFinished():
                    self._calls.labels(event.outcome).inc()
                case ev.ModelResponded():
                    self._first_byte_s.observe(event.first_byte_ms / 1000)
                    self._bill(event.usage)
                case ev.ModelFailed():
                    self._failures.labels(event.failure).inc()
                    self._bill(event.usage)
                case ev.WorkLost():
                    self._bill(event.usage)

    def _bill(self, charges: Sequence[Usage]) -> None:
        for usage in charges:
            self._dollars.labels(usage.model).inc(max(0, usage.nanodollars) / 1e9)
            for kind in _TOKENS:
                if (count := getattr(usage, f"{kind}_tokens")) > 0:
                    self._tokens.labels(usage.model, kind).inc(count)
