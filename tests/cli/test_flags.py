import argparse
import json

import msgspec
import pytest

from turnlog import __version__
from turnlog.cli import COMMANDS
from turnlog.cli.flags import add_engine_flags, options_from
from turnlog.config.options import checked, parse
from turnlog.events.settings import Settings


def options(*words):
    parser = argparse.ArgumentParser(exit_on_error=False)
    add_engine_flags(parser)
    return options_from(parser.parse_args([str(word) for word in words]))


def test_only_what_was_given_becomes_an_option():
    assert options() == {}
    assert options("--model=opus", "--no-fast", "--cache-ttl", "none", "--thinking", "2048", "--system-prompt=") == {
        "model": "opus",
        "fast": False,
        "cache_ttl": None,
        "thinking": 2048,
        "system_prompt": "",
    }


@pytest.mark.parametrize(
    "words",
    [
        ["--allowedTools", "Bash(git log, diff *)", "Edit"],
        ["--allowedTools=Bash(git log, diff *),Edit"],
        ["--allowed-tools", "Bash(git log, diff *) Edit"],
        ["--allowedTools", "Bash(git log, diff *)", "--allowedTools", "Edit"],
        ["--allowedTools", "Bash(git log, diff *)", "--set", "allow=Edit"],
    ],
)
def test_every_spelling_of_a_list_of_rules_means_the_same(words):
    assert options(*words) == {"allow": ["Bash(git log, diff *)", "Edit"]}


def test_every_setting_has_a_route_from_the_command_line():
    for name in Settings.__struct_fields__:
        value = msgspec.to_builtins(getattr(parse({}), name))
        given = options("--set", f"{name}={json.dumps(value)}")
        assert list(given) == [name]
        assert getattr(parse(checked(given)), name) == getattr(parse({}), name)
    given = options("--set", "side-work=job_state,next_prompt", "--set", "app_version=2", "--set", "retries_max=2")
    assert given == {"side_work": ["job_state", "next_prompt"], "app_version": "2", "retries_max": 2}


def test_naming_setting_sources_does_not_trust_them():
    assert options("--setting-sources=project") == {"setting_sources": ["project"], "trust_project": False}
    assert options("--trust-project", "--setting-sources=project")["trust_project"] is True
    assert options("--bare")["setting_sources"] == []


def test_files_read_the_same_however_they_were_saved(tmp_path):
    (tmp_path / "prompt.txt").write_bytes(b"\xef\xbb\xbfBe brief.\r\nBe kind.")
    (tmp_path / "schema.json").write_bytes(b'\xef\xbb\xbf\r\n{"type": "object"}\r\n')
    given = options("--system-prompt-file", tmp_path / "prompt.txt", "--json-schema", tmp_path / "schema.json")
    assert given == {"system_prompt": "Be brief.\nBe kind.", "output_schema": {"type": "object"}}


def test_mcp_servers_come_inline_or_as_files(tmp_path):
    (file := tmp_path / "servers.json").write_text("{}")
    given = options("--mcp-config", '{"mcpServers": {"a": {"command": "x"}}}', file)
    assert given == {"mcp_servers": {"a": {"command": "x"}}, "mcp_config": [str(file)]}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-p", "hi", "--nope"], "--nope"),
        (["-p", "hi", "--max-turns", "x"], "--max-turns"),
        (["-p", "hi", "--max-turns", "0"], "max_turns"),
        (["-p", "hi", "--set", "retrys_max=1"], "did you mean retries_max"),
        (["-p", "hi", "--set", "retries_max=-1"], "retries_max"),
        (["-p", "hi", "--permission-mode", "automatic"], "is unknown"),
        (["-p", "hi", "--tools", "NotebookEdit"], "no built-in tool NotebookEdit"),
        (["-p", "hi", "--json-schema", "{"], "not valid JSON"),
        (["-p", "hi", "--json-schema", '{"type": 3}'], "not a valid JSON Schema"),
        (["-p", "hi", "--system-prompt-file", "absent"], "cannot read 'absent'"),
        (["-p", "hi", "--add-dir", "absent"], "not a folder"),
        (["-p", "hi", "--plugin-dir", "x"], "not supported"),
        (["-p", "hi", "--resume", "absent"], "there is no"),
        (["-p", "hi", "--resume", ""], "not a session id"),
        (["-p", "hi", "--continue"], "no session to continue"),
        (["-p", "hi", "--fork-session"], "needs --resume"),
        (["-p", "hi", "-r", "a", "--session-id", "b"], "needs --fork-session"),
        (["-p", "hi", "--store", "/dev/null/store"], "/dev/null/store"),
        (["-p"], "give a prompt"),
        (["sesions"], "turnlog sessions"),
        (["shwo", "abc"], "turnlog show"),
        (["frobnicate", "abc"], "no command 'frobnicate'"),
        (["hello there", "--output-format", "json"], "needs -p"),
        (["--input-format", "stream-json"], "needs --output-format"),
        (["resume", "absent"], "there is no"),
        (["send", "absent", "hi"], "there is no"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(cli, words, cause):
    ran = cli(*words)
    assert ran.status in (1, 2)
    assert (ran.out, ran.err.count("\n")) == ("", 1)
    assert cause in ran.err


def test_help_lists_the_commands_and_version_prints_it(cli):
    shown = cli("--help").out
    assert all(f"  {name:<10} {summary}" in shown for name, (_, summary) in COMMANDS.items())
    assert cli("-v").out == f"turnlog {__version__}\n"
