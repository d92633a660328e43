"""The example service: killed in every kind of wait, kept apart by tenant, and then audited."""

import json
import runpy
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from daemon.serving import Client, served
from daemon.test_webhooks import receiver  # noqa: F401
from support import eventually, python, result_texts

from turnlog import open_log
from turnlog.cli import main
from turnlog.testing import call

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "support_agent.py")
PEOPLE = [f"{shop}_{who}" for shop in ("acme", "globex") for who in ("customer", "manager", "courier")]
QUESTION = "Repair or refund?"
# Each life of the service is a fork of one process that has done the imports, so that it costs little.
LIVES = """
import os, runpy, sys, time
import anthropic, uvicorn
make_app = runpy.run_path(sys.argv[1])["make_app"]
for line in sys.stdin:
    if (pid := os.fork()) == 0:
        app = make_app(clock=lambda: time.time() + float(line))
        uvicorn.run(app, fd=int(sys.argv[2]), log_level="error")
        os._exit(1)
    sys.stdin.readline()
    os.kill(pid, 9)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""


@pytest.fixture(autouse=True)
def deployed(sealed_environment, monkeypatch, tmp_path, store):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNLOG_STORE", str(store))
    for person in PEOPLE:
        monkeypatch.setenv(f"{person}_TOKEN".upper(), f"the-token-of-{person}")


@contextmanager
def clients(url):
    with Client(url) as client:

        def acting(person):
            client.headers["authorization"] = f"Bearer the-token-of-{person}"
            return client

        yield acting


def support_model(request):
    if "Sum up" in json.dumps(request.messages[0]):
        return request.text if request.results else call("list_refunds")
    steps = [
        call("AskUserQuestion", questions=[{"question": QUESTION}]),
        call("collect", order_id="7"),
        call("refund", order_id="7", cents=2500),
        call("Reminder", action="set", name="follow-up", message="Ask if the money came.", in_seconds=86_400),
        "Refunded in full.",
        "Has the money come?",
        "You are welcome.",
    ]
    return steps[sum(message["role"] == "assistant" for message in request.messages)]


@pytest.mark.processes
@pytest.mark.processes
def test_it_is_killed_in_every_kind_of_wait_and_does_everything_once(api, store, receiver, monkeypatch):  # noqa: F811
    def waiting(acting, kind):
        def found():
            asked = acting("acme_manager").ok("GET", "/v1/approvals")["approvals"]
            return next((one["tool_use_id"] for one in asked if one["kind"] == kind), None)

        return eventually(found)

    @contextmanager
    def life(days=0):
        print(days * 86_400, file=lives.stdin, flush=True)
        try:
            with clients(f"http://127.0.0.1:{listener.getsockname()[1]}") as acting:
                yield acting
        finally:
            print(file=lives.stdin, flush=True)
        assert lives.stdout.readline() == "-9\n"

    def turnlog(*words):
        assert main([*words, "--store", str(store)]) == 0

    api.script, ticket = support_model, "/v1/sessions/t"
    monkeypatch.setenv("WEBHOOK_URLS", receiver.url)
    monkeypatch.setenv("TURNLOG_WEBHOOK_SECRET", receiver.app["webhook_secret"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        python(LIVES, EXAMPLE, listener.fileno(), pass_fds=[listener.fileno()], **pipes) as lives,
    ):
        with life() as acting:
            acting("acme_customer").say("t", "My teapot came broken.")
            asked = waiting(acting, "question")
        with life() as acting:
            answers = {"answers": {QUESTION: "Refund"}}
            acting("acme_customer").ok("POST", f"{ticket}/approvals/{asked}", behavior="allow", input=answers)
            waiting(acting, "result")
        with life() as acting:
            session, pickup, _ = Path("pickups.txt").read_text().split()
            acting("acme_courier").ok("POST", f"/v1/sessions/{session}/results/{pickup}", result="In pieces.")
            asked = waiting(acting, "permission")
        with life() as acting:
            assert not Path("refunds.txt").exists()
            acting("acme_manager").ok("POST", f"{ticket}/approvals/{asked}", behavior="allow")
            assert acting("acme_customer").until("t")["result"]["text"] == "Refunded in full."
        with life(days=3) as acting:  # the reminder, and three nights' reports as one
            assert acting("acme_customer").until("t", turns=2)["result"]["text"] == "Has the money come?"
            eventually(lambda: len({one["data"]["session"] for one in receiver.taken(1)}) == 3)
            turnlog("budget", "tenant=acme", "--usd", "0")
            acting("acme_customer").say("t", "Yes, thanks.")
            assert acting("acme_customer").until("t", "parked", turns=3)["parked_for"] == "budget"
        turnlog("budget", "tenant=acme", "--usd", "100")
        with life(days=3) as acting:
            assert acting("acme_customer").until("t", turns=3)["result"]["text"] == "You are welcome."
            eventually(lambda: receiver.taken(1)[-1]["data"].get("turn") == 3)

    assert [len(Path(name).read_text().splitlines()) for name in ("pickups.txt", "refunds.txt")] == [1, 1]
    told = {one["data"]["seq"]: one["type"] for one in receiver.taken(1) if one["data"]["session"] == "t"}
    assert list(told.values()) == [*["call.waiting"] * 3, "turn.ended", "turn.ended", "budget.reached", "turn.ended"]
    with open_log(store) as log:
        runs = [head.session for head in log.sessions("nightly.")]
        reports = sorted((log.backend.labels(run)["tenant"], log.state(run).last.text.value) for run in runs)
    assert reports == [("acme", '["order 7: 2500 cents"]'), ("globex", "[]")]
    turnlog("verify")


def test_a_shop_sees_only_its_own_and_only_its_manager_approves(api):
    api.add(call("refund", order_id="7", cents=2500), [call("refund", order_id="7", cents=100), call("list_refunds")])
    api.add("Done.", [call("refund", order_id="7", cents=100), call("refund", order_id="8", cents=900)], "Done.")
    with served(runpy.run_path(EXAMPLE)["make_app"]()) as server, clients(server.url) as acting:
        acting("acme_customer").say("t")
        acting("acme_customer").until("t", "parked")
        [asked] = acting("acme_manager").ok("GET", "/v1/approvals")["approvals"]
        assert acting("globex_manager").ok("GET", "/v1/approvals")["approvals"] == []
        answer = {"url": f"/v1/sessions/t/approvals/{asked['tool_use_id']}", "json": {"behavior": "allow"}}
        tried = ("acme_customer", "acme_courier", "globex_manager", "acme_manager")
        assert [acting(person).post(**answer).status_code for person in tried] == [403, 403, 404, 200]
        acting("acme_customer").until("t")
        assert acting("globex_customer").get("/v1/sessions/t").status_code == 404
        acting("globex_customer").say("u")
        acting("globex_customer").until("u")
    again, listed = result_texts(api.requests[2])
    assert "has had its refund" in again and "not for customers" in listed
    assert result_texts(api.requests[4]) == ["There is no order 7.", "Refunded."]  # a small one needs no manager


def test_it_starts_again_after_one_shop_has_been_erased(api):
    api.add("Hello.")
    make_app = runpy.run_path(EXAMPLE)["make_app"]
    with served(make_app()):
        pass
    assert main(["delete", "--label", "tenant=acme"]) == 0
    with served(make_app()) as server, clients(server.url) as acting:
        acting("globex_customer").say("u")
        assert acting("globex_customer").until("u")["result"]["text"] == "Hello."


def test_a_refund_is_audited_and_redacted_afterwards(api, store, tmp_path, capfd):
    def turnlog(*words):
        assert main([*words, "--store", str(store)]) == 0
        return capfd.readouterr().out

    api.add(call("order_status", order_id="7"), call("refund", order_id="7", cents=2500), "Refunded in full.")
    make_engine = runpy.run_path(EXAMPLE)["make_engine"]
    with make_engine() as engine:
        [pending] = engine.session("t", labels={"tenant": "acme"}).run("Refund order 7, for 12 Elm Street.").pending
    turnlog("approve", "t", pending.id)
    with make_engine() as engine:
        assert engine.session("t").resume().text == "Refunded in full."
    assert json.loads(turnlog("request", "t", "3")) == api.requests[2].json
    turnlog("redact", "t", "--text", "12 Elm Street")
    (export := tmp_path / "t.jsonl").write_text(turnlog("export", "t"))
    assert "Elm Street" not in export.read_text() and "teapot" in export.read_text()
    assert " ok" in turnlog("verify", str(export))
