"""Parses Markdown into a tree of lists and strings, from which the page makes elements and text nodes.

A node is text, or `[kind, detail, *children]`. The detail is a link's address, a list item's number, a cell's alignment
or a code block's language.
"""

from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

CHARS_MAX = 50_000  # longer text is shown as it was written
_CELLS_MAX = 20_000  # short rows are padded, so a table can grow with the square of its text
_DEPTH_MAX = 40  # the parser limits the nesting of blocks, but not of emphasis
Node = str | list[Any]


def tree(text: str) -> list[Node] | None:
    """Gives None if the text is best shown as it was written: it has no formatting, or formatting would hide a part."""
    lines = text.splitlines()
    if len(text) > CHARS_MAX or len(lines) * max((line.count("|") for line in lines), default=0) > _CELLS_MAX:
        return None
    try:
        nodes = _nodes(_parser().parse(text))
    except RecursionError:
        return None
    is_plain = all(node[0] == "p" and all(isinstance(child, str) for child in node[2:]) for node in nodes)
    # Markdown drops a table's surplus cells, and whatever is nested too deeply.
    return None if is_plain or _letters(["", "", *nodes]) < _letters(text) else nodes


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    class Parser(MarkdownIt):
        """Keeps every address as it was written, since none is ever followed."""

        def validateLink(self, url: str) -> bool:
            return True

        def normalizeLink(self, url: str) -> str:
            return url

    parser = Parser("commonmark", {"html": False}).enable(["table", "strikethrough"])
    return parser.disable(["reference", "entity", "autolink"])


def _nodes(tokens: "list[Token]", depth: int = 0) -> list[Node]:
    stack: list[list[Any]] = [[]]
    for token in tokens:
        if depth + len(stack) > _DEPTH_MAX:
            raise RecursionError
        if token.nesting > 0:
            stack[-1].append(node := [token.tag, _detail(token)])
            stack.append(node)
        elif token.nesting < 0:
            stack.pop()
        elif token.type == "inline":
            stack[-1] += _nodes(token.children or [], depth + len(stack))
        elif token.type == "image":
            stack[-1].append(["img", _detail(token), *_nodes(token.children or [], depth + len(stack))])
        elif token.type in ("fence", "code_block"):
            stack[-1].append(["pre", token.info.strip(), token.content.removesuffix("\n")])
        elif token.type in ("code_inline", "hr"):
            stack[-1].append([token.tag, "", token.content])
        elif text := "\n" if token.tag == "br" else token.content:
            stack[-1].append(text)
    return stack[0]


def _detail(token: "Token") -> str:
    if token.tag in ("th", "td"):
        return str(token.attrs.get("style", "")).removeprefix("text-align:")
    return token.info or " ".join(str(token.attrs[name]) for name in ("href", "src", "title") if name in token.attrs)


def _letters(node: Node) -> int:
    if isinstance(node, str):
        return sum(map(str.isalnum, node))
    return sum(map(_letters, node[2:] if node[0] in ("th", "td") else node[1:]))
