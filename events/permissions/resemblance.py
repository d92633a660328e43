"""Decides whether a command may be another spelling of the one that a deny or ask rule names.

The rule's words are looked for in any order, with others between. Nothing here knows a program's options, so a
resemblance is only ground for asking.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from turnlog.events.permissions.rules import Compiled
from turnlog.events.permissions.texts import Wildcard
from turnlog.events.permissions.types import UNKNOWN_WORD, Part

_STAR = "\0"  # a rule's wildcard, since `*` may also stand for itself
_VERSION = re.compile(r"(?:[-.]?[0-9][0-9.]*)?(?:@.*|\.exe)?")
_PYTHON = re.compile(r"(?:python|pypy|py)[0-9.]*")
_STEM = re.compile(r"[a-z]*")
_LETTERS = re.compile(r"[a-z0-9]*")


class Command(NamedTuple):
    """A command's words in lower case, sorted by kind."""

    program: str
    options: tuple[str, ...]  # with their dashes, and without a value after `=`
    operands: tuple[str, ...]  # the values of options among them


def resembled(rules: Sequence[Compiled], part: Part) -> Iterator[str]:
    """Yields the rules of which this command may be another spelling."""
    text = " ".join(part.words).lower()
    for rule in rules if text else ():
        if not rule.line and any(_resembles(pattern, part, text) for pattern in rule.subjects):
            yield rule.text


def _resembles(pattern: Wildcard, part: Part, text: str) -> bool:
    for rule in _meanings(pattern):
        if _STEM.findall(rule.program)[0] not in text:  # most rules are about other programs
            continue
        # `uv pip install` or `ssh host rm -rf`: a program that we do not know may run the words that follow it.
        anywhere = part.effect != "reads" and bool(rule.options or rule.operands)
        command = _command_in(part.words, rule, anywhere)
        if command and _has_words(command, rule, pattern.exact):
            return True
    return False


@lru_cache(maxsize=4096)
def _meanings(pattern: Wildcard) -> tuple[Command, ...]:
    first, *rest = _STAR.join(pattern.pieces).lower().split() or [""]
    words = [first, *(word for word in rest if word.strip(_STAR))]
    if _PYTHON.fullmatch(posixpath.basename(first)) and words[1:2] == ["-m"] and words[2:]:
        words = words[2:]
    program, *rest = posixpath.basename(words[0]), *words[1:]
    head, dash, tail = program.partition("-")  # `docker-compose down` is also `docker compose down`
    split = [_sorted_out(head, [tail, *rest])] if head and dash and tail.isalpha() else []
    return (_sorted_out(program, rest), *split)


def _command_in(words: Sequence[str], rule: Command, anywhere: bool) -> Command | None:
    """Returns the command from the first word that may name the rule's program."""
    after_python = False
    for index, word in enumerate(map(str.lower, words)):
        module = after_python and (words[index - 1] == "-m" or word.startswith("-m"))
        if index and not (anywhere or module or after_python):
            break
        name = posixpath.basename(word.removeprefix("-m") if module else word)
        after_python |= _PYTHON.fullmatch(name) is not None
        if index and not (anywhere or module):
            continue
        head, _, tail = name.partition("-")
        whole = _same_program(rule.program, name)
        if whole or (rule.operands and _same_program(rule.program, head)):
            rest = [each.lower() for each in words[index + 1 :]]
            return _sorted_out(name, rest if whole else [tail, *rest])
    return None


def _sorted_out(program: str, words: Sequence[str]) -> Command:
    options, operands = [], []
    for word in words:
        if word.startswith("-") and word.strip("-"):
            option, _, value = word.partition("=")
            options.append(option)
            operands += [value] if value else []
        elif word != "--":
            operands.append(word)
    return Command(program, tuple(options), tuple(operands))


def _same_program(named: str, name: str) -> bool:
    """`pip`, `pip3` and `pip3.12` are one program. `python2` and `python3` are two."""
    if _STAR in named:
        return _matches(named, name)
    short, long = sorted((named, name), key=len)
    return bool(short) and long.startswith(short) and _VERSION.fullmatch(long, len(short)) is not None


def _has_words(command: Command, rule: Command, exact: bool) -> bool:
    attached = [option[2:] for option in command.options if option[1] != "-"]  # as in `-XDELETE`
    operands = [*command.operands, *attached]
    missing = [word for word in rule.operands if not any(_same_operand(word, given) for given in operands)]
    subcommand = rule.operands[0] if rule.operands else None
    if subcommand in missing and command.operands and _abbreviates(command.operands[0], subcommand):
        missing.remove(subcommand)
    if exact and not rule.options and not _ends_alike(command, rule):
        return False
    if UNKNOWN_WORD in command.operands:  # it may be any word, but `git log $X` is no push
        return subcommand not in missing
    return not missing and all(_has_option(command.options, option) for option in rule.options)


def _ends_alike(command: Command, rule: Command) -> bool:
    """A rule without `*` or options, such as `python` or `git push`, says that no operand follows."""
    if not rule.operands:
        return not (command.operands or command.options)
    return any(_same_operand(word, last) for word in rule.operands for last in command.operands[-1:])


def _same_operand(named: str, given: str) -> bool:
    return _matches(named, given) or _matches(posixpath.normpath(named), posixpath.normpath(given or " "))


def _has_option(given: Sequence[str], named: str) -> bool:
    """A short option is taken to stand for any long one with its initial, and a long one for its abbreviations."""
    name = named.replace(_STAR, "").lstrip("-")
    names = [option.lstrip("-") for option in given]
    bundled = {letter for option in given if option[1] != "-" for letter in _LETTERS.findall(option[1:])[0]}
    if named.startswith("--"):
        longer = name if named.endswith(_STAR) else f"{name}-"
        return name[:1] in bundled or any(name.startswith(each) or each.startswith(longer) for each in names)
    return name in names or set(name) <= bundled | {each[0] for each in names}


def _abbreviates(given: str, named: str) -> bool:
    return given.isalpha() and named.startswith(given)


def _matches(named: str, word: str) -> bool:
    return Wildcard(tuple(named.split(_STAR))).matches(word)
