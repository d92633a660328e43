"""Colours for a code block that arrives a few lines at a time."""

from contextlib import suppress

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, String
from pygments.util import ClassNotFound
from rich.text import Text

CONTEXT_LINES = 40  # earlier lines that are read again with each new one
CONTEXT_LINES_MAX = 200  # inside a string or a comment. Past that, the colours may be wrong
LINE_CHARS_MAX = 1000  # a longer line gets no colours

_SPANNING = {String, Comment.Multiline}
_STYLES = {
    Comment: "dim italic",
    Keyword: "blue",
    Name.Attribute: "cyan",
    Name.Builtin: "cyan",
    Name.Class: "bold",
    Name.Decorator: "magenta",
    Name.Function: "bold",
    Name.Tag: "blue",
    Number: "magenta",
    String: "green",
    Generic.Deleted: "red",
    Generic.Heading: "bold",
    Generic.Inserted: "green",
    Generic.Subheading: "cyan",
}


class Highlighter:
    def __init__(self, language: str) -> None:
        self._lexer: Lexer | None = None
        self._context: list[str] = []
        with suppress(ClassNotFound):
            self._lexer = get_lexer_by_name(language) if language else None

    def take(self, lines: list[str]) -> list[Text]:
        if self._lexer is None:
            return [Text(line) for line in lines]
        source = [*self._context, *(line if len(line) <= LINE_CHARS_MAX else "" for line in lines)]
        coloured, restart = [Text()], 0
        for _, kind, text in self._lexer.get_tokens_unprocessed("".join(f"{line}\n" for line in source)):
            style = next((_STYLES[general] for general in reversed(kind.split()) if general in _STYLES), "")
            for index, piece in enumerate(text.split("\n")):
                if index:
                    restart = restart if _SPANNING.intersection(kind.split()) else len(coloured)
                    coloured.append(Text())
                coloured[-1].append(piece, style)
        new = coloured[len(self._context) :]
        kept = source if len(source) <= CONTEXT_LINES else source[restart:]
        self._context = kept if len(kept) <= CONTEXT_LINES_MAX else []
        # Not every lexer gives back all that it was given.
        return [new[at] if at < len(new) and new[at].plain == line else Text(line) for at, line in enumerate(lines)]
