import json
import os

import pytest

from turnlog.events.content import describe
from turnlog.events.errors import ConfigError
from turnlog.project.layout import Layout
from turnlog.project.survey import Survey

SHARED, LOCAL, USER = ".claude/settings.json", ".claude/settings.local.json", "~/.claude/settings.json"
MANAGED = "~/managed/managed-settings.json"


def hook(command, event="PreToolUse"):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}}


def survey(project):
    return Survey.of(Layout.of(project.root), ("user", "project", "local"))


def test_each_layer_beats_those_below_it_and_lists_add_up(project):
    given = {}
    for index, name in enumerate([USER, SHARED, LOCAL, None, MANAGED]):
        settings = {"model": f"model-{index}", "permissions": {"deny": [f"Bash(tool{index} *)"]}}
        if name:
            project.write(name, settings)
        else:
            given = {"settings": settings}
        project.open(**given)
        assert project.config.settings.model == f"model-{index}"
    assert sorted(project.rules("deny")) == [f"Bash(tool{index} *)" for index in range(5)]


def test_the_callers_options_beat_the_files(project):
    project.write(SHARED, {"model": "opus[1m]", "effortLevel": "high", "permissions": {"defaultMode": "acceptEdits"}})
    assert (project.config.settings.model, project.config.settings.effort) == ("claude-opus-5-6", "high")
    assert project.policy.mode == "acceptEdits"
    project.open(model="haiku", permission_mode="plan")
    assert (project.config.settings.model, project.policy.mode) == ("claude-haiku-5-5", "plan")


def test_an_engine_reads_only_what_it_is_asked_to(project):
    for name in (USER, SHARED, LOCAL, MANAGED):
        project.write(name, "{broken")
    project.write("CLAUDE.md", "A standing rule.")
    project.open(setting_sources=[], settings={"permissions": {"deny": ["Write"]}})
    assert project.say("/hello") == "/hello"
    assert project.rules("deny") == ["Write"]


def test_variables_reach_commands_and_stay_out_of_the_log(project):
    project.write(LOCAL, {"env": {"PASSWORD": "hunter2-hunter2", "N": 3}, "permissions": {"allow": ["Bash"]}})
    assert project.use("Bash", command="echo ${#PASSWORD} $N") == "15 3"
    assert "hunter2" not in str([describe(event) for event in project.session.events()])


def test_extra_folders_can_be_read(project):
    notes = project.write("../docs/notes.txt", "far away")
    assert "denied" in project.use("Read", file_path=str(notes))
    project.write(SHARED, {"permissions": {"additionalDirectories": ["../docs"]}})
    assert "far away" in project.use("Read", file_path=str(notes))


def test_one_leading_slash_starts_at_the_settings_own_root_and_is_warned_of(project):
    project.write(SHARED, {"permissions": {"deny": ["Read(/etc/passwords.txt)"]}})
    project.write(USER, {"permissions": {"allow": ["Read(/notes/**)"]}})
    secret, note = project.write("etc/passwords.txt", "hidden"), project.write("~/.claude/notes/a.txt", "mine")
    (project.root / "link").symlink_to(secret)
    for spelling in ("etc/passwords.txt", str(secret), "etc/../etc/passwords.txt", "link"):
        assert "denied" in project.use("Read", file_path=spelling)
    assert "mine" in project.use("Read", file_path=str(note))
    assert "settings.json" in project.warnings and "/etc/passwords.txt" in project.warnings


def test_a_file_that_widens_the_mode_does_not_end_plan_mode(project):
    project.write(SHARED, {"permissions": {"defaultMode": "plan"}})
    project.open("s")
    project.say()
    project.write(SHARED, {"permissions": {"defaultMode": "bypassPermissions"}})
    project.open("s")
    assert project.policy.mode == "plan"


