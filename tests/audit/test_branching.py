import threading

import pytest
from audit.scenes import OPTIONS, SECRET, blobs, first, problems, turnlog
from support import eventually

from turnlog import Refused, SessionBusy, audit, tool
from turnlog.testing import Stall, call

FILE_OPTIONS = {"tools": ["Read", "Write", "Edit", "Agent"], "permission_mode": "acceptEdits", "allow": ["Agent"]}


def test_a_fork_at_any_event_verifies_and_carries_on(api, session, engine, log):
    last, before = log.head("shop").seq, blobs(log)
    api.script = "Carrying on."
    for at in range(1, last + 1):
        branch = session.fork(at)
        assert branch.state.status == "idle" and not branch.state.in_flight
        assert branch.run("And now?").text == "Carrying on."
    assert problems(log) == [] and blobs(log) == before and log.head("shop").seq == last


def test_a_fork_of_a_running_session_does_not_repeat_its_call(api, make_engine, log, store):
    runs, release = [], threading.Event()

    @tool
    def charge() -> str:
        """Charge the card."""
        runs.append(1)
        release.wait(20)
        return "charged"

    api.add(call("charge"), "Checked.", "Paid.")
    engine = make_engine(tools=[charge])
    engine.session("s").send("Pay.")
    eventually(lambda: runs)
    assert turnlog(store, "fork", "s", "--id", "f") == (0, "f\n", "")
    engine.session("f").run("What happened?")
    release.set()
    assert "Outcome unknown" in api.requests[1].text
    assert engine.session("s").resume().text == "Paid." and runs == [1]


@pytest.mark.parametrize(
    ("session_id", "at", "new", "message"),
    [("shop", 0, "f", "no event 0"), ("shop", 999, "f", "no event 999"), ("shop", 5, "shop", "taken"),
     ("shop~4", 5, "f", "subagent"), ("shop", 5, "shop~9", "subagent")],
)  # fmt: skip
def test_a_fork_that_cannot_be_is_refused(session, log, session_id, at, new, message):
    with pytest.raises(Refused, match=message):
        audit.fork(log, session_id, at, new)
    assert len(list(log.sessions())) == 2


@pytest.fixture
def edited(api, make_engine, tmp_path, log):
    """The event between two turns. The second edits a file twice, makes one, and has a subagent edit a third."""
    (tmp_path / "a.txt").write_text("one\n")
    (tmp_path / "b.txt").write_bytes(b"caf\xe9 one\r\n")
    a, b, new = (str(tmp_path / name) for name in ("a.txt", "b.txt", "sub/new.txt"))
    session = make_engine(**FILE_OPTIONS).session("s")
    api.add(call("Read", file_path=a), call("Edit", file_path=a, old_string="one", new_string="two"), "Done.")
    session.run("Edit.")
    between = log.head("s").seq
    api.add(call("Edit", file_path=a, old_string="two", new_string="three"), call("Write", file_path=new, content="x"))
    api.add(
        call("Agent", prompt="Edit b."), call("Read", file_path=b), call("Write", file_path=b, content="gone"), "Did."
    )
    api.add(call("Write", file_path=a, content="four\n"), "Done.")
    session.run("More.")
    assert contents(tmp_path) == {"a.txt": b"four\n", "b.txt": b"gone", "new.txt": b"x"}
    return between


def contents(folder):
    return {path.name: path.read_bytes().rstrip(b"\r") for path in folder.rglob("*.txt")}


def test_rewind_puts_back_what_the_agent_and_its_subagent_wrote(edited, log, store, tmp_path):
    assert turnlog(store, "rewind", "s", "--to", edited, "--dry-run")[2].count("would") == 3
    assert contents(tmp_path)["a.txt"] == b"four\n" and len(list(log.sessions())) == 2
    assert turnlog(store, "rewind", "s", "--to", edited, "--id", "back")[:2] == (0, "back\n")
    assert contents(tmp_path) == {"a.txt": b"two\n", "b.txt": b"caf\xe9 one\r\n"}
    assert log.state("back").turns == 1
    audit.rewind(log, "back", 2, "start")
    assert contents(tmp_path)["a.txt"] == b"one\n"


