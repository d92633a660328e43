"""Turns one simple command, with its arguments expanded, into a `Part`, and finds the commands that it runs."""

import os
import re
import shlex
from typing import NamedTuple, Protocol

from turnlog.events.permissions.types import UNKNOWN_WORD, Effect, Part, Use
from turnlog.tools.shell.builtins import BUILTINS, builtin
from turnlog.tools.shell.commands import ASSIGNMENT
from turnlog.tools.shell.find import find
from turnlog.tools.shell.folder import Folder
from turnlog.tools.shell.git import implied_options, without_globals
from turnlog.tools.shell.nodes import NOT_TEXT, UNKNOWN, Effort, is_known, known_start
from turnlog.tools.shell.programs import PROGRAMS, other
from turnlog.tools.shell.variables import Variables
from turnlog.tools.shell.wrappers import SHELLS, Wrapped, script_of, unwrap

WORD_CHARS_MAX = 200
_RESERVED = re.compile(r"[!{}]|\]\]|if|then|elif|else|fi|do|done|while|until|for|select|case|esac|function|coproc")
_ANYTHING = Part(effect="inner", starts=("",), uses=(Use("read"), Use("edit")))
_NOT_A_SCRIPT = re.compile(r"/dev/|/proc/")


class Shell(Protocol):
    effort: Effort
    variables: Variables

    def add(self, part: Part, folder: Folder | None = None) -> None: ...

    def run_text(self, text: str, cwd: str | None, same_shell: bool) -> bool:
        """Follows the commands in `text`, and says whether they may change the folder."""


class Outcome(NamedTuple):
    effect: Effect
    skipped: int = 0  # how many arguments belong to neutral wrappers
    appends: bool = False  # xargs adds arguments that are not written


