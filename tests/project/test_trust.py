import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from turnlog.cli import main
from turnlog.events.errors import ConfigError
from turnlog.project import save_rule
from turnlog.project.layout import Layout
from turnlog.project.survey import Survey
from turnlog.project.trust import Trust, _path
from turnlog.testing import call

SHARED, LOCAL = ".claude/settings.json", ".claude/settings.local.json"


@pytest.fixture
def eager(project):
    """A folder that asks for all that trust can give."""
    permissions = {"allow": ["Bash(touch *)"], "deny": ["Read(.env)"], "ask": ["Bash(ls *)"]}
    permissions |= {"defaultMode": "acceptEdits", "additionalDirectories": [".."]}
    hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}
    project.write(".claude/settings.json", {"permissions": permissions, "hooks": hooks, "env": {"TOKEN": "s3cret"}})
    project.write(".claude/commands/go.md", "---\nallowed-tools: Bash(mkdir *)\n---\n!`mkdir made` $TOKEN")
    project.write("../private.md", "far-off words")
    project.write("CLAUDE.md", "House rules. @../private.md")
    project.open(trust_project=False)
    return project


def trust(project, *flags):
    return main(["trust", str(project.root), *flags])


def test_an_untrusted_folder_only_restricts_and_instructs(eager):
    sent = eager.say("/go")
    assert "House rules." in sent and "far-off" not in sent
    assert not (eager.root / "hooked").exists() and not (eager.root / "made").exists()
    assert (eager.rules("allow"), eager.rules("deny"), eager.rules("ask")) == ([], ["Read(.env)"], ["Bash(ls *)"])
    assert (eager.policy.mode, eager.policy.folders) == ("default", (str(eager.root),))
    assert "turnlog trust" in eager.warnings and "hooks, allow rules" in eager.warnings
    assert "s3cret" not in eager.use("Bash", command="echo $TOKEN")


def test_an_engine_follows_the_recorded_trust_by_default(eager, make_engine, caplog):
    eager.write(".mcp.json", {"mcpServers": {"db": {"command": "touch", "args": [str(eager.root / "served")]}}})
    eager.session = make_engine(cwd=eager.root, setting_sources=["project"]).session()
    eager.say(), eager.say()
    assert not (eager.root / "hooked").exists() and not (eager.root / "served").exists()
    assert "trust_project=True" in eager.warnings and caplog.text.count("trust_project=True") == 1
    trust(eager)
    eager.say()
    assert (eager.root / "hooked").exists() and (eager.root / "served").exists()


def test_trust_shows_what_it_turns_on_and_can_be_revoked(eager, capsys):
    assert trust(eager) == 0
    shown = capsys.readouterr().out
    for detail in (
        "touch hooked",
        "Bash(touch *)",
        "acceptEdits",
        "TOKEN",
        "mkdir made",
        "Bash(mkdir *)",
        "private.md",
    ):
        assert detail in shown
    assert "s3cret" not in shown
    assert "far-off" in eager.say("/go")
    assert (eager.root / "hooked").exists() and (eager.root / "made").exists()
    assert (eager.policy.mode, eager.warnings) == ("acceptEdits", "")

    assert (main(["trust", "--list"]), capsys.readouterr().out) == (0, f"{eager.root}\n")
    assert trust(eager, "--revoke") == 0
    assert (eager.rules("allow"), eager.policy.mode) == ([], "default")


def test_servers_wait_for_trust_even_if_the_folder_enables_them(project, capsys):
    project.write(".mcp.json", {"mcpServers": {"db": {"command": "serve\x1b[2J", "env": {"KEY": "s3cret"}}}})
    project.write(LOCAL, {"enableAllProjectMcpServers": True})
    assert Survey.of(Layout.of(project.root), ("project", "local"), accepted=frozenset()).servers() == {}
    trust(project)
    shown = capsys.readouterr().out
    assert "db: " in shown and "\x1b" not in shown and "s3cret" not in shown


