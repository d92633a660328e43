"""Platforms, credentials and proxies, against a loopback stand-in for each one's gateway."""

import base64
import datetime
import io
import json
import ssl
import struct
import sys
import threading
import zlib
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import anthropic
import pytest
from support import frames

from turnlog import ConfigError
from turnlog.cli import main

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


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.path, self.headers, body))
        if self.server.statuses:
            self.send_error(self.server.statuses.pop(0))
            return
        binary = "invoke" in self.path
        self.send_response(200)
        self.send_header("content-type", "application/vnd.amazon.eventstream" if binary else "text/event-stream")
        self.end_headers()
        for event in EVENTS:
            self.wfile.write(aws_frame(event) if binary else frames(event))

    def do_CONNECT(self):
        self.send_error(407)

    def log_message(self, *_):
        pass


@pytest.fixture
def start_gateway():
    """Starts a gateway that answers with the given error statuses first. Returns its URL and what it has seen."""
    with ExitStack() as stack:

        def start(*statuses, tls=None):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            server.seen, server.statuses = [], list(statuses)
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", server.seen

        yield start


@pytest.fixture
def gateway(start_gateway):
    return start_gateway()


@pytest.fixture
def export(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_all


def tokens(seen):
    return [headers["authorization"].removeprefix("Bearer ") for _, headers, _ in seen]


def failures(engine, session):
    return [event for event in engine.log.events(session.id) if event.type == "model_failed"]


AWS = {"aws_access_key": "made-up", "aws_secret_key": "made-up", "aws_region": "us-east-1"}
AWS_VARIABLES = {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up", "AWS_REGION": "eu-west-1"}
VERTEX = {"region": "r", "project_id": "p", "access_token": "made-up"}
VERTEX_VARIABLES = {"CLOUD_ML_REGION": "r", "ANTHROPIC_VERTEX_PROJECT_ID": "p", "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1"}
VERTEX_PATH = "/projects/p/locations/r/publishers/anthropic/models/claude-sonnet-5-6:streamRawPredict"
BEDROCK_PATH = "/model/{}.anthropic.claude-sonnet-5-6/invoke-with-response-stream"


@pytest.mark.parametrize("flavour", ["Async", ""])
@pytest.mark.parametrize(
    ("name", "options", "path", "usd"),
    [
        ("AnthropicFoundry", {"api_key": "made-up"}, "/v1/messages", 30e-6),
        ("AnthropicBedrockMantle", AWS, "/v1/messages", 33e-6),
        ("AnthropicBedrock", AWS, BEDROCK_PATH.format("us"), 33e-6),
        ("AnthropicVertex", VERTEX, VERTEX_PATH, 30e-6),
    ],
)
def test_a_platforms_client_works_through_the_engine(gateway, make_engine, flavour, name, options, path, usd):
    url, seen = gateway
    client = getattr(anthropic, flavour + name)(base_url=url, **options)
    result = make_engine(client=client, retries_max=0).session().run("Hi")
    assert (result.text, result.cost_usd) == ("Hello.", usd)
    [(asked, headers, body)] = seen
    assert (asked, headers["x-turnlog-purpose"], body["messages"][0]["content"][-1]["text"]) == (path, "main", "Hi")


@pytest.mark.parametrize(
    ("platform", "variables", "path", "proof"),
    [
        ("BEDROCK", AWS_VARIABLES, BEDROCK_PATH.format("eu"), "AWS4-HMAC-SHA256 Credential=made-up"),
        (
            "BEDROCK",
            {"AWS_REGION": "sa-east-1", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "ANTHROPIC_AUTH_TOKEN": "made-up"},
            BEDROCK_PATH.format("global"),
            "Bearer made-up",
        ),
        ("MANTLE", AWS_VARIABLES, "/v1/messages", "AWS4-HMAC-SHA256 Credential=made-up"),
        ("VERTEX", VERTEX_VARIABLES, VERTEX_PATH, "Bearer none"),
        ("FOUNDRY", {"ANTHROPIC_FOUNDRY_API_KEY": "made-up"}, "/v1/messages", "api-key: made-up"),
    ],
)
def test_the_variables_choose_the_platform(
    gateway, export, monkeypatch, tmp_path, capsys, platform, variables, path, proof
):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    url, seen = gateway
    base_url = f"ANTHROPIC_{platform.replace('MANTLE', 'BEDROCK_MANTLE')}_BASE_URL"
    export(**variables, **{f"CLAUDE_CODE_USE_{platform}": "1", base_url: url})
    assert main(["-p", "Hi", "--store", str(tmp_path / "store"), "--cwd", str(tmp_path)]) == 0
    assert capsys.readouterr().out == "Hello.\n"
    [(asked, headers, _)] = seen
    assert asked == path and proof in str(headers) and "dummy" not in str(headers)  # Anthropic's key stays here


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"CLAUDE_CODE_USE_BEDROCK": "1"}, "AWS_REGION"),
        ({"CLAUDE_CODE_USE_VERTEX": "true"}, "ANTHROPIC_VERTEX_PROJECT_ID"),
        ({"CLAUDE_CODE_USE_FOUNDRY": "1"}, "ANTHROPIC_FOUNDRY_API_KEY"),
        ({"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1"}, "CLAUDE_CODE_USE_ANTHROPIC_AWS"),
        ({"CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_USE_VERTEX": "1"}, "choose one"),
    ],
)
def test_a_platform_that_cannot_be_used_is_refused_by_name(api, make_engine, export, variables, named):
    export(**variables)
    with pytest.raises(ConfigError, match=named):
        make_engine().session().run("Hi")
    assert not api.requests


