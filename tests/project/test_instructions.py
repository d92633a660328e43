import os

import pytest
from support import of_type

from turnlog.events import types as ev
from turnlog.testing import call


def in_order(text, *words):
    places = [text.index(word) for word in words]
    return places == sorted(places)


def test_files_lead_the_first_message_from_the_most_general_to_the_most_specific(project):
    names = ["~/managed/CLAUDE.md", "~/.claude/CLAUDE.md", "~/.claude/rules/a.md", "../CLAUDE.md", "CLAUDE.md"]
    names += [".claude/CLAUDE.md", "CLAUDE.local.md", ".claude/rules/deep/b.md"]
    for index, name in enumerate(names):
        project.write(name, f"rule number {index}")
    project.write("AGENTS.md", "for other tools")
    sent = project.say("the prompt")
    assert in_order(sent, *(f"rule number {index}" for index in range(len(names))), "the prompt")
    assert "for other tools" not in sent


def test_agents_md_stands_in_where_the_project_has_no_claude_md(project):
    project.write("~/.claude/CLAUDE.md", "the user's own")
    project.write("~/work/AGENTS.md", "for every agent")
    project.open(cwd=project.home / "work", setting_sources=["project"])
    sent = project.say()
    assert "for every agent" in sent and "the user's own" not in sent


def test_changes_and_removals_are_appended_once_with_no_boundary(project):
    path = project.write("CLAUDE.md", "Use tabs.")
    project.open("s")
    project.say()
    project.open("s")
    assert project.say("again") == "again"
    project.write("CLAUDE.md", "Use spaces.")
    assert "Use spaces." in project.say()
    path.unlink()
    assert "no longer apply" in project.say()
    assert project.say("again") == "again"
    first, last = project.api.requests[0], project.api.requests[-1]
    assert first.json["system"] == last.json["system"] and "Use tabs." in str(last.messages[0])
    assert not of_type(project.session, ev.HistoryRewritten)
    assert len(of_type(project.session, ev.Configured)) == 1
    assert "CLAUDE" not in project.session.state.workspace.instructions[0].id


def test_instructions_outlive_a_summary_that_forgets_them(project):
    project.api.summary = "Nothing of note."
    project.write("CLAUDE.md", "Old rule.")
    project.write("src/CLAUDE.md", "Nested rule.")
    project.write("src/a.py", "pass")
    project.use("Read", file_path="src/a.py")
    project.write("CLAUDE.md", "Show the plan before any edit.")
    project.say("Review the plan with me first.")
    assert project.session.run("/compact").reason == "completed"
    sent = project.say()
    assert all(text in sent for text in ("Show the plan before", "Nested rule.", "Review the plan with me first."))
    assert "Old rule." not in sent and "Nothing of note." in sent


def test_a_cleared_conversation_gets_its_instructions_again(project):
    project.write("CLAUDE.md", "Use tabs.")
    project.say()
    project.session.run("/clear")
    assert "Use tabs." in project.say()


def test_imports_go_four_hops_from_the_importing_file_and_round_no_circle(project):
    project.write("CLAUDE.md", "See @docs/1.md, and @~/mine.md.")
    project.write("~/mine.md", "from home")
    for hop in range(1, 7):
        project.write(f"docs/{hop}.md", f"hop number {hop} @{hop + 1}.md @1.md @../CLAUDE.md")
    sent = project.say()
    assert [sent.count(f"hop number {hop}") for hop in range(1, 7)] == [1, 1, 1, 1, 0, 0]
    assert "from home" in sent and "5.md is left out: it is more than 4 imports away" in project.warnings


def test_nothing_is_imported_from_code_or_against_a_read_rule(project):
    for name in ("span", "fence", "indented", ".env", "list/__init__.md", "a b.md"):
        project.write(name, f"[text of {name}]")
    project.write(
        "CLAUDE.md",
        "`see @span` me@span\n\n~~~\n@fence\n~~~\n\n    @indented\n\n- a\n    - @list/__init__.md\n\n@.env @a\\ b.md",
    )
    (project.root / "CLAUDE.local.md").symlink_to(".env")
    project.open(deny=["Read(.env)"])
    sent = project.say()
    assert sent.count("[text of") == 2 and "[text of list/__init__.md]" in sent and "[text of a b.md]" in sent
    assert ".env is left out" in project.warnings


