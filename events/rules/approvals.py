"""Questions that wait for a person or a result: who is asked, when the wait expires, and when the turn parks."""

from collections.abc import Sequence

from msgspec.structs import replace

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.content import Content
from turnlog.events.rules import hooks
from turnlog.events.rules.decision import WAIT, Decision
from turnlog.events.rules.deferrals import is_error
from turnlog.events.state import State

_NO_APPROVAL = ("result", "question")


def ask_or_expire(state: State) -> Decision:
    for approval in state.approvals:
        request, settings = approval.request, state.settings
        if approval.answer:
            continue
        if resolved := state.result_answering(request):
            return (_answer_with(request, resolved),)
        if 0 < state.expiry(request) <= state.at:
            return (
                deny(
                    request, "timeout", prompts.RESULT_EXPIRED if request.kind == "result" else prompts.APPROVAL_EXPIRED
                ),
            )
        if request.kind == "result" or request.basis == "deferred":  # the second: a hook has said that it is to wait
            continue
        if approval.approver == "unasked" and state.config.has_approver:
            return (ev.ApproverAsked(id=request.id),)
        if approval.approver != "asked" and settings.on_ask == "deny":
            return (deny(request, "nobody", prompts.NOBODY_TO_ASK),)
    return None


def deny(request: ev.ApprovalRequested, by: str, message: str) -> ev.ApprovalAnswered:
    return ev.ApprovalAnswered(id=request.id, behavior="deny", by=by, message=Content.of(message))


def _answer_with(request: ev.ApprovalRequested, resolved: ev.CallResolved) -> ev.ApprovalAnswered:
    answer = ev.ApprovalAnswered(id=request.id, behavior="allow", by="", author=resolved.author, result=resolved.result)
    if request.kind == "plan" and is_error(resolved.result):
        return replace(answer, behavior="deny", message=Content.of(resolved.result.text))
    return answer


def only_answers_help(state: State, waiting: Sequence[int]) -> bool:
    """Whether there are open questions, each of the `waiting` calls has one, and no callback is being asked."""
    questions = [approval for approval in state.approvals if approval.answer is None]
    asking = {approval.request.call for approval in questions}
    return bool(questions) and asking.issuperset(waiting) and all(one.approver != "asked" for one in questions)


def park(state: State, waiting: Sequence[int]) -> Decision:
    """Park if the `waiting` calls, and every subagent in the background, can only wait for answers."""
    if not state.approvals or state.open_turn.parked or not only_answers_help(state, waiting):
        return None
    questions = state.pending
    if any(task.delegates and all(task.call.number != one.call for one in questions) for task in state.tasks):
        return WAIT
    parked = ev.TurnParked(reason="result" if all(one.kind in _NO_APPROVAL for one in questions) else "approval")
    first = next((question for question in questions if question.kind != "result"), None)
    if first is None:
        return (parked,)
    message = f"{first.tool} is waiting for approval"
    kind = "permission_prompt" if first.kind in ("permission", "plan") else "elicitation_dialog"
    return (parked, *hooks.fire(state, "Notification", kind, lambda: {"notification_type": kind, "message": message}))
