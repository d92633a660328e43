"""Legal holds over HTTP, and checkpoints on a timer."""

import pytest
from daemon.serving import failure
from support import eventually

from turnlog import ConfigError, audit, open_log
from turnlog.daemon import Checkpoints


def test_no_route_erases_a_held_session(api, start):
    api.add("One.", "Two.")
    daemon = start()
    for id in ("kept", "free"):
        daemon.say(id, labels={"tenant": "acme"})
        daemon.until(id)
    placed = daemon.ok("POST", "/v1/holds", 201, session="kept", reason="case 17")
    assert (placed["by"], placed["reason"], placed.pop("sessions")) == ("ann", "case 17", 1)
    assert daemon.ok("GET", "/v1/holds") == daemon.ok("GET", "/v1/sessions/kept/holds") == [placed]
    for path in ("/v1/sessions/kept", "/v1/sessions?label=tenant=acme"):
        assert failure(daemon.delete(path)) == (409, "held")
    assert [head.session for head in daemon.engine.sessions()] == ["kept"]
    for body, status in [
        ({}, 409),
        ({"session": "free"}, 404),
        ({"labels": {"": "x"}}, 422),
        ({"session": "a~1"}, 400),
    ]:
        assert daemon.post("/v1/holds", json=body).status_code == status
    daemon.ok("POST", "/v1/holds/release", session="kept")
    assert [entry["releases"] for entry in daemon.ok("GET", "/v1/holds?history=true")] == [0, 1]
    daemon.ok("DELETE", "/v1/sessions/kept")


def test_a_hold_or_a_budget_says_what_it_covers_and_refuses_a_misspelt_label(start):
    daemon = start()
    daemon.ok("POST", "/v1/sessions", 201, labels={"tenant": "acme"})
    for method, path, status, body in [
        ("POST", "/v1/holds", 201, lambda value: {"labels": {"tenant": value}}),
        ("PUT", "/v1/budgets", 200, lambda value: {"label": "tenant", "value": value, "usd": 1}),
    ]:
        assert "did you mean tenant=acme?" in daemon.ok(method, path, 409, **body("Acme"))["error"]["message"]
        for asked, covered in [(body("acme"), 1), (body("globex"), 0), (body("acmes") | {"ahead": True}, 0)]:
            assert daemon.ok(method, path, status, **asked)["sessions"] == covered


def test_the_timer_signs_what_is_new_and_never_a_rolled_back_store(api, start, tmp_path, caplog):
    def newest_covers(log):
        note = max(folder.glob("*.checkpoint")).read_text("utf-8")
        return all(v.ok and v.anchored == v.seq for v in audit.verify_all(log, checkpoint=note, public_key=public))

    api.add("Hello.")
    key, folder = tmp_path / "key", tmp_path / "checkpoints"
    public = audit.generate_signing_key(key)
    daemon = start(app={"checkpoints": Checkpoints(key, folder, 0.02)})
    eventually(lambda: daemon.metric("checkpoint_timestamp_seconds"))
    audit.backup(daemon.engine.log, tmp_path / "old")
    daemon.say("s", key.read_text())
    daemon.until("s")
    eventually(lambda: newest_covers(daemon.engine.log))
    assert key.read_text()[-30:].strip() not in str(daemon.log("s"))
    daemon.stop()

    written = sorted(folder.iterdir())
    with open_log(tmp_path / "old") as old:
        restored = start(store=old, app={"checkpoints": Checkpoints(key, folder, 0.02)})
        eventually(lambda: any("rolled back" in getattr(record, "error", "") for record in caplog.records))
        assert (restored.metric("checkpoint_timestamp_seconds"), sorted(folder.iterdir())) == (0, written)
        restored.stop()
    audit.generate_signing_key(tmp_path / "other")
    with pytest.raises(ConfigError, match="a folder of its own"):
        Checkpoints(tmp_path / "other", folder)
