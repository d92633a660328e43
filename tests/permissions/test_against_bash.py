"""Random command lines, run by bash itself. Unless a line is called opaque, all that bash did must have been foreseen.

No program is on the path, so each command only lands in a handler that writes its arguments down.
"""

import os
import random
import shutil
import signal
import subprocess

import msgspec
import pytest

from turnlog.tools.shell import command_reach

BASH = shutil.which("bash")
DRIVER = r"""
command_not_found_handle() { local IFS=' '; printf '%s\0' "$*" >> "$RECORD"; [[ $1 != no ]]; }
FUNCNEST=4 PATH=/nonexistent
while IFS= read -r -d '' RECORD && IFS= read -r -d '' LINE; do
    (cd "${RECORD%.*}" && eval "$LINE"; wait) </dev/null 2>&1 | while read -r _; do :; done
done
"""
NAMES = ["aa", "bb", "no", "'aa'", "a\\a", '"b"b', "$'\\x61a'", "a\\\na", "$v", "command aa", "time bb", "v=1 aa"]
WORDS = [
    *("x", "-y", "'p q'", '"p q"', "p\\ q", "''", "é", "a#b", "\\#", "'$(aa 1)'", "$v", '"$v"', "${v}x", "${v:-z}"),
    *("{p,q}", "p{1..3}", "{}", "s*", "'s*'", "?ub", "[st]ub", "su[^a]/", "~", "'~'", "k=~", "$((1+2))", "$PWD", "$"),
]
REDIRECTS = [">f", ">> g", "2>h", "&>i", '>"j k"', ">$v", "2>&1", "<<<x", ">sub/l", ">|m"]
NOISE = [*" \t\n\r;&|()<>{}[]'\"`$\\#!=*", "\\\n", "$(", "${", "((", "[[ ", " ]]", "<<E", "\nE\n", " aa ", "<(", "&&"]
SHAPES = [
    *("@ && @", "@ || @", "@; @", "@ | @", "@\n@", "@ & @", "! @", "( @ )", "{ @; }", "{ @; } >n", "@ # c\n@"),
    *("if @; then @; else @; fi", "for v in aa bb; do @; done", "while no; do @; done", "case x in y) @;; x) @;; esac"),
    *(
        "aa $( @ )",
        'aa "$( @ )"',
        "aa `bb x`; @",
        "aa <( @ )",
        "v=bb; @",
        "v=$( @ )",
        "[[ -n $( @ ) ]]",
        "eval 'aa x'; @",
    ),
    *("aa <<E\n$( @ )\nE\n@", "aa <<'E'\n@\nE\n@", "aa <<-E | bb\n\t`aa 2`\n\tE\n@", "fn() { @; }; fn", "v=(p $( @ ))"),
    *("aa <<E\n  $( @ )\nE", "for v in s* x; do @; done", "v=sub; cd $v; @", 'aa ${v:-x} "`@`"', "(( 1 )) && @"),
    *("cd sub && @", "cd sub; @", "cd gone || @", "cd gone; @", "(cd sub); @", "no && cd sub; @", "! cd sub || @"),
]


def generate(rng, depth=2):
    if depth == 0 or rng.random() < 0.2:
        rest = rng.choices(WORDS, k=rng.randrange(3)) + rng.choices(REDIRECTS, k=rng.random() < 0.3)
        return " ".join([rng.choice(NAMES), *rng.sample(rest, len(rest))])
    first, *others = rng.choice(SHAPES).split("@")
    return first + "".join(generate(rng, depth - 1) + other for other in others)


def damage(rng, line):
    for _ in range(rng.randrange(3)):
        at = rng.randrange(len(line) + 1)
        line = line[:at] + rng.choice([*NOISE, ""]) + line[at + (rng.random() < 0.3) :]
    return line


def unforeseen(lines, root):
    """What bash did beyond the analysis, and how many of its commands were checked."""
    cases = []
    for number, line in enumerate(lines):
        folder = root / str(number)
        (folder / "sub").mkdir(parents=True)
        reach = command_reach(line, str(folder), str(root / "home"))
        msgspec.json.encode(reach)
        if not reach.opaque and not _could_stray(line):
            cases.append((line, folder, reach))
    feed = "".join(f"{folder}.record\0{line}\0" for line, folder, _ in cases).encode()
    environment = {"HOME": str(root / "home"), "LC_ALL": "C.UTF-8"}
    options = {"stdin": subprocess.PIPE, "env": environment, "cwd": root, "start_new_session": True}
    with subprocess.Popen([BASH, "--norc", "-c", DRIVER], **options) as driver:
        try:
            driver.communicate(feed, timeout=30)
        except subprocess.TimeoutExpired:
            os.killpg(driver.pid, signal.SIGKILL)
            raise
    surprises, checked = [], 0
    for line, folder, reach in cases:
        record = folder.with_suffix(".record")
        views = {view for part in reach.parts for view in (part.text, part.lead + part.text, part.plain, *part.views)}
        starts = tuple(start.rstrip() for part in reach.parts for start in part.starts)
        ran = record.read_bytes().decode(errors="replace").split("\0")[:-1] if record.exists() else []
        checked += len(ran)
        surprises += [(line, command) for command in ran if command not in views and not command.startswith(starts)]
        edits = {use.place and use.place.real for part in reach.parts for use in part.uses if use.how == "edit"}
        made = [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]
        surprises += [(line, path) for path in made if path not in edits and None not in edits]
    return surprises, checked


def _could_stray(line):
    """Damage must not make a loop endless, or a path absolute."""
    endless = line.count("while") != line.count("while no; do ")
    return endless or line.count("/") != line.count(">sub/l") + line.count(" su[^a]/")


@pytest.mark.skipif(not BASH or os.uname().sysname != "Linux", reason="needs bash 4 or later")
def test_bash_runs_and_writes_nothing_that_was_not_foreseen(tmp_path):
    rng = random.Random(1)
    lines = [damage(rng, generate(rng)) for _ in range(300)]
    surprises, checked = unforeseen(lines, tmp_path.resolve())
    assert surprises == []
    assert checked > 200


def test_no_text_crashes_the_analysis(tmp_path):
    rng = random.Random(2)
    pieces = [
        *NOISE,
        *WORDS,
        *SHAPES,
        *[
            "git",
            "find",
            "cp",
            "cd",
            "sh",
            "-c",
            "env",
            "xargs",
            "grep",
            "-r",
            "--",
            "-",
            "set",
            "read",
            "sed",
            "tar",
            "ln",
        ],
    ]
    for _ in range(800):
        line = rng.choice(["", " "]).join(rng.choices(pieces, k=rng.randrange(1, 8)))
        assert msgspec.json.encode(command_reach(line, str(tmp_path), str(tmp_path)))
