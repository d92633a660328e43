import os
import subprocess

import psutil
import pytest
from support import eventually, of_type

from turnlog.events import types as ev
from turnlog.events.errors import ConfigError, Refused
from turnlog.project.context import expansion
from turnlog.project.context.arguments import Arguments
from turnlog.testing import call
from turnlog.tools.builtin.sandbox import check_sandbox

PDF = "---\ndescription: Fill in PDF forms\n---\nUse ${CLAUDE_SKILL_DIR}/fill.py on $ARGUMENTS."


def command(project, text, name="go"):
    return project.write(f".claude/commands/{name}.md", text)


def skill(project, name, text, home=""):
    return project.write(f"{home}.claude/skills/{name}/SKILL.md", text)


def test_arguments_fill_their_places(project):
    command(project, "---\narguments: [who]\n---\n[$ARGUMENTS] [$0] [$ARGUMENTS[1]] [$who] [$5] [\\$0] [$HOME]")
    command(project, "No places.", "plain")
    sent = project.say('/go "Ada L" $0 !`date`')
    assert sent.endswith('["Ada L" $0 !`date`] [Ada L] [$0] [Ada L] [$5] [$0] [$HOME]')
    assert project.say("/plain one\ntwo").endswith("No places.\n\nArguments: one\ntwo")


def test_a_skill_beats_a_command_and_the_users_beats_the_projects(project):
    command(project, "project command", "a")
    project.write("~/.claude/commands/a.md", "user command")
    assert "user command" in project.say("/a")
    skill(project, "a", "project skill")
    assert "project skill\n</skill>" in project.say("/a")
    skill(project, "a", "user skill", "~/")
    assert "user skill\n</skill>" in project.say("/a")


def test_commands_are_listed_and_found_however_they_are_spelled(project, resaved):
    text = "---\nDescription: Prüfen: alles\nargument-hint: [file] [why]\n---\nПроверь $0\n"
    project.write(".claude/commands/team/U\u0308ber prüfen.MD", resaved(text))
    assert "/team:Über-prüfen  Prüfen: alles [file] [why]" in project.open().run("/help").text
    assert project.say("/über-PRÜFEN 日本").endswith("Проверь 日本")
    assert project.warnings == ""


