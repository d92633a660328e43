"""Webhooks, received on loopback and checked by the specification's own library."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from daemon.serving import TOKEN, spawned
from standardwebhooks import Webhook, WebhookVerificationError
from support import eventually

from turnlog import Budget, ConfigError, Defer, audit, tool
from turnlog.daemon import create_app
from turnlog.testing import HTTPError, call

SECRET, NEXT_SECRET = ("whsec_" + base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2))
QUICK = {"webhook_retry_s": 0.005, "webhook_retry_max_s": 0.02}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status = self.server.status
        self.server.tries.append((dict(self.headers), body, status))
        if status == "hang":
            self.server.ended.wait()
            return
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:

        def taken(count):
            def verified():
                return [Webhook(SECRET).verify(body, head) for head, body, status in server.tries[:] if status == 204]

            eventually(lambda: len(verified()) >= count)
            return verified()

        server.tries, server.status, server.ended, server.taken = [], 204, threading.Event(), taken
        server.url = f"http://127.0.0.1:{server.server_port}/hooks?key=hush"
        server.app = {"webhooks": [server.url], "webhook_secret": SECRET}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


def outline(webhooks):
    return [(webhook["type"], webhook["data"]["session"]) for webhook in webhooks]


def test_waits_and_endings_are_announced_in_order_with_ids_and_no_content(api, start, receiver):
    @tool(needs_approval=True)
    def refund() -> str:
        return "confidential"

    @tool
    def export(what: str) -> str:
        raise Defer

    api.add(call("refund"), call("export", what="confidential"), "confidential", HTTPError(400))
    daemon = start(tools=[refund, export], app=receiver.app | {"webhook_secret": f"{NEXT_SECRET} {SECRET}"})
    session = daemon.engine.session("s", labels={"tenant": "confidential"})
    session.send("confidential", by="confidential")
    session.approve(receiver.taken(1)[0]["data"]["tool_use_id"])
    session.resolve(receiver.taken(2)[1]["data"]["tool_use_id"], "confidential")
    session.send("Again")
    webhooks = receiver.taken(4)
    assert [(one["type"], one["data"].get("kind") or one["data"]["reason"]) for one in webhooks] == [
        ("call.waiting", "permission"),
        ("call.waiting", "result"),
        ("turn.ended", "completed"),
        ("turn.failed", "api_error"),
    ]
    assert "confidential" not in str(receiver.tries)
    ended = webhooks[2]["data"]
    [following] = daemon.ok("GET", f"/v1/events?after={ended['cursor']}&limit=1")["events"]
    assert following["event"]["seq"] == ended["seq"] + 1
    headers, body, _ = receiver.tries[0]
    assert Webhook(NEXT_SECRET).verify(body, headers) == webhooks[0]
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(body.replace(b"permission", b"result"), headers)


def test_a_budget_that_is_reached_is_announced(api, start, receiver):
    daemon = start(budgets=[Budget("tenant", usd=0)], app=receiver.app)
    daemon.engine.session("s", labels={"tenant": "acme"}).send("Go")
    [webhook] = receiver.taken(1)
    assert webhook["type"] == "budget.reached" and webhook["data"]["until"] > webhook["timestamp"]


def test_history_imports_and_subagents_are_not_announced(api, start, receiver, make_engine, tmp_path):
    api.add("Old.", "Imported.", call("Agent", description="Look", prompt="Look"), "Found.", "Done.")
    with make_engine() as engine:
        engine.session("old").run("Go")
    with make_engine(store=tmp_path / "other") as engine:
        engine.session("imported").run("Go")
        exported = list(audit.export(engine.log, "imported"))
    daemon = start(tools=["Agent"], app=receiver.app)
    audit.import_session(daemon.engine.log, exported)
    daemon.say("new")
    assert outline(receiver.taken(1)) == [("turn.ended", "new")]
    assert daemon.until("new")["result"]["text"] == "Done." and json.loads(receiver.tries[0][1])["data"]["turn"] == 1


@pytest.mark.parametrize("trouble", [500, 307, "hang"])
def test_a_failing_receiver_stalls_no_turn_shows_in_the_metrics_and_misses_nothing(api, start, receiver, trouble):
    api.script, receiver.status = "Done.", trouble
    daemon = start(app=receiver.app, limits=QUICK | ({"webhook_timeout_s": 0.3} if trouble == "hang" else {}))
    for session in "abc":
        daemon.say(session)
        daemon.until(session)
    eventually(lambda: len(receiver.tries) >= 2 and daemon.metric("webhook_attempts_total") >= 2)
    assert daemon.metric("webhook_lag_seconds") > 0 and "hush" not in daemon.get("/metrics").text
    assert len({headers["webhook-id"] for headers, _, _ in receiver.tries}) == 1
    receiver.status = 204
    eventually(lambda: outline(receiver.taken(3))[-1] == ("turn.ended", "c"))
    assert list(dict.fromkeys(session for _, session in outline(receiver.taken(3)))) == ["a", "b", "c"]
    eventually(lambda: daemon.metric("webhook_lag_seconds") == 0)


def test_of_two_daemons_one_sends_and_the_other_takes_over(api, start, receiver):
    api.script = "Done."
    first = start(app=receiver.app)
    first.say("a")
    receiver.taken(1)
    second = start(app=receiver.app)
    second.say("b")
    eventually(lambda: first.metric("webhook_attempts_total") == 2)
    assert second.metric("webhook_attempts_total") == 0
    first.stop()
    second.say("c")
    eventually(lambda: second.metric("webhook_attempts_total"))
    assert outline(receiver.taken(3)) == [("turn.ended", session) for session in "abc"]


@pytest.mark.processes
@pytest.mark.processes
def test_what_a_killed_daemon_had_not_delivered_is_sent_by_the_next(api, start, receiver, store):
    api.script = "Done."
    env = {"TURNLOG_TOKEN": TOKEN, "TURNLOG_WEBHOOK_SECRET": SECRET}
    with spawned("--store", store, "--webhook", receiver.url, env=env) as killed:
        killed.say("a")
        receiver.taken(1)
        receiver.status = "hang"
        for session in "bc":
            killed.say(session)
            killed.until(session)
        eventually(lambda: len(receiver.tries) == 2)
    receiver.status = 204
    start(app=receiver.app)
    assert outline(receiver.taken(3)) == [("turn.ended", session) for session in "abc"]
    assert receiver.tries[1][0]["webhook-id"] == receiver.tries[2][0]["webhook-id"]


@pytest.mark.parametrize(
    ("url", "secret", "message"),
    [
        ("http://127.0.0.1:9/", None, "set TURNLOG_WEBHOOK_SECRET"),
        ("http://127.0.0.1:9/", "whsec_c2hvcnQ=", "at least 24 bytes"),
        ("http://127.0.0.1:9/", "not-base64!", "and then base64"),
        ("127.0.0.1:9", SECRET, "https://HOST/PATH"),
        ("http://127.0.0.1:99999/", SECRET, "https://HOST/PATH"),
    ],
)
def test_a_bad_url_or_secret_is_refused_at_the_start(make_engine, url, secret, message):
    with pytest.raises(ConfigError, match=message):
        create_app(make_engine(), tokens={"ann": TOKEN}, webhooks=[url], webhook_secret=secret)
