"""Finds the command that a wrapper, such as `sudo` or `timeout`, runs."""

import re
from itertools import dropwhile
from typing import NamedTuple

from turnlog.tools.shell.nodes import UNKNOWN, is_known
from turnlog.tools.shell.options import read_options

SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "rbash")


class Wrapper(NamedTuple):
    options: str = ""
    operands: int = 0  # that come before the command
    neutral: bool = False  # it changes nothing about what the command may do
    builtin: bool = False  # the command runs in this very shell


_WRAPPERS = {
    "timeout": Wrapper("v ks= --foreground --preserve-status --kill-after= --signal= --verbose", 1, neutral=True),
    "nice": Wrapper("# n= --adjustment=", neutral=True),
    "nohup": Wrapper(neutral=True),
    "stdbuf": Wrapper("ioe= --input= --output= --error=", neutral=True),
    "time": Wrapper("p", neutral=True, builtin=True),
    "command": Wrapper("p", neutral=True, builtin=True),
    "builtin": Wrapper(neutral=True, builtin=True),
    "xargs": Wrapper("0oprtx adEILnPs= il? --null --no-run-if-empty --max-args= --max-procs= --delimiter= --verbose"),
    "env": Wrapper("0iv uC= --ignore-environment --unset= --chdir="),
    "sudo": Wrapper("AbEHknPS CDghpu= --user= --group= --preserve-env? --non-interactive --chdir="),
    "doas": Wrapper("n u="),
    "exec": Wrapper("cl a="),
    "setsid": Wrapper("cfw"),
    "ionice": Wrapper("t cn="),
    "taskset": Wrapper("ac", 1),
    "chrt": Wrapper("bfior", 1),
    "flock": Wrapper("nosux wE=", 1),
    "strace": Wrapper("cfqtTv eos="),
    "caffeinate": Wrapper("dimsu tw="),
    "watch": Wrapper("bcdegtx n= --interval="),
    **dict.fromkeys(("busybox", "unbuffer", "chronic"), Wrapper()),
}
_UNREADABLE = ("su", "runuser", "parallel", "script", "chroot", "nsenter", "unshare", "ltrace", "fish", "csh", "tcsh")
_RUNNERS = re.compile(r"(?:uv|poetry|pipenv|pdm|hatch|conda) run|(?:bundle|npm|pnpm|yarn) exec")


class Wrapped(NamedTuple):
    args: list[str] | None  # None: it runs something, and we cannot tell what
    neutral: bool = False
    same_shell: bool = False
    moves: bool = False  # to another folder
    settings: tuple[str, ...] = ()  # NAME=value


def unwrap(name: str, args: list[str]) -> Wrapped | None:
    if name in _UNREADABLE:
        return Wrapped(None)
    if name == "npx" or (args and _RUNNERS.fullmatch(f"{name} {args[0]}")):
        return Wrapped(list(dropwhile(lambda arg: arg.startswith("-"), args[name != "npx" :])))
    wrapper = _WRAPPERS.get(name)
    if wrapper is None:
        return None
    options = read_options(wrapper.options, args, leading=True)
    own, inner = options.operands[: wrapper.operands], options.operands[wrapper.operands :]
    if name == "env" and inner[:1] == ["-"]:
        inner = inner[1:]
    if not options.understood or not all(map(is_known, own)) or (inner and inner[0].startswith("-")):
        return Wrapped(None)
    if name == "xargs":
        if options.has("-i") and "-i" not in args:
            return Wrapped(None)
        marks = options.values("-I") or (["{}"] if options.has("-i") else [])
        inner = inner or ["echo"]
        inner = [arg.replace(marks[-1] or "{}", UNKNOWN) for arg in inner] if marks else [*inner, UNKNOWN]
        return Wrapped(inner, neutral=not options.given)
    if name == "watch" and not options.has("-x"):
        inner = ["sh", "-c", " ".join(inner)]
    command = list(dropwhile(lambda arg: "=" in arg, inner)) if name in ("env", "sudo") else inner
    settings = tuple(inner[: len(inner) - len(command)])
    moves = options.has("-D", "--chdir") or (name == "env" and options.has("-C"))
    return Wrapped(command, wrapper.neutral and bool(command), wrapper.builtin, moves, settings)


def script_of(args: list[str]) -> tuple[str, str]:
    """Returns the source of a shell's commands: ("text", the text), ("file", its path), ("input", "") or ("", "")."""
    rest, flags = iter(args), ""
    for arg in rest:
        if re.fullmatch(r"[-+][cefilnsuvx]*o", arg):
            if next(rest, "") not in ("pipefail", "errexit", "nounset", "xtrace"):
                return "", ""
            flags += arg
        elif re.fullmatch(r"[-+][ceilnsuvx]+", arg):
            flags += arg
        elif arg in ("--version", "--help"):
            return "file", ""
        elif arg not in ("--norc", "--noprofile", "--login"):
            operand = next(rest, None) if arg in ("-", "--") else arg
            if operand is None or ("s" in flags and "c" not in flags):
                break
            if operand.startswith(("-", "+")):
                return "", ""
            return "text" if "c" in flags else "file", operand
    return "input", ""
