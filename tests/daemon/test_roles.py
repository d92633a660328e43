"""Every route in /openapi.json, as every role, on sessions that it may and may not reach."""

import json
from typing import NamedTuple

import pytest
from daemon.serving import ADMIN, failure

from turnlog import tool
from turnlog.daemon import Principal
from turnlog.testing import call

refund = tool(name="refund", needs_approval=True)(lambda order: f"Refunded {order}.")
ROLES = ("user", "approver", "auditor", "callback", "admin")
ACME, GLOBEX = {"tenant": "acme"}, {"tenant": "globex"}


class Entry(NamedTuple):
    roles: str  # besides admin. "open": no token is needed
    body: dict | None = None  # "ID" stands for the session
    query: str = ""
    status: int = 200  # for a caller who may
    whole_store: bool = False  # a principal with labels is refused


S = "/v1/sessions/{id}"
ANYONE = "user approver auditor callback"
# In the order in which they are tried, so that those that end the turn or the session come last.
ENTRIES = {
    "GET /": Entry("open"),
    "GET /healthz": Entry("open"),
    "GET /openapi.json": Entry(ANYONE),
    "GET /v1/me": Entry(ANYONE),
    "GET /metrics": Entry("auditor", whole_store=True),
    "GET /v1/sessions": Entry("user auditor"),
    "GET /v1/costs": Entry("user auditor"),
    "GET /v1/budgets": Entry("auditor"),
    "PUT /v1/budgets": Entry("", {"label": "tenant", "usd": 50}, whole_store=True),
    "GET /v1/events": Entry("auditor"),
    "GET /v1/approvals": Entry("user approver auditor"),
    "POST /v1/query": Entry("auditor", {"sql": "FROM sessions", "session": "ID"}),
    "POST /v1/sessions": Entry("user", {"id": "ID"}, status=409),
    f"GET {S}": Entry("user auditor"),
    f"GET {S}/events": Entry("user auditor", query="follow=false"),
    f"GET {S}/view": Entry("user auditor"),
    f"GET {S}/profile": Entry("user auditor"),
    f"GET {S}/verdict": Entry("auditor"),
    f"GET {S}/holds": Entry("auditor"),
    "GET /v1/holds": Entry("auditor", whole_store=True),
    "POST /v1/holds": Entry("", {"labels": ACME}, whole_store=True),
    "POST /v1/holds/release": Entry("", {"labels": ACME}, whole_store=True),
    f"GET {S}/approvals": Entry("user approver auditor"),
    f"GET {S}/messages": Entry("user auditor"),
    f"GET {S}/schedules": Entry("user auditor"),
    f"PUT {S}/schedules/{{name}}": Entry("user", {"content": "Close the books.", "cron": "0 3 29 2 *"}),
    f"DELETE {S}/schedules/{{name}}": Entry("user"),
    f"POST {S}/results/{{tool_use_id}}": Entry("callback", {"result": "7 rows"}, status=409),
    f"PATCH {S}": Entry("", {"options": {"max_turns": 9}}),
    f"POST {S}/resume": Entry(""),
    f"POST {S}/fork": Entry("", {}, status=201),
    f"POST {S}/approvals/{{tool_use_id}}": Entry("user approver", {"behavior": "allow"}, status=409),
    f"POST {S}/interrupt": Entry("user"),
    "POST /v1/ag-ui": Entry("user", {"threadId": "ID", "runId": "r", "messages": []}),
    f"POST {S}/messages": Entry("user", {"content": "More"}, status=202),
    f"POST {S}/close": Entry(""),
    f"DELETE {S}": Entry(""),
    "DELETE /v1/sessions": Entry("", query="label=topic=none"),
}


def as_(name):
    return {"authorization": f"Bearer token-of-{name}"}


