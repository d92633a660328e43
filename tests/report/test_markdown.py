import pytest

from turnlog.audit.reporting import markdown


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("## Done", [["h2", "", "Done"]]),
        ("3. a\r\n4. b", [["ol", "", ["li", "3", ["p", "", "a"]], ["li", "4", ["p", "", "b"]]]]),
        ("````md\n```sh\nls\n```\n````", [["pre", "md", "```sh\nls\n```"]]),
        ("> <b>x</b> &amp;", [["blockquote", "", ["p", "", "<b>x</b> &amp;"]]]),
        ('[pay](javascript:é "now")', [["p", "", ["a", "javascript:é now", "pay"]]]),
        ("![a](//x.example/p.png)", [["p", "", ["img", "//x.example/p.png", "a"]]]),
        ("# a\n[note]: unseen", [["h1", "", "a"], ["p", "", "[note]: unseen"]]),
        ("| a |\n|--:|", [["table", "", ["thead", "", ["tr", "", ["th", "right", "a"]]]]]),
    ],
)
def test_markdown_becomes_a_tree_of_text(text, expected):
    assert markdown.tree(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("", "One.\n\nTwo.", "| a |\n|---|\n| 1 | 900 |", "> " * 30 + "deep", "*" * 2000 + "a" + "*" * 2000),
        *("|a" * 200 + "\n" + "|-" * 200 + "\n|a" * 200, "# a" + "b" * markdown.CHARS_MAX),
    ],
    ids=["empty", "plain", "a surplus cell", "deep quotes", "deep emphasis", "too many cells", "too long"],
)
def test_text_stays_as_written_if_formatting_would_add_nothing_or_hide_some(text):
    assert markdown.tree(text) is None
