"""Calls whose result comes later: from a job, a webhook or a person. They wait as approvals do, so the turn can park.

    running ─► deferred ─► (a question, and its answer) ─► running again, only to pass the result through hooks

A result that comes early, or after its call has been given up, waits in `State.results` until it can be used.
"""

from msgspec.structs import replace

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import Block, result_block
from turnlog.events.content import Content
from turnlog.events.errors import Refused
from turnlog.events.permissions import policy_of
from turnlog.events.rules import doubts, hooks
from turnlog.events.rules.decision import WAIT, Decision, Events
from turnlog.events.state import Call, State


def admit_result(state: State, event: ev.CallResolved) -> ev.CallResolved:
    """Returns the event to log. Raises `Refused` unless the call can still take a result."""
    asked = next((a for a in state.approvals if a.request.id == event.id and a.request.kind in ev.DEFERRALS), None)
    if asked and asked.request.origin and not event.origin:  # a subagent's call, named by its question in the root
        event = replace(event, origin=asked.request.origin, tool=asked.request.tool)
    answer = asked.answer if asked else None
    given_up = asked and answer and answer.behavior == "deny" and asked.request.kind == "result"  # it may come late
    if state.result_for(event.id) or (answer and not given_up) or state.keys.input_of(event.once):
        raise Refused(f"call {event.id} of session {state.session} has its result already")
    if not (asked or event.origin or state.resolvable(event.id)):
        raise Refused(f"session {state.session} has no call {event.id} that is waiting for a result")
    return event


def step(state: State, call: Call) -> Events:
    """What follows for a deferred call: its question, or what the answer makes of it."""
    deferred, approval = call.deferred, state.approval_for(call.number, ev.DEFERRAL)
    assert deferred is not None
    if approval is None:
        request = ev.ApprovalRequested(
            id=state.unused_approval_id(call.block.id, deferred.kind),
            call=call.number,
            tool=call.block.name,
            input=Content.of(call.input),
            kind=deferred.kind,
            source=ev.DEFERRAL,
            expires_at=deferred.at + deferred.timeout_s if deferred.timeout_s else 0.0,
        )
        return (request,)
    answer = approval.answer
    if answer is None:
        return ()
    if answer.behavior == "deny":
        return (give_up(call, answer.message.value if answer.message else ""),)
    accepted = ev.ResultAccepted(call=call.number, result=_result(call, deferred.kind, answer))
    return (*_leave_plan_mode(state, answer), accepted) if deferred.kind == "plan" else (accepted,)


def give_up(call: Call, why: str, outcome: ev.Outcome = "denied") -> ev.ToolFinished:
    """End a deferred call that has no result. Work that it began elsewhere may still finish."""
    assert call.deferred is not None and call.started is not None
    text = prompts.unanswered(call.deferred.kind, why)
    if call.deferred.kind == "result":
        outcome = "timeout" if call.started.read_only else "unknown"
    result = result_block(call.block.id, text, is_error=True)
    return ev.ToolFinished(call=call.number, tool=call.block.name, outcome=outcome, result=result, basis="approval")


def _result(call: Call, kind: str, answer: ev.ApprovalAnswered) -> Block:
    if kind == "plan":
        return result_block(call.block.id, prompts.PLAN_AGREED)
    if answer.result:
        given = answer.result
        if given.id == call.block.id:
            return given
        renamed = result_block(call.block.id, given.content.value["content"], is_error=is_error(given))
        return replace(renamed, name=given.name)
    return result_block(call.block.id, prompts.answers(answer.input.value.get("answers") if answer.input else None))


def is_error(result: Block) -> bool:
    return bool(result.content.value.get("is_error"))


def _leave_plan_mode(state: State, answer: ev.ApprovalAnswered) -> Events:
    config, policy = state.config, policy_of(state.config.policy)
    if policy.mode != "plan" or config.agent:
        return ()
    mode = "acceptEdits" if answer.input and answer.input.value.get("mode") == "acceptEdits" else "default"
    overrides = Content.of((config.overrides.value if config.overrides else {}) | {"permission_mode": mode})
    config = replace(config, policy=Content.of(replace(policy, mode=mode)), overrides=overrides)
    return (ev.Configured(config=config, by=answer.by, author=answer.author),)


def after_loss(state: State, call: Call) -> Events:
    """Accepts the result of a lost call, if that result has already come."""
    approval = state.approval_for(call.number, ev.DEFERRAL)
    if call.deferred and approval and approval.answer:
        return (ev.ResultAccepted(call=call.number, result=_result(call, call.deferred.kind, approval.answer)),)
    early = state.result_for(call.block.id)
    return (ev.ResultAccepted(call=call.number, result=early.result),) if early else ()


def pass_on_late_results(state: State) -> Decision:
    """Passes on results whose calls have ended. They go through the hooks, and then come as notices."""
    for waiting in state.results:
        resolved, call = waiting.resolved, waiting.call
        if waiting.accepted:
            continue
        if call and ((current := state.call(call.number)) is None or current.finished):
            return (ev.ResultAccepted(call=call.number, result=resolved.result),)
        if call is None and not (state.approval(resolved.id) or _subagents_are_open(state)):
            return (_from_a_subagent(state, resolved),)
    return None


def wait_for_late_results(state: State) -> Decision:
    """The model must not choose its next step without a result that has come, and is only passing its hooks."""
    return WAIT if state.results and any(waiting.accepted for waiting in state.results) else None


def _subagents_are_open(state: State) -> bool:
    specs = (state.spec(call) for call in (state.turn.calls if state.turn else ()) if not call.finished)
    return any(spec and spec.delegates for spec in specs) or any(task.delegates for task in state.tasks)


def _from_a_subagent(state: State, resolved: ev.CallResolved) -> ev.LateResult:
    """Makes the late result of a subagent that has ended. Hooks cannot see it, so it is withheld if any match."""
    outcome: ev.Outcome = "error" if is_error(resolved.result) else "ok"
    result = resolved.result
    if hooks.after_output(state, resolved.tool, outcome):
        result = result_block(resolved.id, prompts.withheld(outcome))
    return doubts.with_notice(state, ev.LateResult(call=0, tool=resolved.tool, outcome=outcome, result=result))
