"""Finding `@path` in a prompt or an instruction file."""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from turnlog.project.context.files import MARKDOWN_BYTES_MAX

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

SCANNED_CHARS_MAX = MARKDOWN_BYTES_MAX
CANDIDATES_MAX = 1000
_MENTION = re.compile(
    r"""(?<![^\s(\[（「、。，：])@(?:"([^"\n]{1,1000})"|((?:\\ |\S){1,1000}+))"""
    r"(?!\s*+(?:async def|def|class) \w+[(:])"  # a decorator
)
_LINES = re.compile(r"(#[\w-]*|:\d+([:-]\d+)?)$")
_SENTENCE_GOES_ON = re.compile(r"[、。，：；！？）」]|['’]s\b")


def mentioned(text: str, folder: str) -> list[str]:
    """The paths that `text` names outside code, and that exist, relative to `folder`."""
    if "@" not in text:
        return []
    text = text[:SCANNED_CHARS_MAX]
    existing = {word: path for word in _words(text) if (path := _existing(word, folder))}
    if not existing:
        return []
    return list(dict.fromkeys(existing[word] for word in _words_in_prose(text) if word in existing))


def _words(text: str) -> list[str]:
    words = (quoted or bare.replace("\\ ", " ") for quoted, bare in _MENTION.findall(text))
    return list(dict.fromkeys(words))[:CANDIDATES_MAX]


@lru_cache(maxsize=32)
def _words_in_prose(text: str) -> list[str]:
    spans = (span for block in _markdown().parse(text) for span in [block, *(block.children or ())])
    gaps = {"softbreak": "\n", "inline": "\n", "code_inline": " "}
    return _words("".join(span.content if span.type == "text" else gaps.get(span.type, "") for span in spans))


@cache
def _markdown() -> "MarkdownIt":
    """Makes a parser that only tells code from prose. Rules for emphasis would take `__init__.py` apart."""
    from markdown_it import MarkdownIt

    return MarkdownIt("zero").enable(["backticks", "blockquote", "code", "fence", "heading", "list"])


def _existing(word: str, folder: str) -> str | None:
    for spelling in _readings(word):
        path = os.path.join(folder, os.path.expanduser(spelling) if spelling.startswith("~/") else spelling)
        if spelling and os.path.lexists(path):
            return path
    return None


def _readings(word: str) -> Iterable[str]:
    """Gives the word as written, and then without what a sentence or an editor adds to a path."""
    bare = _SENTENCE_GOES_ON.split(word)[0].rstrip(".,;:!?)]}\"'*")
    shorter = [word, *(text for text in (bare, _LINES.sub("", bare)) if text.strip("./"))]
    return dict.fromkeys(form for text in shorter for form in (text, *_normal_forms(text)))


def _normal_forms(text: str) -> tuple[str, str]:
    return unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)