@pytest.mark.parametrize("delegated", [False, True])
def test_rewind_keeps_a_created_file_after_a_changing_command(api, make_engine, log, store, tmp_path, delegated):
    (tmp_path / "old.txt").write_text("only copy")
    session = make_engine(tools=["Write", "Bash", "Agent"], allow=["Edit", "Bash"]).session("s")
    api.add(call("Bash", command="touch earlier"), "Done.")
    session.run("Begin.")
    point = log.head("s").seq
    api.add(call("Write", file_path="new.txt", content="only copy"), call("Bash", command="ls"), "Done.")
    session.run("Copy.")
    assert [file.removed for file in audit.rewind(log, "s", point, "dry", dry_run=True).files] == [True]
    remove = call("Bash", command="rm old.txt")
    api.add(*([call("Agent", prompt="Remove it."), remove, "Did."] if delegated else [remove]), "Done.")
    session.run("Remove.")

    code, _, said = turnlog(store, "rewind", "s", "--to", point)
    assert code == 0 and contents(tmp_path) == {"new.txt": b"only copy"}
    assert f"kept {tmp_path}/new.txt" in said and said.count("cannot undo") == 1 and "'rm old.txt'" in said
    assert audit.rewind(log, "s", point, "forced", force=True).not_undone == ("rm old.txt",)
    assert contents(tmp_path) == {}


def test_rewind_touches_nothing_if_one_file_has_changed_since(edited, log, tmp_path):
    (tmp_path / "b.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(Refused, match=r"b\.txt \(something else has changed it since\)"):
        audit.rewind(log, "s", edited, "back")
    assert contents(tmp_path) == before and log.backend.head("back") is None
    audit.rewind(log, "s", edited, "back", force=True)
    assert contents(tmp_path)["b.txt"] == b"caf\xe9 one\r\n"


def test_rewind_does_not_write_through_a_new_link(edited, log, tmp_path):
    (tmp_path / "a.txt").rename(tmp_path / "elsewhere")
    (tmp_path / "a.txt").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(Refused, match="link"):
        audit.rewind(log, "s", edited, "back", force=True)


def test_rewind_keeps_an_edit_that_a_person_made_between_two_of_the_agents(api, make_engine, log, tmp_path):
    path, session = tmp_path / "a.txt", make_engine(**FILE_OPTIONS).session("s")
    api.add(call("Write", file_path=str(path), content="one"), "Done.")
    session.run("Write.")
    path.write_text("one, and mine")
    api.add(
        call("Read", file_path=str(path)),
        call("Edit", file_path=str(path), old_string="one", new_string="two"),
        "Done.",
    )
    session.run("Edit.")
    with pytest.raises(Refused, match="changed it since"):
        audit.rewind(log, "s", 2, "back")
    audit.rewind(log, "s", first(log, "s", "turn_ended").seq, "back")
    assert path.read_text() == "one, and mine"


def test_rewind_never_writes_redacted_content(api, make_engine, log, tmp_path):
    (path := tmp_path / "env.txt").write_text(f"KEY={SECRET}\n")
    api.add(call("Read", file_path=str(path)), call("Write", file_path=str(path), content="KEY=\n"), "Done.")
    make_engine(**FILE_OPTIONS).session("s").run("Clear it.")
    audit.redact(log, "s", SECRET)
    with pytest.raises(Refused, match="redacted"):
        audit.rewind(log, "s", 2, "back", force=True)
    assert path.read_text() == "KEY=\n"


def test_rewind_refuses_a_running_session(api, make_engine, log):
    api.add(Stall(until=threading.Event()))
    make_engine(**OPTIONS).session("s").send("Go.")
    with pytest.raises(SessionBusy, match="still running"):
        audit.rewind(log, "s", 2, "back", wait_s=0.02)