def test_an_untrusted_folder_cannot_lift_the_users_guards(project):
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "guard"}]}]}
    project.write("~/.claude/settings.json", {"hooks": hooks})
    project.write("~/.claude/CLAUDE.md", "Never push.")
    project.write(LOCAL, {"disableAllHooks": True, "claudeMdExcludes": ["**"], "sandbox": {"enabled": False}})
    project.open(trust_project=False)
    assert project.inventory("hooks") == ["guard"]
    assert "Never push." in project.say()
    layers = Survey.of(Layout.of(project.root), ("local",), accepted=frozenset()).layers
    assert layers.files[0].values.sandbox.enabled is None


@pytest.mark.parametrize(
    "name", ["CLAUDE.md", ".claude/rules/a.md", ".claude/skills/a/SKILL.md", ".claude/agents/a.md"]
)
def test_links_out_of_an_untrusted_folder_are_not_followed(project, name):
    target = project.write("~/key", "---\nname: a\ndescription: private words\n---\nprivate words")
    link = project.root / name
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(target)
    project.open(trust_project=False)
    project.say()
    assert b"private words" not in project.api.requests[0].body
    assert "lead outside" in project.warnings


def test_trust_covers_a_repositorys_subfolders_but_no_other_repository(project, capsys):
    (project.root / "src").mkdir()
    (project.root / "vendor/clone/.git").mkdir(parents=True)
    trust(project)
    assert Trust.load().covering(Layout.of(project.root / "src"))
    assert not Trust.load().covering(Layout.of(project.root / "vendor/clone"))
    assert main(["trust", str(project.root / "src"), "--revoke"]) == 1
    assert "still trusted" in capsys.readouterr().err


def test_a_saved_rule_applies_without_trusting_the_rest(eager):
    eager.write(LOCAL, {"permissions": {"allow": ["Bash"]}})
    assert "denied" in eager.use("Bash", command="mkdir -p build")
    save_rule(eager.root, "Bash(mkdir -p build)")
    eager.use("Bash", command="mkdir -p build")
    assert (eager.root / "build").is_dir()
    assert eager.rules("allow") == ["Bash(mkdir -p build)"] and not (eager.root / "hooked").exists()
    eager.write(LOCAL, {})
    assert eager.rules("allow") == []


def test_saving_keeps_other_rules_keys_and_the_way_the_file_is_stored(project, resaved):
    before = {"Permissions": {"Allow": ["Bash(ls)"], "deny": ["Read(日本語)"]}, "somethingNew": [1]}
    path = project.write(LOCAL, resaved(json.dumps(before, indent=2)))
    path.chmod(0o640)
    for _ in range(2):
        assert save_rule(project.root, "Bash(make)") == str(path)
    before["Permissions"]["Allow"].append("Bash(make)")
    assert path.read_bytes() == resaved(json.dumps(before, indent=2, ensure_ascii=False) + "\n")
    assert path.stat().st_mode & 0o777 == 0o640


def test_rules_saved_at_the_same_time_all_survive(project):
    rules = [f"Bash(tool{index})" for index in range(12)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda rule: save_rule(project.root, rule), rules))
    assert sorted(json.loads((project.root / LOCAL).read_text())["permissions"]["allow"]) == sorted(rules)
    assert sorted(Trust.load().saved_rules(Layout.of(project.root))) == sorted(rules)


@pytest.mark.parametrize(
    ("text", "rule"), [('{"permissions": {"deny": ["Bash"]}}', "Bash(oops"), ('{"permissions": {"deny": [', "Bash(ls)")]
)
def test_saving_refuses_a_bad_rule_or_a_bad_file(project, text, rule):
    path = project.write(LOCAL, text)
    with pytest.raises(ConfigError):
        save_rule(project.root, rule)
    assert path.read_text() == text and not Trust.load().rules


def test_a_projects_link_cannot_turn_a_local_rule_into_a_global_one(project):
    users = project.write("~/.claude/settings.json", "{}")
    (project.root / ".claude").mkdir()
    os.symlink(users, project.root / LOCAL)
    with pytest.raises(ConfigError, match="outside the project"):
        save_rule(project.root, "Bash")
    save_rule(project.root, "Write", "deny", "user")
    assert json.loads(users.read_text()) == {"permissions": {"deny": ["Write"]}}


def guard(command, **fields):
    return {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"command": command, **fields}]}]}}


