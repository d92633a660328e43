import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import jsonschema
import pytest
from daemon.serving import ADMIN, TOKEN, failure, served
from starlette.applications import Starlette
from starlette.routing import Mount
from support import eventually

from turnlog import ConfigError, tool
from turnlog.daemon import create_app
from turnlog.testing import Stall, call

refund = tool(name="refund", needs_approval=True)(lambda order: f"Refunded {order}.")


def test_a_message_makes_a_session_and_a_repeated_key_is_a_no_op(api, start):
    api.add("Hello.")
    daemon = start()
    assert daemon.say("s", "Hi there", key="k") == {"session": "s", "duplicate": False}
    assert daemon.say("s", "Hi there", key="k")["duplicate"]
    session = daemon.until("s")
    assert (session["title"], session["result"]["text"], session["queued"]) == ("Hi there", "Hello.", 0)
    assert [event["by"] for event in daemon.log("s", "input_received")] == ["ann"]
    eventually(lambda: daemon.metric('turns_total{reason="completed"}') == 1)  # it counts what is on disk already
    assert daemon.metric("cost_usd_total") == pytest.approx(api.cost_usd)


def test_only_the_page_and_the_health_check_are_open(start):
    daemon = start()
    paths = daemon.ok("GET", "/openapi.json")["paths"]
    for path, operations in [*paths.items(), ("/nowhere", {"get": {}})]:
        for method in operations:
            for given in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN):
                url = re.sub(r"\{\w+\}", "s", path) + f"?token={TOKEN}"
                status = daemon.request(method, url, headers={"authorization": given}).status_code
                assert status == (200 if path in ("/", "/healthz") else 401), (method, path)


def test_a_request_without_the_token_is_refused_before_its_body_is_read(start):
    with start().raw("POST /v1/sessions/s/messages HTTP/1.1\r\nhost: x\r\ncontent-length: 99\r\n\r\n") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


def test_tokens_are_masked_in_the_log_and_kept_from_commands(api, start, monkeypatch, tmp_path):
    monkeypatch.setenv("RENAMED", TOKEN)
    (tmp_path / "note").write_text(TOKEN)
    api.add(call("Bash", command="env; cat note"), "Done.")
    daemon = start(tools=["Bash"], allow=["Bash"], inherit_env=True)
    daemon.say("s", f"My token is {TOKEN}")
    daemon.until("s")
    logged = str(daemon.log("s"))
    assert TOKEN not in logged and "RENAMED" not in logged and "My token is [masked]" in logged


def test_tokens_come_from_the_environment_or_one_is_made(api, make_engine, monkeypatch, tmp_path, capsys):
    api.script = "Done."
    engine = make_engine()
    with served(create_app(engine)) as daemon:
        assert daemon.get("/v1/sessions").status_code == 401
        made = capsys.readouterr().out.split()[-1]
        assert daemon.get("/v1/sessions", headers={"authorization": f"bearer {made}"}).status_code == 200
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n")
    monkeypatch.setenv("TURNLOG_TOKEN_BUILD_BOT_FILE", str(tmp_path / "token"))
    with served(create_app(engine)) as daemon:
        daemon.say("s")
        assert daemon.log("s", "input_received")[0]["by"] == "build_bot"
    for value, complaint in (("", "is empty"), (TOKEN, "the same token")):
        monkeypatch.setenv("TURNLOG_TOKEN", value)
        with pytest.raises(ConfigError, match=complaint):
            create_app(engine)


