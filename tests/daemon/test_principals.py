"""What each role may do with what it can reach, and where principals come from."""

import logging
import threading
import time
from types import SimpleNamespace

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from daemon.serving import ADMIN, failure, served, spawned, through

from turnlog import ConfigError, ToolContext, tool
from turnlog.daemon import Principal, create_app, principals
from turnlog.daemon.tokens import tokens_in
from turnlog.testing import Stall, call

ACME = {"tenant": "acme"}
PEOPLE = [
    Principal("bob", labels=ACME),
    Principal("eve", labels={"tenant": "globex"}),
    Principal("mia", ["user", "approver"], ACME),
    Principal("max", ["approver"], ACME),
    Principal("boss", ["admin"], ACME),
]
TOKENS = ADMIN | {one: f"token-of-{one.name}" for one in PEOPLE}


@tool(needs_approval=True)
def refund(context: ToolContext) -> str:
    return f"{context.by} asked, {context.approved_by} approved, for {context.labels['tenant']}."


def script(request):
    return call("refund") | {"id": "toolu_1"} if request.text.endswith("Refund") else request.text


@pytest.fixture
def daemon(api, start):
    api.script = script
    daemon = start(tools=[refund], tokens=TOKENS, max_turns=5)
    daemon.by = lambda name, method, path, **body: daemon.request(
        method, f"/v1/{path}", json=body or None, headers={"authorization": f"Bearer token-of-{name}"}
    )
    return daemon


@pytest.mark.parametrize("asker", ["bob", "mia"])
def test_whoever_asks_for_a_refund_cannot_approve_it(daemon, asker):
    daemon.by(asker, "POST", "sessions/s/messages", content="Refund")
    daemon.until("s", "parked")
    daemon.by(asker, "POST", "sessions/s/messages", content="Hurry")
    [waiting] = daemon.by("max", "GET", "approvals").json()["approvals"]
    assert (waiting["by"], waiting["queued"], waiting["labels"]["tenant"]) == (asker, ["Hurry"], "acme")
    for behavior in ("allow", "deny"):
        assert failure(daemon.by(asker, "POST", "sessions/s/approvals/toolu_1", behavior=behavior)) == (
            403,
            "forbidden",
        )
    assert daemon.by("max", "POST", "sessions/s/approvals/toolu_1", behavior="allow").json()["changed"]
    daemon.until("s", turns=2)
    said = daemon.by(asker, "GET", "sessions/s/messages").json()["messages"]
    assert said[1]["calls"][0]["result"] == f"{asker} asked, max approved, for acme."


@pytest.mark.parametrize(("owner", "when", "status"), [("bob", "now", 403), ("bob", "next", 200), ("mia", "next", 403)])
def test_an_approver_who_steers_a_turn_or_owns_its_session_cannot_approve(api, start, owner, when, status):
    release = threading.Event()
    api.add(Stall(until=release, then=call("look")), call("refund") | {"id": "toolu_1"}, "Done.", "Done.")
    daemon = start(tools=[refund, tool(name="look", read_only=True)(lambda: "ok")], tokens=TOKENS)
    mia = {"authorization": "Bearer token-of-mia"}
    daemon.say("s", labels=ACME | {"turnlog/owner": owner})
    api.wait_for(1)
    daemon.engine.session("s").send("And one for me", when=when, by="mia")
    release.set()
    daemon.until("s", "parked")
    answered = daemon.post("/v1/sessions/s/approvals/toolu_1", json={"behavior": "allow"}, headers=mia)
    assert answered.status_code == status


def test_only_an_admin_of_the_whole_store_can_widen_a_session(daemon):
    wider = [{"context": {"tenant": "globex"}}, {"model": "opus"}, {"allow": ["refund"]}, {"max_turns": 6}]
    for name in ("bob", "boss"):
        for options in wider:
            assert failure(daemon.by(name, "POST", "sessions", options=options)) == (403, "forbidden_option")
        for labels in ({"tenant": "globex"}, *([{"turnlog/owner": "mia"}, {"plan": "gold"}] if name == "bob" else [])):
            assert failure(daemon.by(name, "POST", "sessions", labels=labels)) == (403, "forbidden")
            assert daemon.by(name, "POST", "sessions/s/messages", content="Hi", labels=labels).status_code == 403
    assert daemon.ok("GET", "/v1/sessions")["sessions"] == []
    made = daemon.by("bob", "POST", "sessions", id="s", options={"max_turns": 2}).json()
    assert made["labels"] == ACME | {"turnlog/owner": "bob"}
    daemon.by("bob", "POST", "sessions/s/messages", content="/model opus")
    assert daemon.until("s")["model"] == made["model"]


