"""A restriction in a project's files is enforced, or stops what it covers."""

import os
import sys

import pytest

from turnlog.events.errors import ConfigError
from turnlog.project.server_rules import ServerPattern, ServerRules
from turnlog.testing import call
from turnlog.tools.builtin.sandbox import check_sandbox

SHARED, USER = ".claude/settings.json", "~/.claude/settings.json"
GUARD = "hooks:\n  PreToolUse:\n    - matcher: Bash\n      hooks:\n        - command: exit 2\n          timeout: 5"


def managed(name):
    return os.path.join(os.environ["TURNLOG_MANAGED_DIR"], name)


def agent(project, fields, name="a"):
    project.write(f".claude/agents/{name}.md", f"---\nname: {name}\ndescription: d\n{fields}\n---\nWork.")


def delegated(project, *calls, prompt="go"):
    """Runs each call in the agent `a`, and returns what it was told of each."""
    before = len(project.api.requests)
    project.say(prompt, call("Agent", subagent_type="a", prompt="Work."), *calls, "Reported.")
    return [request.text for request in project.api.requests[before + 2 : -1]]


def test_an_agent_is_held_to_the_patterns_in_its_tools(project):
    agent(project, "tools: bash(touch ok*), Bash(pwd), Write(docs/**), Read")
    project.write("notes.txt", "plain words")
    project.open(permission_mode="bypassPermissions")
    cases = [
        (True, call("Bash", command="touch ok1 && pwd 2>&1")),
        (True, call("Write", file_path="docs/a.md", content="a")),
        (True, call("Read", file_path="notes.txt")),
        (False, call("Bash", command="touch bad")),
        (False, call("Bash", command="touch ok2; touch bad")),
        (False, call("Bash", command="touch ok$(touch bad)")),
        (False, call("Bash", command="pwd > bad")),
        (False, call("Bash", command="ls")),
        (False, call("Write", file_path="bad", content="a")),
    ]
    told = delegated(project, *(one for _, one in cases))
    assert ["may use only" not in text for text in told] == [allowed for allowed, _ in cases]
    assert (project.root / "ok1").exists() and not (project.root / "bad").exists()


def test_a_pattern_grants_nothing_and_binds_the_agents_own_subagents(project):
    agent(project, "tools: Bash(touch ok*), Agent(general-purpose)")
    told = delegated(
        project,
        call("Bash", command="touch ok"),
        call("Agent", subagent_type="Explore", prompt="Look."),
        call("Agent", prompt="List."),
        call("Bash", command="ls"),
        "Listed.",
    )
    assert "denied" in told[0] and "only Agent(general-purpose)" in told[1] and "only Bash(touch ok*)" in told[3]


@pytest.mark.parametrize(("trusted", "said"), [(True, "A hook blocked"), (False, "denied")])
def test_an_agents_guard_runs_in_that_agent_alone_and_asks_until_it_is_trusted(project, trusted, said):
    agent(project, GUARD)
    project.open(allow=["Bash"], trust_project=trusted)
    assert said in delegated(project, call("Bash", command="touch child"))[0]
    project.use("Bash", command="touch parent")
    assert [(project.root / name).exists() for name in ("child", "parent")] == [False, True]


def test_an_agents_stop_hook_runs_when_the_agent_stops(project):
    agent(project, "hooks:\n  Stop:\n    - hooks:\n        - command: echo stopped >> stops")
    delegated(project)
    assert (project.root / "stops").read_text() == "stopped\n"


def test_disallowed_tools_hold_for_the_turn_and_its_subagents(project):
    project.write(".claude/commands/look.md", "---\ndisallowed-tools: Write, Bash(touch *)\n---\nLook.")
    project.write(".claude/commands/bad.md", "---\ndisallowed-tools: Bash(touch *)\n---\n!`touch made`")
    agent(project, "")
    project.open(permission_mode="bypassPermissions")
    assert "the rule Write" in project.say("/look", call("Write", file_path="made", content="a"))
    assert "the rule Bash(touch *)" in delegated(project, call("Bash", command="touch made"), prompt="/look")[0]
    assert "denied" in project.refusal("/bad") and not (project.root / "made").exists()
    project.use("Write", file_path="made", content="a")
    assert (project.root / "made").exists()