def test_bad_requests_are_told_why_and_log_nothing(start):
    daemon = start(limits={"body_bytes_max": 300_000})
    messages = "/v1/sessions/s/messages"
    cases = [
        ("POST", messages, b"{", 400, "Expecting property name"),
        ("POST", messages, b"\xff", 400, "utf-8"),
        ("POST", messages, b"", 400, "`content`"),
        ("POST", messages, b'{"content": " "}', 400, "empty"),
        ("POST", messages, b'{"content": "x", "whn": "now"}', 400, "`whn`"),
        ("POST", messages, b'{"content": [{"type": "text"}]}', 400, "lacks a field"),
        ("POST", messages, b'{"content": [{"a": ' + b"[" * 100_000, 400, "bad body"),
        ("POST", messages, b" " * 300_001, 413, "300,000 bytes"),
        ("POST", messages, iter([b" " * 200_000] * 2), 413, "300,000 bytes"),
        ("POST", "/v1/sessions/a b/messages", b'{"content": "x"}', 400, "not a session id"),
        ("POST", "/v1/sessions/s~1/messages", b'{"content": "x"}', 409, "act on s"),
        ("POST", "/v1/sessions", b'{"options": {"modle": "x"}}', 422, "did you mean model"),
        ("POST", "/v1/sessions", b'{"options": {"max_turns": "many"}}', 422, "max_turns"),
        ("POST", "/v1/sessions/s/interrupt", b"", 404, "no session s"),
        ("POST", "/v1/sessions/s/approvals/t", b'{"behavior": "allow"}', 404, "no session s"),
        ("GET", "/v1/sessions/s/events", b"", 404, "no session s"),
        ("GET", "/v1/sessions?limit=0", b"", 400, "limit"),
        ("GET", "/v1/sessions?cursor=x", b"", 400, "cursor"),
        ("GET", "/v1/sessions?status=parkd", b"", 400, "see /openapi.json"),
        ("PUT", "/v1/sessions", b"", 405, "openapi.json"),
    ]
    for method, path, body, status, words in cases:
        response = daemon.request(method, path, content=body)
        assert response.status_code == status and words in response.json()["error"]["message"], (path, response.text)
    assert daemon.ok("GET", "/v1/sessions")["sessions"] == []


def test_a_body_saved_with_a_bom_and_crlf_is_read(api, start):
    api.add("Done.")
    daemon = start()
    assert daemon.post("/v1/sessions/s/messages", content=b'\xef\xbb\xbf{\r\n"content": "Hi"}\r\n').status_code == 202
    assert daemon.until("s")["title"] == "Hi"


def test_slow_bodies_and_too_many_requests_are_refused(start):
    daemon = start(limits={"body_timeout_s": 0.3, "requests_max": 1})
    head = f"POST /v1/sessions HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: 9\r\n\r\n"
    with daemon.raw(head) as first, daemon.raw(head) as second:
        assert {first.recv(12), second.recv(12)} == {b"HTTP/1.1 408", b"HTTP/1.1 503"}
    assert daemon.get("/v1/sessions").status_code == 200


def test_a_full_queue_says_when_to_retry_and_an_interrupt_ends_the_turn(api, start):
    api.add(Stall(), "Second.")
    daemon = start(queued_inputs_max=1)
    daemon.say("s")
    api.wait_for(1)
    daemon.say("s", "Next")
    refused = daemon.post("/v1/sessions/s/messages", json={"content": "One too many"})
    assert failure(refused) == (429, "queue_full") and refused.headers["retry-after"]
    assert failure(daemon.delete("/v1/sessions/s")) == (409, "session_busy")
    assert daemon.ok("POST", "/v1/sessions/s/interrupt")["changed"]
    assert daemon.until("s", turns=2)["result"]["text"] == "Second."
    assert not daemon.ok("POST", "/v1/sessions/s/interrupt")["changed"]
    assert [event["by"] for event in daemon.log("s", "interrupt_requested")] == ["ann"]


def test_requests_to_the_model_are_limited(api, start):
    release = threading.Event()
    api.script = Stall(until=release, then="Done.")
    daemon = start(requests_max=2)
    for id in "abc":
        daemon.say(id)
    api.wait_for(2)
    with pytest.raises(TimeoutError):
        api.wait_for(3, timeout=0.1)
    release.set()
    assert [daemon.until(id)["result"]["text"] for id in "abc"] == ["Done."] * 3


