"""OpenTelemetry traces, by the GenAI semantic conventions. Nothing of OpenTelemetry is imported without a provider.

tracer       finds the provider, and follows each session that is loaded
propagation  reads the caller's span, and a request's headers
spans        one session's records as spans
attributes   what each span says
environment  a provider made from the standard OTEL_* variables
"""

from turnlog.tracing.propagation import current_traceparent
from turnlog.tracing.tracer import EngineTracer

__all__ = ["EngineTracer", "current_traceparent"]
