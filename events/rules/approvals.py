"""Questions that wait for a person: who is asked, when the wait expires, and when the turn parks."""

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.content import Content
from turnlog.events.rules import hooks
from turnlog.events.rules.decision import WAIT, Decision
from turnlog.events.state import State


def ask_or_expire(state: State) -> Decision:
    for approval in state.approvals:
        request, settings = approval.request, state.settings
        if approval.answer:
            continue
        if settings.approval_timeout_s and state.at >= request.at + settings.approval_timeout_s:
            return (_deny(request, "timeout", prompts.APPROVAL_EXPIRED),)
        if request.basis == "deferred":  # a hook has said that it is to wait
            continue
        if approval.approver == "unasked" and state.config.has_approver:
            return (ev.ApproverAsked(id=request.id),)
        if approval.approver != "asked" and settings.on_ask == "deny":
            return (_deny(request, "nobody", prompts.NOBODY_TO_ASK),)
    return None


def _deny(request: ev.ApprovalRequested, by: str, message: str) -> ev.ApprovalAnswered:
    return ev.ApprovalAnswered(id=request.id, behavior="deny", by=by, message=Content.of(message))


def park(state: State, waiting: int) -> Decision:
    """Park if all of the `waiting` calls, and every subagent in the background, need a person."""
    turn = state.open_turn
    if not state.approvals or turn.parked:
        return None
    open_questions = [approval for approval in state.approvals if approval.answer is None]
    if not open_questions or any(approval.approver == "asked" for approval in open_questions):
        return None
    asking = {approval.request.call for approval in open_questions}
    if sum(call.number in asking and not call.finished for call in turn.calls) < waiting:
        return None
    if any(task.delegates and task.call.number not in asking for task in state.tasks):
        return WAIT
    message = f"{open_questions[0].request.tool} is waiting for approval"
    kind = "permission_prompt" if open_questions[0].request.kind == "permission" else "elicitation_dialog"
    notification = hooks.fire(state, "Notification", kind, lambda: {"notification_type": kind, "message": message})
    return (ev.TurnParked(reason="approval"), *notification)
