"""Decides whether a command may be another spelling of the one that a deny or ask rule names.

The rule's words are looked for in any order, with others between. Nothing here knows a program's options, so a
resemblance is only ground for asking.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import starmap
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
    values: frozenset[str]  # the operands again, also as tidied paths, and what may be attached as in `-XDELETE`


def resembled(rules: Sequence[Compiled], part: Part) -> Iterator[str]:
    """Yields the rules of which this command may be another spelling."""
    text = " ".join(part.words).lower()
    command_in = cache(partial(_command_in, part.words))  # many rules name the same program

    def resembles(rule: Command, exact: bool) -> bool:
        if _STEM.findall(rule.program)[0] not in text:
            return False
        # `uv pip install` or `ssh host rm -rf`: a program that we do not know may run the words that follow it.
        anywhere = part.effect != "reads" and bool(rule.options or rule.operands)
        command = command_in(rule.program, anywhere, bool(rule.operands))
        return command is not None and _has_words(command, rule, exact)

    for rule in rules if text else ():
        meanings = ((meaning, pattern.exact) for pattern in rule.subjects for meaning in _meanings(pattern))
        if not rule.line and any(starmap(resembles, meanings)):
            yield rule.text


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


def _command_in(words: Sequence[str], program: str, anywhere: bool, subcommands: bool) -> Command | None:
    """Returns the command from the first word that may name the program. `subcommands` splits `git-push`."""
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
        whole = _same_program(program, name)
        if whole or (subcommands and _same_program(program, head)):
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
    attached = (option[2:] for option in options if option[1] != "-")
    values = frozenset((*operands, *map(posixpath.normpath, filter(None, operands)), *attached))
    return Command(program, tuple(options), tuple(operands), values)


def _same_program(named: str, name: str) -> bool:
    """Compares programs' names: `pip`, `pip3` and `pip3.12` are one program, and `python2` and `python3` two."""
    if _STAR in named:
        return _matches(named, name)
    short, long = sorted((named, name), key=len)
    return bool(short) and long.startswith(short) and _VERSION.fullmatch(long, len(short)) is not None


def _has_words(command: Command, rule: Command, exact: bool) -> bool:
    missing = [word for word in rule.operands if not _is_among(word, command.values)]
    subcommand = rule.operands[0] if rule.operands else None
    if subcommand in missing and command.operands and _abbreviates(command.operands[0], subcommand):
        missing.remove(subcommand)
    if exact and not rule.options and not _ends_alike(command, rule):
        return False
    if UNKNOWN_WORD in command.values:  # it may be any word, but `git log $X` is no push
        return subcommand not in missing
    return not missing and all(_has_option(command.options, option) for option in rule.options)


def _ends_alike(command: Command, rule: Command) -> bool:
    """Checks that no operand follows those of a rule without `*` or options, such as `python` or `git push`."""
    if not rule.operands:
        return not (command.operands or command.options)
    last = _sorted_out("", command.operands[-1:]).values
    return any(_is_among(word, last) for word in rule.operands)


def _is_among(named: str, values: Collection[str]) -> bool:
    if _STAR in named:
        return any(_matches(named, value) for value in values)
    return named in values or posixpath.normpath(named) in values


def _has_option(given: Sequence[str], named: str) -> bool:
    """Looks for an option. A short one matches any long one with its initial, and a long one its abbreviations."""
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