class Call:
    def __init__(self, shell: Shell, cwd: str | None, stdin: str | None = None) -> None:
        self._shell, self._stdin = shell, stdin
        self.folder = Folder(cwd, shell.effort)
        self.views: list[str] = []
        self.starts: list[str] = []
        self.words: list[str] = []
        self.goes_to: str | None = None  # the argument of `cd`; UNKNOWN if it moves in some other way

    def run(self, args: list[str], same_shell: bool = True) -> Outcome:
        effort, skipped, appends, ours = self._shell.effort, 0, False, True
        with effort:
            for _ in range(16):
                self._show(args)
                first, *rest = args
                name = os.path.basename(first).lower()  # `/bin/RM` is rm on a Mac
                ours &= name == first  # `./ls` could be anything
                if not is_known(first) or _RESERVED.fullmatch(first) or ASSIGNMENT.match(first):
                    effort.doubt("it has a command whose name is not plain")
                    self._inner(rest)
                    break
                if "/" in first:
                    self.folder.name([first])
                looks_up = name == "command" and rest[:1] in (["-v"], ["-V"])
                wrapped = None if looks_up else unwrap(name, rest)
                if wrapped and wrapped.neutral and wrapped.args and ours:
                    skipped += len(args) - len(wrapped.args) + (name == "xargs")
                    appends |= name == "xargs"
                    args, same_shell = wrapped.args, same_shell and wrapped.same_shell
                    continue
                if wrapped:
                    self._wrapped(wrapped, rest)
                    break
                effect = self._effect("which" if looks_up else name, rest[looks_up:], same_shell and ours)
                tame = all(UNKNOWN not in arg if name == "echo" else is_known(arg) for arg in rest)
                return Outcome(effect if effect == "exact" or (ours and tame) else "runs", skipped, appends)
            else:
                effort.doubt("it has too many wrappers")
        return Outcome("runs", skipped, appends)

    def _effect(self, name: str, args: list[str], same_shell: bool) -> Effect:
        if name == "find":
            effect, commands = find(args, self.folder)
            for command, moves in commands:
                self._inner(command, moves)
            if not all(map(is_known, args)):
                self._shell.add(_ANYTHING)
            return effect
        if name in SHELLS:
            return self._script(args)
        if name in ("eval", "trap"):
            return self._code(name, args[args[:1] == ["--"] :], same_shell)
        if name in ("source", "."):
            self._shell.variables.set_anything()
            if not args or not is_known(args[0]) or _NOT_A_SCRIPT.match(args[0]):
                self._shell.effort.doubt("it runs commands that are made as it runs")
        if name in BUILTINS:
            effect, goes_to = builtin(name, args, self.folder, self._shell.variables)
            self.goes_to = goes_to if same_shell else None
            return effect
        return PROGRAMS.get(name, other)(args, self.folder)

    def _script(self, args: list[str]) -> Effect:
        source, text = script_of(args)
        if source == "text" or (source == "input" and self._stdin is not None):
            self._shell.run_text(text if source == "text" else self._stdin or "", self.folder.cwd, same_shell=False)
        elif source != "file" or not is_known(text) or _NOT_A_SCRIPT.match(text):
            self._shell.effort.doubt("it gives a shell commands that we cannot see")
        return other(args, self.folder)

    def _code(self, name: str, args: list[str], same_shell: bool) -> Effect:
        if name == "eval":
            if self._shell.run_text(" ".join(args), self.folder.cwd, same_shell=True) and same_shell:
                self.goes_to = UNKNOWN
        elif len(args) > 1 and not args[0].startswith("-"):
            self._shell.variables.set_anything()  # it runs later, when no value need be what it is now
            if self._shell.run_text(args[0], None, same_shell=True):
                self._shell.effort.doubt("a trap changes the folder")
        return "runs"

    def _wrapped(self, wrapped: Wrapped, args: list[str]) -> None:
        for setting in wrapped.settings:
            name, _, value = setting.partition("=")
            self._shell.variables.set(name, setting, value)
            if UNKNOWN in setting:  # unquoted, it may split into a command
                self._shell.add(_ANYTHING)
        if wrapped.args is None:
            self._shell.add(_ANYTHING)
            self.folder.give(args)
        else:
            self.folder.name(args[: max(0, len(args) - len(wrapped.args))])
            self._inner(wrapped.args, wrapped.moves)

    def _inner(self, args: list[str], moves: bool = False) -> None:
        if args:
            call = Call(self._shell, None if moves else self.folder.cwd, self._stdin)
            call.run(args, same_shell=False)
            self._shell.add(call.part("inner"), call.folder)

    def _show(self, args: list[str]) -> None:
        self._shell.effort.spend("characters", sum(map(len, args)) // 4)
        name = os.path.basename(args[0]).lower()
        forms = [args, [name, *args[1:]], *([[name, *without_globals(args[1:])]] if name == "git" else [])]
        self.words = [*args, *(implied_options(args[1:]) if name == "git" else ())]
        for view in map(" ".join, forms):
            self.views.append(loggable(view))
            if not is_known(view):
                self.starts.append(loggable(known_start(view)))

    def part(self, effect: Effect, text: str = "", lead: str = "", plain: str = "", dependent: bool = False) -> Part:
        return Part(
            text=text,
            lead=lead,
            plain="" if plain == text else plain,
            views=tuple(view for view in dict.fromkeys(self.views) if view not in (text, lead + text, plain)),
            starts=tuple(dict.fromkeys(self.starts)),
            effect=effect,
            uses=tuple(dict.fromkeys(self.folder.uses)),
            dependent=dependent,
            words=tuple(UNKNOWN_WORD if word.startswith(UNKNOWN) else _as_word(word) for word in self.words),
            given=tuple(dict.fromkeys(self.folder.given)),
        )


def _as_word(word: str) -> str:
    """Shortens an argument, since a script or a message need not be logged once more to be told from an option."""
    return NOT_TEXT.sub("_", word[:WORD_CHARS_MAX])


def plainly(args: list[str]) -> str:
    return loggable(shlex.join(args)) if all(map(is_known, args)) else ""


def loggable(text: str) -> str:
    return NOT_TEXT.sub("…", text)
