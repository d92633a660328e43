"""OpenTelemetry traces, by the GenAI semantic conventions. Nothing of OpenTelemetry is imported without a provider.

tracer       finds the provider, and follows each session that is loaded
spans        one session's records as spans
attributes   what each span says
environment  a provider made from the standard OTEL_* variables
"""

from turnlog.tracing.tracer import EngineTracer

__all__ = ["EngineTracer"]
