import codecs
import errno
import os
import random
import stat
import tempfile
import threading
import unicodedata
from hashlib import sha256
from pathlib import Path

import pytest
from support import of_type, result_texts

from turnlog.events import types as ev
from turnlog.testing import call
from turnlog.tools.builtin import files
from turnlog.tools.builtin.edit import Edit, EditInput


@pytest.fixture
def changed(agent, tmp_path):
    """What a file of these bytes holds after a Read and one change, and what the model was told."""

    def change(data, tool="Edit", **input):
        (tmp_path / "f").write_bytes(data)
        _, answer = agent.step(call("Read", file_path="f"), call(tool, file_path="f", **input))
        after = (tmp_path / "f").read_bytes()
        assert answer.is_error == (after == data), answer.text
        return answer.text if answer.is_error else after

    return change


def test_write_creates_folders_and_follows_the_umask(agent, tmp_path):
    previous = os.umask(0o027)
    try:
        assert agent.ok("Write", file_path="a/b/c.txt", content="é\n") == f"Created {tmp_path}/a/b/c.txt."
    finally:
        os.umask(previous)
    assert (tmp_path / "a/b/c.txt").read_bytes() == "é\n".encode()
    assert stat.S_IMODE((tmp_path / "a/b/c.txt").stat().st_mode) == 0o640
    assert os.listdir(tmp_path / "a/b") == ["c.txt"]
    agent.ok("Edit", file_path="a/b/c.txt", old_string="é", new_string="e")  # its own write counts as a read
    assert "names a folder" in agent.fails("Write", file_path="new/", content="")
    assert "a folder" in agent.fails("Write", file_path="a", content="")
    assert "Not a directory" in agent.fails("Write", file_path="a/b/c.txt/d", content="")


def test_the_plan_holds_both_hashes_and_the_old_content(agent, changed, tmp_path):
    agent.ok("Write", file_path="f", content="one")
    changed(b"\xef\xbb\xbfone\r\n", old_string="one", new_string="two")
    changed(b"one\xe9", old_string="one", new_string="two")

    def plan(before, after, **old):
        before = before and sha256(before).hexdigest()
        return {"path": str(tmp_path / "f"), "before": before, "after": sha256(after).hexdigest(), **old}

    assert [event.plan.value for event in of_type(agent.session, ev.WritePlanned)] == [
        plan(None, b"one"),
        plan(b"\xef\xbb\xbfone\r\n", b"\xef\xbb\xbftwo\r\n", text="\ufeffone\r\n"),
        plan(b"one\xe9", b"two\xe9", base64="b25l6Q=="),
    ]


@pytest.mark.parametrize("input", [("Write", {"content": "x"}), ("Edit", {"old_string": "one", "new_string": "x"})])
def test_a_file_must_have_been_read_as_it_now_is(agent, tmp_path, input):
    tool, rest = input
    (path := tmp_path / "f").write_text("one")
    assert "before you change it" in agent.fails(tool, file_path="f", **rest)
    agent.ok("Read", file_path="f")
    path.write_text("one, and the user's")
    assert "has changed since" in agent.fails(tool, file_path="f", **rest)
    assert path.read_text() == "one, and the user's"
    agent.ok("Read", file_path="f")
    os.utime(path, (0, 0))  # the date alone means nothing
    agent.ok(tool, file_path=str(path), **rest)


def test_a_read_outlives_compaction_and_a_restart(make_agent, api, tmp_path):
    (tmp_path / "f").write_text("one\n" + "padding\n" * 500)
    first = make_agent("s")
    page = first.ok("Read", file_path="f")
    first.ok("Glob", pattern="*")
    first.session.run("/compact")
    assert not any("padding" in block.text for block in first.session.state.view)
    first.session.engine.close()
    second = make_agent("s")
    second.ok("Edit", file_path="f", old_string="one", new_string="two")
    assert second.ok("Read", file_path="f") == page.replace("one", "two")


def test_an_unchanged_file_is_read_in_full_after_compaction(agent, tmp_path):
    (tmp_path / "f").write_text("padding\n" * 500)
    page = agent.ok("Read", file_path="f")
    agent.ok("Glob", pattern="*")
    agent.session.run("/compact")
    assert not any("padding" in block.text for block in agent.session.state.view)
    assert agent.ok("Read", file_path="f") == page


def test_a_failed_match_says_why(changed):
    data = b"if a:\n\tgo()\nif b:\n\tgo()\naaa\n"
    assert "2 places (line 2, 4)" in changed(data, old_string="go()", new_string="x")
    assert "2 places (line 5)" in changed(data, old_string="aa", new_string="x")
    assert "spaces, tabs" in changed(data, old_string="if a:\n    go()", new_string="x")
    assert "line numbers" in changed(data, old_string="3\tif b:", new_string="x")
    assert "first line is at line 3" in changed(data, old_string="if b:\n\tstop()", new_string="x")
    assert "is empty" in changed(data, old_string="", new_string="x")
    assert "the same" in changed(data, old_string="aaa", new_string="aaa")
    assert "binary" in changed(b"a\0", old_string="a", new_string="b")
    assert "over 16 MB" in changed(b"a" * 5000, old_string="a", new_string="b" * 5000, replace_all=True)
    assert changed(data, old_string="go()", new_string="\\1$&", replace_all=True) == data.replace(b"go()", b"\\1$&")