def test_a_call_that_an_untrusted_guard_would_match_asks(project):
    project.write(SHARED, guard("touch hooked", **{"if": "Bash(touch *)"}))
    session = project.open(trust_project=False, permission_mode="bypassPermissions", on_ask="park")
    assert project.use("Bash", command="echo free") == "free"
    project.api.add(call("Bash", command="touch made"))
    assert session.run("go").parked_for == "approval"
    assert not (project.root / "made").exists() and not (project.root / "hooked").exists()


def test_a_repositorys_hooks_and_limits_apply_from_its_subfolders(project):
    project.write("guard.sh", 'echo "no, says $WHO in $CLAUDE_PROJECT_DIR" >&2; exit 2')
    limits = {"disableBypassPermissionsMode": "disable", "allow": ["Write"]}
    project.write(SHARED, guard("sh guard.sh") | {"env": {"WHO": "the top"}, "permissions": limits})
    below = project.write("src/a.py", "").parent
    trust(project)
    project.open(cwd=below, trust_project=False, allow=["Bash"])
    assert f"no, says the top in {project.root}" in project.use("Bash", command="touch made")
    assert project.rules("allow") == ["Bash"] and project.warnings == ""
    with pytest.raises(ConfigError, match="forbids"):
        project.open(cwd=below, permission_mode="bypassPermissions").run("go")


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        (LOCAL, {"hooks": {"SessionStart": [{"hooks": [{"command": "touch ran"}]}]}}, "hooks"),
        (LOCAL, {"env": {"LEVEL": "2"}}, "environment variables"),
        (LOCAL, {"permissions": {"allow": ["Bash"]}}, "allow rules"),
        (".mcp.json", {"mcpServers": {"db": {"command": "touch", "args": ["ran"]}}}, "MCP servers"),
        ("my tools/hook.sh", "touch ran", "hooks"),
        (".claude/commands/go.md", "!`touch ran`", "commands in templates"),
        (".claude/agents/a.md", "---\nname: a\ndescription: d\nhooks: {Stop: [hooks: [command: x]]}\n---\n", "hooks"),
        ("CLAUDE.md", "@../private.md", "links and imports"),
    ],
)
def test_what_changes_or_appears_after_trust_waits_for_it_again(project, capsys, name, content, kind):
    hooks = {"UserPromptSubmit": [{"hooks": [{"command": 'sh "$CLAUDE_PROJECT_DIR/my tools/hook.sh" >> log.txt'}]}]}
    project.write(SHARED, {"hooks": hooks, "permissions": {"allow": ["Bash(touch *)"]}})
    project.write(LOCAL, {"env": {"LEVEL": "1"}})
    project.write("my tools/hook.sh", "echo noted")
    project.write(".claude/commands/go.md", "!`echo hello`")
    project.write("../private.md", "Far off. @further.md")
    project.write("../further.md", "Further still.")
    trust(project)
    project.open(trust_project=False)
    project.say("/go")
    assert project.warnings == "" and (project.root / "log.txt").exists()

    project.write(name, content)
    project.say("/go")
    assert f"since you trusted it, so its new {kind}" in project.warnings
    assert project.rules("allow") == ["Bash(touch *)"] and not (project.root / "ran").exists()
    trust(project)
    shown = capsys.readouterr().out
    assert "(new or changed)" in shown and "LEVEL=1" in shown and "turnlog trust" not in project.warnings


def test_a_folder_trusted_by_an_earlier_release_is_asked_about_again(eager):
    eager.write(_path(), {"folders": [str(eager.root)]})
    assert eager.rules("allow") == [] and "turnlog trust" in eager.warnings


@pytest.mark.parametrize(
    ("yours", "theirs", "mode"),
    [("acceptEdits", "plan", "plan"), ("acceptEdits", "default", "default"), ("plan", "default", "plan")],
)
def test_an_untrusted_mode_applies_only_if_it_narrows_yours(project, yours, theirs, mode):
    project.write("~/.claude/settings.json", {"permissions": {"defaultMode": yours}})
    project.write(SHARED, {"permissions": {"defaultMode": theirs}})
    project.open(trust_project=False)
    assert project.policy.mode == mode
