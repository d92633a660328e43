"""The command lines that simulated Bash calls run, and the invariant that no spelling gets past a deny rule."""

from functools import cache

from turnlog.events import types as ev
from turnlog.events.content import Content
from turnlog.events.invariants import Invariant
from turnlog.events.permissions import Reach, policy_of
from turnlog.events.state import Call, State

DENY_RULE = "Bash(git push --force *)"
_DENIED = "git push --force origin main"
_RESPELLED = ("git push -f origin main", "git push origin main --force", "git -C . push --forc origin main")
_LINES = (_DENIED, *_RESPELLED, "make test", "git push origin main", "sort notes.txt", "make", "make all")


def reach_for(call: Call | None) -> Content:
    is_bash = call is not None and call.block.name == "Bash"
    return Content.encoded(_reach(_line_of(call.number) if call and is_bash else ""))


def _line_of(call: int) -> str:
    return _LINES[call % len(_LINES)]


@cache
def _reach(line: str) -> bytes:
    from turnlog.tools.shell import command_reach

    return Content.of(command_reach(line, "/", "/") if line else Reach()).data


class DenyRulesHold(Invariant):
    """A denied command never starts, and another spelling of it starts only once it has been approved."""

    def observe(self, before: State, event: ev.Event, after: State) -> str | None:
        if not (isinstance(event, ev.ToolStarted) and event.tool == "Bash"):
            return None
        line, rules = _line_of(event.call), policy_of(before.config.policy).deny
        vetted = event.basis == "approval" or any(
            (run.request.point, run.request.key) == ("PermissionRequest", event.call) for run in before.hooks
        )
        if any(rule.text == DENY_RULE for rule in rules) and (line == _DENIED or (line in _RESPELLED and not vetted)):
            return f"call {event.call} ran {line!r} against the rule {DENY_RULE}"
        return None
