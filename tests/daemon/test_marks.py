"""Finding the sessions that need attention, over HTTP and from a shell."""

import json

from audit.scenes import overwrite
from daemon.serving import ADMIN, through
from report.scenes import TOOLS, every_condition, script

from turnlog import Hook, audit
from turnlog.cli import main
from turnlog.daemon import Principal, listing
from turnlog.testing import call


def listed(daemon, query):
    return [session["id"] for session in daemon.ok("GET", f"/v1/sessions?{query}")["sessions"]]


def test_lists_mark_and_filter_sessions(api, start, store, capsys, monkeypatch):
    api.script = script
    daemon = start(tools=TOOLS)
    seq, head = every_condition(daemon.engine), daemon.engine.log.head("waiting")
    sessions = {one["id"]: one for one in daemon.ok("GET", "/v1/sessions")["sessions"]}
    marks = {(id, name): one[name] for id, one in sessions.items() for name in ("failed", "unknown", "damage")}
    assert {place: mark for place, mark in marks.items() if mark} == {
        ("failed", "failed"): "api_error",
        ("doubtful", "unknown"): 1,
        ("broken", "damage"): f"event {seq}: its content is missing, and no erasure names it",
    }
    for mark, id in {"failed": "failed", "unknown": "doubtful", "damaged": "broken", "waiting": "waiting"}.items():
        assert listed(daemon, f"mark={mark}") == [id]
        assert main(["sessions", "--mark", mark, "--json", "--store", str(store)]) == 0
        assert [one["session"] for one in json.loads(capsys.readouterr().out)] == [id]
    assert main(["sessions", "--store", str(store)]) == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert "failed (api_error)" in rows["failed"] and "outcome unknown" in rows["doubtful"]
    assert "damaged" in rows["broken"] and "$" not in rows["broken"] and "idle" in rows["fine"]

    assert listed(daemon, "search=GLOBEX") == listed(daemon, "search=faile") == ["failed"]
    [found] = daemon.ok("GET", "/v1/sessions?search=KIWI&label=tenant=acme")["sessions"]
    assert (found["id"], found["match"]) == ("fine", "The kiwi is ripe.")
    assert listed(daemon, f"since={head.updated_at}") == ["broken", "doubtful", "waiting"]
    assert listed(daemon, f"until={head.created_at}") == ["failed", "fine"]

    monkeypatch.setattr(listing, "_SCAN_S", -1)
    pages = [daemon.ok("GET", "/v1/sessions?mark=failed")]
    while pages[-1]["next"]:
        pages.append(daemon.ok("GET", f"/v1/sessions?mark=failed&cursor={pages[-1]['next']}"))
    assert len(pages) > 1 and [one["id"] for page in pages for one in page["sessions"]] == ["failed"]


def test_marks_follow_the_log(api, start):
    api.script = script
    daemon = start(tools=TOOLS)
    session = daemon.engine.session("s")
    session.run("Fail")
    assert listed(daemon, "mark=failed") == ["s"]
    session.run("Refund it")
    session.interrupt()
    daemon.until("s", turns=2)
    assert listed(daemon, "mark=failed") == []

    session.deny(pending := session.run("Deploy it").pending[0])
    session.resume()
    assert listed(daemon, "mark=unknown") == ["s"]
    session.resolve(pending.id, "It went through.")
    session.resume()
    assert listed(daemon, "mark=unknown") == []
    session.run("Hello")  # which brings the notice of that result
    session.deny(session.run("Delegate it").pending[0])
    session.resume()
    assert listed(daemon, "mark=unknown") == ["s"]

    for _ in range(12):
        session.run("Hello")
    seq = [event.seq for event in daemon.engine.log.events("s") if event.type == "input_received"][2]
    [row] = daemon.engine.log.backend.rows("s", [seq])
    overwrite(daemon.engine.log, "s", seq, None, "contents")
    assert not audit.verify(daemon.engine.log, "s").ok
    daemon.ok("GET", "/v1/sessions/s/verdict")
    assert listed(daemon, "mark=damaged") == ["s"]
    overwrite(daemon.engine.log, "s", seq, row.content, "contents")
    assert daemon.ok("GET", "/v1/sessions/s/verdict")["problem"] == "" and listed(daemon, "mark=damaged") == []


def test_a_waiting_call_has_its_tools_description_and_says_who_cannot_answer(api, start):
    api.script = script
    tokens = {Principal(role, [role]): f"token-of-the-{role}" for role in ("approver", "auditor")}
    daemon = start(tools=TOOLS, tokens=ADMIN | tokens)
    daemon.engine.session("s").run("Refund it")
    [[may], [may_not]] = (
        daemon.get("/v1/approvals", headers={"authorization": f"Bearer {token}"}).json()["approvals"]
        for token in tokens.values()
    )
    assert (may["description"], may["cannot_answer"]) == ("Give the money back.", "")
    assert "role approver" in may_not["cannot_answer"]


def test_a_running_commands_output_is_masked_and_never_passes_a_hook(api, start, tmp_path, monkeypatch):
    monkeypatch.setattr("turnlog.tools.builtin.bash.PROGRESS_EVERY_S", 0.005)
    token = "ghp_" + "a1" * 18
    (tmp_path / "said").write_text(f"token {token}\nhalf {token[:20]}")
    api.add(call("Bash", command="cat said; until [ -e go ]; do sleep 0.01; done"), "Done.")
    daemon = start(tools=["Bash"], allow=["Bash"])
    daemon.create("s")
    with daemon.following("s") as stream:
        daemon.say("s")
        while not (text := through(stream, "tool_progress")[-1].get("text")):
            pass
        (tmp_path / "go").touch()
        through(stream, "turn_ended")
    assert text.startswith("token ") and "ghp_" not in text and "half" not in text
    daemon.stop()

    api.add(call("Bash", command="echo private; sleep 0.1"), "Done.")
    daemon = start(tools=["Bash"], allow=["Bash"], hooks={"PostToolUse": [Hook(lambda payload: {})]})
    daemon.create("hooked")
    with daemon.following("hooked") as stream:
        daemon.say("hooked")
        assert not any(frame.get("text") for frame in through(stream, "turn_ended") if frame["type"] == "tool_progress")
