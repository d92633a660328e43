"""Reads one simple command as bash does: assignments, words, redirections and here-documents."""

import re
from abc import ABC

from turnlog.tools.shell.nodes import QUOTE, UNKNOWN, Effort, Redirect, Simple, Word, quoted
from turnlog.tools.shell.words import NAME, WordReader

ASSIGNMENT = re.compile(rf"({NAME})(\+?)=")
BLANKS = re.compile(r"(?:[ \t]|\\\n)*+")
_COMMENT = re.compile(r"#[^\n]*")
_REDIRECTION = re.compile(r"([0-9]*)(<<<|<<-|<<|<&|<>|>>|>&|>\||<(?!\()|>(?!\())|()(&>>|&>)")
_TEST_OPERATOR = re.compile(r"&&|\|\|?|[()]|[<>](?!\()")
_DELIMITER = re.compile(r"""(?:([\w.-]+)|\\([\w.-]+)|'([^'\n]+)'|"([^"\n$`\\]+)")(?=[ \t\n;&|<>)])""")


class CommandReader(WordReader, ABC):
    def __init__(self, text: str, effort: Effort) -> None:
        super().__init__(text, effort)
        self.documents: list[tuple[Redirect, str, bool]] = []  # each starts after the next end of a line

    def simple(self) -> Simple:
        command = Simple()
        while self.take(BLANKS) and not self.sees("#"):
            start = self.at
            if found := self.take(_REDIRECTION):
                command.redirects.append(self._redirect(found[1] or "", found[2] or found[4]))
            elif word := self.word():
                self._file(word, command, start)
            else:
                break
            if self.documents and "\n" in self.text[start : self.at]:
                self.effort.doubt("a here-document's line goes on over several")
        return command

    def skip_lines(self) -> bool:
        """Skips blanks, comments and ends of lines. Says whether a line ended."""
        ended = False
        while self.take(BLANKS):
            self.take(_COMMENT)
            if not self.sees("\n"):
                break
            self.at += 1
            ended = True
            documents, self.documents = self.documents, []
            for document in documents:
                self._document(*document)
        return ended

    def _file(self, word: Word, command: Simple, start: int) -> None:
        first = word.source.replace("\\\n", "")
        assigns = ASSIGNMENT.match(first)
        if assigns and assigns.end() == len(first) and self.sees("("):
            self._array(word)
            word.source = self.text[start : self.at]
        elif not command.words and re.match(rf"{NAME}\[", first):
            self.effort.doubt("it assigns to an array")
        elif self.sees(("<", ">")) and re.fullmatch(r"\{.*\}|[0-9]+", first):
            self.effort.doubt("it has an unusual redirection")
        (command.assignments if assigns and not command.words else command.words).append(word)
        if first == "[[" and len(command.words) == 1:
            if command.assignments or command.redirects:  # then it is no keyword, and `>` redirects
                self.effort.doubt("[[ is not at the start of its command")
            else:
                self._test(command.words)

    def _array(self, word: Word) -> None:
        self.at += 1
        word.pieces.append(UNKNOWN)
        while True:
            self.skip_lines()
            if (item := self.word()) is None:
                break
            word.blocks += item.blocks
            word.sums += item.sums
            if item.source.startswith("["):
                self.effort.doubt("it assigns to an array")
        if not self.take(re.compile(r"\)(?![^ \t\n;&|)])")):
            self.effort.doubt("an array is not closed")

    def _test(self, words: list[Word]) -> None:
        while words[-1].source != "]]":
            self.take(BLANKS)
            if operator := self.take(_TEST_OPERATOR):
                words.append(Word(operator[0], [operator[0]]))
            elif not self.sees("#") and (word := self.word()):
                words.append(word)
            else:
                self.effort.doubt("[[ is not closed on its line")
                return

    def _redirect(self, descriptor: str, operator: str) -> Redirect:
        self.take(BLANKS)
        redirect = Redirect(descriptor, operator, Word("", [UNKNOWN]))
        if operator in ("<<", "<<-") and (delimiter := self.take(_DELIMITER)):
            self.documents.append((redirect, next(filter(None, delimiter.groups())), bool(delimiter[1])))
        elif operator in ("<&", ">&") and self.sees("-"):  # the dash is a whole word here, whatever follows
            self.at += 1
            redirect.target = Word("-", ["-"])
        elif operator not in ("<<", "<<-") and not self.sees("#") and (target := self.word()):
            redirect.target = target
        else:
            self.effort.doubt("it has an unusual redirection")
        return redirect

    def _document(self, redirect: Redirect, delimiter: str, expands: bool) -> None:
        indent = "\t*" if redirect.operator == "<<-" else ""
        last = re.compile(f"^{indent}{re.escape(delimiter)}$", re.MULTILINE).search(self.text, self.at)
        end, after = last.span() if last else (len(self.text), len(self.text))
        body = self.text[self.at : end]
        joined = body.replace("\\\n", "") if expands else body
        # Inside `$(`, bash also ends the document at a line that only starts with the delimiter.
        ends_early = re.search(f"^{indent}{re.escape(delimiter)}", joined, re.MULTILINE)
        if last is None or ends_early or (expands and body.endswith("\\\n")):
            self.effort.doubt("it is not clear where a here-document ends")
        redirect.target = Word("", [] if expands else [QUOTE + quoted(body)])
        if expands:
            self.expanding(redirect.target, end)
        self.at = max(self.at, after)
