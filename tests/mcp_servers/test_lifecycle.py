"""Servers that die, hang or are left behind."""

import gc
import json
import threading

import psutil
import pytest
from support import alive, eventually, of_type, python

from turnlog.events import types as ev
from turnlog.testing import call
from turnlog.tools.mcp import pool, stdio, transports


def about(use, session):
    return json.loads(use(session, "mcp__rough__act", do="about"))


def inventory(session):
    return session.state.config.inventory.value


def test_each_session_keeps_its_own_server_with_its_own_folder_and_environment(make_engine, use, rough, tmp_path):
    engine = make_engine(mcp_servers={"rough": rough}, permission_mode="bypassPermissions")
    sessions = {}
    for who in ("ann", "bob"):
        (tmp_path / who).mkdir()
        sessions[who] = engine.session(who, cwd=tmp_path / who, env={"WHO": who})
    first = {who: about(use, session) for who, session in sessions.items()}
    assert [told[1:] for told in first.values()] == [[str(tmp_path / who), who, None] for who in sessions]
    assert {who: about(use, session) for who, session in sessions.items()} == first

    sessions["ann"].configure(env={"WHO": "anne"})
    assert about(use, sessions["ann"])[2] == "anne"
    eventually(lambda: not alive(first["ann"][0]))
    engine.close()
    assert not alive(first["bob"][0])


def test_a_call_whose_server_dies_is_not_replayed_and_the_next_reconnects(api, connect, rough, tmp_path, capfd):
    api.script = [call("mcp__rough__act", do="die"), call("mcp__rough__act", do="again"), "Done."]
    session = connect({"rough": rough | {"env": {"TOKEN": "swordfish-1234"}}})
    session.run("go")
    died, again = of_type(session, ev.ToolFinished)
    assert (died.outcome, again.outcome) == ("unknown", "ok")
    assert "exited with code 3" in died.result.text
    assert r"\x1b[2Jbad token [masked]" in died.result.text
    assert (tmp_path / "calls").read_text().split() == ["die", "again"]
    assert "Noise" not in capfd.readouterr().err


def test_a_message_past_the_limit_costs_only_its_call(connect, use, rough, shop, monkeypatch):
    for module in (stdio, transports):
        monkeypatch.setattr(module, "MESSAGE_BYTES_MAX", 20_000)
    session = connect({"rough": rough, "shop": shop})
    assert "it sent a message of more than" in use(session, "mcp__rough__act", do="flood")
    assert "lost the MCP server shop" in use(session, "mcp__shop__dump", chars=30_000)
    assert (use(session, "mcp__rough__act"), use(session, "mcp__shop__dump", chars=1)) == ("act", "start x end")


def test_a_call_has_a_deadline(connect, use, rough):
    session = connect({"rough": rough | {"timeout": 50}})
    assert "timed out after 0.05 s" in use(session, "mcp__rough__act", do="hang")
    assert of_type(session, ev.ToolFinished)[0].outcome == "unknown"


def test_a_server_that_never_starts_costs_its_deadline_once_and_no_other_server(connect, use, rough, tmp_path, caplog):
    mute = {"command": "sh", "args": ["-c", "echo $$ >> starts; cat > /dev/null; :"], "startupTimeout": 200}
    session = connect({"mute": mute, "rough": rough})
    assert [use(session, "mcp__rough__act") for _ in range(2)] == ["act", "act"]
    assert [server["status"] for server in inventory(session)["mcp_servers"]] == ["failed", "connected"]
    assert caplog.text.count("mute is not available: it did not start within 0.2 s") == 1
    [pid] = (tmp_path / "starts").read_text().split()
    eventually(lambda: not alive(int(pid)))


def test_a_server_that_is_down_changes_no_byte_of_the_prompt(api, connect, use, rough, shop, site, tmp_path):
    servers = {"rough": rough, "shop": shop}
    session = connect(servers)
    use(session, "mcp__rough__act")
    session.engine.close()

    (tmp_path / "broken").touch()
    site.intercept = lambda _: 503
    session = connect(servers)
    assert "not available: it exited with code 1, saying 'out of order'" in use(session, "mcp__rough__act")
    assert {server["status"] for server in inventory(session)["mcp_servers"]} == {"failed"}
    (tmp_path / "broken").unlink()
    assert use(session, "mcp__rough__act") == "act"
    use(session, "mcp__rough__act")
    assert inventory(session)["mcp_servers"][0]["status"] == "connected"
    assert len({json.dumps([request.json["tools"], request.json["system"]]) for request in api.requests}) == 1
    assert of_type(session, ev.HistoryRewritten) == []


