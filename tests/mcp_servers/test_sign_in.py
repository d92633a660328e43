"""OAuth against a server on loopback that is its own authorization server."""

import base64
import json
import os
import stat
import threading
import urllib.request
import webbrowser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import pytest
from servers import free_port

from turnlog import Engine
from turnlog.cli import main
from turnlog.events.content import describe
from turnlog.tools.paths import tokens_folder

SECRET = "open-sesame-123"


class Guarded(BaseHTTPRequestHandler):
    def do_GET(self):
        bank, (path, _, query) = self.server, self.path.partition("?")
        if path.startswith("/.well-known/oauth-protected-resource"):
            return self.answer({"resource": f"{bank.url}/mcp", "authorization_servers": [bank.url]})
        if path == "/.well-known/oauth-authorization-server":
            endpoints = {
                f"{name}_endpoint": f"{bank.url}/{name}" for name in ("authorization", "token", "registration")
            }
            return self.answer({"issuer": bank.url, "code_challenge_methods_supported": ["S256"], **endpoints})
        if path == "/authorization":
            asked = dict(parse_qsl(query))
            back = urlencode({"code": asked.get("scope", "none"), "state": asked["state"]})
            return self.answer({}, 302, Location=f"{asked['redirect_uri']}?{back}")
        return self.answer({}, 405)

    def do_POST(self):
        bank, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        scheme, _, given = self.headers.get("Authorization", "").partition(" ")
        if self.path == "/registration":
            return self.answer(json.loads(body) | {"client_id": "dynamic"}, 201)
        if self.path == "/token":
            form = dict(parse_qsl(body))
            client = base64.b64decode(given).decode() if scheme == "Basic" else form["client_id"]
            if client not in ("dynamic", f"ours:{SECRET}"):
                return self.answer({"error": "invalid_client"}, 401)
            bank.grants.append((form["grant_type"], client.partition(":")[0]))
            bank.token, bank.scope = f"pass number {len(bank.grants)}".replace(" ", "-"), form.get("code", bank.scope)
            return self.answer({"access_token": bank.token, "token_type": "Bearer", "refresh_token": f"re{bank.token}"})
        request = json.loads(body)
        if given != bank.token:
            return self.answer({}, 401, **{"WWW-Authenticate": 'Bearer scope="read"'})
        if request.get("params", {}).get("name") == "pay" and "write" not in bank.scope:
            return self.answer({}, 403, **{"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="write"'})
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bank", "version": "1"}}
        result = {
            "initialize": {"protocolVersion": "2025-11-25", **about},
            "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("look", "pay")]},
            "tools/call": {"content": [{"type": "text", "text": f"Hello, {given}."}]},
        }.get(request["method"])
        return self.answer({"jsonrpc": "2.0", "id": request.get("id"), "result": result}, 200 if result else 202)

    def answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Type": "application/json"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def bank(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(webbrowser, "open", lambda url: urllib.request.urlopen(url).close())
    with ThreadingHTTPServer(("127.0.0.1", 0), Guarded) as server:
        server.url, server.token, server.scope, server.grants = f"http://127.0.0.1:{server.server_port}", None, "", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def command(action, entry, *more):
    return main(["mcp", action, "bank", "--mcp-config", json.dumps({"mcpServers": {"bank": entry}}), *more])


def warnings(session):
    return " ".join(session.configure().config.inventory.value.get("warnings", ()))


def test_a_sign_in_is_kept_privately_refreshed_masked_widened_and_ended(bank, make_engine, use):
    entry = {"url": f"{bank.url}/mcp"}
    engine = make_engine(mcp_servers={"bank": entry}, allow=["mcp__bank"])
    assert "`turnlog mcp login bank`" in warnings(engine.session())
    assert not os.path.exists(tokens_folder())

    assert command("login", entry) == 0
    modes = [stat.S_IMODE(os.stat(path).st_mode) for path in (tokens_folder(), *os.scandir(tokens_folder()))]
    assert modes == [0o700, 0o600]
    session = engine.session()
    assert use(session, "mcp__bank__look") == "Hello, [masked]."
    bank.token = None
    assert use(session, "mcp__bank__look") == "Hello, [masked]."
    assert bank.grants == [("authorization_code", "dynamic"), ("refresh_token", "dynamic")]

    assert "`turnlog mcp login bank --scope=write`" in use(session, "mcp__bank__pay")
    assert (command("login", entry, "--scope=write"), sorted(bank.scope.split())) == (0, ["read", "write"])
    assert use(session, "mcp__bank__pay") == "Hello, [masked]."
    assert "pass-number" not in json.dumps(describe(tuple(session.events())))

    reader = make_engine(tools=["Read"], permission_mode="bypassPermissions").session()
    assert "denied" in use(reader, "Read", file_path=next(iter(Path(tokens_folder()).iterdir())).as_posix()).lower()

    assert command("logout", entry) == 0
    assert "turnlog mcp login bank" in use(session, "mcp__bank__look")


def test_a_master_key_seals_sign_ins_takes_over_plain_ones_and_can_be_rotated(bank, use, monkeypatch, api, tmp_path):
    def look(store="sealed", key=None):
        with Engine(tmp_path / store, key=key, mcp_servers={"bank": entry}, allow=["mcp__bank"]) as engine:
            return warnings(session := engine.session()) or use(session, "mcp__bank__look")

    def in_clear():
        return any(b"pass-number" in path.read_bytes() for path in Path(tokens_folder()).rglob("*") if path.is_file())

    for name, value in api.env.items():
        monkeypatch.setenv(name, value)
    entry = {"url": f"{bank.url}/mcp"}
    assert (command("login", entry), in_clear()) == (0, True)
    assert (look("temporary", key=b"k" * 32), in_clear()) == ("Hello, [masked].", True)
    assert [main(["keygen", str(tmp_path / name)]) for name in ("old", "new")] == [0, 0]
    monkeypatch.setenv("TURNLOG_KEY_FILE", str(tmp_path / "old"))
    assert (look(), in_clear()) == ("Hello, [masked].", False)
    assert (command("login", entry, "--scope=write"), in_clear()) == (0, False)

    assert main(["rekey", str(tmp_path / "new"), "--store", str(tmp_path / "sealed")]) == 0
    monkeypatch.setenv("TURNLOG_KEY_FILE", str(tmp_path / "new"))
    bank.token = None
    assert (look(), in_clear()) == ("Hello, [masked].", False)
    assert command("logout", entry) == 0
    assert "turnlog mcp login bank" in look()


@pytest.mark.parametrize("other", [{"labels": {"tenant": "acme"}}, {"inherit_env": False}])
def test_a_sign_in_serves_other_peoples_sessions_only_if_the_entry_shares_it(bank, make_engine, use, other):
    entry = {"url": f"{bank.url}/mcp"}
    assert command("login", entry) == 0
    engine = make_engine(allow=["mcp__bank"])
    assert '"oauth": {"shared": true}' in warnings(engine.session(mcp_servers={"bank": entry}, **other))
    shared = engine.session(mcp_servers={"bank": entry | {"oauth": {"shared": True}}}, **other)
    assert use(shared, "mcp__bank__look") == "Hello, [masked]."


def test_a_registered_client_signs_in_with_its_secret(bank, connect, use, monkeypatch):
    monkeypatch.setenv("BANK_SECRET", SECRET)
    client = {"clientId": "ours", "clientSecret": "${BANK_SECRET}", "callbackPort": free_port()}
    assert command("login", entry := {"url": f"{bank.url}/mcp", "oauth": client}) == 0
    bank.token = None
    assert use(connect({"bank": entry}), "mcp__bank__look") == "Hello, [masked]."
    assert bank.grants == [("authorization_code", "ours"), ("refresh_token", "ours")]


def test_client_credentials_need_no_person_and_go_only_to_their_issuer(bank, make_engine, use):
    def session(**changes):
        client = {"grant": "client_credentials", "clientId": "ours", "clientSecret": SECRET, "issuer": bank.url}
        return engine.session(mcp_servers={"bank": {"url": f"{bank.url}/mcp", "oauth": client | changes}})

    engine = make_engine(allow=["mcp__bank"])
    assert f"needs an issuer, so that the client's secret goes nowhere else; the server names '{bank.url}'" in warnings(
        session(issuer="")
    )
    for each in (session(), session()):
        assert use(each, "mcp__bank__look") == "Hello, [masked]."
        assert SECRET not in json.dumps(describe(tuple(each.events())))
    assert bank.grants == [("client_credentials", "ours")]
    assert "invalid_client" in warnings(session(clientSecret="a-wrong-one"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["other"], "there is no MCP server other"),
        (["bank", "--mcp-config", '{"mcpServers": {"bank": {"command": "x"}}}'], "only a server with a url"),
    ],
)
def test_a_login_that_cannot_work_says_why(capsys, monkeypatch, tmp_path, words, cause):
    monkeypatch.chdir(tmp_path)
    assert main(["mcp", "login", *words]) == 1
    assert cause in capsys.readouterr().err
