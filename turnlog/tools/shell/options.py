"""Tells a program's options from its operands. Only listed options are understood, and never by abbreviation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from turnlog.tools.shell.nodes import is_known


@dataclass(slots=True)
class Options:
    given: list[tuple[str, str]] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)
    separator: int | None = None  # how many operands came before `--`
    understood: bool = True

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.given)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.given if name in names]


@cache
def _table(spec: str) -> dict[str, str]:
    table: dict[str, str] = {}
    for entry in spec.split():
        name, kind = (entry[:-1], entry[-1]) if entry[-1] in "=?" else (entry, "")
        table |= {name: kind} if name.startswith("--") else {f"-{letter}": kind for letter in name}
    return table


def read_options(spec: str, args: Sequence[str], leading: bool = False) -> Options:
    """In `spec`, `abc` are letters and `--name` is a long option. `=` after either needs a value, `?` takes one that
    is attached, and `#` lets a number stand as an option. With `leading`, the first operand ends the options.
    """
    table, options, rest = _table(spec), Options(), iter(args)
    for arg in rest:
        if arg == "--":
            options.separator = len(options.operands)
            options.operands += rest
        elif arg == "-" or not arg.startswith("-"):
            options.operands += [arg, *(rest if leading else ())]
        elif arg.startswith("--"):
            name, equals, value = arg.partition("=")
            options.understood &= name in table and bool(table[name] or not equals)
            options.given.append((name, next(rest, "") if table.get(name) == "=" and not equals else value))
        elif not ("-#" in table and re.fullmatch("-[0-9]+", arg)):
            for index, letter in enumerate(arg[1:], start=2):
                kind = table.get(f"-{letter}")
                options.understood &= kind is not None
                options.given.append((f"-{letter}", (arg[index:] or next(rest, "") if kind == "=" else "")))
                if kind:
                    break
    options.understood &= all(is_known(value) for _, value in options.given)
    return options