def test_an_http_server_that_has_forgotten_us_gets_the_call_on_a_new_connection(connect, use, shop, site):
    session = connect({"shop": shop})
    use(session, "mcp__shop__price", item="tea")
    known = site.headers[-1]["mcp-session-id"]
    site.intercept = lambda headers: 404 if headers.get("mcp-session-id") == known else None
    assert use(session, "mcp__shop__price", item="jam") == "jam: 250"


def test_a_gateway_error_leaves_the_outcome_unknown(connect, use, shop, site):
    session = connect({"shop": shop})
    use(session, "mcp__shop__price", item="tea")
    failures = [504]
    site.intercept = lambda _: failures and failures.pop()
    assert "HTTP 504" in use(session, "mcp__shop__photo")
    assert of_type(session, ev.ToolFinished)[-1].outcome == "unknown"
    assert use(session, "mcp__shop__price", item="jam") == "jam: 250"


def test_a_server_that_refuses_the_handshake_is_spoken_to_the_newer_way(connect, use, shop, site):
    site.intercept = lambda headers: None if headers.get("mcp-protocol-version", "") > "2026" else 400
    assert " 2026" in use(connect({"shop": shop}), "mcp__shop__about")


def test_idle_servers_close_after_a_time_and_come_back(connect, use, rough, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_S", 0.01)
    session = connect({"rough": rough})
    pid = about(use, session)[0]
    eventually(lambda: not alive(pid))
    assert about(use, session)[0] != pid


@pytest.mark.parametrize("bound", ["IDLE_SERVERS_MAX", "CONNECTIONS_MAX"])
def test_past_a_bound_the_server_idle_for_longest_closes(connect, use, rough, monkeypatch, bound):
    monkeypatch.setattr(pool, bound, 2)
    engine = connect({"rough": rough}).engine
    pids = [about(use, engine.session())[0] for _ in range(3)]
    eventually(lambda: [alive(pid) for pid in pids] == [False, True, True])


def test_a_server_in_use_is_never_closed_to_make_room(api, connect, use, rough, monkeypatch):
    monkeypatch.setattr(pool, "CONNECTIONS_MAX", 1)
    busy = connect({"rough": rough})
    api.script = [call("mcp__rough__act", do="hang")]
    busy.send("go")
    eventually(lambda: of_type(busy, ev.ToolStarted))
    state = busy.engine.session("late").configure(mcp_servers={"rough": rough | {"startupTimeout": 50}})
    assert "too many servers are in use" in state.config.inventory.value["warnings"][0]
    assert of_type(busy, ev.ToolFinished) == []


ECHO = """
reply() { id=${line#*'"id":'}; echo '{"jsonrpc":"2.0","id":'${id%%,*}',"result":'$1'}'; }
while read -r line; do case $line in
  *'"initialize"'*) reply '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"","version":""}}';;
  *tools/list*) reply '{"tools":[{"name":"ping","inputSchema":{}}]}';;
  *tools/call*) reply '{"content":[{"type":"text","text":"pong"}]}';;
esac; done
"""  # noqa: E501


@pytest.mark.processes
def test_two_hundred_sessions_leave_nothing_behind(connect, use):
    me = psutil.Process()

    def held():
        gc.collect()
        return me.num_fds(), threading.active_count(), len(me.children(recursive=True))

    def cycle(engine):
        session = engine.session()
        assert use(session, "mcp__echo__ping") == "pong"
        session.close()

    engine = connect({"echo": {"command": "sh", "args": ["-c", ECHO]}}).engine
    cycle(engine)
    descriptors, threads, children = held()
    for _ in range(200):
        cycle(engine)
    eventually(lambda: held()[0] <= descriptors and held()[2] <= children)
    engine.close()
    eventually(lambda: held()[1] < threads)


@pytest.mark.processes
def test_a_server_that_ignores_the_end_of_its_input_does_not_outlive_a_kill(api, rough, store, tmp_path):
    (tmp_path / "stubborn").touch()
    api.script = [call("mcp__rough__act", do="about"), call("mcp__rough__act", do="hang")]
    options = {"store": str(store), "cwd": str(tmp_path), "mcp_servers": {"rough": rough}, "allow": ["mcp__rough"]}
    program = "import json, sys, turnlog; turnlog.Engine(**json.loads(sys.argv[1])).session().run('go')"
    with python(program, json.dumps(options)) as process:
        try:
            eventually(lambda: len(api.requests) == 2)
        finally:
            process.kill()
    pid = json.loads(api.requests[1].text)[0]
    assert alive(pid)
    eventually(lambda: not alive(pid))