def test_new_lines_end_as_those_they_replace_did(changed):
    for before, old, new, after in [
        (b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc\r\n"),
        (b"a\rb\rc", "a\nb", "x\ny\nz", b"x\ry\rz\rc"),
        (b"a\nb\r\nc\nd", "b", "x\ny", b"a\nx\r\ny\r\nc\nd"),
        (b"a\nb\r\nc\nd", "a\nb\nc\n", "A\nB\nC\n", b"A\nB\r\nC\nd"),
        (b"a\nb\r\nc\nd", "a\nb\nc\n", "a\nx\nb\nc\n", b"a\nx\r\nb\r\nc\nd"),
        (b"a\nb\r\nc", "c", "c\nd", b"a\nb\r\nc\r\nd"),
        (b"a\nb\r\nc", "\nc", "", b"a\nb"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
    ]:
        assert changed(before, old_string=old, new_string=new) == after


def test_an_edit_among_any_line_endings_touches_only_its_match():
    seeded = random.Random(7)
    for _ in range(1500):
        head, middle, tail = (seeded.choices(["a", "é", "\n", "\r\n"], k=seeded.randint(0, 6)) for _ in range(3))
        middle.insert(seeded.randint(0, len(middle)), "X")
        head, middle, tail = map("".join, (head, middle, tail))
        new = "".join(seeded.choices("aY\n", k=seeded.randint(0, 5)))
        args = EditInput("f", middle.replace("\r", ""), new)
        after = Edit().change(args, (head + middle + tail).encode()).data.decode()
        assert after.startswith(head) and after.endswith(tail)
        assert after[len(head) : len(after) - len(tail)].replace("\r\n", "\n") == new


def test_the_encoding_survives_or_the_change_is_refused(changed):
    for bom, codec in [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (b"\xfe\xff", "utf-16-be")]:
        data = bom + "é one\r\n😀\r\n".encode(codec)
        assert changed(data, old_string="one\n", new_string="два\n") == bom + "é два\r\n😀\r\n".encode(codec)
        assert changed(data, "Write", content="new\nü\n") == bom + "new\r\nü\r\n".encode(codec)
    latin = "café one\n".encode("latin-1")
    assert changed(latin, old_string="one", new_string="two") == b"caf\xe9 two\n"
    assert changed(latin, old_string="caf\\xe9", new_string="th\\xe9") == b"th\xe9 one\n"
    assert changed(latin, "Write", content="caf\\xe9!\n") == b"caf\xe9!\n"
    assert "not UTF-8" in changed(latin, old_string="one", new_string="über")
    assert "not UTF-8" in changed(latin, "Write", content="café")
    assert "unclear" in changed(latin + b"\\xe9", old_string="caf\\xe9", new_string="x")
    assert "not valid" in changed("one".encode("utf-16") + b"x", old_string="one", new_string="two")
    assert changed(b"'\\xe9' one", old_string="one", new_string="'\\xe8'") == b"'\\xe9' '\\xe8'"
    assert changed(unicodedata.normalize("NFD", "é café").encode(), old_string="café", new_string="x") == b"e\xcc\x81 x"


def test_a_masked_credential_is_not_saved_over_the_real_one(changed):
    key = os.environ["ANTHROPIC_API_KEY"]
    data = f"KEY={key}\nA=1\n".encode()
    assert "stands for a secret" in changed(data, "Write", content="KEY=[masked]\nA=2\n")
    assert changed(data, old_string="A=1", new_string="A=2") == f"KEY={key}\nA=2\n".encode()


def test_mode_owner_and_links_survive(agent, tmp_path):
    (script := tmp_path / "script").write_text("one")
    if os.getuid() == 0:
        os.chown(script, 1234, 5678)
    script.chmod(0o2751)
    os.utime(script, (0, 0))
    before = script.stat()
    (tmp_path / "link").symlink_to("script")
    agent.ok("Read", file_path="script")
    agent.ok("Edit", file_path="link", old_string="one", new_string="two")
    after = script.stat()
    assert (tmp_path / "link").is_symlink() and script.read_text() == "two" and after.st_mtime > 0
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)

    os.link(script, tmp_path / "twin")
    for content in ("longer than before", "x"):
        agent.ok("Write", file_path="script", content=content)
        assert (tmp_path / "twin").read_text() == content
    assert sorted(os.listdir(tmp_path)) == ["link", "script", "twin"]


@pytest.fixture
def unprivileged_folder():
    """Root may write anywhere, so it stands down for the test."""
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        (Path(name) / "shared").touch()
        (Path(name) / "shared").chmod(0o666)
        os.seteuid(user or 65534)
        try:
            yield Path(name)
        finally:
            os.seteuid(user)


def test_permissions_decide_as_they_would_for_a_plain_write(unprivileged_folder):
    shared, sealed = unprivileged_folder / "shared", unprivileged_folder / "sealed"
    owner = shared.stat().st_uid
    files.replace_bytes(shared, b"new")
    assert shared.read_bytes() == b"new" and shared.stat().st_uid == owner
    files.replace_bytes(sealed / "f", b"old")
    sealed.chmod(0o555)
    files.replace_bytes(sealed / "f", b"new")
    sealed.chmod(0o755)
    (sealed / "f").chmod(0o444)
    with pytest.raises(PermissionError):
        files.replace_bytes(sealed / "f", b"newer")
    assert (sealed / "f").read_bytes() == b"new"
    assert sorted(path.name for path in unprivileged_folder.rglob("*")) == ["f", "sealed", "shared"]


@pytest.mark.parametrize("linked", [False, True])
def test_a_full_disk_leaves_the_old_content(agent, tmp_path, monkeypatch, linked):
    agent.ok("Write", file_path="f", content="old")
    if linked:
        os.link(tmp_path / "f", tmp_path / "twin")
    names, pwrite = sorted(os.listdir(tmp_path)), os.pwrite

    def filling(descriptor, data, offset):
        pwrite(descriptor, data[:2], offset)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(files, "write_at", filling)
    assert "No space left" in agent.fails("Write", file_path="f", content="much longer")
    assert (tmp_path / "f").read_text() == "old" and sorted(os.listdir(tmp_path)) == names


def test_a_save_from_outside_at_the_last_moment_is_kept(agent, tmp_path, monkeypatch):
    agent.ok("Write", file_path="f", content="one")
    write_at = files.write_at
    monkeypatch.setattr(files, "write_at", lambda *args: (write_at(*args), (tmp_path / "f").write_text("theirs")))
    assert "has changed since" in agent.fails("Edit", file_path="f", old_string="one", new_string="ours")
    assert (tmp_path / "f").read_text() == "theirs" and os.listdir(tmp_path) == ["f"]


def test_of_edits_from_many_sessions_each_lands_or_fails_as_stale(api, make_engine, tmp_path, monkeypatch):
    names = [f"word{n}" for n in range(6)]
    (tmp_path / "f").write_text(" ".join(names))
    together, replace_bytes = threading.Barrier(len(names), timeout=20), files.replace_bytes
    monkeypatch.setattr(files, "replace_bytes", lambda *args: (together.wait(), replace_bytes(*args)))

    def model(request):
        name = next(name for name in names if name in str(request.messages[0]))
        edit = call("Edit", file_path="f", old_string=name, new_string=name.upper())
        return result_texts(request)[1] if request.results else [call("Read", file_path="f"), edit]

    api.script = model
    engine = make_engine(tools=["Read", "Edit"], allow=["Edit"])
    for name in names:
        engine.session(name).send(name)
    told = {name: engine.session(name).resume().text for name in names}
    landed = [name for name in names if name.upper() in (tmp_path / "f").read_text()]
    assert len(landed) == 1
    assert all(("Edited" if name in landed else "has changed since") in text for name, text in told.items())


def test_a_writer_in_another_process_is_waited_for_within_a_bound(agent, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LOCK_WAIT_S", 0.02)
    with files._opened(str(tmp_path)) as folder:  # a lock belongs to its descriptor, so this is as good as a process
        files._flock(folder)
        assert "locked" in agent.fails("Write", file_path="f", content="x")
    agent.ok("Write", file_path="f", content="x")


def test_a_link_that_moves_after_the_check_leads_nowhere(make_agent, tmp_path):
    (link := tmp_path / "link").symlink_to("judged")

    def move(*_):
        link.unlink()
        link.symlink_to("other")

    agent = make_agent(hooks={"PreToolUse": [move]})
    assert "has changed" in agent.fails("Write", file_path="link", content="x")
    assert os.listdir(tmp_path) == ["link"]


def test_write_needs_every_page_to_have_been_read(agent, tmp_path):
    (path := tmp_path / "rows").write_text("".join(f"row {n}\n" for n in range(30)))
    agent.step(call("Read", file_path="rows", limit=10), call("Read", file_path="rows", offset=21))
    assert "offset=11" in agent.fails("Write", file_path="rows", content="x")
    agent.ok("Edit", file_path="rows", old_string="row 3\n", new_string="")
    assert "only part" in agent.fails("Write", file_path="rows", content="x")
    assert len(path.read_text().splitlines()) == 29
    agent.step(call("Read", file_path="rows", offset=8), call("Read", file_path="rows", limit=7))
    agent.ok("Edit", file_path="rows", old_string="row 4\n", new_string="")
    agent.ok("Write", file_path="rows", content="x")
    assert path.read_text() == "x"


def test_write_needs_the_rest_of_a_line_that_was_cut(make_agent, tmp_path):
    (tmp_path / "line").write_text("x" * 2500)
    agent = make_agent(result_chars_max=2000)
    column = int(agent.ok("Read", file_path="line").rpartition("column=")[2].rstrip(".]"))
    assert f"column={column}" in agent.fails("Write", file_path="line", content="y")
    agent.ok("Read", file_path="line", column=column)
    agent.ok("Write", file_path="line", content="y")