@pytest.fixture
def daemon(api, start):
    """Each role has a principal in acme. `mine` is its user's, and the sessions named `hidden-` are not."""
    api.script = lambda request: call("refund", order="7") if request.text.endswith("Refund it") else "Done."
    people = [*(Principal(role, [role], ACME) for role in ROLES), Principal("colleague", labels=ACME)]
    tokens = {one: f"token-of-{one.name}" for one in people} | {Principal("user", labels=GLOBEX): "token-of-namesake"}
    daemon = start(tools=[refund], tokens=ADMIN | tokens)
    for id, who in (("mine", as_("user")), ("hidden-globex", as_("namesake")), ("hidden-unlabelled", None)):
        assert daemon.post(f"/v1/sessions/{id}/messages", json={"content": "Refund it"}, headers=who).is_success
        daemon.until(id, "parked")
    return daemon


def attempt(daemon, operation, who, id):
    method, path = operation.split()
    entry = ENTRIES[operation]
    body = None if entry.body is None else json.dumps(entry.body).replace("ID", id)
    url = path.format(id=id, tool_use_id="none", name="nightly") + "?" + entry.query
    with daemon.stream(method, url, content=body, headers=as_(who)) as response:
        endless = response.is_success and path.endswith("/view")
        return response.status_code, "" if endless else response.read().decode()


def names_a_session(operation):
    return "{id}" in operation or "ID" in (ENTRIES[operation].body or {}).values()


def test_every_route_has_an_entry(start):
    paths = start().ok("GET", "/openapi.json")["paths"]
    declared = {
        f"{method.upper()} {path}": set(operation.get("x-roles", ["open"])) - {"admin"}
        for path, operations in paths.items()
        for method, operation in operations.items()
    }
    assert declared == {operation: set(entry.roles.split()) for operation, entry in ENTRIES.items()}


@pytest.mark.parametrize("role", ROLES)
def test_a_role_reaches_only_its_routes_and_its_sessions(daemon, role):
    hidden = ["hidden-globex", "hidden-unlabelled"]
    if role == "user":
        daemon.post("/v1/sessions/hidden-colleague/messages", json={"content": "Refund it"}, headers=as_("colleague"))
        daemon.until("hidden-colleague", "parked")
        hidden.append("hidden-colleague")
    heads = [daemon.engine.log.head(id) for id in hidden]
    for operation, entry in ENTRIES.items():
        allowed = (role in ("admin", *entry.roles.split()) or entry.roles == "open") and not entry.whole_store
        if operation == f"DELETE {S}" and allowed:
            daemon.until("mine", turns=2)
        status, text = attempt(daemon, operation, role, "mine")
        assert status == (entry.status if allowed else 403), (operation, text)
        assert "hidden-" not in text, operation
        if names_a_session(operation):
            answers = {attempt(daemon, operation, role, id) for id in hidden}
            answers.add(attempt(daemon, f"GET {S}" if allowed and role in ("user", "admin") else operation, role, "no"))
            assert [status for status, _ in answers] == [404 if allowed else 403], (operation, answers)
    assert [daemon.engine.log.head(id) for id in hidden] == heads


def test_lists_hold_all_that_is_in_scope(daemon):
    def seen(who):
        def get(path):
            return daemon.get(path, headers=who).json()

        rows = daemon.post("/v1/query", json={"sql": "SELECT session FROM sessions"}, headers=who).json()["rows"]
        return {
            frozenset(one["id"] for one in get("/v1/sessions")["sessions"]),
            frozenset(one["session"] for one in get("/v1/approvals")["approvals"]),
            frozenset(one["session"] for one in get("/v1/events")["events"]),
            frozenset(get("/v1/costs")["rows"]),
            frozenset(id for (id,) in rows),
        }

    assert seen(as_("auditor")) == {frozenset(["mine"])}
    assert seen(None) == {frozenset(["mine", "hidden-globex", "hidden-unlabelled"])}
    assert failure(daemon.get("/v1/sessions?label=tenant=globex", headers=as_("auditor"))) == (403, "forbidden")
