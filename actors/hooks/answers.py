"""What one hook's exit code and output mean at its event, and how the answers of several become one verdict."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec

from turnlog.actors.hooks.hook import AFTER_CALL, CALL_GUARDS, FAIL_CLOSED, Hook
from turnlog.actors.hooks.responses import as_output
from turnlog.actors.masking import NO_SECRETS, Masker
from turnlog.events.blocks import notice
from turnlog.events.content import Content, Json, encode
from turnlog.events.types import HookFinished, HookRequested

TEXT_CHARS_MAX = 10_000
BLOCKING_EXIT = 2
_NAME_CHARS_MAX = 300
_STOPS = ("Stop", "SubagentStop")
_BEFORE_ACTION = (*CALL_GUARDS, "UserPromptSubmit", "PreCompact")
_STDOUT_IS_CONTEXT = ("UserPromptSubmit", "SessionStart")

Decision = Literal["", "allow", "ask", "defer", "block"]
_WEAKEST_FIRST: tuple[Decision, ...] = ("", "allow", "ask", "defer", "block")


@dataclass(frozen=True, slots=True)
class Ran:
    """What a hook did."""

    exit_code: int | None = None  # None for a function
    stdout: str = ""
    stderr: str = ""
    returned: object = None
    failure: str = ""  # why it never got to answer; completes "The hook ..."
    masker: Masker = NO_SECRETS

    def cut(self, text: str, limit: int = TEXT_CHARS_MAX) -> str:
        return self.masker.shortened(text, limit, "were cut")


class _Ruling(msgspec.Struct, rename="camel"):
    behavior: Literal["allow", "deny"]
    message: str | None = None
    interrupt: bool | None = None
    updated_input: Json | None = None
    updated_permissions: Any = None


class _Specific(msgspec.Struct, rename="camel"):
    additional_context: str | None = None
    permission_decision: Literal["allow", "deny", "ask", "defer"] | None = None
    permission_decision_reason: str | None = None
    updated_input: Json | None = None
    decision: _Ruling | None = None
    updated_tool_output: Any = None
    updated_mcp_output: Any = msgspec.field(default=None, name="updatedMCPToolOutput")


class _Output(msgspec.Struct, rename="camel"):
    go_on: bool | None = msgspec.field(default=None, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["block", "deny", "approve", "allow"] | None = None
    reason: str | None = None
    hook_specific_output: _Specific | None = None


@dataclass(slots=True)
class Answer:
    report: Json
    decision: Decision = ""
    reason: str = ""
    failed: bool = False
    stop: str | None = None  # the reason, if it ends the turn
    updated: Any = None
    context: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failure_in_brief: str = ""  # without anything that the hook said


def read(hook: Hook, ran: Ran, tool: str = "") -> Answer:
    shown = {
        "exit_code": ran.exit_code,
        "stdout": ran.cut(ran.stdout),
        "stderr": ran.cut(ran.stderr),
        "failure": ran.failure,
    }
    answer = Answer({"hook": hook.describe()} | {key: value for key, value in shown.items() if value not in (None, "")})
    if ran.failure:
        _fail(answer, hook, ran, ran.failure, "block")
        return answer
    try:
        output = _parse(ran)
    except (ValueError, TypeError, RecursionError) as error:
        output = None
        if ran.exit_code != BLOCKING_EXIT:  # it may have meant to deny
            _fail(answer, hook, ran, f"gave an answer that cannot be read ({error})", "block")
            return answer
    if output:
        if ran.returned is not None:
            answer.report["returned"] = ran.cut(encode(ran.returned).decode())
        _obey(answer, hook, ran, output, tool)
    elif ran.exit_code == 0 and hook.point in _STDOUT_IS_CONTEXT:
        answer.context.append(ran.cut(ran.stdout.strip()))

    if ran.exit_code == BLOCKING_EXIT:
        if answer.decision != "block":
            _object(answer, hook, _account(hook, ran))
    elif ran.exit_code and answer.decision != "block":
        # A silent exit passes, since `grep -q ... && exit 2` ends with 1 whenever it has no objection.
        _fail(answer, hook, ran, "", "" if not ran.stderr.strip() else "ask" if hook.point in CALL_GUARDS else "block")
    return answer


def cut_short(hook: Hook) -> Answer:
    """The answer of a hook that was cancelled before it had finished with a call's output."""
    return read(replace(hook, on_failure=hook.on_failure or "block"), Ran(failure="was cancelled"))


def logged(answer: Answer, *, hide: bool) -> Answer:
    """Returns an answer about held output as it is logged. With `hide`, it keeps nothing that may quote the output."""
    if not hide:
        return replace(answer, updated=None)
    report: Json = {key: answer.report[key] for key in ("hook", "exit_code") if key in answer.report}
    report |= {} if answer.updated is None else {"rewrote": True}
    if answer.failed:
        brief = answer.failure_in_brief
        return replace(answer, report=report, updated=None, reason=brief, warnings=[brief])
    return replace(answer, report=report, updated=None)


def _parse(ran: Ran) -> _Output | None:
    said = json.loads(ran.stdout, strict=False) if ran.stdout.lstrip().startswith("{") else ran.returned
    return None if said is None else msgspec.json.decode(encode(said), type=_Output)


