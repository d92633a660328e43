"""When hooks run, and how a rule waits for one."""

import re
from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from turnlog.events import types as ev
from turnlog.events.content import Content, Json
from turnlog.events.rules.decision import WAIT, Decision
from turnlog.events.settings import FORMER_NAMES, HookPoint
from turnlog.events.state import HookRun, State

GUARDS = frozenset({"UserPromptSubmit", "PreToolUse", "PermissionRequest"})
_MATCH_ALWAYS = frozenset({"UserPromptSubmit", "Stop", "PostResponse", "TaskCompleted", "TeammateIdle"})
_PLAIN_NAMES = re.compile(r"[\w\-,| ]*")
_NO_HOOK = ev.HookFinished(request=0)


@lru_cache(maxsize=1024)
def matches(matcher: str, subject: str) -> bool:
    """Raises `re.error` for a matcher that is neither a list of names nor a regular expression."""
    if matcher in ("", "*"):
        return True
    names = {subject, *(former for former, current in FORMER_NAMES.items() if current == subject)}
    if _PLAIN_NAMES.fullmatch(matcher):
        return any(name.strip() in names for name in re.split(r"[,|]", matcher))
    return any(re.search(matcher, name) for name in names)


def matching(state: State, point: HookPoint, subject: str) -> tuple[int, ...]:
    hooks = state.config.hooks
    if not hooks:
        return ()
    return tuple(
        index
        for index, hook in enumerate(hooks)
        if hook.point == point and (point in _MATCH_ALWAYS or matches(hook.matcher, subject))
    )


def after_output(state: State, tool: str, outcome: ev.Outcome) -> tuple[int, ...]:
    """The hooks that see a call's output. A command that fails has printed just as one that succeeds has."""
    failure = () if outcome == "ok" else matching(state, "PostToolUseFailure", tool)
    return (*matching(state, "PostToolUse", tool), *failure) if outcome == "ok" or tool == "Bash" else failure


def fire(
    state: State, point: HookPoint, subject: str, payload: Callable[[], Json], key: int = 0
) -> tuple[ev.Event, ...]:
    """The request for these hooks, if there are any."""
    if hooks := matching(state, point, subject):
        return (ev.HookRequested(point=point, key=key, hooks=hooks, payload=Content.of(payload())),)
    return ()


def run_of(state: State, point: HookPoint, key: int) -> HookRun | None:
    for run in state.hooks:
        if run.request.key == key and run.request.point == point and run.request.awaited:
            return run
    return None


def gate(
    state: State, point: HookPoint, subject: str, key: int, payload: Callable[[], Json]
) -> ev.HookFinished | tuple[ev.Event, ...]:
    """The hooks' verdict; or else the decision that will bring it, which is to ask or to wait."""
    run = run_of(state, point, key)
    if run is None or run.lost:
        return fire(state, point, subject, payload, key) or _NO_HOOK
    return run.result or WAIT


def recover_lost(state: State) -> Decision:
    """Record the hooks that a crash lost, which may have acted. A guard runs again when its gate is next reached."""
    for run in state.hooks:
        if run.lost and (run.request.background or run.request.point not in GUARDS):
            why = Content.of(f"The {run.request.point} hook was lost when its process ended, and was not run again.")
            lost = ev.HookFinished(request=run.request.seq, failed=True, warning=why)
            if held := run.request.held:  # the outcome is known, and only the output has gone
                return (replace(lost, decision="block"), *([held] if _is_open(state, held) else []))
            vets = run.request.point == "PostToolUse" and not run.request.background
            return (replace(lost, decision="block") if vets else lost,)
    return None


def _is_open(state: State, ending: ev.ToolFinished | ev.TaskFinished) -> bool:
    if isinstance(ending, ev.TaskFinished):
        return state.task(ending.call) is not None
    return (call := state.call(ending.call)) is not None and call.phase == "lost"


def announce_response(state: State) -> Decision:
    turn = state.open_turn
    reply = turn.reply
    if not state.config.hooks or reply is None or reply.request <= turn.announced or turn.stopping:
        return None

    def payload() -> Json:
        return {"content": [block.content.value for block in turn.answer], "stop_reason": reply.stop_reason}

    return fire(state, "PostResponse", "", payload, reply.request) or None


def reason_of(verdict: ev.HookFinished, default: str) -> str:
    return str(verdict.reason.value) if verdict.reason else default