def test_an_id_that_another_takes_first_is_not_joined(daemon, monkeypatch):
    """The gateway finds the id free, and the engine then finds it taken."""
    daemon.by("eve", "POST", "sessions", id="s")
    head, unknown = daemon.engine.log.head("s"), daemon.by("bob", "GET", "sessions/none").json()
    monkeypatch.setattr("turnlog.daemon.access.Access.check_session", lambda *_, **__: None)
    assert daemon.by("bob", "POST", "sessions/s/messages", content="Hi").json() == unknown
    assert daemon.by("bob", "PUT", "sessions/s/schedules/x", content="Hi", cron="0 3 * * *").json() == unknown
    assert daemon.engine.log.head("s") == head


def test_sessions_are_listed_costed_and_erased_by_label(daemon):
    for id, tenant, customer in (("a", "acme", "7"), ("b", "acme", "7"), ("c", "acme", "8"), ("d", "globex", "7")):
        daemon.say(id, labels={"tenant": tenant, "customer": customer})
        daemon.until(id)
    assert failure(daemon.post("/v1/sessions/d/messages", json={"content": "x", "labels": ACME}))[1] == "label_conflict"
    first = daemon.ok("GET", "/v1/sessions?label=tenant=acme&label=customer=7&limit=1")
    second = daemon.ok("GET", f"/v1/sessions?label=tenant=acme&label=customer=7&cursor={first['next']}")
    assert [one["id"] for one in first["sessions"] + second["sessions"]] == ["b", "a"]
    rows = daemon.ok("GET", "/v1/costs?by=label:tenant")["rows"]
    assert (rows["acme"]["output_tokens"], list(rows)) == (3 * rows["globex"]["output_tokens"], ["acme", "globex"])
    assert failure(daemon.by("boss", "DELETE", "sessions")) == (400, "invalid_request")
    assert [one["session"] for one in daemon.by("boss", "DELETE", "sessions?label=customer=7").json()] == ["a", "b"]
    assert [one["id"] for one in daemon.ok("GET", "/v1/sessions")["sessions"]] == ["d", "c"]
    assert daemon.by("bob", "GET", "sessions/a").json() == daemon.by("bob", "GET", "sessions/none").json()


def test_the_environment_gives_roles_and_labels():
    environment = {
        "TURNLOG_TOKEN": "a",
        "TURNLOG_TOKEN_BOB": "b",
        "TURNLOG_TOKEN_MIA": "c",
        "TURNLOG_ROLES_MIA": " User, approver\r",
        "TURNLOG_LABELS_MIA": "tenant = acme",
        "TURNLOG_TRACE_LABELS": "tenant",
    }
    assert list(tokens_in(environment)) == [Principal("token", ["admin"]), Principal("bob"), PEOPLE[2]]
    for change, complaint in (
        ({"TURNLOG_ROLES_BOB": "manager"}, "the roles are"),
        ({"TURNLOG_LABELS_BOB": ""}, "is empty"),
        ({"TURNLOG_LABELS_BOB": "a=1,a=2"}, "twice"),
        ({"TURNLOG_LABELS_ROB": "tenant=acme"}, "TURNLOG_TOKEN_ROB is not"),
        ({"TURNLOG_LABEL_BOB": "tenant=acme"}, "write TURNLOG_LABELS_<NAME>"),
        ({"TURNLOG_LABLES_BOB": "tenant=acme"}, "write TURNLOG_LABELS_<NAME>"),
        ({"TURNLOG_BOB_LABELS": "tenant=acme"}, "write TURNLOG_LABELS_<NAME>"),
        ({"TURNLOG_ROLES": "auditor"}, "write TURNLOG_ROLES_<NAME>"),
        ({"TURNLOG_TOKEN_BOB_ROLES": "auditor"}, "write TURNLOG_ROLES_<NAME>"),
    ):
        with pytest.raises(ConfigError, match=complaint):
            tokens_in(environment | change)


@pytest.mark.parametrize("tokens", [{"bob": "b"}, ADMIN])
def test_a_daemon_in_which_nobody_can_approve_says_so(make_engine, caplog, tokens):
    with caplog.at_level(logging.WARNING, "turnlog"), served(create_app(make_engine(), tokens=tokens)):
        assert ("no token can approve" in caplog.text) == (tokens is not ADMIN)