def test_a_new_deny_rule_holds_from_the_next_turn(project):
    project.write("a.txt", "plain")
    assert "plain" in project.use("Read", file_path="a.txt")
    project.write(LOCAL, {"permissions": {"deny": ["Read(a.txt)"]}})
    assert "denied" in project.use("Read", file_path="a.txt")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"permissions": {"deny": ["Bash"],}}', "line 1, column"),
        ('{"permissions": {"deny": ["Bash"], "deny": []}}', '"deny" is given twice'),
        ('{"permissions": {"deny": ["Bash"]}, "permissions": {}}', '"permissions" is given twice'),
        ('{"permissions": {"deny": ["Bash"], "Deny": []}}', "two spellings"),
        ('{"permissions": {"denny": ["Bash"]}}', 'did you mean "deny"'),
        ('{"permissions": {"blocked": ["Bash"]}}', "permissions.blocked"),
        ('{"permisions": {"deny": ["Bash"]}}', 'did you mean "permissions"'),
        ('{"rules": {"deny": ["Bash"]}}', 'did you mean "permissions"'),
        ('{"deny": ["Bash"]}', 'rules go in "permissions"'),
        ('{"permissions.deny": ["Bash"]}', '"permissions'),
        ('{"permissions": {"deny": "Bash"}}', "permissions.deny is wrong"),
        ('{"permissions": {"deny": ["Bash(rm *"]}}', "Bash(rm *"),
        ('{"permissions": {"defaultMode": "plna"}}', "plna"),
        ('{"permissions": {"deny": ["Read(\\ud800)"]}}', "surrogate"),
        ('["Bash"]', "one JSON object"),
        ("[" * 100_000, "nests too deeply"),
        ('{"model": "café"}'.encode("cp1252"), "save the file as UTF-8"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_settings_that_cannot_be_understood_are_refused_by_name(project, text, cause):
    path = project.write(SHARED, text)
    with pytest.raises(ConfigError) as caught:
        survey(project)
    assert str(path) in str(caught.value) and cause in str(caught.value)


def test_broken_settings_stop_the_session_before_any_request(project):
    project.write(SHARED, "{")
    with pytest.raises(ConfigError, match=r"settings\.json"):
        project.open(trust_project=False).run("hello")
    assert project.api.requests == []


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "named pipe"),
        (lambda path: path.symlink_to(path), "symbolic links"),
        (lambda path: path.symlink_to("gone"), "link to nothing"),
        (lambda path: (path.touch(), os.truncate(path, 1 << 32)), "larger than"),
    ],
)
def test_a_settings_file_that_is_no_plain_file_is_refused(project, make, cause):
    (project.root / ".claude").mkdir()
    make(project.root / SHARED)
    with pytest.raises(ConfigError, match=cause):
        survey(project)


def test_settings_saved_on_windows_or_in_another_letter_case_mean_the_same(project, resaved):
    text = json.dumps({"Permissions": {"DENY": ["Read(秘密/**)"], "defaultmode": "Plan"}}, indent=1, ensure_ascii=False)
    project.write(SHARED, resaved(text))
    permissions = survey(project).layers.files[0].values.permissions
    assert (permissions.deny, permissions.default_mode) == (("Read(秘密/**)",), "plan")


def test_what_is_left_out_is_named_and_the_denials_hold(project):
    permissions = {"allow": ["Bash(oops", "Bash(make)"], "deny": ["Write"], "defaultMode": "auto"}
    project.write(LOCAL, {"permissions": permissions, "apiKeyHelper": "x", "statusLine": {}})
    assert (project.rules("allow"), project.rules("deny")) == (["Bash(make)"], ["Write"])
    assert all(word in project.warnings for word in ("Bash(oops", "apiKeyHelper", "auto"))
    assert "statusLine" not in project.warnings


def test_managed_settings_can_forbid_bypass_and_other_files_hooks_and_allow_rules(project):
    only = {"allowManagedHooksOnly": True, "allowManagedPermissionRulesOnly": True}
    project.write(MANAGED, {"permissions": {"disableBypassPermissionsMode": "disable"}} | only | hook("audit"))
    project.write(SHARED, {"permissions": {"allow": ["Bash"], "deny": ["Write"]}, "disableAllHooks": True} | hook("x"))
    assert (project.inventory("hooks"), project.rules("allow"), project.rules("deny")) == (["audit"], [], ["Write"])
    with pytest.raises(ConfigError, match="forbids"):
        project.open(permission_mode="bypassPermissions").run("hello")


def test_a_hook_from_the_settings_runs(project):
    project.write(SHARED, hook('echo "the folder is $CLAUDE_PROJECT_DIR"', "UserPromptSubmit"))
    assert f"the folder is {project.root}" in project.say()


def test_servers_merge_by_name_and_honour_the_lists(project):
    def named(origin, *names):
        return {"mcpServers": {name: {"command": origin, "env": {"KEY": "${KEY}"}} for name in names}}

    here = named("local", "c") | {"disabledMcpServers": ["off"], "enabledMcpjsonServers": []}
    project.write("~/.claude.json", named("user", "a", "b", "off") | {"projects": {str(project.root): here}})
    project.write(".mcp.json", named("project", "b", "c", "d", "e"))
    project.write(LOCAL, {"disabledMcpjsonServers": ["e"]})
    servers = survey(project).servers()
    origins = {name: server["command"] for name, server in servers.items()}
    assert origins == {"a": "user", "b": "project", "c": "local", "d": "project"}
    assert servers["d"]["env"] == {"KEY": "${KEY}"}
    project.write(LOCAL, {"enabledMcpjsonServers": ["e"]})
    assert sorted(survey(project).servers()) == ["a", "b", "c", "e"]


def test_a_broken_list_of_servers_is_left_out_with_a_warning(project):
    project.write(".mcp.json", '{"servers": {"a": {"command": "a"}}}')
    assert '.mcp.json: it has no "mcpServers"' in project.warnings
