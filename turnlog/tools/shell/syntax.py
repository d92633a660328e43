"""Parses the structure of a command line.

tree-sitter finds the lists, pipelines and compound statements. It is made for editors, and differs from bash where
that matters here: it joins `ls⏎\\rm x` into one command, misses backticks in here-documents and hangs redirections on
the wrong command. So its nodes only say what comes next. The text is read again, left to right, and wherever the two
readings part, the command line is doubted.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from turnlog.tools.shell.commands import BLANKS, CommandReader
from turnlog.tools.shell.nodes import (
    UNKNOWN,
    Block,
    Chain,
    Compound,
    Effort,
    Kind,
    Pipeline,
    Simple,
    TooMuch,
    Word,
)
from turnlog.tools.shell.words import NAME

if TYPE_CHECKING:
    from tree_sitter import Node

# The parser takes quadratic time on some broken input: on a pipeline at its very end, elsewhere while it reads.
PIPES_MAX = 2000
PARSE_S_MAX = 0.25

_UNCLEAR = "its syntax is not understood"
_KINDS: dict[str, Kind] = {
    "subshell": "subshell",
    "compound_statement": "group",
    "if_statement": "branches",
    "case_statement": "branches",
    "while_statement": "loop",
    "c_style_for_statement": "loop",
    "for_statement": "for",
    "function_definition": "function",
}
_OPENED = {"program", "list", "pipeline", "negated_command", "redirected_statement", "heredoc_redirect", "ERROR"}
_OPENED |= {"do_group", "elif_clause", "else_clause"}
_COMMANDS = {"command", "declaration_command", "unset_command", "test_command"}
_COMMANDS |= {"variable_assignment", "variable_assignments"}
_REDIRECTIONS = {"file_redirect", "herestring_redirect", "file_descriptor", "<<", "<<-"}
_OPERATORS = {"&&", "||", "|", "|&", ";", "&", "!"}
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac", "{", "}"}
_MARKS = {"(", ")", ";;", ";&", ";;&"}
_WHOLE_TOKEN = re.compile(r";;&|;;|;&|&&|\|\||\|&|&>|[;&|()]|[^ \t\n;&|()<>]+")
_SPLIT_OPERATOR = re.compile(r"[&|;<>()](?:\\\n)++[&|;<>()]")
_FUNCTION = re.compile(r"(?:function[ \t]+([\w.:-]+)(?:[ \t]*\([ \t]*\))?|([\w.:-]+)[ \t]*\([ \t]*\))")
_FOR = re.compile(rf"for[ \t]+({NAME})(?:[ \t]+in(?=[ \t;\n])|(?=[ \t]*[;\n]))")


def parse(text: str, effort: Effort) -> Block:
    effort.spend("characters", len(text) + 200)
    with effort:
        return _Reader(text, effort).program()


def _tree(text: str) -> Node:
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    if text.count("|") > PIPES_MAX:
        raise TooMuch(f"it has more than {PIPES_MAX} | signs")
    source = text.encode("ascii", "replace")  # one byte a character, so that offsets agree
    deadline = time.thread_time() + PARSE_S_MAX
    parser = Parser(Language(tree_sitter_bash.language()))
    tree = parser.parse(lambda at, _: source[at : at + 512] if time.thread_time() < deadline else b"")
    if time.thread_time() >= deadline:
        raise TooMuch("it takes too long to parse")
    return tree.root_node


def _flat(nodes: Iterable[Node]) -> Iterator[Node]:
    stack = list(nodes)[::-1]
    while stack:
        node = stack.pop()
        if node.type in _OPENED:
            stack += node.children[::-1]
        elif node.type != "comment" and node.end_byte > node.start_byte:
            yield node


class _Sequence:
    """Puts commands and operators together by bash's precedence."""

    def __init__(self) -> None:
        self.block: Block = []
        self.last: Simple | Compound | None = None  # the command that an operator has yet to follow
        self._operator = ";"
        self._negated = False

    def add(self, command: Simple | Compound) -> None:
        if self._operator in (";", "&") or not self.block:
            self.block.append(Chain([Pipeline(negated=self._negated)]))
        elif self._operator in ("&&", "||"):
            self.block[-1].pipelines.append(Pipeline(self._operator, self._negated))
        self.block[-1].pipelines[-1].commands.append(command)
        self.last, self._operator, self._negated = command, ";", False

    def join(self, operator: str) -> None:
        if operator == "!":
            self._negated = not self._negated
        elif self.last:
            self.block[-1].background = operator == "&"
            self.last, self._operator = None, operator