def _obey(answer: Answer, hook: Hook, ran: Ran, output: _Output, tool: str) -> None:
    point, specific = hook.point, output.hook_specific_output or _Specific()
    ruling = specific.decision
    if output.go_on is False:
        answer.stop = ran.cut(output.stop_reason or "")
    if output.system_message:
        answer.warnings.append(ran.cut(output.system_message))

    reason = specific.permission_decision_reason or (ruling and ruling.message) or output.reason or ""
    denies = point in CALL_GUARDS and "deny" in (specific.permission_decision, ruling and ruling.behavior)
    if denies or output.decision in ("block", "deny"):
        if point in CALL_GUARDS and ran.exit_code is not None:
            reason = f"{ran.cut(reason)}\n{_account(hook, ran)}".strip()
        _object(answer, hook, ran.cut(reason) or _account(hook, ran, "gave no reason"))
        if ruling and ruling.interrupt:
            answer.stop = answer.reason
    elif point == "PreToolUse":
        allows = specific.permission_decision or ("allow" if output.decision else "")
        answer.decision = "block" if allows == "deny" else allows
        answer.reason, answer.updated = ran.cut(reason), specific.updated_input
    elif point == "PermissionRequest" and ruling:
        answer.decision, answer.updated = "allow", ruling.updated_input
        if ruling.updated_permissions:
            answer.warnings.append(f"The updatedPermissions of the hook `{_name(hook, ran)}` were not applied.")

    if point in AFTER_CALL:
        replacement = specific.updated_tool_output
        if replacement is None and tool.startswith("mcp__"):
            replacement = specific.updated_mcp_output
        answer.updated = None if replacement is None else as_output(tool, replacement)
    if said := specific.additional_context:
        if point in _STOPS and not (answer.decision or hook.background):  # so that the model can act on it
            answer.decision, answer.reason = "block", ran.cut(said)
        else:
            answer.context.append(ran.cut(said.strip()))


def _object(answer: Answer, hook: Hook, reason: str) -> None:
    """Block what has yet to happen. An objection to what has happened goes to the model or the user."""
    if hook.point in AFTER_CALL:
        answer.context.append(reason)
    elif hook.point in (*_BEFORE_ACTION, *_STOPS) and not hook.background:
        answer.decision, answer.reason = "block", reason
    else:
        answer.warnings.append(reason)


def _fail(answer: Answer, hook: Hook, ran: Ran, what: str, decision: Decision) -> None:
    """Record a failure. `decision` is what it leads to at the events that fail closed, unless the hook says."""
    if hook.on_failure:
        decision = "block" if hook.on_failure == "block" and hook.point in (*FAIL_CLOSED, "PreCompact") else ""
    elif hook.point not in FAIL_CLOSED:
        decision = ""
    why = _account(hook, ran, what)
    kind = re.split(r":| \(", what)[0]  # what follows is an error's own text
    answer.failed, answer.failure_in_brief = True, _account(hook, replace(ran, stderr=""), kind)
    answer.warnings.append(why)
    if answer.decision == "allow":  # a hook that broke half way grants nothing
        answer.decision = ""
    if not hook.background and _WEAKEST_FIRST.index(decision) > _WEAKEST_FIRST.index(answer.decision):
        answer.decision, answer.reason = decision, why


def _account(hook: Hook, ran: Ran, what: str = "") -> str:
    exited = "" if ran.exit_code is None else f"exited with code {ran.exit_code}"
    story = f"The {hook.point} hook `{_name(hook, ran)}` " + " and ".join(filter(None, (what, exited)))
    return f"{story}: {ran.cut(ran.stderr.strip())}" if ran.stderr.strip() else f"{story}."


def _name(hook: Hook, ran: Ran) -> str:
    return ran.cut(hook.describe(), _NAME_CHARS_MAX)


def merge(request: HookRequested, answers: Sequence[Answer]) -> HookFinished:
    """Make one verdict, in which the strongest decision holds. The last rewrite builds on those before it."""
    if request.background:  # it decides nothing, and may only add context
        answers = [replace(answer, decision="", reason="", stop=None, updated=None) for answer in answers]
    decision = _WEAKEST_FIRST[max((_WEAKEST_FIRST.index(answer.decision) for answer in answers), default=0)]
    deciding = [answer for answer in answers if answer.decision == decision]
    stops = [answer.stop for answer in answers if answer.stop is not None]
    reason = "\n".join(filter(None, stops or [answer.reason for answer in deciding]))
    updates = [answer.updated for answer in answers if answer.updated is not None and decision != "block"]
    warnings = [warning for answer in answers for warning in answer.warnings]
    dropped = request.point == "UserPromptSubmit" and (decision == "block" or stops)
    texts = [] if dropped else [text.strip() for answer in answers for text in answer.context]
    return HookFinished(
        request=request.seq,
        decision=decision,
        stop=bool(stops),
        # A block is put down to failure only if no hook meant it.
        failed=all(a.failed for a in deciding) if decision == "block" else any(a.failed for a in answers),
        reason=Content.of(reason) if reason else None,
        updated=Content.of(updates[-1]) if updates else None,
        context=tuple(notice(text, "hook") for text in texts if text),
        report=Content.of([answer.report for answer in answers]) if answers else None,
        warning=Content.of("\n".join(warnings)) if warnings else None,
    )