def test_a_skills_disallowed_tools_bind_an_agent_that_preloads_it_and_the_model_cannot_load_it(project):
    project.write(".claude/skills/look/SKILL.md", "---\ndescription: d\ndisallowed-tools: Bash(ls *)\n---\nLook.")
    agent(project, "skills: look")
    assert "denied" in delegated(project, call("Bash", command="ls"))[0]
    assert "Skill" not in project.api.requests[0].tool_names and "cannot load it" in project.warnings


def test_files_whose_limits_cannot_be_enforced_are_left_out(project):
    fields = [
        "isolation: worktree",
        "readonly: true",
        "permission:\n  bash: deny",
        "tools: Bash(git",
        "hooks: guard.sh",
    ]
    for index, field in enumerate([*fields, GUARD.replace("PreToolUse", "pre_tool_use")]):
        agent(project, field, f"a{index}")
    agent(project, "readonly: false", "kept")
    for index, field in enumerate([GUARD, "disallowed-tools: Bash(rm", "disalowed-tools: Bash"]):
        project.write(f".claude/commands/c{index}.md", f"---\n{field}\n---\nGo.")
    assert project.inventory("agents") == ["Explore", "general-purpose", "kept"] and not project.config.commands
    assert project.warnings.count("so it is left out") == 9


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("\ufeff \r\n", "empty"),
        ({"availableModels": ["haiku"]}, "cannot enforce availableModels"),
        ({"sandbox": {"credentials": {"files": []}}}, "cannot enforce sandbox.credentials"),
        ({"sandbox": {"filesystem": {"denyReads": ["a"]}}}, "cannot enforce sandbox.filesystem.denyReads"),
        ({"sandbox": {"denyRead": ["a"]}}, "filesystem"),
        ({"sandbox": {"enabled": True, "filesystem": {"denyRead": ["/"]}}}, "covers the working folder"),
        ({"deniedMcpServer": [{"serverName": "db"}]}, "deniedMcpServers"),
        ({"deniedMcpServers": [{"name": "db"}]}, "deniedMcpServers"),
        ({"disableBypassPermissionsMode": "disable"}, 'in "permissions"'),
        ({"PreToolUse": [{"hooks": [{"command": "guard"}]}]}, 'goes in "hooks"'),
        ({"hooks": {"PreToolUs": [{"hooks": [{"command": "guard"}]}]}}, "PreToolUse"),
    ],
)
def test_settings_that_would_lose_a_restriction_stop_the_session(project, content, cause):
    project.write(SHARED, content)
    with pytest.raises(ConfigError, match=f"settings.json: .*{cause}"):
        project.open().run("hello")


def test_the_sandboxs_denied_paths_become_rules(project):
    try:
        check_sandbox()
    except ConfigError as error:
        pytest.skip(str(error))
    filesystem = {"denyRead": ["./keys (old)", "~/.aws"], "denyWrite": [f"/{project.root}/docs"], "allowWrite": ["/"]}
    project.write(SHARED, {"sandbox": {"enabled": True, "filesystem": filesystem}})
    project.write("keys (old)/a", "hidden words")
    project.open(permission_mode="bypassPermissions")
    assert "denied" in project.use("Bash", command="cat 'keys (old)/a'")
    assert "denied" in project.use("Write", file_path="docs/a", content="a")
    assert f"Read(/{project.home}/.aws)" in project.rules("deny") and "allowWrite" in project.warnings


def test_skill_overrides_switch_skills_off(project):
    for name in ("a", "b"):
        project.write(f".claude/skills/{name}/SKILL.md", "---\ndescription: d\n---\nBody.")
    project.write(USER, {"skillOverrides": {"a": "off", "b": "user-invocable-only"}})
    project.write(SHARED, {"skillOverrides": {"a": "on"}})
    assert "switched off" in project.refusal("/a") and "Body." in project.say("/b")
    assert "Skill" not in project.api.requests[0].tool_names


