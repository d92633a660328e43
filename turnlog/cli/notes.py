"""What a person is told on stderr while a session runs without a terminal."""

import argparse
import logging
import shlex

from turnlog import Pending
from turnlog.cli.terminal import complain
from turnlog.events import types as ev
from turnlog.events.content import Json, encode
from turnlog.events.state import State
from turnlog.protocol import permissions, summaries
from turnlog.protocol.steps import Step
from turnlog.results import Result

CALL_CHARS_MAX = 160
_SUBJECTS = ("command", "file_path", "pattern", "skill", "description")
# By the kind of wait: what it is for, the command that gives that with its last words, and the other way out.
_ANSWERS = {
    "permission": ("approval", "approve", (), "the same with deny"),
    "elicitation": ("values", "approve", ("--input", "JSON"), "deny it"),
    "question": ("an answer", "resolve", ("ANSWER",), "deny it"),
    "result": ("its result", "resolve", ("RESULT",), "the same with --error"),
}


class Notes:
    """Warnings in any format. With text, also what the other formats have in their own lines."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._text = args, args.output_format == "text"
        self._warned: set[str] = set()
        self._config: object = None
        for handler in logging.getLogger("turnlog").handlers:
            handler.addFilter(_not_noted)

    def observe(self, step: Step) -> None:
        event, state = step.event, step.after
        if state.logged_config is not self._config and not step.parent_id and not isinstance(event, ev.WorkLost):
            self._warn_of_config(state)
        if isinstance(event, ev.ModelSwitched):
            why = "declined to answer" if event.reason == "refusal" else "is overloaded"
            complain(f"warning: {step.before.model} {why}, so the turn goes on with {event.model}")
        if isinstance(event, ev.FeatureRejected):
            complain(f"warning: the server does not take the optional feature {event.feature!r}, so it is left out")
        if isinstance(event, ev.HookFinished) and event.warning:
            complain(f"warning: {event.warning.value}")
        if not self._text:
            return
        if isinstance(event, ev.RetryScheduled):
            cause = event.failure.replace("_", " ") + (f" ({event.status})" if event.status >= 400 else "")
            complain(f"{cause}: retry {event.attempt} of {event.attempts_max} in {event.delay_s:.1f} s")
        elif isinstance(event, ev.ApprovalAnswered) and event.by == "nobody" and not step.parent_id:
            self._explain_denial(step.before, event.id)
        elif isinstance(event, ev.ToolFinished) and event.outcome == "denied" and event.basis != "approval":
            why = event.basis.replace("_", " ") + (f": {event.rule.value}" if event.rule else "")
            complain(f"denied {_named(step.before, event.call)} ({why})")
        elif isinstance(event, ev.ToolStarted) and self._args.verbose:
            complain(("subagent: " if step.parent_id else "") + _named(state, event.call))

    def parked(self, result: Result) -> None:
        """How to go on."""
        for call in result.pending:
            wanted, command, words, otherwise = _ANSWERS.get(call.kind, _ANSWERS["permission"])
            line = command_line(self._args, command, result.session_id, call.id, *words)
            complain(f"{describe(call)} waits for {wanted}: run `{line}`, or {otherwise}")
        if result.parked_for == "budget":
            budget, resume = command_line(self._args, "budget"), command_line(self._args, "resume", result.session_id)
            complain(f"`{budget}` shows and raises budgets; then run `{resume}`")
        elif not result.pending:
            complain(f"to go on now, run `{command_line(self._args, 'resume', result.session_id, '--force')}`")

    def _warn_of_config(self, state: State) -> None:
        self._config = state.logged_config
        for warning in summaries.inventory(state.config).get("warnings", ()) if self._config else ():
            if warning not in self._warned:
                self._warned.add(warning)
                complain(f"warning: {warning}")

    def _explain_denial(self, state: State, id: str) -> None:
        request = next(request for request in state.pending if request.id == id)
        rules = () if request.kind in ev.DEFERRALS else permissions.allowing(state, request)
        remedy = f"allow it with {shlex.join(['--allowedTools', *rules])}, or wait" if rules else "wait"
        asked = Pending.of(state.session, request)
        complain(f"denied {describe(asked)}, with nobody to ask: {remedy} for approval with --on-ask park")


def _not_noted(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith(("mcp: ", "hook: ", "config: "))


def command_line(args: argparse.Namespace, *words: str) -> str:
    """Returns a command for the user to paste."""
    from turnlog.store import shown

    return shlex.join(["turnlog", *words, *(["--store", shown(args.store)] if args.store else [])])


def describe(call: Pending) -> str:
    return _call(call.tool, call.input)


def _named(state: State, number: int) -> str:
    call = state.call(number)
    return _call(call.block.name, call.input) if call else "a call"


def _call(tool: str, given: Json) -> str:
    subject = next((given[name] for name in _SUBJECTS if isinstance(given.get(name), str)), None)
    text = " ".join((encode(given).decode() if subject is None else subject).split())
    return f"{tool}({text if len(text) <= CALL_CHARS_MAX else text[:CALL_CHARS_MAX] + '...'})"
