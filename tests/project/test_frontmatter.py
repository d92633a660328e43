import pytest

from turnlog.project.context.files import BadFile
from turnlog.project.context.frontmatter import Document
from turnlog.testing import call

EXAMPLE = '<example>\nContext: A gate is broken.\nuser: "Mend it"\nassistant: "At once"\n</example>'


def document(header):
    return Document("a.md", f"---\nname: a\n{header}\n---\nBody.")


@pytest.mark.parametrize(
    "prose",
    [
        "Use when: a gate breaks",
        "Mends gates.\n\n  user: mend it\n  assistant: at once",
        f"Mends gates. Examples:\n\n{EXAMPLE}",
        f"Mends gates. Examples:\n\n{EXAMPLE}\n\n{EXAMPLE}",
        "Mends gates.\nAnd fences, on a line that is not indented.",
        "Mends:\n- gates\n- fences",
        "**Always** use it",
        "[beta] Mends gates",
        "`mend` for gates",
        "@farm's helper",
        '"Gates" and fences',
        "Mends gate #3 and fences",
    ],
)
def test_unquoted_prose_is_kept_whole_and_hides_no_field(prose):
    for header in (f"description: {prose}\ntools: Read, Grep", f"tools: Read, Grep\ndescription: {prose}"):
        found = document(header)
        assert (found.text("description"), found.words("tools")) == (prose, ("Read", "Grep"))
        assert found.untaken(["name"], []) == []


@pytest.mark.parametrize(
    ("header", "field", "expected"),
    [
        ("tools: *", "tools", ("*",)),
        ("tools:Read,Grep", "tools", ("Read", "Grep")),
        ("tools:\n\t- Read\n\t- Grep", "tools", ("Read", "Grep")),
        ("description: a: b\ntools:\n- Read\n- Grep", "tools", ("Read", "Grep")),
        ("tools: Bash(git commit -m fix: *)", "tools", ("Bash(git commit -m fix: *)",)),
        ("tools: Read # and no more", "tools", ("Read",)),
        ("paths:\n  - **/*.ts\n  - *.py", "paths", ("**/*.ts", "*.py")),
        ("Disallowed_Tools : [Write]", "disallowedTools", ("Write",)),
    ],
)
def test_lists_load_as_people_write_them(header, field, expected):
    assert document(header).words(field) == expected


@pytest.mark.parametrize(
    "header",
    [
        "description: Mends gates.\n  tools: Read",
        "tools: [Read, Grep",
        "description: a: b\ntools: Read\ntools: Bash",
        "hooks:\n  PreToolUse: []\n  PreToolUse: []",
    ],
)
def test_a_header_that_may_hide_a_limit_is_refused(header):
    with pytest.raises(BadFile, match="frontmatter"):
        document(header)


def test_a_comment_above_the_header_does_not_hide_it():
    assert Document("a.md", "<!-- generated -->\n\n---\ntools: Read\n---\nBody.").words("tools") == ("Read",)


def test_an_agent_says_which_tools_and_model_are_unknown(project):
    headers = ["tools: codebase, fetch", "tools: read, Glob, Telepathy", "model: gpt-9", "tools: Read\nmodel: opus"]
    for index, header in enumerate(headers):
        project.write(f".claude/agents/{index}.md", f"---\nname: a{index}\ndescription: d\n{header}\n---\nWork.")
    none, some, model = project.inventory("warnings")
    assert "a0 has no tools" in none and some.endswith("know: Telepathy") and model.endswith("gpt-9")
    project.say("go", call("Agent", subagent_type="a1", prompt="Work."), "Fine.")
    assert project.api.requests[1].tool_names == ["Read"]
