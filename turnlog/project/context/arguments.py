"""Filling a template's placeholders. In a shell command, an argument stays one piece of text."""

import re
import shlex
from collections.abc import Mapping, Sequence
from functools import cached_property

from turnlog.events.errors import Refused

FILLED_CHARS_MAX = 20_000_000
_PLACEHOLDER = re.compile(r"(\\?)\$(?:ARGUMENTS\[(\d{1,3})\]|(\d{1,3})(?!\d)|\{(\w+)\}|([A-Za-z_]\w*))", re.ASCII)
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")
_CLOSED_QUOTES = re.compile(r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*+"|[^'"\\])*+""", re.DOTALL)
_OTHER_QUOTING = re.compile(r"\$[('\[]|\(\(|<<|`|(?<!\S)#")  # after these, counting quotes does not tell where we are
_INERT = re.compile(r"[\w~^@%+=:,./ -]*")


class Arguments:
    def __init__(self, text: str, names: Sequence[str], variables: Mapping[str, str]) -> None:
        self.text = text
        self.used = False
        self._names, self._variables = names, variables
        self._room = FILLED_CHARS_MAX

    def fill(self, template: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self._fill_one(found, in_shell=False), template)

    def fill_command(self, template: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self._fill_one(found, in_shell=True), template)

    @cached_property
    def _words(self) -> list[str]:
        return ["".join(forms) for forms in _WORD.findall(self.text)]

    def _fill_one(self, found: re.Match[str], in_shell: bool) -> str:
        name = found[4] or found[5] or ""
        value = self._value(found[2] or found[3], name)
        if value is None or (found[1] and in_shell):
            return found[0]
        if found[1]:
            return found[0][1:]
        self.used |= name not in self._variables
        self._room -= len(value)
        if self._room < 0:
            raise Refused(f"With these arguments, the prompt would pass {FILLED_CHARS_MAX:,} characters.")
        if not in_shell:
            return value
        return _for_shell(found.string[: found.start()], value, self._words if name == "ARGUMENTS" else [value])

    def _value(self, index: str | None, name: str) -> str | None:
        """Returns a placeholder's value, or None if it is something else, such as a shell's variable or a price."""
        if index:
            return self._words[int(index)] if int(index) < len(self._words) else None
        if name in self._names:
            position = self._names.index(name)
            return self._words[position] if position < len(self._words) else ""
        return self.text if name == "ARGUMENTS" else self._variables.get(name)


def _for_shell(before: str, value: str, words: list[str]) -> str:
    if _OTHER_QUOTING.search(before) and not _INERT.fullmatch(value):
        raise Refused(f"The argument {value[:80]!r} cannot be quoted safely after `{before[-80:]}`.")
    closed = _CLOSED_QUOTES.match(before)
    quote = before[closed.end() :][:1] if closed else ""
    if _INERT.fullmatch(value) and quote:
        return value
    return f"{quote}{shlex.quote(value)}{quote}" if quote else shlex.join(words)
