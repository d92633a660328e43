import pytest
from support import of_type, result_texts

from turnlog import events as ev
from turnlog.testing import call


def test_rules_decide_real_calls_and_the_log_names_them(api, make_engine, store, tmp_path):
    (tmp_path / ".env").write_text("needle=secret\n")
    (tmp_path / "a.txt").write_text("needle\n")
    calls = [
        call("Bash", command="cat a.txt | awk 1"),
        call("Bash", command="ls && rm a.txt"),
        call("Bash", command="cat .e*"),
        call("Bash", command=f"ls {store}"),
        call("Bash", command="touch b.txt"),
        call("Read", file_path=f"../{tmp_path.name}/.env"),
        call("Grep", pattern="needle"),
    ]
    api.add(calls, "Done.")
    rules = {"allow": ["Bash(awk *)"], "deny": ["Bash(rm *)", "Read(.env)"]}
    session = make_engine(tools=["Bash", "Read", "Grep"], on_ask="deny", **rules).session()
    session.run("Go")

    awk, remove, glob, listing, touch, read, grep = result_texts(api.requests[-1])
    assert (awk.strip(), grep.strip().splitlines()[-1]) == ("needle", "a.txt")
    assert ".env" not in grep
    assert "Bash(rm *)" in remove and "Read(.env)" in glob and "Read(.env)" in read
    assert "turnlog's own store" in listing and "denied" in touch
    assert sorted(path.name for path in tmp_path.iterdir()) == [".env", "a.txt"]
    assert of_type(session, ev.ToolStarted)[0].rule.value == "Bash(awk *)"


@pytest.mark.parametrize("rule", [{"deny": ["Edit(.env)"]}, {"deny": ["Read(deep/.e*)"]}, {"ask": ["Edit(.env)"]}])
def test_a_folder_that_holds_a_guarded_file_is_not_removed_or_moved_unasked(api, make_engine, tmp_path, rule):
    for name in ("src/deep/.env", "build/deep/out.o"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    commands = ["rm -r src", "mv src elsewhere", "cd src && rm -rf deep", "find src -delete", "rm -r build"]
    api.add([call("Bash", command=command) for command in commands], "Done.")
    make_engine(tools=["Bash"], permission_mode="bypassPermissions", on_ask="deny", **rule).session().run("Go")
    assert (tmp_path / "src/deep/.env").exists() and not (tmp_path / "build").exists()


def test_a_folder_that_is_too_large_to_search_asks(api, make_engine, tmp_path, monkeypatch):
    monkeypatch.setattr("turnlog.tools.builtin.sandbox_guards.ENTRIES_SEARCHED_MAX", 1)
    (tmp_path / "build/a/b").mkdir(parents=True)
    api.add(call("Bash", command="rm -r build"))
    session = make_engine(tools=["Bash"], allow=["Bash"], deny=["Edit(.env)"]).session()
    assert len(session.run("Go").pending) == 1


def test_accept_edits_replaces_only_files_that_were_read_whole_and_are_unchanged(api, make_engine, tmp_path):
    for name in ("whole", "part", "stale", "a", "b"):
        (tmp_path / name).write_text(f"{name}\nsecond line\n")
    reads = [call("Read", file_path="whole"), call("Read", file_path="part", limit=1), call("Read", file_path="stale")]
    (tmp_path / "binary").write_text("binary\n\0")
    (tmp_path / "masked").write_text("masked\nghp_" + "Dummy0" * 6)
    reads += [call("Read", file_path="binary"), call("Read", file_path="masked")]
    commands = [
        "echo >> stale",
        "echo > whole",
        "echo > part",
        "echo > stale",
        "mv a c",
        "mv b c",
        "cp b binary",
        "> masked",
    ]
    api.add(reads, [call("Bash", command=command) for command in commands], "Done.")
    make_engine(tools=["Bash", "Read"], permission_mode="acceptEdits", on_ask="deny").session().run("Go")

    results = dict(zip(commands, result_texts(api.requests[-1])[-len(commands) :], strict=True))
    assert [command for command, text in results.items() if "denied" not in text] == [*commands[:2], "mv a c"]
    first_lines = {path.name: path.read_text().split("\n")[0] for path in tmp_path.iterdir()}
    assert first_lines == {
        "whole": "",
        "part": "part",
        "stale": "stale",
        "b": "b",
        "c": "a",
        "binary": "binary",
        "masked": "masked",
    }
