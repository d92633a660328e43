"""What each session has of its own, and what it costs once it is idle."""

import base64
import gc
import io
import json
import os
import random
import sys
import threading
from pathlib import Path

import psutil
import pytest
from daemon.serving import failure
from support import eventually

from turnlog import Hook, open_log
from turnlog.store.backend import KEPT, Put
from turnlog.testing import call

MCP_SERVER = {
    "command": sys.executable,
    "args": ["-IS", str(Path(__file__).parents[1] / "mcp_servers/rough_server.py")],
}
SHELL = {"tools": ["Bash"], "allow": ["Bash", "mcp__rough"]}
CYCLES = int(os.environ.get("DAEMON_CYCLES", "12"))


def runs(*calls):
    """A script that makes these calls, and then answers with their results."""
    return lambda request: request.text if request.results else [call(name, **given) for name, given in calls]


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_tools_hooks_and_servers_see_only_their_own_sessions_folder_and_environment(api, start, monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_AUTHOR_NAME", "whoever started the daemon")
    monkeypatch.setenv("PATH", f"/the/daemons/own/bin:{os.environ['PATH']}")
    monkeypatch.setenv("BOBS_NAME", "bob")
    report = 'echo "$WHO in $PWD, ${GIT_AUTHOR_NAME-nobody}, $PATH"'
    api.script = runs(("Bash", {"command": f"{report} | cat"}), ("mcp__rough__act", {"do": "about"}))
    daemon = start(**SHELL, mcp_servers={"rough": MCP_SERVER}, hooks={"Stop": [Hook(f"{report} > hooked")]})
    for who, value in (("ann", "ann"), ("bob", "${BOBS_NAME}")):
        (tmp_path / who).mkdir()
        daemon.create(who, cwd=str(tmp_path / who), env={"WHO": value})
        daemon.say(who)
    for who in ("ann", "bob"):
        shell, server = daemon.until(who)["result"]["text"].splitlines()
        assert shell.startswith(f"{who} in {tmp_path / who}, nobody, ") and "daemons" not in shell
        assert (tmp_path / who / "hooked").read_text().strip() == shell
        assert json.loads(server)[1:3] == [str(tmp_path / who), who]


def test_literal_values_survive_a_restart_and_a_fork_and_go_with_their_last_user(api, start, store):
    api.script = runs(("Bash", {"command": "echo ${#KEY} $PATH"}))
    daemon = start(**SHELL)
    made = daemon.create("s", env={"KEY": "a private value", "PATH": "/opt/tools:${HOME}"})
    assert "private" not in str(made) and b"private" not in stored(store)
    daemon.stop()
    daemon = start(**SHELL)
    daemon.ok("POST", "/v1/sessions/s/fork", 201, id="branch")
    daemon.ok("PATCH", "/v1/sessions/s", options={"env": {"KEY": "new", "PATH": "/bin"}})
    daemon.say("s")
    assert daemon.until("s")["result"]["text"].strip() == "3 /bin"
    daemon.ok("DELETE", "/v1/sessions/s")
    daemon.say("branch")
    assert daemon.until("branch")["result"]["text"].strip() == f"15 /opt/tools:{os.environ['HOME']}"
    daemon.ok("DELETE", "/v1/sessions/branch")
    with open_log(store) as log:
        assert log.backend.items("", "s") == log.backend.items("", "branch") == []


def test_a_session_does_not_run_without_its_environment(start, store, monkeypatch):
    monkeypatch.setenv("OUTER", "set for now")
    daemon = start(**SHELL)
    daemon.create("referring", env={"A": "${OUTER}"})
    daemon.create("literal", env={"B": "value"})
    monkeypatch.delenv("OUTER")
    backend = daemon.engine.log.backend
    assert backend.update([Put(name, None, value, "literal") for name, value in backend.items(KEPT, "literal")])
    for id, cause in (("referring", "${OUTER} is not set"), ("literal", "the value of B")):
        response = daemon.post(f"/v1/sessions/{id}/messages", json={"content": "Go"})
        assert failure(response) == (422, "bad_configuration") and cause in response.text


def test_options_that_cannot_work_leave_nothing_behind(start, store):
    daemon = start(**SHELL)
    for options, cause in (
        ({"cwd": "/no/such/folder", "env": {"A": "literal"}}, "not a folder"),
        ({"env": {"A": "literal", "B": "${TURNLOG_TOKEN}"}}, "is not set"),
        ({"env": {"A=B": "literal"}}, "name of an environment variable"),
        ({"env": {"A": "\0"}}, "NUL"),
    ):
        response = daemon.post("/v1/sessions", json={"id": "s", "options": options})
        assert failure(response) == (422, "bad_configuration") and cause in response.text
    assert not daemon.engine.log.backend.items("", "s") and daemon.get("/v1/sessions/s").status_code == 404


@pytest.mark.parametrize(
    ("engine", "options"),
    [
        ({"tools": ["Read"]}, {"tools": ["Read", "Bash"]}),
        ({"tools": ["Read"]}, {"env": {"BASH_ENV": "x"}}),
        ({"tools": ["Bash"], "on_ask": "deny"}, {"allow": ["Bash"]}),
        ({"tools": ["Bash"], "approver": lambda pending: False}, {"permission_mode": "bypassPermissions"}),
        ({"tools": ["Bash"], "settings": {"permissions": {"deny": ["Bash"]}}}, {"mcp_servers": {"x": MCP_SERVER}}),
        ({"tools": ["Bash"], "max_budget_usd": 1}, {"max_budget_usd": None}),
        ({"tools": ["Bash"], "max_turns": 5}, {"max_turns": 6}),
        ({"tools": ["Bash"]}, {"sandbox": False}),
        ({"tools": ["Bash"]}, {"setting_sources": []}),
        ({"tools": ["Bash"]}, {"this_run": {"sandbox": False}}),
    ],
)
def test_an_option_gives_a_token_no_more_than_approving_calls_would(start, engine, options):
    daemon = start(**engine)
    assert failure(daemon.post("/v1/sessions", json={"options": options})) == (403, "forbidden_option")
    assert daemon.create("s", model="haiku", max_turns=2)["model"].startswith("claude-haiku")
    assert failure(daemon.patch("/v1/sessions/s", json={"options": options})) == (403, "forbidden_option")


def test_the_operator_can_grant_more_and_its_deny_rules_still_stand(api, start, tmp_path):
    api.script = runs(
        ("Write", {"file_path": "kept", "content": "x"}), ("Write", {"file_path": "free", "content": "x"})
    )
    daemon = start(tools=["Write"], deny=["Edit(kept)"], session_options=["permission_mode"])
    daemon.create("s", permission_mode="bypassPermissions", deny=[])
    daemon.say("s")
    daemon.until("s")
    assert [path.name for path in tmp_path.iterdir()] == ["free"]


def test_descriptors_threads_and_children_return_to_their_baseline(api, start, monkeypatch):
    monkeypatch.setattr("turnlog.actors.threads.IDLE_THREAD_S", 0.05)
    api.script = runs(("mcp__rough__act", {"do": "about"}))
    daemon, process = start(**SHELL, mcp_servers={"rough": MCP_SERVER}, limits={"sweep_s": 60}), psutil.Process()

    def cycle(id):
        daemon.say(id)
        pid = json.loads(daemon.until(id)["result"]["text"])[0]
        eventually(lambda: not daemon.engine.runtime.live)
        assert psutil.pid_exists(pid)
        daemon.ok("POST", f"/v1/sessions/{id}/close")
        assert not psutil.pid_exists(pid)

    def held():
        return process.num_fds(), threading.active_count(), len(process.children())

    cycle("first")
    gc.collect()
    baseline = held()
    for number in range(CYCLES):
        cycle(f"s{number}")
    eventually(lambda: all(now <= then for now, then in zip(held(), baseline, strict=True)))
    eventually(lambda: daemon.metric("sessions_loaded") == 0)


def test_the_store_grows_with_the_turns_holds_an_image_once_and_frees_it_on_delete(serve, start, store):
    from PIL import Image

    serve(lambda request: "Noted.", keep=False)
    daemon, noise, png = start(), random.Random(0), io.BytesIO()
    Image.frombytes("RGB", (400, 400), noise.randbytes(480_000)).save(png, "PNG")
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(png.getvalue()).decode()}
    session, backend = daemon.engine.session("s"), daemon.engine.log.backend

    def compacted_size():
        backend.compact()
        return next(store.glob("generation-*/data.mdb")).stat().st_size

    def talk():
        for _ in range(25):
            session.run([{"type": "image", "source": source}, {"type": "text", "text": noise.randbytes(2000).hex()}])
            session.run("/compact")
        return compacted_size()

    empty = compacted_size()
    daemon.say("s", [{"type": "image", "source": source}])
    daemon.until("s")
    first, half, whole = compacted_size(), talk(), talk()
    assert len(daemon.log("s", "history_rewritten")) >= 50
    assert first - empty > 480_000 and whole - first < 2 * 480_000
    assert 1.5 < (whole - first) / (half - first) < 2.5
    daemon.ok("DELETE", "/v1/sessions/s")
    assert compacted_size() < empty + 100_000