def test_nested_files_and_scoped_rules_come_with_the_first_read_and_stay_current(project):
    project.write("CLAUDE.md", "top")
    nested = project.write("src/CLAUDE.md", "nested rule")
    project.write(".claude/rules/web.md", '---\npaths:\n  - "src/**/*.{ts,tsx}"\n---\nweb rule')
    project.write(".claude/rules/sql.md", "---\npaths: **/*.sql, db/**\n---\nsql rule")
    for name in ("src/ui/a.tsx", "src/b.py", "x.sql"):
        project.write(name, "code")
    assert "rule" not in project.say()
    sent = project.say("go", [call("Read", file_path="src/ui/a.tsx"), call("Read", file_path="src/b.py")])
    assert [sent.count(f"{name} rule") for name in ("nested", "web", "sql")] == [1, 1, 0]
    assert "rule" not in project.use("Read", file_path="src/ui/a.tsx")
    assert "sql rule" in project.say("look at @x.sql")
    project.write("src/CLAUDE.md", "newer rule")
    assert "newer rule" in project.say()
    nested.unlink()
    assert "no longer apply" in project.say()
    project.write("src/CLAUDE.md", "back again")
    assert "back again" in project.say()


def test_files_saved_on_windows_read_the_same(project, resaved):
    project.write("claude.md", resaved("Règle: 常に試験。\n\n@règles/Über.MD\n"))
    project.write("règles/Über.MD", resaved("Правило один\nдва\n"))
    project.write(".claude/rules/scoped.MD", resaved("---\nPaths: src/**\n---\nscoped\n"))
    sent = project.say()
    assert "Règle: 常に試験。\n\n@" in sent and "Правило один\nдва" in sent
    assert not any(text in sent for text in ("\r", "\ufeff", "scoped")) and project.warnings == ""


def test_huge_files_pipes_and_loops_are_named_and_passed_over(project):
    project.write("CLAUDE.md", "still here @pipe @loop @/dev/zero")
    os.mkfifo(project.root / "pipe")
    (project.root / "loop").symlink_to("loop")
    os.truncate(project.write("CLAUDE.local.md", ""), 1 << 33)
    project.write(".claude/rules/old.md", "café rule".encode("cp1252"))
    project.write(".claude/rules/scope.md", "---\npaths: [a\n  b: {\n---\nunscoped rule")
    project.write(os.fsdecode(b".claude/rules/\xff.md"), "oddly named rule")
    (project.root / ".claude/rules/again").symlink_to(".")
    sent = project.say()
    assert [sent.count(text) for text in ("still here", "caf", "unscoped rule", "oddly named rule")] == [1, 1, 1, 1]
    for cause in ("named pipe", "loop is left out", "a device", "larger than 256 KiB", "save it as UTF-8", "YAML"):
        assert cause in project.warnings


def test_a_subagent_gets_the_instructions_too(project):
    project.write("CLAUDE.md", "Use tabs.")
    project.say("go", call("Agent", prompt="the child's task"), "Its report.")
    assert in_order(project.api.requests[1].text, "Use tabs.", "the child's task")


@pytest.mark.parametrize("place", [".worktrees/fix", ".claude/worktrees/fix"])
def test_a_worktree_inside_its_repository_gets_each_file_once(project, place):
    project.write(f"{place}/.git", f"gitdir: {project.root}/.git/worktrees/fix\n")
    for name in ("CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/a.md"):
        project.write(name, "Main words.")
        project.write(f"{place}/{name}", "Branch words.")
    project.write("CLAUDE.local.md", "Untracked words.")
    project.open(cwd=project.root / place)
    sent = project.say()
    assert [sent.count(f"{kind} words.") for kind in ("Main", "Branch", "Untracked")] == [0, 3, 1]


def test_reading_in_a_worktree_does_not_bring_the_same_instructions_again(project):
    project.write("fix/.git", f"gitdir: {project.root}/.git/worktrees/fix\n")
    for name in ("CLAUDE.md", "fix/CLAUDE.md"):
        project.write(name, "House rules.")
    project.use("Read", file_path=str(project.write("fix/a.py", "pass")))
    assert project.api.requests[-1].body.count(b"House rules.") == 1
