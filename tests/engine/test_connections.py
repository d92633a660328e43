"""The engine's own connections, against a server that sends exactly the bytes that a test gives it."""

import asyncio
import gzip
import re
import socketserver
import ssl
import threading

import pytest
import trustme
from support import eventually, frames, of_type

from turnlog import events as ev
from turnlog.actors.model import connections

BODY = frames(
    {"type": "message_start", "message": {"id": "msg_1", "usage": {"input_tokens": 5}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Hello."}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    {"type": "message_stop"},
)
SIZED = b"HTTP/1.1 200 OK\r\nRequest-ID: req_7\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(BODY), BODY)
CLOSE = None
REQUEST = b"POST / HTTP/1.1\r\nContent-Length: 0\r\n\r\n"


def gzipped(status, body):
    packed = gzip.compress(body)
    return b"HTTP/1.1 %b\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (status, len(packed), packed)


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.opened += 1
        while head := b"".join(iter(lambda: self.rfile.readline().replace(b"\r\n", b"\n").lstrip(b"\n"), b"")):
            self.server.seen.append((head.decode(), self.rfile.read(int(re.search(rb"(?i)length: (\d+)", head)[1]))))
            for packet in self.server.answers.pop(0) if self.server.answers else [SIZED]:
                if packet is CLOSE:
                    return
                self.wfile.write(packet)
        self.server.hung_up += 1


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def handle_error(self, *_):
        self.hung_up += 1


@pytest.fixture
def raw(monkeypatch):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.answers, server.seen, server.opened, server.hung_up = [], [], 0, 0
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{server.server_address[1]}")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("answer", "failures", "opened"),
    [
        ([SIZED], [], 1),
        ([bytes([byte]) for byte in CHUNKED + b"0\r\n\r\n"], [], 1),
        ([b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n", SIZED], [], 1),
        ([b"HTTP/1.0 200 OK\r\n\r\n", BODY, CLOSE], [], 2),
        ([SIZED.replace(b"Request-ID", b"Connection: close\r\nRequest-ID")], [], 2),
        ([SIZED + SIZED.replace(b"Hello.", b"Stale.")], [], 2),
        ([CHUNKED, CLOSE], [], 2),
        ([CHUNKED + b"not a chunk\r\n"], [], 2),
        ([CLOSE], ["connection"], 2),
        ([b"SSH-2.0-OpenSSH\r\n"], ["connection"], 2),
        ([SIZED[:200], CLOSE], ["cut"], 2),
        ([b"HTTP/1.1 503 Busy\r\nx-note: \xe9\r\ncontent-length: 4\r\n\r\nBusy"], ["server_error"], 1),
        ([bytes([byte]) for byte in gzipped(b"200 OK", BODY)], [], 1),
    ],
    ids=[
        *("sized", "a byte at a time", "after a hint", "ended by closing", "asks to close", "answers twice"),
        *("closes after the message", "garbage after the message", "closes at once", "not HTTP", "cut", "an error"),
        "compressed",
    ],
)
def test_a_connection_is_used_again_only_after_a_clean_answer(raw, make_engine, answer, failures, opened):
    raw.answers.append(answer)
    session = make_engine(retry_base_s=0.001).session()
    assert [session.run("Hi").text for _ in range(2)] == ["Hello."] * 2
    assert [failed.failure for failed in of_type(session, ev.ModelFailed)] == failures
    assert raw.opened == opened and of_type(session, ev.ModelResponded)[-1].request_id == "req_7"


def test_a_request_has_the_sdks_headers_and_an_idle_connection_is_closed(raw, make_engine, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_S", 0.01)
    make_engine(betas=["one-2027"]).session().run("Hi")
    [(head, body)] = raw.seen
    assert head.startswith("POST /v1/messages HTTP/1.1\n") and b'"text":"Hi"' in body
    for line in (
        "dummy-key",
        "anthropic-version: ",
        "anthropic-beta: one-2027",
        "accept-encoding: identity",
    ):
        assert head.lower().count(line) == 1
    eventually(lambda: raw.hung_up)


@pytest.mark.parametrize("proxied", [False, True])
def test_a_redirect_is_named_and_not_followed(raw, make_engine, monkeypatch, proxied):
    here = f"http://127.0.0.1:{raw.server_address[1]}"
    if proxied:
        monkeypatch.setenv("HTTP_PROXY", here)
    raw.answers.append([b"HTTP/1.1 307 Moved\r\nlocation: %b/other?key=1\r\ncontent-length: 0\r\n\r\n" % here.encode()])
    result = make_engine().session().run("Hi")
    assert f"redirects to {here}/other, " in result.text and len(raw.seen) == 1 and result.cost_usd == 0


def test_a_private_certificate_authority_is_trusted_for_its_own_host_alone(raw, make_engine, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    accept = raw.get_request
    raw.get_request = lambda: (context.wrap_socket((got := accept())[0], server_side=True), got[1])
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"https://localhost:{raw.server_address[1]}")
    session = make_engine(context_window=1_000_000).session()
    assert [session.run(word * 200_000).text for word in "ab"] == ["Hello."] * 2 and raw.opened == 1
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"https://127.0.0.1:{raw.server_address[1]}")
    assert "certificate was refused" in make_engine().session().run("Hi").text and len(raw.seen) == 2


@pytest.mark.parametrize(
    ("answer", "failure", "status"),
    [
        ([b"HTTP/1.1 200 OK\r\nx-note: ", *[b"a" * 65536] * 8], "connection", 0),
        ([b"HTTP/1.1 503 Busy\r\n\r\n", *[b"a" * 65536] * 32], "server_error", 503),
        ([b"HTTP/1.1 429 Slow\r\ncontent-length: 30\r\n\r\nSlow", CLOSE], "rate_limit", 429),
        ([gzipped(b"400 Bad", b'{"error": {"message": "prompt is too long"}}')], "too_long", 400),
    ],
    ids=["endless headers", "an endless error", "a cut error", "a compressed error"],
)
def test_an_answer_that_is_no_response_is_read_only_as_far_as_it_helps(raw, make_engine, answer, failure, status):
    raw.answers.append(answer)
    session = make_engine().session()
    session.run("Hi")
    assert [(failed.failure, failed.status) for failed in of_type(session, ev.ModelFailed)] == [(failure, status)]


def test_a_burst_of_requests_looks_the_host_up_once(raw):
    lookups = []

    async def main():
        loop, pool = asyncio.get_running_loop(), connections.Pool(*raw.server_address, None)
        look_up = loop.getaddrinfo
        loop.getaddrinfo = lambda *args, **options: lookups.append(args) or look_up(*args, **options)
        impatient, *others = (asyncio.create_task(pool.send([REQUEST])) for _ in range(4))
        await asyncio.sleep(0)
        impatient.cancel()
        for connection in await asyncio.gather(*others):
            connection.drop()

    asyncio.run(main())
    assert (len(lookups), raw.opened) == (1, 3)