def test_an_unknown_command_is_refused_but_a_path_is_a_prompt(project):
    command(project, "Review.", "review")
    assert project.refusal("/reveiw it") == "There is no command /reveiw. Did you mean /review?"
    for text in ("/usr/bin/env is missing", "/tmp is full", "/robots.txt gives 404", "/ 2 is half", "see /review"):
        assert project.say(text) == text
    assert project.say([{"type": "text", "text": "/review"}]) == "/review"


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("---\ndescription: never closed\n", "no closing ---"),
        ("---\nname: a\n  b: [\n---\n", "not valid YAML at line 3"),
        ("---\nmodel: a\nModel: b\n---\n", "gives Model twice"),
        ("---\ndisable-model-invocation: perhaps\n---\n", "must be true or false"),
        ("---\ndisable-model-invokation: true\n---\n", "did you mean disable-model-invocation"),
        ("---\nname: " + "[" * 15_000 + "\n---\n", "not valid YAML"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_skill_is_left_out_by_name(project, header, cause):
    path = skill(project, "broken", header + "Body.")
    skill(project, "sound", PDF)
    assert project.inventory("skills") == ["sound"]
    assert str(path) in project.warnings and cause in project.warnings


def test_fields_that_have_no_effect_are_named(project):
    skill(project, "a", "---\nlicense: MIT\nhooks:\n  Stop: []\neffort: max\n---\nBody.")
    assert project.warnings.endswith("SKILL.md: turnlog does not act on effort, hooks")


def test_a_command_lends_its_tools_and_model_to_one_turn(project):
    command(project, "---\nallowed-tools: Bash(mkdir a:*), Read\nmodel: haiku\n---\nMake it.")
    project.say("/go", call("Bash", command="mkdir a"))
    assert (project.root / "a").is_dir() and project.api.requests[-1].model == "claude-haiku-5-5"
    assert "denied" in project.use("Bash", command="mkdir a b")
    assert project.api.requests[-1].model == "claude-sonnet-5-6"


def test_inline_commands_run_under_the_bash_rules(project):
    project.write("a.txt", "see @b.txt")
    project.write("b.txt", "not asked for")
    command(project, "Is: !`cat a.txt`\n```!\necho one\necho two\n```\n!`cat gone` !`touch made` Wow!`code`")
    sent = project.say("/go")
    assert "Is: see @b.txt\none\ntwo\n[`cat gone` ended with status 1.]\ncat: gone" in sent
    assert "`touch made` belongs here. It was not run" in sent and sent.endswith("Wow!`code`")
    assert not (project.root / "made").exists() and "not asked for" not in sent


def test_a_denied_inline_command_stops_the_prompt_before_any_runs(project):
    command(project, "---\nallowed-tools: Bash\n---\n!`touch first` !`rm -rf $0`")
    project.open(deny=["Bash(rm *)"])
    assert "denied by the rule Bash(rm *)" in project.refusal("/go x")
    assert not (project.root / "first").exists()


def test_an_argument_stays_text_in_a_command():
    for value in ("a; echo b", "$(echo c) `echo d`", 'it\'s "so" \\', "*", "x\necho y"):
        arguments = Arguments(value, (), {})
        script = arguments.fill_command("printf '%s\\0' \"<$ARGUMENTS>\" '<$ARGUMENTS>' $ARGUMENTS")
        printed = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split("\0")
        assert printed[:-1] == [f"<{value}>"] * 2 + value.replace('"so"', "so").split()
    with pytest.raises(Refused, match="cannot be quoted safely"):
        Arguments("a;b", (), {}).fill_command('echo "$(echo $0)"')


def test_an_inline_commands_time_and_output_are_bounded(project, monkeypatch):
    monkeypatch.setattr(expansion, "COMMANDS_TIMEOUT_S", 0.2)
    command(project, "---\nallowed-tools: Bash\n---\n!`yes` !`touch late`")
    sent = project.say("/go")
    assert "ran out of time" in sent and len(sent) < 40_000 and not (project.root / "late").exists()


def test_an_interrupt_ends_an_inline_command(project):
    command(project, "---\nallowed-tools: Bash\n---\n!`echo $$ > pid; exec sleep 60`")
    project.open().send("/go")
    pid = int(eventually(lambda: (project.root / "pid").exists() and (project.root / "pid").read_text()))
    project.session.interrupt()
    assert project.session.resume().is_error and project.api.requests == []
    eventually(lambda: not psutil.pid_exists(pid))


def test_a_lost_preparation_repeats_only_harmless_commands(project):
    command(project, "---\nallowed-tools: Bash\n---\n!`echo harmless` !`echo once >> runs; sleep 60`")
    project.open("s").send("/go")
    eventually(lambda: (project.root / "runs").exists() and (project.root / "runs").read_text())
    project.api.add("Done.")
    assert project.open("s").resume().reason == "completed"
    assert "harmless [Outcome unknown" in project.api.requests[0].text
    assert (project.root / "runs").read_text() == "once\n"


def test_the_model_is_told_of_skills_and_loads_one(project):
    folder = project.home / ".claude/skills/pdf"
    folder.parent.mkdir(parents=True)
    folder.symlink_to(project.write("~/dotfiles/pdf/SKILL.md", PDF).parent)
    project.write(folder / "fill.py", "the script")
    skill(project, "deploy", "---\ndescription: Ship it\ndisable-model-invocation: true\n---\nShip.")
    skill(project, "lore", "---\ndescription: Background\nuser-invocable: false\n---\nLore.")
    listing = project.say()
    assert "- pdf: Fill in PDF forms" in listing and "deploy" not in listing and "fill.py" not in listing
    assert f"Use {folder}/fill.py on a.pdf." in project.use("Skill", skill="pdf", args="a.pdf")
    assert "the script" in project.use("Read", file_path=f"{folder}/fill.py")
    assert "Only the user" in project.use("Skill", skill="deploy")
    assert "no skill 'nope'" in project.use("Skill", skill="nope")
    assert "cannot be typed" in project.refusal("/lore")


def test_a_denied_skill_is_hidden_under_every_spelling(project):
    skill(project, "pdf", PDF)
    skill(project, "other", "Other.")
    project.open(deny=["Skill(pdf)"])
    assert "pdf" not in project.say()
    assert "denied" in project.use("Skill", skill="/PDF")


def test_a_skill_that_the_model_loads_changes_and_grants_nothing(project):
    skill(project, "a", "---\nallowed-tools: Bash\n---\n!`echo read` !`touch made` !`echo x > made`")
    project.say("go", call("Skill", skill="a"), call("Bash", command="touch made"))
    assert "\nread [The output of `touch made`" in project.api.requests[1].text
    assert not (project.root / "made").exists()


def test_adding_and_removing_skills_is_no_boundary(project):
    first = skill(project, "pdf", PDF)
    project.say()
    second = skill(project, "sql", "---\ndescription: Tune queries\n---\nExplain first.")
    assert "- sql: Tune queries" in project.say()
    for path in (first, second):
        os.unlink(path)
    assert "no longer available" in project.say()
    assert not of_type(project.session, ev.HistoryRewritten)


def test_there_is_no_skill_tool_without_skills(project):
    project.say()
    assert "Skill" not in project.api.requests[0].tool_names


def test_a_forking_skill_is_handed_to_a_subagent(project):
    skill(project, "audit", "---\ncontext: fork\nagent: Explore\n---\nAudit $0.")
    sent = project.say("/audit src")
    assert 'Call Agent with subagent_type "Explore"' in sent and "Audit src." in sent
    project.open(tools=["Read"])
    assert "only in the agent Explore" in project.refusal("/audit src") and "needs the Agent tool" in project.warnings


def test_an_agent_file_sets_its_prompt_tools_model_and_skills(project, resaved):
    header = "name: reviewer\ndescription: Use when: code changed\ntools: Read, Bash, Write\ndisallowedTools: [Write]"
    project.write(".claude/agents/r.md", resaved(f"---\n{header}\nmodel: haiku\nskills: pdf\n---\nSei streng.\n"))
    project.write("~/.claude/agents/r.md", "---\nname: reviewer\ndescription: The user's\n---\nBe kind.")
    skill(project, "pdf", PDF)
    project.say("go", call("Agent", subagent_type="reviewer", prompt="Review."), "Fine.")
    parent, child, _ = project.api.requests
    assert "reviewer: Use when: code changed" in str(parent.json["tools"])
    assert (child.tool_names, child.model) == (["Read", "Bash"], "claude-haiku-5-5")
    assert "Sei streng." in str(child.json["system"]) and "fill.py" in str(child.json["system"])
    assert child.text == "Review."


def test_an_agent_whose_limits_are_unclear_is_left_out(project):
    fields = ["disalowedTools: Bash", "disallowedTools: Bash(rm", "tool: Read", "permissionMode: plna", "maxTurns: 0"]
    for index, field in enumerate([*fields, "tools: Read\ntools: Bash"]):
        project.write(f".claude/agents/{index}.md", f"---\nname: a{index}\ndescription: d\n{field}\n---\nBody.")
    project.write(".claude/agents/6.md", "No frontmatter.")
    assert project.inventory("agents") == ["Explore", "general-purpose"]
    assert [f"{index}.md" in line for index, line in enumerate(project.inventory("warnings"))] == [True] * 7


def test_the_sandbox_confines_inline_commands(project):
    try:
        check_sandbox()
    except ConfigError as error:
        pytest.skip(str(error))
    project.write(".claude/settings.json", {"sandbox": {"enabled": True}})
    command(project, "---\nallowed-tools: Bash\n---\n!`touch inside ../outside`")
    project.say("/go")
    assert (project.root / "inside").exists() and not (project.root.parent / "outside").exists()
