"""The daemon's spans, as an OTLP receiver gets them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from daemon.serving import TOKEN, spawned
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc
from opentelemetry.sdk.trace import TracerProvider

from turnlog import ConfigError
from turnlog.testing import call
from turnlog.tracing.environment import provider_from_environment

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
def receiver():
    """Receives OTLP over HTTP. It has the `url`, and each export with its path and headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.exports.append((self.path, self.headers, otlp.ExportTraceServiceRequest.FromString(body)))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.exports, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def spans_in(*exports):
    resources = [resource for export in exports for resource in export.resource_spans]
    names = {
        pair.value.string_value for one in resources for pair in one.resource.attributes if pair.key == "service.name"
    }
    return names, [span for one in resources for scope in one.scope_spans for span in scope.spans]


@pytest.mark.processes
def test_the_daemon_obeys_the_standard_variables_and_a_requests_traceparent(api, receiver, store, tmp_path):
    api.script = [call("Bash", command="env"), "Done.", "Not sampled.", "No parent."]
    env = {
        "TURNLOG_TOKEN": TOKEN,
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=made-up-for-this-test",
        "OTEL_SERVICE_NAME": "support",
    }
    with spawned("--store", store, "--allowedTools", "Bash", "--inherit-env", env=env, cwd=tmp_path) as daemon:
        for id, header in (("s", f"00-{TRACE}-{PARENT}-01"), ("unsampled", f"00-{TRACE}-{PARENT}-00"), ("odd", "zz")):
            sent = daemon.post(f"/v1/sessions/{id}/messages", json={"content": "Go"}, headers={"traceparent": header})
            assert sent.status_code == 202
            daemon.until(id)
        daemon.process.terminate()
        assert daemon.process.wait() == 0
    assert {(path, headers["x-team"]) for path, headers, _ in receiver.exports} == {
        ("/v1/traces", "made-up-for-this-test")
    }
    services, spans = spans_in(*(export for _, _, export in receiver.exports))
    joined = [span for span in spans if span.trace_id.hex() == TRACE and not span.name.startswith("wait")]
    assert services == {"support"}
    assert [span.name.split()[0] for span in joined] == ["chat", "execute_tool", "chat", "invoke_agent"]
    assert [span.parent_span_id.hex() for span in joined] == [joined[-1].span_id.hex()] * 3 + [PARENT]
    assert [span.name for span in spans if not span.parent_span_id] == ["invoke_agent turnlog"]
    assert "OTEL_SERVICE_NAME" in api.requests[1].text and "OTLP_HEADERS" not in api.requests[1].text


def test_spans_can_go_by_grpc(api, make_engine, monkeypatch):
    exports = []

    class Service(otlp_grpc.TraceServiceServicer):
        def Export(self, request, context):
            exports.append(request)
            return otlp.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    otlp_grpc.add_TraceServiceServicer_to_server(Service(), server)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    server.start()
    api.script, provider = "Done.", provider_from_environment()
    make_engine(tracer_provider=provider).session().run("Go")
    provider.shutdown()
    server.stop(0).wait()
    services, spans = spans_in(*exports)
    assert (services, [span.name.split()[0] for span in spans]) == ({"turnlog"}, ["chat", "invoke_agent"])


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SERVICE_NAME": "support"}, None),
        ({"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9", "SDK_DISABLED": "TRUE"}, None),
        ({"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9", "TRACES_EXPORTER": "none"}, None),
        ({"TRACES_EXPORTER": " Console "}, TracerProvider),
        ({"TRACES_EXPORTER": "pigeon"}, "'pigeon', which is not installed"),
        ({"TRACES_EXPORTER": "otlp", "EXPORTER_OTLP_PROTOCOL": "http/json"}, "http/protobuf or grpc"),
        ({"TRACES_EXPORTER": "console", "BSP_MAX_QUEUE_SIZE": "0"}, "bad value: max_queue_size"),
    ],
)
def test_the_variables_decide_whether_there_is_a_provider(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    if isinstance(expected, str):
        with pytest.raises(ConfigError, match=expected):
            provider_from_environment()
    elif expected is None:
        assert provider_from_environment() is None
    else:
        provider = provider_from_environment()
        assert isinstance(provider, expected)
        provider.shutdown()
