import os
import re

import psutil
import pytest

from turnlog.testing import call
from turnlog.tools.builtin import grep


def plant(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def test_glob_patterns(agent, tmp_path):
    names = ["a.py", "b.ts", ".env", "src/c.py", "src/deep/d.py", "src/e.tsx", "app/[id]/f.ts", "-x é.md", "out/g.py"]
    plant(tmp_path, dict.fromkeys([*names, ".git/h.py"], "") | {".gitignore": "out\n"})
    (tmp_path / "link.ts").symlink_to("b.ts")
    (tmp_path / "src/circle").symlink_to("..")
    expected = {
        "*.py": ["a.py"],
        "**/*.py": ["a.py", "out/g.py", "src/c.py", "src/deep/d.py"],
        "./src/**": ["src/c.py", "src/deep/d.py", "src/e.tsx"],
        "**/*.{ts,tsx}": ["app/[id]/f.ts", "b.ts", "link.ts", "src/e.tsx"],
        "{src,out}/?.py": ["out/g.py", "src/c.py"],
        "**/deep/**/[a-d].py": ["src/deep/d.py"],
        "app/[id]/*": ["app/[id]/f.ts"],
        "app/\\[id\\]/*": ["app/[id]/f.ts"],
        "*env": [".env"],
        ".git/*": [".git/h.py"],
        "-x*": ["./-x é.md"],
        "src/c.py": ["src/c.py"],
        f"{tmp_path}/src/../*.py": ["a.py"],
    }
    answers = agent.step(*(call("Glob", pattern=pattern) for pattern in expected))
    assert {pattern: sorted(a.text.split("\n")) for pattern, a in zip(expected, answers, strict=True)} == expected
    assert agent.ok("Glob", pattern="*.py", path="src") == "src/c.py"
    assert agent.ok("Glob", pattern="*.tsx") == "No files match. Put **/ first to look in subfolders."
    assert agent.ok("Glob", pattern="*a" * 200 + "b").startswith("No files match.")
    assert "No such file" in agent.fails("Glob", pattern="*", path="nowhere")
    assert "cannot leave" in agent.fails("Glob", pattern="*/../../*")
    assert "alternatives" in agent.fails("Glob", pattern="{a,b}" * 30)


def test_glob_lists_the_newest_first_and_says_when_there_are_more(agent, tmp_path):
    for number in range(120):
        (tmp_path / f"{number}").touch()
        os.utime(tmp_path / f"{number}", (number, number))
    *names, note = agent.ok("Glob", pattern="*").split("\n")
    assert names == [str(number) for number in range(119, 19, -1)] and "More files match" in note


@pytest.fixture(params=["ripgrep", "stand-in"])
def either_searcher(request, monkeypatch):
    if request.param == "stand-in":
        monkeypatch.setattr(grep, "ripgrep", lambda: None)
    elif not grep.ripgrep():
        pytest.skip("ripgrep is not installed")


APART = "a.py:1:one\na.py-2-Needle two\n--\na.py:4:needle four\n--\nsrc/b.ts:2:end"


def test_grep_options(agent, tmp_path, either_searcher):
    plant(
        tmp_path,
        {
            "a.py": "one\nNeedle two\nthree\nneedle four\n",
            "src/b.ts": "needle\r\nend\r\n",
            ".hidden/c.md": "needle\n".encode("utf-16"),
            "-": "--files\n",
            "ignored.py": "needle",
            "binary": b"\0needle",
            ".gitignore": "ignored.py\n",
            ".git/packed": "needle",
        },
    )
    content = {"output_mode": "content"}
    cases = [
        ({}, ".hidden/c.md\na.py\nsrc/b.ts"),
        ({"glob": "*.{py,ts}", "path": "src"}, "src/b.ts"),
        ({"glob": "*.md, src/**"}, ".hidden/c.md\nsrc/b.ts"),
        ({"type": "ts"}, "src/b.ts"),
        ({"path": "ignored.py"}, "ignored.py"),
        ({"output_mode": "count", "-i": True}, ".hidden/c.md:1\na.py:2\nsrc/b.ts:1\n[4 matching lines in 3 files.]"),
        (content | {"pattern": "needle$"}, ".hidden/c.md:1:needle\nsrc/b.ts:1:needle"),
        (content | {"path": "a.py", "-B": 1}, "a.py-3-three\na.py:4:needle four"),
        (content | {"pattern": "two", "context": 1, "-n": False}, "a.py-one\na.py:Needle two\na.py-three"),
        (content | {"pattern": r"f\w+r", "-o": True}, "a.py:4:four"),
        (content | {"pattern": "two.three", "multiline": True}, "a.py:2:Needle two\na.py:3:three"),
        (content | {"pattern": "^(one|needle [[:alpha:]]+|end)$", "-A": 1}, APART),
        ({"pattern": "e", "path": "a.py", "multiline": True, "output_mode": "count"}, "a.py:4"),
        ({"pattern": "^$", "path": "a.py", "multiline": True}, "No matches."),
        (content | {"pattern": "--files"}, "./-:1:--files"),
        ({"pattern": "$(touch x)", "glob": "--help"}, "No matches."),
    ]
    answers = agent.step(*(call("Grep", **{"pattern": "needle"} | input) for input, _ in cases))
    assert [answer.text for answer in answers] == [expected for _, expected in cases]
    os.mkfifo(tmp_path / "pipe")
    assert "regex parse error" in agent.fails("Grep", pattern="(")
    assert "unrecognized file type" in agent.fails("Grep", pattern="x", type="--help")
    assert "named pipe" in agent.fails("Grep", pattern="x", path="pipe")
    assert "No such file" in agent.fails("Grep", pattern="x", path="nowhere")
    assert "NUL" in agent.fails("Grep", pattern="\0")


def test_grep_pages_follow_one_another_exactly(agent, tmp_path, either_searcher):
    plant(tmp_path, {f"{number:03}": "hit\nmiss\nhit\n" for number in range(150)})
    seen, offset = [], ["0"]
    while offset:
        page = agent.ok("Grep", pattern="hit", output_mode="content", head_limit=110, offset=int(offset[0]))
        seen += [line for line in page.split("\n") if not line.startswith("[")]
        offset = re.findall(r"offset=(\d+)", page)
    assert seen == [f"{number:03}:{line}:hit" for number in range(150) for line in (1, 3)]


def test_grep_obeys_ignore_files_as_git_does(agent, tmp_path, either_searcher):
    rules = {
        ".gitignore": "*.log\r\n/top\r\nbuild/\r\n",
        "sub/.gitignore": "!kept.log\n\\\n",
        ".git/info/exclude": "mine",
    }
    found = ["inner/b.log", "sub/kept.log", "sub/top"]
    skipped = ["a.log", "top", "sub/a.log", "sub/build/a", "sub/mine"]
    plant(tmp_path, rules | {"inner/.git/HEAD": ""} | dict.fromkeys(found + skipped, "hit"))
    assert agent.ok("Grep", pattern="hit").split("\n") == found
    assert agent.ok("Grep", pattern="hit", path="sub").split("\n") == found[1:]
    assert agent.ok("Grep", pattern="hit", path="sub/build") == "sub/build/a"


def test_the_stand_in_can_be_stopped_and_imports_nothing_from_the_project(make_agent, tmp_path, monkeypatch):
    monkeypatch.setattr(grep, "ripgrep", lambda: None)
    plant(tmp_path, {"pathspec.py": "open('imported', 'w')", "a": "a" * 60})
    agent = make_agent(env={"PYTHONPATH": "."})
    assert agent.ok("Grep", pattern="a{60}") == "a" and not (tmp_path / "imported").exists()
    monkeypatch.setattr(grep.Grep, "timeout_s", 0.3)
    assert "timed out" in agent.fails("Grep", pattern="(a+)+b")
    assert not [child for child in psutil.Process().children() if "--regexp=(a+)+b" in child.cmdline()]


def test_a_very_long_line_is_cut(agent, tmp_path, either_searcher):
    plant(tmp_path, {"min.js": "hit" + "x" * 1_000_000})
    assert len(agent.ok("Grep", pattern="hit", output_mode="content")) < 700


def test_a_name_that_is_not_utf8_breaks_nothing(agent, tmp_path, either_searcher):
    try:
        plant(tmp_path, {os.fsdecode(b"caf\xe9"): "hit\n"})
    except OSError:
        pytest.skip("this file system refuses such a name")
    (tmp_path / "link").symlink_to(os.fsdecode(b"caf\xe9"))
    assert agent.ok("Glob", pattern="c*") == "caf\ufffd"
    assert agent.ok("Grep", pattern="hit", output_mode="content") == "caf\ufffd:1:hit"
    assert "not UTF-8" in agent.fails("Read", file_path="link")


def test_searches_show_nothing_that_is_denied(make_agent, tmp_path, either_searcher):
    plant(tmp_path, {"open.txt": "hit", ".env": "hit", "secrets/key.txt": "hit", "sub/.env": "hit"})
    (tmp_path / "alias.txt").symlink_to(".env")
    (tmp_path / "same").symlink_to(".")
    agent = make_agent(store=tmp_path / "state/store", deny=["Read(.env)", "Read(secrets/**)"])
    agent.ok("Glob", pattern="*")
    plant(tmp_path, {"state/store/note.txt": "hit"})
    for path in (".", "same"):
        assert agent.ok("Glob", pattern="**", path=path) == "open.txt"
        assert agent.ok("Grep", pattern="hit", path=path, glob="*") == "open.txt"
        assert agent.ok("Grep", pattern="hit", path=path, output_mode="count") == "open.txt:1"
        assert agent.ok("Grep", pattern="hit", path=path, output_mode="content") == "open.txt:1:hit"
    assert "denied" in agent.fails("Glob", pattern="state/store/*")


def test_a_file_that_needs_approval_is_shown_only_by_a_search_that_got_it(make_agent, tmp_path):
    plant(tmp_path, {"open.txt": "hit", "private/a.txt": "hit"})
    agent = make_agent(ask=["Read(private)"], approver=lambda pending: True)
    assert agent.ok("Grep", pattern="hit") == agent.ok("Glob", pattern="**") == "open.txt"
    assert agent.ok("Grep", pattern="hit", path="private") == agent.ok("Glob", pattern="private/*") == "private/a.txt"


def test_a_pattern_that_leads_outside_needs_approval(make_agent, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("outside") / "private.txt").touch()
    agent = make_agent(on_ask="deny")
    for pattern in (f"{outside.parent}/*", f"../{outside.parent.name}/*"):
        assert "denied" in agent.fails("Glob", pattern=pattern)
