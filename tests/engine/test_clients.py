"""The SDK's clients for other platforms, against a loopback stand-in for each one's gateway."""

import base64
import json
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import pytest
from support import frames

EVENTS = [
    {"type": "message_start", "message": {"id": "m", "model": "claude-sonnet-5-6", "usage": {"input_tokens": 5}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello."}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
    {"type": "message_stop"},
]


def aws_frame(event):
    fields = {b":event-type": b"chunk", b":message-type": b"event", b":content-type": b"application/json"}
    headers = b"".join(bytes([len(k)]) + k + b"\x07" + struct.pack(">H", len(v)) + v for k, v in fields.items())
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


@pytest.fixture
def gateway(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append((self.path, self.headers, json.loads(self.rfile.read(int(self.headers["content-length"])))))
            binary = "invoke" in self.path
            self.send_response(200)
            self.send_header("content-type", "application/vnd.amazon.eventstream" if binary else "text/event-stream")
            self.end_headers()
            for event in EVENTS:
                self.wfile.write(aws_frame(event) if binary else frames(event))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


AWS = {"aws_access_key": "made-up", "aws_secret_key": "made-up", "aws_region": "us-east-1"}
VERTEX = {"region": "r", "project_id": "p", "access_token": "made-up"}


@pytest.mark.parametrize("flavour", ["Async", ""])
@pytest.mark.parametrize(
    ("name", "options", "path"),
    [
        ("AnthropicFoundry", {"api_key": "made-up"}, "/v1/messages"),
        ("AnthropicBedrockMantle", AWS, "/v1/messages"),
        ("AnthropicBedrock", AWS, "/model/claude-sonnet-5-6/invoke-with-response-stream"),
        (
            "AnthropicVertex",
            VERTEX,
            "/projects/p/locations/r/publishers/anthropic/models/claude-sonnet-5-6:streamRawPredict",
        ),
    ],
)
def test_a_platforms_client_works_through_the_engine(gateway, make_engine, flavour, name, options, path):
    url, seen = gateway
    client = getattr(anthropic, flavour + name)(base_url=url, **options)
    result = make_engine(client=client, retries_max=0).session().run("Hi")
    assert (result.text, result.cost_usd) == ("Hello.", 30e-6)
    [(asked, headers, body)] = seen
    assert (asked, headers["x-turnlog-purpose"], body["messages"][0]["content"][-1]["text"]) == (path, "main", "Hi")


def test_the_default_client_keeps_a_base_urls_path_and_uses_the_environments_proxy(gateway, make_engine, monkeypatch):
    url, seen = gateway
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9/gateway")
    monkeypatch.setenv("HTTP_PROXY", url)
    assert make_engine(retries_max=0).session().run("Hi").text == "Hello."
    assert seen[0][0] == "http://127.0.0.1:9/gateway/v1/messages"
