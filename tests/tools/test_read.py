import base64
import codecs
import io
import os
import random
import re
import sys
import tracemalloc

import pytest
from PIL import Image
from pypdf import PdfReader, PdfWriter

from turnlog.actors.executor.tool import ToolError
from turnlog.testing import call
from turnlog.tools.builtin import paging
from turnlog.tools.builtin.read import attachment

TEXT = "café\n\n日本語 😀\n"


def test_text_reads_the_same_however_it_was_saved(agent, tmp_path):
    saved = {
        "plain": TEXT.encode(),
        "no final newline": TEXT[:-1].encode(),
        "crlf": TEXT.replace("\n", "\r\n").encode(),
        "cr": TEXT.replace("\n", "\r").encode(),
        "mixed": TEXT.replace("\n", "\r\n", 1).encode(),
        "bom": TEXT.encode("utf-8-sig"),
        "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
        "utf-16-be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        "-имя 'x' $y": TEXT.encode("utf-32"),
    }
    for name, data in saved.items():
        (tmp_path / name).write_bytes(data)
    answers = agent.step(*(call("Read", file_path=name) for name in saved))
    assert {answer.text for answer in answers} == {"1\tcafé\n2\t\n3\t日本語 😀"}


def test_bytes_of_an_unknown_encoding_are_shown_and_not_guessed(agent, tmp_path):
    (tmp_path / "a").write_bytes("café\n".encode("latin-1"))
    assert agent.ok("Read", file_path="a").startswith("1\tcaf\\xe9\n[The file is not valid UTF-8.")


def test_offset_and_limit_choose_lines(agent, tmp_path):
    (tmp_path / "a").write_text("".join(f"line {n}\n" for n in range(1, 11)))
    (tmp_path / "empty").touch()
    page = agent.ok("Read", file_path="a", offset=4, limit=2)
    assert page == "4\tline 4\n5\tline 5\n[Lines 4 to 5 of 10. For more, use offset=6.]"
    assert agent.ok("Read", file_path="a", offset=10, limit=1) == "10\tline 10"
    assert "ends at line 10" in agent.fails("Read", file_path="a", offset=11)
    assert "ends before column 50" in agent.fails("Read", file_path="a", column=50)
    assert agent.ok("Read", file_path="empty") == "[The file is empty.]"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_following_the_notes_gives_every_character_once(make_agent, tmp_path, monkeypatch, newline):
    monkeypatch.setattr(paging, "_CHUNK_BYTES", 7)  # so that chunks end inside characters and line endings
    seeded = random.Random(1)
    lines = ["".join(seeded.choices("ab é😀", k=seeded.choice([0, 3, 40, 40, 746, 747, 1700]))) for _ in range(16)]
    (tmp_path / "a").write_bytes("".join(line + newline for line in lines).encode())
    agent, seen, onward = make_agent(result_chars_max=1000), {}, {"offset": 1}
    while onward:
        page = agent.ok("Read", file_path="a", **onward)
        assert len(page) <= 1000
        for number, text in re.findall(r"^(\d+)\t(.*)$", page, re.MULTILINE):
            seen[int(number)] = seen.get(int(number), "") + text
        onward = {name: int(value) for name, value in re.findall(r"(offset|column)=(\d+)", page)}
    assert list(seen.values()) == lines


def test_a_huge_line_is_never_held_whole(agent, tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.write(b"x" * 100_000)
        file.seek(60 << 20)
        file.write(b"\nthe end\n")
    assert "This line goes on" in agent.ok("Read", file_path="huge")
    tracemalloc.start()
    try:
        assert agent.ok("Read", file_path="huge", offset=2) == "2\tthe end"
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert "over 16 MB" in agent.fails("Edit", file_path="huge", old_string="the end", new_string="")


def test_what_is_no_text_file_is_named(agent, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "binary").write_bytes(bytes(range(256)))
    (tmp_path / "loop").symlink_to("loop")
    causes = {"pipe": "a named pipe", ".": "a folder", "binary": "binary file of 256 bytes", "no": "No such file"}
    causes |= {"loop": "symlink", "a\0b": "NUL", "x" * 5000: "longer than"}
    answers = agent.step(*(call("Read", file_path=name) for name in causes))
    for answer, cause in zip(answers, causes.values(), strict=True):
        assert answer.is_error and cause in answer.text
    with pytest.raises(ToolError, match="a device"):
        attachment(os.devnull, 1000)


def decoded(block):
    return io.BytesIO(base64.b64decode(block["source"]["data"]))


def test_a_small_image_is_sent_untouched_under_its_true_type(agent, tmp_path):
    Image.new("RGB", (30, 20), "red").save(tmp_path / "really-jpeg.png", "JPEG")
    [answer] = agent.step(call("Read", file_path="really-jpeg.png"))
    assert answer.parts[0]["source"]["media_type"] == "image/jpeg"
    assert decoded(answer.parts[0]).read() == (tmp_path / "really-jpeg.png").read_bytes()


def test_one_oversized_image_among_many_is_shrunk_and_stays_in_view(agent, api, tmp_path):
    Image.new("RGBA", (2500, 100), "blue").save(tmp_path / "wide.png")
    Image.new("RGB", (8, 8)).save(tmp_path / "small.png")
    [wide] = agent.step(call("Read", file_path="wide.png"))
    assert Image.open(decoded(wide.parts[0])).size == (2000, 80) and "2500x100" in wide.text
    agent.step(*(call("Read", file_path="small.png") for _ in range(24)))
    assert agent.session.state.view.media == 25


def test_a_heavy_or_turned_or_foreign_image_is_made_fit(tmp_path):
    Image.frombytes("RGB", (1200, 1100), random.Random(1).randbytes(1200 * 1100 * 3)).save(tmp_path / "noise.bmp")
    assert len(attachment(tmp_path / "noise.bmp", 1000)[0]["source"]["data"]) < 5_000_000
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (2400, 120)).save(tmp_path / "photo.jpg", exif=exif)
    assert Image.open(decoded(attachment(tmp_path / "photo.jpg", 1000)[0])).size == (100, 2000)


