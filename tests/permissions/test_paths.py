import os
import shutil
import subprocess

import pytest

from turnlog.events.permissions import Place, Rule, Verdict, may_read, may_read_all
from turnlog.tools.paths import place

BYPASS = "bypassPermissions"


@pytest.mark.parametrize(
    ("given", "spelled", "real"),
    [
        ("src//./a.py", "project/src/a.py", "project/src/a.py"),
        ("src/../new/file", "project/new/file", "project/new/file"),
        ("~/.ssh/id", "home/.ssh/id", "home/.ssh/id"),
        ("~x", "project/~x", "project/~x"),
        ("to_outside/new", "project/to_outside/new", "outside/sub/new"),
        ("to_outside/../notes.txt", "outside/notes.txt", "outside/notes.txt"),
        ("src/../to_env", "project/to_env", "project/.env"),
        ("loop/../to_env", "project/to_env", "project/.env"),
    ],
)
def test_a_place_is_where_the_file_system_would_go(world, given, spelled, real):
    assert world.place(given) == Place(str(world.root / spelled), str(world.root / real))


@pytest.mark.parametrize(("path", "cause"), [("a\0b", "NUL"), ("./" * 3000, "longer")], ids=["nul", "long"])
def test_what_cannot_be_a_path_is_refused(path, cause):
    with pytest.raises(ValueError, match=cause):
        place(path, "/", "/")


@pytest.mark.parametrize(
    "rule",
    [
        *(".env", "./.env", "/.env", "*.env", "**/.env", "to_env", "../project/.env", "~/../project/.env"),
        *("$HOME/../project", "/{root}/project/.env", "{root}/project/.env", "/{root}/to_project/.env", "//**/.env"),
    ],
)
def test_every_spelling_of_a_file_is_denied_by_every_spelling_of_a_rule(world, rule):
    deny = [f"Read({rule.format(root=world.root)})"]
    for path in (
        ".env",
        f"{world.cwd}/.env",
        "src/../.env",
        "to_env",
        "../to_project/.env",
        ".ENV",
        f"/{world.cwd}/.env",
    ):
        assert world.read(path, deny=deny) == Verdict("deny", "rule", deny[0]), path
        assert world.edit(path, deny=deny, mode=BYPASS).behavior == "deny", path
        assert not may_read(world.policy(deny=deny), world.place(path)), path


@pytest.mark.parametrize(
    ("pattern", "path", "allowed", "denied"),
    [
        ("src/**", "src/a/b", True, True),
        ("src/**", "lib/src/a", False, True),
        ("src/**", "src2/a", False, False),
        ("*.md", "a/b.md", True, True),
        ("*.md", "../outside/b.md", False, False),
        ("./a.md", "b/a.md", False, True),
        ("a.md", "a.md\n", False, False),
        ("*.md", "a\nb/c\n.md", True, True),
        ("SRC/**", "src/a", False, True),
        ("caf\u00e9", "cafe\u0301", False, True),
        ("app/[id]/*", "app/[id]/page", False, True),
        (r"a\*\(1\)", "a*(1)", True, True),
        ("#a", "#a", True, True),
        ("~/notes/*", "~/notes/a", True, True),
        ("to_outside/**", "to_outside/x", False, True),
        ("../outside/**", "to_outside/x", False, True),
        ("*a*a*a*a*a*a*a*a*a*a*b", "a" * 250, False, False),
        ("a/**/a/**/a/**/a/**/a/**/b", "a/" * 100, False, False),
    ],
)
def test_patterns_are_narrow_when_they_allow_and_wide_when_they_deny(world, pattern, path, allowed, denied):
    assert (world.edit(path, allow=[f"Edit({pattern})"]).behavior == "allow") == allowed
    assert (world.edit(path, deny=[f"Edit({pattern})"]).behavior == "deny") == denied


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_allow_patterns_match_what_git_would_ignore(own_world):
    paths = [f"{a}{b}{c}" for a in ("", "a/", "b/") for b in ("", "a/", "ab/") for c in ("x.py", "xy.md", "Z")]
    subprocess.run(["git", "init", "-q", own_world.home], check=True)
    for pattern in [
        "a",
        "a/",
        "a/*",
        "a/**",
        "*/a",
        "**/a/x.py",
        "a/**/Z",
        "*.py",
        "x?.md",
        "[a-c]/*.md",
        "[!x]*",
        "a*/",
        "/Z",
        "b/*/Z",
        "a/a*/**",
    ]:
        with open(os.path.join(own_world.home, ".gitignore"), "w") as file:
            file.write(pattern)
        ignored = subprocess.run(["git", "check-ignore", *paths], cwd=own_world.home, capture_output=True, text=True)
        allowed = [path for path in paths if own_world.edit(path, allow=[f"Edit({pattern})"]).behavior == "allow"]
        assert allowed == ignored.stdout.split() != [], pattern