def test_sessions_and_questions_come_a_page_at_a_time(api, start):
    api.script = lambda request: call("refund", order="7") if "ask" in request.text else "Done."
    daemon = start(tools=[refund])
    for number in range(7):
        daemon.say(f"s_{number}", "ask" if number % 2 else "tell")
        daemon.until(f"s_{number}", "parked" if number % 2 else "idle")

    def pages(path, key, name, **query):
        found, cursor = [], ""
        while cursor is not None:
            page = daemon.get(path, params={"limit": 2, "cursor": cursor, **query}).json()
            found.append("".join(item[name][-1] for item in page[key]))
            cursor = page["next"]
        return found

    assert pages("/v1/sessions", "sessions", "id") == ["65", "43", "21", "0"]
    assert pages("/v1/sessions", "sessions", "id", status="idle") == ["64", "20"]
    assert pages("/v1/approvals", "approvals", "session") == ["53", "1"]


def test_an_id_is_created_once_however_many_ask(start):
    daemon = start()
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(lambda _: daemon.post("/v1/sessions", json={"id": "s"}).status_code, range(6))
    assert sorted(answers) == [201] + [409] * 5


def test_fork_and_delete(api, start):
    api.script = lambda request: f"{len(request.messages)} messages."
    daemon = start()
    daemon.say("s")
    daemon.until("s")
    assert daemon.ok("POST", "/v1/sessions/s/fork", 201, id="branch")["fork_of"] == "s"
    assert failure(daemon.post("/v1/sessions/s/fork", json={"at": 999})) == (409, "refused")
    assert daemon.ok("POST", "/v1/sessions/s/fork", 201, id="bare", at=1)["turns"] == 0
    daemon.ok("DELETE", "/v1/sessions/bare")
    assert daemon.ok("DELETE", "/v1/sessions/s")["kept_for"] == ["branch"]
    gone = daemon.post("/v1/sessions/s/messages", json={"content": "Hello?"})
    assert failure(gone) == (404, "unknown_session") and "deleted by ann" in gone.text
    daemon.say("branch")
    assert daemon.until("branch", turns=2)["result"]["text"] == "3 messages."
    assert [session["id"] for session in daemon.ok("GET", "/v1/sessions")["sessions"]] == ["branch"]


def test_responses_fit_the_openapi_document(api, start):
    api.add(call("refund", order="7"), "Done.")
    daemon = start(tools=[refund])
    daemon.say("s")
    document, checked = daemon.ok("GET", "/openapi.json"), set()
    for status in ("parked", "idle"):
        daemon.until("s", status)
        for path, operations in document["paths"].items():
            content = operations.get("get", {}).get("responses", {}).get("200", {}).get("content", {})
            if "application/json" in content:
                schema = content["application/json"]["schema"] | {"components": document["components"]}
                jsonschema.Draft202012Validator(schema).validate(daemon.ok("GET", path.format(id="s")))
                checked.add(path)
        daemon.post("/v1/sessions/s/interrupt")
    assert {"/v1/approvals", "/v1/sessions/{id}", "/v1/sessions/{id}/verdict"} <= checked


@pytest.mark.parametrize("with_lifespan", [True, False])
def test_it_can_be_mounted_and_then_carries_on_turns(api, make_engine, with_lifespan):
    api.add(Stall(), "Finished.")
    earlier = make_engine()
    earlier.session("s").send("Go")
    api.wait_for(1)
    earlier.close(0)
    engine = make_engine()
    agent = create_app(engine, tokens=ADMIN)

    @asynccontextmanager
    async def lifespan(app):
        async with engine, agent.lifespan():
            yield

    site = Starlette(routes=[Mount("/{tenant}/agent", agent)], lifespan=lifespan if with_lifespan else None)
    with served(site, "/shop/agent") as daemon:
        if with_lifespan:
            eventually(lambda: len(api.requests) == 2)
        assert daemon.until("s")["result"]["text"] == "Finished."
        assert daemon.ok("GET", "/openapi.json")["servers"] == [{"url": "/shop/agent"}]


def test_a_closed_engine_fails_the_health_check(start):
    daemon = start()
    assert daemon.ok("GET", "/healthz") == {"status": "ok"}
    daemon.engine.close()
    assert failure(daemon.get("/healthz")) == (503, "stopping")
