"""Makes a provider from the standard OTEL_* variables, for a process that the user did not write."""

import os
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from turnlog.events.errors import ConfigError
from turnlog.version import __version__

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def provider_from_environment() -> "TracerProvider | None":
    """Returns None unless an endpoint or an exporter is named. The SDK reads the other variables itself."""
    default = "otlp" if any(map(_variable, _ENDPOINTS)) else ""
    names = {name.strip() for name in (_variable("OTEL_TRACES_EXPORTER") or default).split(",")} - {"", "none"}
    if not names or _variable("OTEL_SDK_DISABLED") == "true":
        return None
    exporters = [_exporter(name) for name in sorted(names)]
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    named = "service.name" in OTELResourceDetector().detect().attributes
    resource = Resource.create({} if named else {"service.name": "turnlog", "service.version": __version__})
    try:
        provider = TracerProvider(resource=resource)
        for exporter in exporters:
            provider.add_span_processor(BatchSpanProcessor(exporter))
    except ValueError as error:
        raise ConfigError(f"an OTEL_* variable has a bad value: {error}") from None
    return provider


def make_global(provider: "TracerProvider") -> None:
    """Sets the global provider, so that the spans that tools make are exported too."""
    from opentelemetry import trace

    trace.set_tracer_provider(provider)


def _exporter(name: str) -> Any:
    if name == "otlp":
        protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("OTEL_EXPORTER_OTLP_PROTOCOL")
        if protocol not in ("", *_OTLP):
            raise ConfigError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not {protocol!r:.40}")
        name = _OTLP[protocol or "http/protobuf"]
    for found in entry_points(group="opentelemetry_traces_exporter", name=name):
        return found.load()()
    raise ConfigError(
        f"the OTEL_* variables ask for the exporter {name!r:.40}, which is not installed. turnlog's extra [otel] has "
        "otlp and console; OTEL_TRACES_EXPORTER=none turns traces off"
    )


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
