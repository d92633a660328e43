"""A project set up for Claude Code, run by the real command through an approval, a SIGKILL and a resume."""

import base64
import json
import signal
import subprocess
import sys

import pytest
from support import TURNLOG, eventually, result_texts

from turnlog import ConfigError
from turnlog.cli import main
from turnlog.testing import call
from turnlog.tools.builtin.sandbox import check_sandbox

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
TICKET_SERVER = """
import json, sys

for request in map(json.loads, sys.stdin):
    if request["method"] == "initialize":
        about = {"serverInfo": {"name": "tickets", "version": "1"}, "instructions": "Tickets need a title."}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, **about}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "open", "inputSchema": {"type": "object"}}]}
    elif request["method"] == "tools/call":
        with open("effects", "a") as effects:
            print("ticket", request["params"]["arguments"]["title"], file=effects)
        result = {"content": [{"type": "text", "text": "Opened."}]}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def hook(command, matcher=""):
    return [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]


SETTINGS = {
    "permissions": {
        "allow": ["Edit(src/**)", "Bash(sh scripts/*)", "mcp__tickets"],
        "ask": ["Bash(sh scripts/tag.sh)"],
        "deny": ["Read(.env)"],
    },
    "env": {"CHANNEL": "stable"},
    "hooks": {
        "UserPromptSubmit": hook("echo The freeze ends on Monday."),
        "PreToolUse": hook("if grep -q -- --force; then echo Never force. >&2; exit 2; fi", "Bash"),
        "PostToolUse": hook("echo formatted >> effects", "Edit|Write"),
        "SubagentStop": hook("echo reported >> effects"),
        "Stop": hook("echo stopped >> effects"),
    },
}
FILES = {
    ".claude/settings.json": json.dumps(SETTINGS),
    ".claude/commands/release.md": "---\ndescription: Make a release\n---\nRelease $0. The plan is @plan.txt",
    ".claude/skills/changelog/SKILL.md": "---\ndescription: Write a changelog\n---\nNewest entry first.",
    ".claude/agents/packer.md": "---\nname: packer\ndescription: Packs a release\ntools: Bash\n---\nYou pack releases.",
    ".mcp.json": json.dumps({"mcpServers": {"tickets": {"command": sys.executable, "args": ["-S", "tickets.py"]}}}),
    ".env": "PASSWORD=swordfish",
    "CLAUDE.md": "Be brief. See @docs/style.md",
    "docs/style.md": "Spell in British English.",
    "src/CLAUDE.md": "Versions have two parts.",
    "src/version.py": 'VERSION = "1.0"\n',
    "memory/MEMORY.md": "Ana signs the releases.",
    "plan.txt": "Bump, tag, pack.",
    "tickets.py": TICKET_SERVER,
    "scripts/build.sh": "echo built $CHANNEL >> effects; echo The build is green.",
    "scripts/tag.sh": "echo tagged >> effects; touch ../escaped; true",
    "scripts/pack.sh": "echo packed >> effects; sleep 60",
}
TODO = {"content": "Pack it", "status": "pending", "activeForm": "Packing it"}
UNTIL_PARKED = [
    [
        call("Read", file_path="src/version.py"),
        call("Read", file_path="logo.png"),
        call("Read", file_path=".env"),
        call("Skill", skill="changelog"),
        call("TodoWrite", todos=[TODO]),
    ],
    [
        call("Edit", file_path="src/version.py", old_string="1.0", new_string="1.1"),
        call("mcp__tickets__open", title="1.1"),
        call("Bash", command="sh scripts/build.sh --force"),
        call("Bash", command="sh scripts/build.sh", run_in_background=True),
        call("TaskOutput", task_id="9", block=True),
    ],
    call("Bash", command="sh scripts/tag.sh"),
]
UNTIL_KILLED = [
    call("Agent", description="Pack", prompt="Pack 1.1.", subagent_type="packer"),
    call("Bash", command="sh scripts/pack.sh"),
]


def can_sandbox():
    try:
        check_sandbox()
    except ConfigError:
        return False
    return True


@pytest.fixture
def project(tmp_path, store, monkeypatch):
    folder = tmp_path / "project"
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "logo.png").write_bytes(base64.b64decode(PIXEL))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TURNLOG_STORE", str(store))
    return folder


@pytest.fixture
def start():
    children = []

    def started(*words):
        command = [*TURNLOG, *words, "--output-format=json"]
        children.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE))
        return children[-1]

    yield started
    for child in children:
        child.kill()
        child.communicate()


def outcome(child):
    out, _ = child.communicate(timeout=60)
    return child.returncode, json.loads(out)


@pytest.mark.processes
def test_it_is_approved_killed_while_a_subagent_works_and_resumed_with_no_effect_repeated(project, api, start, capsys):
    api.add(*UNTIL_PARKED, *UNTIL_KILLED, "It may be packed.", "Released.")
    sandboxed = can_sandbox()
    flags = ["--session-id=release", "--on-ask=park", "--memory-dir=memory", *["--sandbox"] * sandboxed]

    def effects():
        return (project / "effects").read_text().splitlines()

    assert main(["trust", "-y"]) == 0
    status, parked = outcome(start("-p", "/release 1.1", *flags))
    assert (status, effects()) == (3, ["formatted", "ticket 1.1", "built stable"])
    first, second, third = api.requests
    for told in ("Be brief.", "British English", "Release 1.1.", "Bump, tag, pack.", "freeze ends", "Ana signs"):
        assert told.encode() in first.body, told
    assert b"Tickets need a title." in first.body and b"Write a changelog" in first.body
    for told in ("Versions have two parts.", "Newest entry first.", PIXEL):
        assert told.encode() in second.body and told.encode() not in first.body, told
    assert "Never force." in result_texts(third)[2] and "The build is green." in result_texts(third)[4]

    [question] = parked["pending"]
    approving = start("approve", "release", question["id"])
    eventually(lambda: "packed" in effects())
    approving.kill()
    assert approving.wait() == -signal.SIGKILL

    status, result = outcome(start("resume", "release"))
    assert (status, result["result"]) == (0, "Released.")
    assert effects() == ["formatted", "ticket 1.1", "built stable", "tagged", "packed", "reported", "stopped"]
    assert (project / "src/version.py").read_text() == 'VERSION = "1.1"\n'
    assert (project.parent / "escaped").exists() is not sandboxed
    assert [denial["tool_name"] for denial in result["permission_denials"]] == ["Read", "Bash"]

    *_, packer, last = api.requests
    assert b"You pack releases." in packer.body and "Read" not in packer.tool_names
    assert "unknown" in result_texts(packer)[0] and "It may be packed." in result_texts(last)[0]
    assert len(api.requests) == 7 and not any(request.missed_tokens for request in api.requests)
    assert not any(b"swordfish" in request.body for request in api.requests)

    capsys.readouterr()
    assert main(["verify"]) == 0
    assert [line.split("ok: ")[1] for line in capsys.readouterr().out.splitlines()] == [
        "5 requests proven",
        "2 requests proven",
    ]
    assert main(["replay", "release"]) == 0
