from support import of_type, result_texts

from turnlog import events as ev
from turnlog.testing import call


def test_rules_decide_real_calls_and_the_log_names_them(api, make_engine, store, tmp_path):
    (tmp_path / ".env").write_text("needle=secret\n")
    (tmp_path / "a.txt").write_text("needle\n")
    calls = [
        call("Bash", command="cat a.txt | sort"),
        call("Bash", command="ls && rm a.txt"),
        call("Bash", command="cat .e*"),
        call("Bash", command=f"ls {store}"),
        call("Bash", command="touch b.txt"),
        call("Read", file_path=f"../{tmp_path.name}/.env"),
        call("Grep", pattern="needle"),
    ]
    api.add(calls, "Done.")
    rules = {"allow": ["Bash(sort *)"], "deny": ["Bash(rm *)", "Read(.env)"]}
    session = make_engine(tools=["Bash", "Read", "Grep"], on_ask="deny", **rules).session()
    session.run("Go")

    sort, remove, glob, listing, touch, read, grep = result_texts(api.requests[-1])
    assert (sort.strip(), grep.strip().splitlines()[-1]) == ("needle", "a.txt")
    assert ".env" not in grep
    assert "Bash(rm *)" in remove and "Read(.env)" in glob and "Read(.env)" in read
    assert "turnlog's own store" in listing and "denied" in touch
    assert sorted(path.name for path in tmp_path.iterdir()) == [".env", "a.txt"]
    assert of_type(session, ev.ToolStarted)[0].rule.value == "Bash(sort *)"
