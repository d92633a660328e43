"""Built-in file and shell tools, in sessions that belong to tenants and users."""

import json

import pytest
from daemon.serving import ADMIN, TOKEN

from turnlog.daemon import Principal
from turnlog.testing import call

TOOLS = ["Read", "Grep", "Glob", "Bash", "Agent"]
READS = [
    call("Read", file_path="theirs"),
    call("Grep", pattern="xyz", output_mode="content"),
    call("Bash", command="cat theirs"),
]
BOB = Principal("bob", labels={"shop": "acme"})


@pytest.fixture
def ask(api, start, tmp_path):
    """Starts a daemon whose folder holds another tenant's file, and has a session try to read it."""
    (tmp_path / "theirs").write_text("xyzzy")
    (tmp_path / "CLAUDE.md").write_text("House rules.")
    api.script = lambda request: "Done." if request.results else READS

    def ask(who, *, status="idle", labels=None, options=None, **engine):
        daemon = start(tools=TOOLS, setting_sources=["project"], tokens=ADMIN | {who: "own"}, **engine)
        if options:
            daemon.ok("POST", "/v1/sessions", 201, id="s", options=options, labels=labels)
        body = {"content": "Go", "labels": {} if options else labels or {}}
        assert daemon.post("/v1/sessions/s/messages", json=body, headers={"authorization": "Bearer own"}).is_success
        daemon.until("s", status)
        return daemon

    return ask


def heard(api):
    return str([request.messages for request in api.requests])


@pytest.mark.parametrize(
    ("who", "labels"),
    [(BOB, None), (Principal("mia", ["admin"], {"shop": "acme"}), None), (Principal("op", ["admin"]), {"tenant": "a"})],
    ids=["user", "admin of a tenant", "made for a tenant"],
)
def test_a_tenant_does_not_reach_the_shared_folder(api, ask, caplog, who, labels):
    ask(who, labels=labels, permission_mode="bypassPermissions")
    assert "xyzzy" not in heard(api) and "House rules." in heard(api)
    assert [tool["name"] for tool in json.loads(api.requests[0].body)["tools"]] == ["Agent"]
    assert "--share-files" in caplog.text


@pytest.mark.parametrize("read", READS, ids=lambda read: read["name"])
def test_a_user_with_no_tenant_reads_only_what_an_approver_allows(api, ask, read):
    api.script = [read, "Done."]
    daemon = ask(Principal("bob"), status="parked")
    assert "xyzzy" not in heard(api)
    for waiting in daemon.ok("GET", "/v1/approvals")["approvals"]:
        daemon.ok("POST", f"/v1/sessions/s/approvals/{waiting['tool_use_id']}", behavior="allow")
    daemon.until("s")
    assert "xyzzy" in heard(api)


def test_the_tools_work_in_a_folder_of_the_sessions_own(api, ask, tmp_path):
    (own := tmp_path / "acme").mkdir()
    (own / "theirs").write_text("plugh")
    ask(BOB, options={"cwd": str(own)}, labels={"shop": "acme", "turnlog/owner": "bob"})
    assert "plugh" in heard(api) and "xyzzy" not in heard(api)


@pytest.mark.parametrize(
    ("who", "more"),
    [(BOB, {"app": {"share_files": True}}), (Principal("op", ["admin"]), {"labels": {"job": "nightly"}})],
    ids=["sharing is meant", "the label names no tenant"],
)
def test_the_tools_work_in_the_shared_folder(api, ask, who, more):
    ask(who, **more)
    assert "xyzzy" in heard(api)


def test_any_label_from_an_identity_provider_keeps_subagents_and_memories_apart_too(api, start, tmp_path):
    (tmp_path / "theirs").write_text("xyzzy")
    (tmp_path / "MEMORY.md").write_text("xyzzy")
    api.script = [call("Agent", description="Look", prompt="Look"), READS, "Nothing.", "Done."]
    app = {"authenticate": lambda request: Principal("mia", ["admin"], {"org": "acme"})}
    daemon = start(tools=TOOLS, memory_dir=tmp_path, tokens={"other": TOKEN[::-1]}, app=app)
    daemon.say("s")
    daemon.until("s")
    assert len(api.requests) == 4 and "xyzzy" not in heard(api)