def test_a_jwt_gives_a_principal(make_engine):
    key = ec.generate_private_key(ec.SECP256R1())

    def authenticate(request):
        try:
            token = request.headers.get("authorization", "").removeprefix("Bearer ")
            claims = jwt.decode(token, jwt.Key.load(key.public_key(), "ES256"), ["ES256"], audience="shop")
        except jwt.InvalidTokenError:
            return None
        return Principal(claims["sub"], claims["roles"], {"tenant": claims["org"]})

    def me(signer=key, **changes):
        claims = {"sub": "auth0|7", "aud": "shop", "roles": ["user"], "org": "acme", "exp": time.time() + 600}
        token = jwt.encode(claims | changes, jwt.Key.load(signer, "ES256"), "ES256")
        return daemon.get("/v1/me", headers={"authorization": f"Bearer {token}"})

    with served(create_app(make_engine(), authenticate=authenticate)) as daemon:
        assert me().json() == {"name": "auth0|7", "roles": ["user"], "labels": ACME}
        assert me(exp=1).status_code == me(ec.generate_private_key(ec.SECP256R1())).status_code == 401
        assert failure(me(roles=[])) == (403, "forbidden")
        assert failure(me(org=None)) == (500, "internal_error")  # never a principal with no tenant


@pytest.mark.parametrize("later", [None, Principal("ann", ["auditor"], ACME)], ids=["expired", "changed"])
def test_a_stream_ends_with_its_credential(api, start, later):
    api.script = "Private."
    known = {"Bearer ann": Principal("ann", ["auditor"])}
    app = {"authenticate": lambda request: known[request.headers["authorization"]]}
    daemon = start(app=app, limits={"reauthenticate_s": 0})
    daemon.say("s")
    with daemon.following("s", headers={"authorization": "Bearer ann"}) as stream:
        through(stream, "turn_ended")
        known["Bearer ann"] = later
        daemon.say("s")
        assert list(stream) == []


def test_a_stream_ends_as_its_principal_expires_unless_that_is_renewed(api, start, monkeypatch):
    api.script = "Private."
    clock, asked, expiry = SimpleNamespace(time=lambda: now), [], 10
    monkeypatch.setattr(principals, "time", clock)

    def authenticate(request):
        asked.append(now)
        return Principal("ann", ["auditor"], expires_at=expiry)

    daemon, now, ann = start(app={"authenticate": authenticate}, limits={"reauthenticate_s": 3600}), 0, "Bearer ann"
    daemon.say("s")
    with daemon.following("s", headers={"authorization": ann}) as stream:
        through(stream, "turn_ended")
        now, expiry = 10, 20
        daemon.say("s")
        through(stream, "turn_ended")
        now = 20
        daemon.say("s")
        assert (list(stream), asked) == ([], [0, 10, 20])
    assert daemon.get("/v1/me", headers={"authorization": ann}).status_code == 401
    with pytest.raises(ConfigError, match="seconds since the epoch"):
        Principal("ann", expires_at="2030-01-01")


def test_only_listed_origins_can_call_from_a_browser(start):
    async def by_cookie(request):
        return Principal(request.cookies["name"]) if "name" in request.cookies else None

    shop, other = "https://shop.example", "https://other.example"
    daemon = start(app={"allow_origins": ["HTTPS://Shop.example:443/"], "authenticate": by_cookie})
    del daemon.headers["authorization"]
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    for origin, status in ((shop, 201), (daemon.url, 201), (other, 403), ("null", 403)):
        preflight = daemon.options("/v1/ag-ui", headers={"origin": origin, **asking})
        response = daemon.post("/v1/sessions", headers={"origin": origin, "cookie": "name=bob"})
        assert (response.status_code, preflight.is_success) == (status, origin == shop)
        assert response.headers.get("access-control-allow-origin") == (shop if origin == shop else None)
    for bad in ("*", "shop.example", f"{shop}/app"):
        with pytest.raises(ConfigError, match="not an origin"):
            create_app(daemon.engine, tokens=ADMIN, allow_origins=[bad])


@pytest.mark.processes
def test_serve_takes_a_function_and_origins(api, store, tmp_path):
    (tmp_path / "auth.py").write_text("from turnlog.daemon import Principal\ncheck = lambda request: Principal('bob')")
    flags = ("--store", store, "--authenticate", "auth:check", "--allow-origin", "https://shop.example")
    with spawned(*flags, env={}, cwd=tmp_path) as daemon:
        me = daemon.get("/v1/me", headers={"origin": "https://shop.example"})
    assert (me.json()["name"], me.headers["access-control-allow-origin"]) == ("bob", "https://shop.example")