def test_one_leading_slash_starts_from_the_folder_of_the_settings(world):
    rule = Rule("Edit(/notes.txt)", root=str(world.root / "outside"))
    assert world.edit("../outside/notes.txt", allow=[rule]).behavior == "allow"
    assert world.edit("notes.txt", allow=[rule]).behavior == "ask"
    assert world.edit("/notes.txt", allow=[rule]).behavior == "ask"


def test_a_working_folder_may_be_reached_through_a_link(world):
    linked = str(world.root / "to_project")
    assert world.edit(f"{linked}/src/a.py", cwd=linked, allow=["Edit(src/**)"]).behavior == "allow"
    assert world.read(".env", cwd=linked, deny=["Read(/.env)"]).behavior == "deny"


def test_a_relative_denial_holds_in_every_working_folder(world):
    folders = (world.cwd, str(world.root / "outside"))
    assert world.read("../outside/sub/x", folders=folders) == Verdict("allow", "read_only")
    assert world.read("../outside/sub/x", folders=folders, deny=["Read(x)"]).behavior == "deny"


def test_reads_outside_the_working_folders_ask(world):
    for path in ("../outside/notes.txt", "to_outside/x", "../project2/a"):
        assert world.read(path) == Verdict("ask", "outside")
    assert world.read("../outside/notes.txt", allow=["Read(../outside)"]).behavior == "allow"


def test_the_store_is_out_of_reach_whatever_allows(world):
    lenient = {"mode": BYPASS, "hook": "allow", "allow": ["Read", "Edit"]}
    for hidden in (world.store, f"{world.cwd}/to_store"):
        for path in ("../store", "../store/data.mdb", "to_store/new"):
            assert world.read(path, hidden=(hidden,), **lenient).basis == "store"
            assert world.edit(path, hidden=(hidden,), **lenient).basis == "store"
            assert not may_read(world.policy(hidden=(hidden,)), world.place(path))
    assert world.read("../store2", **lenient).behavior == "allow"


@pytest.mark.parametrize("path", [".git/hooks/x", "src/.GIT/config", ".claude/settings.json", ".mcp.json", "~/.bashrc"])
def test_protected_files_ask_outside_bypass_mode(world, path):
    assert world.edit(path, mode="acceptEdits", allow=["Edit"], hook="allow").basis == "protected"
    assert world.edit(path, mode=BYPASS).behavior == "allow"


def test_a_working_folder_under_a_protected_name_is_not_protected_as_a_whole(world):
    folders = (world.cwd, f"{world.home}/.claude/memory", f"{world.home}/.git")
    assert world.edit("~/.claude/memory/a.md", mode="acceptEdits", folders=folders).behavior == "allow"
    assert world.edit("~/.git/config", mode="acceptEdits", folders=folders).basis == "protected"
    assert world.edit(".gitignore", mode="acceptEdits").behavior == "allow"


def test_a_search_shows_what_an_ask_rule_covers_only_if_it_was_asked_about(world):
    policy, key = world.policy(ask=["Read(secrets/**)"]), world.place("secrets/key")
    assert not may_read(policy, key)
    assert not may_read(policy, key, searched=world.place("."))
    assert may_read(policy, key, searched=world.place("secrets"))


@pytest.mark.parametrize(
    ("deny", "folder", "clear"),
    [
        ([], ".", True),
        ([], "..", False),
        (["Read(.env)"], "src", False),
        (["Edit(.env)", "Bash", "Read(~/.ssh)"], ".", True),
        (["Read(/s*/deep/*)"], "src", False),
        (["Read(/s*/deep/*)"], "build", True),
        (["Read(/src)"], "src/deep", False),
    ],
)
def test_a_search_can_learn_that_nothing_in_a_folder_is_hidden(world, deny, folder, clear):
    assert may_read_all(world.policy(deny=deny), world.place(folder)) == clear
