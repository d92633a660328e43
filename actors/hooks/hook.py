"""A hook as the runner sees it, and the two ways to get some: an engine's `hooks=`, and a settings file."""

import difflib
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, get_args

import msgspec

from turnlog.events import permissions
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.rules.hooks import matches
from turnlog.events.settings import HookPoint, HookSpec

CALL_GUARDS = ("PreToolUse", "PermissionRequest")
AFTER_CALL = ("PostToolUse", "PostToolUseFailure")
CALL_POINTS = (*CALL_GUARDS, *AFTER_CALL)
FAIL_CLOSED = (*CALL_POINTS, "UserPromptSubmit")  # a hook that fails here stops what it was to check
TIMEOUT_S = 600.0
_TIMEOUTS_S = {"UserPromptSubmit": 30.0, "SessionEnd": 1.5}
_POINTS: dict[str, HookPoint] = {point.lower(): point for point in get_args(HookPoint)}


@dataclass(frozen=True)
class Hook:
    """A function, plain or async, or a shell command, to run at an event.

    matcher: which tools (or sources, triggers, agents) it is for: names split by |, or a regular expression.
    timeout: seconds until it is given up.
    only_if: one permission rule, such as "Bash(git push *)", that the call must match.
    args: with these, the command is a program, and no shell sees it.
    background: the turn does not wait for it, so it decides nothing.
    on_failure: "block" makes any failure block, as far as the event can be blocked. "continue" only warns.
    transcript: whether `transcript_path` leads to a file. By default it does for a command, and not for a function.
    """

    run: Callable[[Json], Any] | str
    _: KW_ONLY
    matcher: str = ""
    timeout: float | None = None
    only_if: str = ""
    args: Sequence[str] | None = None
    background: bool = False
    on_failure: Literal["continue", "block"] | None = None
    transcript: bool | None = None
    # Filled in when it is placed.
    point: HookPoint | None = None
    project_dir: str = ""
    unsupported: bool = False  # a guard of a type that we cannot run: it stands in, and fails

    def __post_init__(self) -> None:
        if not (self.run.strip() if isinstance(self.run, str) else callable(self.run)):
            raise ConfigError(f"a hook is a function or a command, and {self.run!r:.80} is neither")
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise ConfigError(f"the timeout of the hook `{self.describe()}` must be a positive number of seconds")
        if self.on_failure not in (None, "continue", "block"):
            raise ConfigError(f'on_failure of the hook `{self.describe()}` must be "continue" or "block"')
        try:
            matches(self.matcher, "")
        except (re.error, TypeError) as error:
            raise ConfigError(f"the matcher {self.matcher!r} is not a regular expression: {error}") from None
        if self.only_if:
            permissions.check_rule(self.only_if, "deny")

    @property
    def spec(self) -> HookSpec:
        if self.point is None:
            raise ConfigError(f"the hook `{self.describe()}` has not been given an event")
        return HookSpec(self.point, self.matcher)

    @property
    def timeout_s(self) -> float:
        return self.timeout or _TIMEOUTS_S.get(self.point or "", TIMEOUT_S)

    @property
    def reads_transcript(self) -> bool:
        return isinstance(self.run, str) and not self.unsupported if self.transcript is None else self.transcript

    def describe(self) -> str:
        """Names the hook for the log, by its command or its function's name."""
        if isinstance(self.run, str):
            return self.run if self.args is None else shlex.join([self.run, *self.args])
        function = getattr(self.run, "func", self.run)  # a repr would hold an address, and change the logged config
        return str(getattr(function, "__name__", type(function).__name__))


class _Handler(msgspec.Struct, rename={"only_if": "if", "background": "async", "on_failure": "onFailure"}):
    type: str = "command"
    command: str = ""
    args: tuple[str, ...] | None = None
    timeout: float | None = None
    only_if: str = ""
    background: bool = False
    on_failure: Literal["continue", "block"] | None = None


class _Entry(msgspec.Struct, rename="camel"):
    hooks: list[Any]
    matcher: str | None = None
    timeout: float | None = None
    on_failure: Literal["continue", "block"] | None = None


def hooks_from(given: object) -> list[Hook]:
    """Reads the `hooks=` of an engine. What would be a warning in a settings file is an error in a program."""
    hooks, warnings = hooks_from_settings({} if given is None else given, "hooks=", "")
    if warnings:
        raise ConfigError(warnings[0])
    return hooks


def hooks_from_settings(hooks: object, source: str, project_dir: str) -> tuple[list[Hook], list[str]]:
    """The hooks, and a warning for each that will not run. Raises `ConfigError` for one that is malformed."""
    if not isinstance(hooks, Mapping):
        raise ConfigError(f"{source}: hooks must map each event's name to a list")
    found, warnings = list[Hook](), list[str]()
    for event, entries in hooks.items():
        point = _POINTS.get(str(event).strip().lower())
        if point is None:
            close = difflib.get_close_matches(str(event).lower(), _POINTS, n=1, cutoff=0.85)
            hint = f" (did you mean {_POINTS[close[0]]}?)" if close else ""
            warnings += [f"{source}: turnlog has no {event} event, so its hooks will not run{hint}"] if entries else []
            continue
        try:
            listed = [(hook, *_fate(hook, point)) for entry in _as_list(entries) for hook in _hooks_of(entry)]
        except (ConfigError, msgspec.ValidationError) as error:
            raise ConfigError(f"{source}: bad {point} hook: {error}") from None
        for hook, runs, warning in listed:
            found += [replace(hook, point=point, project_dir=project_dir or hook.project_dir)] if runs else []
            warnings += [f"{source}: {warning}"] if warning else []
    return found, warnings


def _fate(hook: Hook, point: HookPoint) -> tuple[bool, str]:
    """Whether it is kept, and what its author must be told."""
    if hook.unsupported:
        guards = point in FAIL_CLOSED and not hook.background and hook.on_failure != "continue"
        what = "call" if point in CALL_GUARDS else "output" if point in AFTER_CALL else "prompt"
        effect = f"blocks every {what} that it matches" if guards else "will not run"
        return guards, f"turnlog does not run hooks of type {hook.run}, so this {point} hook {effect}"
    if hook.only_if and point not in CALL_POINTS:
        if point in FAIL_CLOSED:
            raise ConfigError("`if` matches only tool calls")
        return False, f"the {point} hook `{hook.describe()}` will not run: `if` matches only tool calls"
    return True, ""


def _as_list(entries: object) -> Sequence[object]:
    return entries if isinstance(entries, list | tuple) else () if entries is None else (entries,)


def _hooks_of(given: object) -> list[Hook]:
    if isinstance(given, Hook):
        return [given]
    if callable(given):
        return [Hook(given)]
    entry = msgspec.convert(given, _Entry)
    return [
        replace(
            hook,
            matcher=hook.matcher or entry.matcher or "",
            timeout=entry.timeout if hook.timeout is None else hook.timeout,
            on_failure=hook.on_failure or entry.on_failure,
        )
        for hook in map(_hook_of, entry.hooks)
    ]


def _hook_of(given: object) -> Hook:
    if isinstance(given, Hook) or callable(given):
        return given if isinstance(given, Hook) else Hook(given)
    fields = msgspec.structs.asdict(msgspec.convert(given, _Handler))
    kind, command = fields.pop("type").strip().lower(), fields.pop("command")
    if kind != "command":
        return replace(Hook(repr(kind), **fields), args=None, unsupported=True)
    if not command.strip():
        raise ConfigError("it has no command")
    return Hook(command, **fields)
