"""The inputs and the result of a permission decision."""

from typing import Literal, get_args

import msgspec

from turnlog.events.errors import ConfigError

Mode = Literal["default", "acceptEdits", "plan", "dontAsk", "bypassPermissions"]
Behavior = Literal["allow", "ask", "deny"]
BEHAVIORS: tuple[Behavior, ...] = get_args(Behavior)
How = Literal[
    "list",  # sees its name, its size or the names in it
    "read",
    "scan",  # reads everything under it
    "history",  # reads what git tracks under it
    "edit",
    "sweep",  # changes everything under it
    "name",  # hands it to a program that we know nothing about
]
Effect = Literal[
    "reads",  # nothing beyond its uses, and none of them changes anything
    "files",  # nothing beyond its uses: mkdir, touch, mv, cp
    "redirect",  # the shell itself opens a file
    "runs",  # anything
    "exact",  # anything, though its name suggests little: a rule with a wildcard does not allow it
    "inner",  # run by another part, such as sudo, which is the one that needs allowing
]

UNKNOWN_WORD = "…"
NARROW_MODES: tuple[Mode, ...] = ("plan", "dontAsk")
_MODES: dict[str, Mode] = {mode: mode for mode in get_args(Mode)} | {"manual": "default"}
_MODES["auto"] = "default"  # there is no classifier, so what it would judge asks


def parse_mode(text: str) -> Mode:
    if text in _MODES:
        return _MODES[text]
    raise ConfigError(f"The permission mode {text!r} is unknown. Use one of: {', '.join(get_args(Mode))}.")


class Rule(msgspec.Struct, frozen=True):
    text: str  # as its author wrote it
    root: str = ""  # the folder that a path with one leading slash starts from; empty: the working folder


class Place(msgspec.Struct, frozen=True):
    path: str  # absolute, as spelled
    real: str  # with symlinks resolved


class Policy(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    """The rules in force. All paths are absolute."""

    mode: Mode = "default"
    allow: tuple[Rule, ...] = ()
    ask: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    cwd: str = "/"
    home: str = "/"
    folders: tuple[str, ...] = ()  # the working folders, `cwd` among them, with symlinks resolved
    hidden: tuple[str, ...] = ()  # the store: out of reach in every mode
    links: tuple[Place, ...] = ()  # paths that the rules name and that lead through a symlink
    only: tuple[tuple[str, ...], ...] = ()  # a subagent's limits: each lists the rules that one tool's calls must match

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "mode", parse_mode(self.mode))


class Use(msgspec.Struct, frozen=True):
    how: How
    place: Place | None = None  # None: only running the command would tell


class Part(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One simple command of a command line, or one redirection."""

    text: str = ""  # its words as written, without `lead`
    lead: str = ""  # wrappers and variables before it that change nothing that matters, such as `timeout 5`
    plain: str = ""  # `text` with needless quotes removed, if that differs
    views: tuple[str, ...] = ()  # more spellings, for deny and ask rules alone: expanded, unquoted, without a folder
    starts: tuple[str, ...] = ()  # if some word is unknown: the views as far as they are known
    effect: Effect = "runs"
    uses: tuple[Use, ...] = ()
    dependent: bool = False  # what it does also depends on its input, a variable or an earlier `cd`
    # Older logs lack the next three, so the rules that use them leave those logs' verdicts as they were.
    words: tuple[str, ...] = ()  # its arguments, expanded, with UNKNOWN_WORD for one that could be anything
    given: tuple[Place, ...] = ()  # paths handed to a program that may change them
    replaces: tuple[Place, ...] = ()  # files that it would overwrite, and that the model has not read


class Reach(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a call would touch, as its tool's `inspect` found."""

    reads: tuple[Place, ...] = ()
    edits: tuple[Place, ...] = ()
    subject: str = ""  # what a rule's parentheses name for other tools: the agent, the skill, the URL
    command: str = ""  # a shell command line, whose paths are in `parts`
    parts: tuple[Part, ...] = ()
    opaque: str = ""  # why `parts` may not be all that the command line does

    def targets(self) -> "Reach":
        """Returns what an approval is bound to. It leaves out the fields that an older request may lack."""
        parts = tuple(msgspec.structs.replace(part, words=(), given=(), replaces=()) for part in self.parts)
        return msgspec.structs.replace(self, parts=parts)


class Verdict(msgspec.Struct, frozen=True):
    behavior: Behavior
    basis: str  # a fixed word, such as "rule", "mode" or "read_only"
    rule: str = ""  # the deciding rule's text, or the mode
