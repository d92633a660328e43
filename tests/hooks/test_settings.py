"""Reading hooks from settings and from an engine's options."""

import re
from functools import partial

import pytest
from support import of_type

from turnlog import ConfigError, Hook
from turnlog.actors.hooks.hook import hooks_from, hooks_from_settings
from turnlog.events import types as ev
from turnlog.testing import call


def entry(matcher=None, **handler):
    return [{"matcher": matcher, "hooks": [handler]}]


def test_settings_become_hooks_with_their_events_own_timeouts():
    given = {
        "pretooluse": entry("Bash", type="command", command="a", timeout=5, statusMessage="Checking"),
        "UserPromptSubmit": entry(command="b", args=["c d"]),
        "SessionEnd": entry(command="e"),
        "Stop": entry(command="f"),
        "FileChanged": [],
    }
    hooks, warnings = hooks_from_settings(given, "settings.json", "/project")
    assert warnings == []
    assert [(hook.spec.point, hook.spec.matcher, hook.describe(), hook.timeout_s) for hook in hooks] == [
        ("PreToolUse", "Bash", "a", 5),
        ("UserPromptSubmit", "", "b 'c d'", 30),
        ("SessionEnd", "", "e", 1.5),
        ("Stop", "", "f", 600),
    ]


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"FileChanged": entry(command="a")}, "no FileChanged event"),
        ({"PreTooluze": entry(command="a")}, "did you mean PreToolUse?"),
        ({"Stop": entry(type="prompt", prompt="Is it done?")}, "hooks of type 'prompt'"),
        ({"Stop": entry(command="a", **{"if": "Bash"})}, "`if` matches only tool calls"),
    ],
)
def test_what_will_not_run_is_named(given, named):
    hooks, [warning] = hooks_from_settings(given, "settings.json", "/project")
    assert hooks == []
    assert warning.startswith("settings.json: ")
    assert named in warning
    with pytest.raises(ConfigError, match=re.escape(named)):
        hooks_from(given)


def test_a_guard_of_a_type_that_cannot_run_blocks_what_it_matches(api, hooked, deployed):
    hooks, [warning] = hooks_from_settings({"PreToolUse": entry("deploy", type="agent")}, "settings.json", "/project")
    assert "blocks every call that it matches" in warning
    api.script = [call("deploy"), "Done."]
    session = hooked({}, settings={"hooks": {"PreToolUse": entry("deploy", type="agent")}})
    session.run("go")
    assert (len(hooks), deployed, of_type(session, ev.ToolFinished)[0].basis) == (1, [], "hook_failure")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([], "must map each event's name"),
        ({"Stop": ["a"]}, "Expected `object`, got `str`"),
        ({"Stop": [{"type": "command", "command": "a"}]}, "missing required field `hooks`"),
        ({"Stop": entry(type="command")}, "it has no command"),
        ({"Stop": entry(command="a", timeout=0)}, "positive number of seconds"),
        ({"Stop": entry(command="a", timeout="soon")}, "timeout"),
        ({"PreToolUse": entry("Bash(", command="a")}, "not a regular expression"),
        ({"PreToolUse": entry(command="a", **{"if": "Bash(git"})}, "Bash(git"),
    ],
)
def test_a_malformed_entry_is_an_error_that_names_its_file(given, cause):
    with pytest.raises(ConfigError, match=rf"^settings\.json: .*{re.escape(cause)}"):
        hooks_from_settings(given, "settings.json", "/project")


def test_functions_are_described_without_their_addresses():
    class Auditor:
        def __call__(self, told): ...

    hooks = hooks_from({"Stop": [partial(print, end=""), Hook(Auditor()), {"timeout": 2, "hooks": [len]}]})
    assert [(hook.describe(), hook.timeout_s) for hook in hooks] == [("print", 600), ("Auditor", 600), ("len", 2)]


def test_a_guard_on_slash_commands_refuses_those_that_it_matches(api, make_engine, tmp_path):
    (tmp_path / ".claude/commands").mkdir(parents=True)
    for name in ("deploy", "review"):
        (tmp_path / f".claude/commands/{name}.md").write_text(f"Do the {name}.")
    settings, api.script = {"hooks": {"UserPromptExpansion": entry("deploy", command="exit 2")}}, "Done."
    session = make_engine(setting_sources=["project"], settings=settings).session()
    assert "UserPromptExpansion" in session.run("/deploy now").text
    assert [session.run(prompt).text for prompt in ("/review", "deploy")] == ["Done."] * 2
    assert "Do the deploy" not in api.requests[-1].text