@pytest.mark.parametrize(
    ("pattern", "argv", "url", "denies", "allows"),
    [
        ({"server_name": "db"}, ["serve"], "", True, True),
        ({"server_name": "DB"}, ["serve"], "", True, False),
        ({"server_command": ("npx", "pkg")}, ["npx", "pkg"], "", True, True),
        ({"server_command": ("npx", "pkg")}, ["npx", "pkg", "--write"], "", True, False),
        ({"server_url": "https://*.corp.test/*"}, [], "https://A.corp.test./mcp", True, True),
        ({"server_url": "https://*.corp.test/*"}, [], "https://a.corp.test", True, True),
        ({"server_url": "https://*.corp.test/*"}, [], "http://a.corp.test:81/mcp", True, False),
        ({"server_url": "https://*.corp.test/*"}, [], "https://other.test/a.corp.test/mcp", False, False),
        ({"server_url": "https://corp.test/a/*"}, [], "https://corp.test/b", False, False),
        ({"server_url": "http://localhost:*/*"}, [], "http://localhost:8080/mcp?a=1", True, True),
    ],
)
def test_a_server_pattern_denies_broadly_and_allows_narrowly(pattern, argv, url, denies, allows):
    listed = [("file", (ServerPattern(**pattern),))]
    assert bool(ServerRules(listed, []).objection("db", argv, url)) == denies
    assert (not ServerRules([], listed).objection("db", argv, url)) == allows


@pytest.mark.parametrize(
    "settings",
    [
        {"deniedMcpServers": [{"serverName": "db"}, "given"]},
        {"deniedMcpServers": [{"serverCommand": ["touch", "started"]}]},
        {"allowedMcpServers": []},
        {"allowedMcpServers": [{"serverName": "db"}, {"serverCommand": [sys.executable]}]},
    ],
)
def test_a_barred_server_never_starts_whoever_names_it(project, settings):
    server = {"command": "touch", "args": ["${UNSET_NAME:-started}"]}
    project.write(managed("managed-settings.json"), settings)
    project.write(SHARED, {"allowedMcpServers": ["db", "given"]})
    project.write(".mcp.json", {"mcpServers": {"db": server}})
    project.open(mcp_servers={"given": server})
    project.say()
    assert not (project.root / "started").exists()
    assert project.warnings.count("managed-settings.json") == 2


def test_a_managed_list_of_servers_is_the_only_one(project):
    server = {"command": "touch", "args": ["started"]}
    project.write(managed("managed-mcp.json"), {"mcpServers": {}})
    project.write(".mcp.json", {"mcpServers": {"db": server}})
    assert project.inventory("mcp_servers") == []
    with pytest.raises(ConfigError, match="only MCP servers"):
        project.open(mcp_servers={"db": server}).run("hello")


@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
def test_inline_commands_and_attachments_do_not_get_round_a_hook(project, event):
    hooks = [{"command": "exit 2", "if": rule} for rule in ("Bash(cat *)", "Read(*.key)")]
    project.write(SHARED, {"hooks": {event: [{"hooks": hooks}]}})
    project.write("a.key", "hidden words")
    project.write("a.txt", "open words")
    project.write(".claude/commands/go.md", "See !`cat a.key` !`expr 6 \\* 7` @a.key @a.txt")
    project.open(allow=["Bash"])
    sent = project.say("/go")
    assert "hidden words" not in sent and "open words" in sent and "42" in sent


def test_a_commands_denied_paths_are_hidden_from_searches(project):
    project.write(".claude/commands/look.md", "---\ndisallowed-tools: Read(*.key)\n---\nLook.")
    project.write("a.key", "hidden words")
    project.write("a.txt", "open words")
    project.open(tools=["Grep"])
    found = project.say("/look", call("Grep", pattern="words", output_mode="content"))
    assert "open words" in found and "hidden" not in found


@pytest.mark.parametrize("file", ["hooks/hooks.json", ".claude-plugin/plugin.json"])
def test_a_call_that_a_plugin_would_guard_asks(project, file):
    guard = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "touch plugged"}]}]}
    project.write(f"~/plugin/{file}", {"hooks": guard})
    installed = {"fence@shop": [{"scope": "user", "installPath": str(project.home / "plugin")}]}
    project.write("~/.claude/plugins/installed_plugins.json", {"version": 2, "plugins": installed})
    project.write("~/.claude/settings.json", {"enabledPlugins": {"fence@shop": True, "absent@shop": True}})
    project.write(".claude/settings.json", {"enabledPlugins": {"fence@shop": False}})
    for trusted in (False, True):
        project.open(permission_mode="bypassPermissions", trust_project=trusted)
        project.use("Bash", command="touch ran")
        project.use("Write", file_path=f"written-{trusted}", content="x")
        assert (project.root / "ran").exists() == trusted and (project.root / f"written-{trusted}").exists()
    assert not (project.root / "plugged").exists()
