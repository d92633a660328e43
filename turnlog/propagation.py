"""Finds what the application has set up in OpenTelemetry. If it has not imported that, it has set up nothing."""

import sys
from typing import Any


def global_provider() -> Any:
    """Returns the provider that the application has set, or None."""
    trace = _api()
    if trace is None:
        return None
    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider) else provider


def current_traceparent() -> str:
    """Writes the current span as W3C Trace Context does. It is empty if there is none."""
    trace = _api()
    return traceparent_of(trace.get_current_span()) if trace else ""


def traceparent_of(span: Any) -> str:
    ids = span.get_span_context()
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}" if ids.is_valid else ""


def _api() -> Any:
    trace = sys.modules.get("opentelemetry.trace")
    return trace if hasattr(trace, "__all__") else None  # the model's SDK may be importing it on another thread
