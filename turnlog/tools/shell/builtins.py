"""Describes the shell's own commands that change what later ones mean."""

import re

from turnlog.events.permissions.types import Effect
from turnlog.tools.shell.folder import Folder
from turnlog.tools.shell.nodes import UNKNOWN, is_known
from turnlog.tools.shell.programs import PROGRAMS
from turnlog.tools.shell.variables import Variables
from turnlog.tools.shell.words import NAME

_DECLARING = ("export", "declare", "typeset", "local", "readonly", "unset")
_READING = ("read", "getopts", "wait")
_REDEFINING = ("alias", "shopt", "hash", "enable", "bind", "complete", "compgen", "fc", "mapfile", "readarray", "jobs")
_TESTS = ("test", "[", "[[")
BUILTINS = (*_DECLARING, *_READING, *_REDEFINING, *_TESTS, "cd", "pushd", "popd", "set", "let", "printf")
_STRICTNESS = re.compile(r"(?:[-+][euvx]+ |[-+][euvx]*o (?:pipefail|errexit|nounset|xtrace) )+")


def builtin(name: str, args: list[str], folder: Folder, variables: Variables) -> tuple[Effect, str | None]:
    """Returns a builtin's effect, and the folder that it moves the shell to, if any."""
    if name in ("cd", "pushd", "popd"):
        operands = args[args[:1] == ["--"] :] or ([variables.inherited["HOME"]] if name == "cd" else [])
        plain = name != "popd" and len(operands) == 1 and not operands[0].startswith(("-", "+"))
        target = operands[0] if plain else UNKNOWN
        folder.use("list", [target])
        return "reads" if name == "cd" else "runs", target
    if name == "set":
        if _STRICTNESS.fullmatch(" ".join(args) + " "):
            return "reads", None
        if args and args[0] != "--":
            folder.effort.doubt("it changes the shell's options")
    elif name in _REDEFINING:
        if args and (name != "jobs" or "x" in args[0]):
            folder.effort.doubt(f"{name} can change what later commands mean")
    elif name == "let":
        for arg in args:
            variables.sum(arg)
    elif name in _TESTS:
        for arg in args:
            variables.check_subscripts(arg)
        return PROGRAMS[name](args, folder), None
    elif name != "printf" or (args and (args[0].startswith("-v") or not is_known(args[0][:2]))):
        _assign(name, args, folder, variables)
    return "runs", None


def _assign(command: str, args: list[str], folder: Folder, variables: Variables) -> None:
    for arg in args[: 2 if command == "printf" else None]:
        named = re.match(rf"({NAME})(?:\+?=|\Z)", arg)
        variables.check_subscripts(arg)
        if named:
            variables.set(named[1], object(), arg[named.end() :] if "=" in arg else UNKNOWN)
        elif command in _DECLARING and not re.fullmatch("-[afgprvxA]*", arg):  # -n makes an alias, -i arithmetic
            folder.effort.doubt("it declares a variable that we cannot follow")
        elif not is_known(arg) or re.match("-[a-z]{0,9}[apv].", arg):
            variables.set_anything()