def test_a_missing_extra_is_named(make_engine, export, monkeypatch):
    export(CLAUDE_CODE_USE_BEDROCK="1", ANTHROPIC_BEDROCK_BASE_URL="http://127.0.0.1:9", **AWS_VARIABLES)
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(ConfigError, match=r"extra \[bedrock\]"):
        make_engine().session().run("Hi")


def test_a_session_leaves_its_platform_only_when_told_to(api, gateway, make_engine, export):
    export(CLAUDE_CODE_USE_BEDROCK="1", ANTHROPIC_BEDROCK_BASE_URL=gateway[0], **AWS_VARIABLES)
    with make_engine() as engine:
        engine.session("s").run("Private")
    export(CLAUDE_CODE_USE_BEDROCK="0")
    engine = make_engine()
    with pytest.raises(ConfigError, match="CLAUDE_CODE_USE_BEDROCK=1"):
        engine.session("s").run("Again")
    with pytest.raises(ConfigError, match="CLAUDE_CODE_USE_VERTEX=1"):
        engine.session(settings={"env": {"CLAUDE_CODE_USE_VERTEX": 1}}).run("Hi")
    assert not api.requests
    api.add("Moved.")
    assert engine.session("s", platform="anthropic").run("Again").text == "Moved."
    assert api.requests[0].json["model"] == "claude-sonnet-5-6"


