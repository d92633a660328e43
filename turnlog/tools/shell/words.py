"""Reads words as bash does: quotes, escapes and everything that starts with a dollar sign."""

import re
from abc import ABC, abstractmethod

from turnlog.tools.shell.nodes import NUMBER, OUTPUT, PIPE, QUOTE, UNKNOWN, Block, Effort, Variable, Word, quoted

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_PLAIN = re.compile(r"""[^ \t\n;&|<>()'"`$\\]+""")
_IN_QUOTES = re.compile(r'[^"`$\\]+')
_VARIABLE = re.compile(rf"\$(?:({NAME})|\{{({NAME})\}})")
_COUNT = re.compile(rf"\$(?:[?$#!]|\{{(?:[?$#]|#{NAME}(?:\[[@*]\])?)\}})")
# These expansions evaluate nothing. Others can: `${x@P}`, `${!x}`, `${x:y}` and `${x[y]}` all run what a value holds.
_INERT = re.compile(
    rf"\$(?:[0-9@*-]|\{{(?:{NAME}(?:\[(?:[@*]|[0-9]+)\])?|[0-9]+|[@*])"
    rf"""(?::[0-9 :-]+|(?::?[-+?]|[#%/^,])(?:[^'"`$\\{{}}()]|\${NAME}|\$\{{{NAME}\}}|"\${NAME}")*+)?\}})"""
)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_ANSI_STRING = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_ANSI_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{1,4})|([0-7]{1,3})|(.))", re.DOTALL)
_ANSI_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_SUM = re.compile(r"\(\(((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+)\)\)")
_SUM_TEXT = re.compile(rf"(?:[\w \t\n+*/%<>=!&|^~?:,;()-]|(?<![\w}}])\$(?:{NAME}|[?#]|\{{#?{NAME}\}}(?!\w)))*+")


def is_plain_sum(text: str) -> bool:
    """Says whether arithmetic consists of numbers, operators and whole variable names."""
    return _SUM_TEXT.fullmatch(text) is not None


class WordReader(ABC):
    """Reads words from a text. Where it is unsure, it marks the line as opaque and reads on."""

    def __init__(self, text: str, effort: Effort) -> None:
        self.text, self.effort, self.at = text, effort, 0

    @abstractmethod
    def substitution(self) -> Block:
        """Parses the commands of the `$(`, `<(` or `>(` at the position."""

    @abstractmethod
    def script(self, text: str) -> Block: ...

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def sees(self, start: str | tuple[str, ...]) -> bool:
        return self.text.startswith(start, self.at)

    def word(self) -> Word | None:
        word, start = Word(), self.at
        while self._piece(word):
            pass
        word.source = self.text[start : self.at].removesuffix("\\\n")
        if word.pieces:
            self.effort.spend("words")
        return word if word.pieces else None

    def sum(self, word: Word) -> bool:
        """Reads arithmetic in double parentheses, and says whether it was understood."""
        found = _SUM.match(self.text, self.at, self.at + 1000)
        if found is None or not is_plain_sum(found[1]):
            self.effort.doubt("its arithmetic may run commands")
            return False
        self.at = found.end()
        word.sums.append(found[1])
        word.pieces.append(NUMBER)
        return True

    def expanding(self, word: Word, end: int, closer: str = "") -> None:
        """Reads the inside of double quotes, or a here-document."""
        word.pieces.append(QUOTE)
        while self.at < end:
            char = self.text[self.at]
            if char == closer:
                self.at += 1
                return
            if run := _IN_QUOTES.match(self.text, self.at, end):
                self._add(word, quoted(run[0]), len(run[0]))
            elif char == "$":
                self._dollar(word, in_quotes=True)
            elif char == "`":
                self._backticks(word, in_quotes=True, escaped=closer)
            elif char == "\\" and (following := self.text[self.at + 1 : self.at + 2]) in (*"$`\\\n", *closer):
                self._add(word, following.strip("\n"), 2)
            else:
                self._add(word, char, 1)
        if closer or self.at > end:
            self.effort.doubt("a quote is not closed")

    def _add(self, word: Word, piece: str, length: int) -> None:
        word.pieces.append(piece)
        self.at = min(self.at + length, len(self.text))

    def _piece(self, word: Word) -> bool:
        text, at = self.text, self.at
        if run := self.take(_PLAIN):
            word.pieces.append(run[0])
        elif self.sees("\\\n"):
            self.at += 2
        elif self.sees("\\"):
            if at + 1 == len(text):
                self.effort.doubt("it ends in a backslash")
            self._add(word, QUOTE + quoted(text[at + 1 : at + 2]), 2)
        elif self.sees("'"):
            if (end := text.find("'", at + 1)) < 0:
                self.effort.doubt("a quote is not closed")
                end = len(text)
            self._add(word, QUOTE + quoted(text[at + 1 : end]), end + 1 - at)
        elif self.sees(('"', '$"')):
            self.at = text.index('"', at) + 1
            self.expanding(word, len(text), '"')
        elif ansi := self.take(_ANSI_STRING):
            word.pieces.append(QUOTE + quoted(_ANSI_ESCAPE.sub(_ansi_character, ansi[1])))
        elif self.sees("$"):
            self._dollar(word, in_quotes=False)
        elif self.sees("`"):
            self._backticks(word, in_quotes=False)
        elif self.sees(("<(", ">(")):
            word.blocks.append(self.substitution())
            word.pieces.append(PIPE)
        else:
            return False
        return True

    def _dollar(self, word: Word, in_quotes: bool) -> None:
        if variable := self.take(_VARIABLE):
            word.pieces.append(UNKNOWN if self.sees("\\\n") else Variable(variable[1] or variable[2], in_quotes))
        elif self.take(_COUNT):
            word.pieces.append(NUMBER)
        elif self.take(_INERT):
            word.pieces.append(UNKNOWN)
        elif self.sees("$(("):
            self.at += 1
            if not self.sum(word):
                self._add(word, UNKNOWN, 2)
        elif self.sees("$("):
            word.blocks.append(self.substitution())
            word.pieces.append(OUTPUT if in_quotes else UNKNOWN)
        elif self.sees(("${", "$[", "$\\\n")) or (self.sees("$'") and not in_quotes):
            self.effort.doubt("it has an expansion that may run commands")
            self._add(word, UNKNOWN, 1)
        else:
            self._add(word, "$", 1)

    def _backticks(self, word: Word, in_quotes: bool, escaped: str = "") -> None:
        if found := self.take(_BACKTICKS):
            inner = re.sub(r"\\(.)", lambda m: m[1] if m[1] in f"$`\\{escaped}" else m[0], found[1], flags=re.DOTALL)
            if "\\\n" in found[1]:  # bash joins these lines before it looks for quotes and comments
                self.effort.doubt("a line is continued between backticks")
            word.blocks.append(self.script(inner))
            word.pieces.append(OUTPUT if in_quotes else UNKNOWN)
        else:
            self.effort.doubt("a backtick is not closed")
            self._add(word, UNKNOWN, 1)


def _ansi_character(escape: re.Match[str]) -> str:
    if escape[4] is not None:
        return _ANSI_LETTERS.get(escape[4], UNKNOWN)
    code = int(escape[3], 8) if escape[3] else int(escape[1] or escape[2], 16)
    return chr(code) if 2 < code < 128 else UNKNOWN