class _Reader(CommandReader):
    def __init__(self, text: str, effort: Effort) -> None:
        super().__init__(text, effort)
        self._root = _tree(text)

    def script(self, text: str) -> Block:
        return parse(text, self.effort)

    def program(self) -> Block:
        if self._root.has_error or _SPLIT_OPERATOR.search(self.text):
            self.effort.doubt(_UNCLEAR)
        return self._block([self._root], len(self.text))

    def substitution(self) -> Block:
        node = self._root.named_descendant_for_byte_range(self.at, self.at + 2)
        self.at += 2
        outer, self.documents = self.documents, []
        with self.effort:
            if node and node.type.endswith("_substitution") and node.children[0].end_byte == self.at:
                block = self._block(node.children[1:-1], node.end_byte - 1)
            else:  # missed, as after an indent in a here-document; if the first `)` is the wrong one, this won't parse
                inner = self.text[self.at : max(self.at, self.text.find(")", self.at))]
                block, self.at = self.script(inner), self.at + len(inner)
                if "#" in inner or "<<" in inner:
                    self.effort.doubt(_UNCLEAR)
        if self.documents or not self.take(re.compile(r"\)")):
            self.effort.doubt(_UNCLEAR)
        self.documents = outer
        return block

    def _block(self, nodes: Iterable[Node], end: int) -> Block:
        sequence = _Sequence()
        for node in _flat(nodes):
            self._step(node, sequence)
        self._advance(end, sequence)
        return sequence.block

    def _advance(self, to: int, sequence: _Sequence) -> bool:
        """Moves over the blanks before a node, and says whether the position is then at its start."""
        while self.at < to:
            if self.skip_lines():
                sequence.join(";")
            if self.at < to:  # the parser passed over something: a deny rule should still see it
                self.effort.doubt(_UNCLEAR)
                self.effort.spend("commands")
                start = self.at
                sequence.add(self.simple())
                self.at = max(self.at, start + 1)
        return self.at == to

    def _step(self, node: Node, sequence: _Sequence) -> None:
        kind = node.type
        if kind in ("heredoc_body", "heredoc_end"):
            self._advance(node.start_byte, sequence)
            if kind == "heredoc_end" and self.at < node.end_byte:
                self.effort.doubt(_UNCLEAR)
        elif kind not in (*_KINDS, *_OPERATORS, *_COMMANDS, *_KEYWORDS) and node.end_byte <= self.at:
            pass  # a word or a redirection that was read with its command
        elif not self._advance(node.start_byte, sequence):
            self.effort.doubt(_UNCLEAR)
        elif kind in _OPERATORS and self._token(kind):
            sequence.join(kind)
        elif kind in _REDIRECTIONS and isinstance(sequence.last, Compound):
            rest = self.simple()
            sequence.last.redirects += rest.redirects
            if rest.words or rest.assignments:
                self.effort.doubt(_UNCLEAR)
        else:
            if sequence.last or kind not in (*_KINDS, *_COMMANDS, *_REDIRECTIONS):
                self.effort.doubt(_UNCLEAR)
            self.effort.spend("commands")
            sequence.add(self._compound(node) if kind in _KINDS else self.simple())

    def _token(self, expected: str) -> bool:
        found = _WHOLE_TOKEN.match(self.text, self.at)
        if found is None or found[0] != expected:
            self.effort.doubt(_UNCLEAR)
            return False
        self.at = found.end()
        return True

    def _compound(self, node: Node) -> Compound:
        compound = Compound(_KINDS[node.type])
        with self.effort:
            self._header(node, compound)
            self._body(node.children, compound, self.at)
        return compound

    def _body(self, children: Iterable[Node], compound: Compound, header_end: int) -> None:
        """Reads the body of a compound command, starting a new block at each keyword."""
        sequence = _Sequence()
        for node in _flat(children):
            if node.end_byte <= header_end:
                continue
            if node.type not in (*_KEYWORDS, *_MARKS, "case_item"):
                self._step(node, sequence)
                continue
            if not self._advance(node.start_byte, sequence):
                self.effort.doubt(_UNCLEAR)
            compound.blocks.append(sequence.block)
            sequence = _Sequence()
            if node.type == "case_item":
                self._case_patterns(compound)
                self._body(node.children, compound, self.at)
            else:
                self._token(node.type)
        compound.blocks.append(sequence.block)

    def _header(self, node: Node, compound: Compound) -> None:
        understood: object = True
        if node.type == "function_definition":
            understood = named = self.take(_FUNCTION)
            compound.name = (named[1] or named[2]) if named else ""
        elif node.type == "for_statement":
            understood = named = self.take(_FOR)
            compound.name = named[1] if named else ""
            while named and self.take(BLANKS) and not self.sees("#") and (word := self.word()):
                compound.words.append(word)
            if not compound.words:
                compound.words.append(Word('"$@"', [UNKNOWN]))
        elif node.type == "case_statement":
            subject = self.word() if self.take(re.compile(r"case[ \t]+(?!#)")) else None
            compound.words += [subject] if subject else []
            self.skip_lines()
            understood = subject and self._token("in")
        elif self.take(re.compile(r"(?:for[ \t]*)?(?=\(\()")):
            compound.words.append(Word())
            understood = node.type != "subshell" and self.sum(compound.words[0])
        if not understood:
            self.effort.doubt(_UNCLEAR)

    def _case_patterns(self, compound: Compound) -> None:
        self.take(re.compile(r"\(?[ \t]*"))
        while not self.sees(("#", "esac")) and (pattern := self.word()):
            compound.words.append(pattern)
            if self.take(re.compile(r"[ \t]*\)")):
                return
            if not self.take(re.compile(r"[ \t]*\|[ \t]*")):
                break
        self.effort.doubt(_UNCLEAR)