def test_settings_that_name_a_gateway_are_not_sent_to_the_default_endpoint(make_engine, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    session = make_engine(settings={"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}}).session()
    with pytest.raises(ConfigError, match="export that variable"):
        session.run("/cost")  # a local command, so that not even a failure of this test sends anything


def test_settings_that_name_a_clouds_gateway_do_not_bypass_it(make_engine, monkeypatch):
    for name, value in (AWS_VARIABLES | {"CLAUDE_CODE_USE_BEDROCK": "1"}).items():
        monkeypatch.setenv(name, value)
    session = make_engine(settings={"env": {"ANTHROPIC_BEDROCK_BASE_URL": "http://127.0.0.1:9"}}).session()
    with pytest.raises(ConfigError, match="ANTHROPIC_BEDROCK_BASE_URL, but this process would bypass it"):
        session.configure()


def test_another_sdks_client_is_refused(make_engine):
    with pytest.raises(ConfigError, match=r"SimpleNamespace.*speaks the Messages API"):
        make_engine(client=SimpleNamespace(post=print))


@pytest.mark.parametrize("kind", ["AsyncAnthropic", "Anthropic", "AsyncAnthropicVertex", "AsyncAnthropicFoundry"])
@pytest.mark.parametrize("rejections", [1, 2])
def test_a_rejected_token_is_replaced_once(start_gateway, make_engine, kind, rejections):
    url, seen = start_gateway(*[401] * rejections)
    fresh = iter(["first", "second", "third"]).__next__
    google = SimpleNamespace(token=None, expired=False, refresh=lambda _: setattr(google, "token", fresh()))
    options = {
        "AsyncAnthropicVertex": {"region": "r", "project_id": "p", "credentials": google},
        "AsyncAnthropicFoundry": {"azure_ad_token_provider": fresh},
    }.get(kind, {"credentials": lambda force_refresh=False: anthropic.AccessToken(fresh())})
    result = make_engine(client=getattr(anthropic, kind)(base_url=url, **options)).session().run("Hi")
    assert (tokens(seen), result.is_error) == (["first", "second"], rejections == 2)


def test_a_fixed_key_is_not_sent_twice(start_gateway, make_engine, export):
    url, seen = start_gateway(401)
    export(ANTHROPIC_BASE_URL=url)
    assert make_engine().session().run("Hi").is_error and len(seen) == 1


def test_the_users_key_helper_is_run_once_and_again_after_a_401(
    start_gateway, make_engine, export, monkeypatch, tmp_path
):
    url, seen = start_gateway(401)
    export(ANTHROPIC_BASE_URL=url)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    for folder, helper in (Path.home(), "printf x >> runs; echo made-up-key-$(cat runs)"), (tmp_path, "echo projects"):
        (folder / ".claude").mkdir()
        (folder / ".claude/settings.json").write_text(json.dumps({"apiKeyHelper": helper}))
    engine = make_engine(setting_sources=["user", "project"])
    engine.call(engine.awarm_up())
    assert [engine.session().run(text).text for text in ("Hi", "It is made-up-key-xx")] == ["Hello."] * 2
    assert tokens(seen) == ["made-up-key-x", "made-up-key-xx", "made-up-key-xx"]
    assert "[masked]" in str(seen[2][2]["messages"])
    with pytest.raises(ConfigError, match="no API key"):
        engine.session(setting_sources=["project"]).run("Hi")


@pytest.mark.parametrize(("helper", "said"), [("echo leak; exit 3", "status 3"), ("echo leak; echo two", "one key")])
def test_a_key_helper_that_fails_is_named_and_not_quoted(api, make_engine, monkeypatch, helper, said):
    session = make_engine(settings={"apiKeyHelper": helper}).session()
    api.add("The variable wins.")
    assert not session.run("Hi").is_error
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    text = session.run("Hi").text
    assert said in text and "leak" not in text and len(api.requests) == 1


def test_betas_are_added_to_the_users_own(gateway, make_engine, export):
    url, seen = gateway
    export(ANTHROPIC_BASE_URL=url, ANTHROPIC_CUSTOM_HEADERS="Anthropic-Beta: own-1, both-2")
    make_engine(betas=["both-2", "ours-3"]).session().run("Hi")
    assert seen[0][1].get_all("anthropic-beta") == ["own-1,both-2,ours-3"]


@pytest.fixture
def self_signed(tmp_path):
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, name, now = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=test"), datetime.datetime.now()
    day, pem = datetime.timedelta(1), serialization.Encoding.PEM
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).sign(key, None)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "server.pem").write_bytes(private + certificate.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    return context


@pytest.mark.parametrize("given_client", [False, True])
@pytest.mark.parametrize("fault", ["certificate", "407 to CONNECT", "407 to POST"])
def test_what_no_retry_can_mend_fails_at_once(start_gateway, self_signed, make_engine, export, given_client, fault):
    target, _ = start_gateway(tls=None if "POST" in fault else self_signed)
    export(ANTHROPIC_BASE_URL=target)
    if "407" in fault:
        export(ALL_PROXY=start_gateway(407)[0].replace("//", "//ann:swordfish@"))
    engine = make_engine(client=anthropic.Anthropic() if given_client else None)
    session = engine.session()
    text = session.run("Hi").text
    assert fault.split()[0] in text and "swordfish" not in text and len(failures(engine, session)) == 1


@pytest.mark.parametrize("scheme", ["socks5", "ftp"])
def test_an_unsupported_proxy_fails_at_once(gateway, make_engine, export, scheme):
    url, seen = gateway
    export(ANTHROPIC_BASE_URL=url, ALL_PROXY=url.replace("http://", f"{scheme}://ann:swordfish@"))
    engine = make_engine()
    session = engine.session()
    text = session.run("Hi").text
    assert scheme in text and "ALL_PROXY" in text and "swordfish" not in text and "API_KEY" not in text
    assert not seen and len(failures(engine, session)) == 1


def test_the_default_client_keeps_a_base_urls_path_and_uses_the_environments_proxy(gateway, make_engine, monkeypatch):
    url, seen = gateway
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9/gateway")
    monkeypatch.setenv("HTTP_PROXY", url)
    assert make_engine(retries_max=0).session().run("Hi").text == "Hello."
    assert seen[0][0] == "http://127.0.0.1:9/gateway/v1/messages"