def test_damaged_media_is_an_error(agent, tmp_path):
    Image.new("RGB", (2500, 100)).save(tmp_path / "cut.png")
    os.truncate(tmp_path / "cut.png", 60)
    (tmp_path / "bad.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (tmp_path / "bad.pdf").write_bytes(b"%PDF-1.7\nnothing")
    assert "damaged" in agent.fails("Read", file_path="cut.png")
    assert "damaged" in agent.fails("Read", file_path="bad.png")
    assert "PDF cannot be read" in agent.fails("Read", file_path="bad.pdf")


def write_pdf(path, pages, password=""):
    writer = PdfWriter()
    for number in range(1, pages + 1):
        writer.add_blank_page(100 + number, 100)
    if password:
        writer.encrypt(password, algorithm="RC4-128")
    writer.write(path)


def test_a_pdf_comes_whole_or_by_pages(agent, tmp_path):
    write_pdf(tmp_path / "short.pdf", 3)
    write_pdf(tmp_path / "long.pdf", 30)
    write_pdf(tmp_path / "locked.pdf", 1, "secret")

    def pages(name, **input):
        [answer] = agent.step(call("Read", file_path=name, **input))
        return [page.mediabox.width - 100 for page in PdfReader(decoded(answer.parts[0])).pages]

    assert pages("short.pdf") == [1, 2, 3]
    assert pages("long.pdf") == list(range(1, 11))
    assert pages("long.pdf", pages="29-40") == [29, 30]
    assert pages("long.pdf", pages="7") == [7]
    assert "pages 1 to 30" in agent.fails("Read", file_path="long.pdf", pages="31")
    assert "one range" in agent.fails("Read", file_path="long.pdf", pages="first")
    assert "password" in agent.fails("Read", file_path="locked.pdf")


def test_without_the_extra_only_what_needs_it_is_refused(agent, tmp_path, monkeypatch):
    Image.new("RGB", (2500, 10)).save(tmp_path / "wide.png")
    Image.new("RGB", (10, 10)).save(tmp_path / "small.png")
    write_pdf(tmp_path / "a.pdf", 2)
    for module in ("PIL", "pypdf"):
        monkeypatch.setitem(sys.modules, module, None)
    assert [attachment(tmp_path / name, 1000)[0]["type"] for name in ("small.png", "a.pdf")] == ["image", "document"]
    assert "media extra" in agent.fails("Read", file_path="wide.png")
    assert "media extra" in agent.fails("Read", file_path="a.pdf", pages="1")


def test_instructions_beside_a_file_come_with_it_once(make_agent, api, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/CLAUDE.md").write_text("Indent with seven spaces.")
    (tmp_path / "sub/a.py").write_text("pass\n")
    agent = make_agent(setting_sources=["project"])
    for _ in range(2):
        agent.ok("Read", file_path="sub/a.py")
        assert sum("seven spaces" in block.text for block in agent.session.state.view) == 1


def test_a_missing_name_gets_its_look_alikes_unless_they_are_denied(make_agent, tmp_path):
    typed = {"at 9 PM.png": "at 9\u202fPM.png", "Jo's/caf\u00e9": "Jo\u2019s/cafe\u0301", "readme": "README"}
    for name in (*typed.values(), "Payroll\u00a0A"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("text")
    agent = make_agent(deny=["Read(Payroll\u00a0A)"])
    for name, real in typed.items():
        text = agent.fails("Read", file_path=name)
        assert f"Did you mean {tmp_path / real}" in text and ascii(real)[1:-1] in text
    for name in ("Payroll A", "readme2"):
        assert "No such file" in agent.fails("Read", file_path=name)
