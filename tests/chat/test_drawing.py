"""Markdown and diffs, without a session."""

import random
import re

import pytest

from turnlog.chat import diffs, highlighting, markdown
from turnlog.chat.markdown import MarkdownStream
from turnlog.chat.paint import Painter

COLOUR = re.compile(r"\x1b\[[\d;]*m")
ANSWER = """# Plan

Use **bold**, `code`, a [link](https://example.com/x) and List<String>.


1. An item that is too long for one row of this terminal
   - nested

> quoted

```python
def f():
    '''Doc

    more'''
\treturn 1
```
| Name | Size |
|---|--:|
| 日本 | 12 |"""


@pytest.fixture(autouse=True)
def colour(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)


def drawn(text, chunk=10**9, columns=50):
    stream = MarkdownStream(Painter(lambda: columns))
    return [row for at in range(0, len(text), chunk) for row in stream.feed(text[at : at + chunk])] + stream.finish()


def plain(rows):
    return [COLOUR.sub("", row) for row in rows]


@pytest.mark.parametrize("chunk", [1, 7, 1000])
def test_markdown_looks_the_same_however_it_is_cut(chunk):
    rows = drawn(ANSWER, chunk)
    assert plain(rows) == [
        *["Plan", "", "Use bold, code, a link (https://example.com/x)", "and List<String>.", ""],
        *["1. An item that is too long for one row of this", "   terminal", "   • nested", "", "│ quoted", ""],
        *["```python", "def f():", "    '''Doc", "", "    more'''", "\treturn 1", "```"],
        *["Name  Size", "──────────", "日本    12"],
    ]
    assert "\x1b[1mbold\x1b[0m" in rows[2]
    assert rows[12].startswith("\x1b[34mdef")
    assert rows[15] == "\x1b[32m    more'''\x1b[0m"  # still inside the string


def test_no_word_is_lost_or_repeated_and_nothing_but_colour_reaches_the_terminal():
    pieces = ["word "] * 30 + [
        "**b c** ",
        "`x` ",
        "_",
        "*",
        "[",
        "a" * 60,
        "\t",
        "\n",
        "\n- ",
        "\n```c\n",
        "\n| a |\n|-|\n",
    ]
    pieces += ["\x1b[2J", "\x9b", "\r", "&#13;", "&#x202e;", "[a](\x1b]8;;x) "]
    for seed in range(15):
        text = "".join(random.Random(seed).choices(pieces, k=120))
        whole, streamed = ("".join(plain(drawn(text, chunk, 30))) for chunk in (10**9, 5))
        assert re.sub(r"\s", "", whole) == re.sub(r"\s", "", streamed)
        assert whole.count("word") >= text.count(" word ")
        assert streamed.replace("\t", "").isprintable()


def test_a_long_paragraph_is_printed_as_it_comes_but_not_past_an_open_mark():
    stream = MarkdownStream(Painter(lambda: 21))
    assert plain(stream.feed("- " + "word " * 15)) == ["• word word word", "  word word word", "  word word word"]
    assert plain(stream.preview()) == ["  word word word"] * 2
    assert stream.feed("**" + "bold " * 20) == []
    assert all("\x1b[1m" in row for row in stream.feed("end**\n")[2:])


def test_the_work_for_a_line_does_not_grow_with_the_answer(monkeypatch):
    read = []
    lexer = highlighting.get_lexer_by_name("python")
    monkeypatch.setattr(lexer, "get_tokens_unprocessed", lambda text: read.append(text.count("\n")) or ())
    monkeypatch.setattr(highlighting, "get_lexer_by_name", lambda _: lexer)
    assert len(drawn("```python\n" + "x\n" * 600, chunk=20)) == 601
    assert max(read) <= highlighting.CONTEXT_LINES_MAX + 10

    monkeypatch.setattr(markdown, "TABLE_ROWS_MAX", 10)
    rows = MarkdownStream(Painter(lambda: 50)).feed("| n |\n|-|\n" + "".join(f"| {n} |\n" for n in range(25)))
    assert [row for row in plain(rows) if row.isdigit()] == [str(n) for n in range(24)]


def test_a_table_that_is_too_wide_becomes_a_list():
    assert plain(drawn("| a | b | c |\n|-|-|-|\n| 1 | 2 | 3 |", columns=20)) == ["• a: 1", "  b: 2", "  c: 3"]


def test_no_color_keeps_emphasis_alone(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert drawn("**a** `b`\n```python\nif 1: 'x'")[::2] == ["\x1b[1ma\x1b[0m b", "if 1: 'x'"]


def numbered(count, changed=()):
    return "".join(f"{'changed' if n in changed else 'line'} {n}\n" for n in range(1, count + 1))


@pytest.mark.parametrize("count", [30, 3 * diffs.MATCHED_LINES_MAX])
def test_a_diff_has_the_changes_and_two_lines_around_them(count):
    rows = diffs.between(numbered(count), numbered(count, {4, count}))
    assert [(row.sign, row.number) for row in rows] == [
        *[(" ", 2), (" ", 3), ("-", 4), ("+", 4), (" ", 5), (" ", 6), ("", 0)],
        *[(" ", count - 2), (" ", count - 1), ("-", count), ("+", count)],
    ]


@pytest.mark.parametrize(
    ("old", "tool", "given", "shown"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "Edit", {"old_string": "b", "new_string": "c"}, ["1   a", "2 - b", "2 + c"]),
        (b"a\n", "Edit", {"old_string": "gone", "new_string": "c"}, ["  - gone", "  + c"]),
        (b"a\n", "Write", {"content": "a"}, ["  - (the line break that ends the file)"]),
        (None, "Write", {"content": "a\r\nb\u200b\x1b\n"}, ["1 + a\\r", "2 + b\\u200b\\x1b"]),
    ],
)
def test_a_diff_hides_nothing_that_would_change(old, tool, given, shown):
    rows = diffs.of_call(tool, {"file_path": "f", **given}, old)
    assert plain(diffs.whole(Painter(lambda: 50), rows, indent="")) == shown
