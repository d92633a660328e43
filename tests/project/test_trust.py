import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from turnlog.cli import main
from turnlog.events.errors import ConfigError
from turnlog.project import save_rule
from turnlog.project.layout import Layout
from turnlog.project.survey import Survey
from turnlog.project.trust import Trust

LOCAL = ".claude/settings.local.json"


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
