"""Describes `find`, whose expression can delete, write and run commands."""

import re
from itertools import takewhile

from turnlog.events.permissions.types import Effect
from turnlog.tools.shell.folder import Folder
from turnlog.tools.shell.nodes import UNKNOWN, is_known

_ALONE = re.compile(
    r"[()!,]|-(?:a|and|o|or|not|print0?|ls|prune|quit|empty|true|false|depth|xdev|mount|daystart|readable|writable"
    r"|executable|nouser|nogroup)"
)
_WITH_VALUE = re.compile(
    r"-(?:i?(?:name|path|wholename|regex|lname)|regextype|x?type|size|(?:max|min)depth|[acm](?:time|min)|perm|user"
    r"|group|uid|gid|links|inum|printf|newer[acm]t)"
)
_WITH_FILE = re.compile(r"-(?:[ac]?newer|samefile)")


def find(args: list[str], folder: Folder) -> tuple[Effect, list[tuple[list[str], bool]]]:
    """Returns its effect and the commands that it runs, each with whether that is in another folder."""
    flags = list(takewhile(lambda arg: re.fullmatch("-[HLPEXdsx]+|-O[0-9]|--", arg), args))
    given = list(takewhile(lambda arg: not re.match(r"-.|[(!]$", arg), args[len(flags) :]))
    roots, rest = given or ["."], iter(args[len(flags) + len(given) :])
    folder.use("list", roots)
    commands, acts, understood = [], not all(map(is_known, args)), set(flags) <= {"-H", "-P"}
    for word in rest:
        if word in ("-exec", "-execdir", "-ok", "-okdir"):
            command: list[str] = []
            for arg in rest:
                if arg == ";" or (arg == "+" and command and UNKNOWN in command[-1]):
                    break
                command.append(arg.replace("{}", UNKNOWN))
            commands.append((command, word.endswith("dir")))
            folder.use("scan", roots)
        elif word == "-delete":
            folder.use("sweep", roots)
        elif word in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            folder.use("edit", [next(rest, "")])
        else:
            if _WITH_FILE.fullmatch(word):
                folder.use("list", [next(rest, "")])
            elif _WITH_VALUE.fullmatch(word):
                next(rest, "")
            elif not _ALONE.fullmatch(word):
                understood = False
            continue
        acts = True
    # After a test that we do not know, we may have taken an action for a value.
    acts |= not understood and any(re.match("-(?:exec$|execdir|ok|delete|fprint|fls)", arg) for arg in args)
    return "exact" if acts else "reads" if understood else "runs", commands
