"""The way to a call: schema check, PreToolUse hooks, rules and mode, approval, and then the tool.

Calls that only read run side by side. One that changes something runs alone, in its order, and only once its
response is final.
"""

import msgspec
from msgspec.structs import replace

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import result_block
from turnlog.events.content import Content, Json
from turnlog.events.permissions import Rule, Verdict, judge, policy_of, reach_of
from turnlog.events.rules import approvals, deferrals, doubts, hooks
from turnlog.events.rules.decision import WAIT, Decision, Events
from turnlog.events.settings import Config, HookPoint, ToolSpec
from turnlog.events.state import Call, State


def advance(state: State) -> Decision:
    turn = state.open_turn
    if not turn.calls:
        return None
    busy, settings = 0, state.settings
    waiting: list[int] = []
    for call in turn.calls:
        after = _after(state, call) if call.finished else None
        if call.finished and after is None:
            continue
        spec = state.spec(call)
        alone = spec is not None and not (spec.read_only or spec.delegates)
        limit = settings.parallel_subagents_max if spec and spec.delegates else settings.parallel_calls_max
        if call.phase == "new" and (busy >= limit or (busy and alone)):
            break
        if events := after if call.finished else _step(state, call, spec):
            return events
        waiting.append(call.number)
        if call.phase != "deferred":  # the other calls go on meanwhile
            busy += 1
            if alone:
                break
    return (_give_way(state, waiting) or approvals.park(state, waiting) or WAIT) if waiting else None


def _give_way(state: State, waiting: list[int]) -> Events:
    """Input that was sent for now does not wait behind questions: they are withdrawn, with the calls after them."""
    urgent = next((queued.received for queued in state.queue if queued.received.when == "now"), None)
    if not (urgent and state.config.rules_version >= 2 and approvals.only_answers_help(state, waiting)):
        return ()
    running = {call.number for call in state.open_turn.calls if call.phase == "running"}
    relayed = (approvals.deny(asked, "input", prompts.WITHDRAWN) for asked in state.pending if asked.call in running)
    unstarted = (call for call in state.open_turn.calls if call.phase in ("new", "deferred"))
    return (*relayed, *(withdraw(call, prompts.WITHDRAWN) for call in unstarted))


def withdraw(call: Call, why: str) -> ev.ToolFinished:
    """End a call that is not running."""
    return deferrals.give_up(call, why, "cancelled") if call.phase == "deferred" else finish(call, "cancelled", why)


def start_early(state: State) -> Decision:
    """Starts, while the response streams, the leading read-only calls that need no hook or approval."""
    busy = 0
    for call in state.open_turn.calls:
        spec = state.spec(call)
        if spec is None or not spec.read_only or call.block.malformed or busy >= state.settings.parallel_calls_max:
            break
        if call.phase == "new":
            if hooks.matching(state, "PreToolUse", spec.name) or (call.check and call.check.problem):
                break
            if (spec.inspects or spec.approval_varies) and call.check is None:
                return (ev.CheckRequested(call=call.number),)
            verdict = verdict_on(state, call, spec, "")
            if verdict.behavior != "allow":
                break
            return (_start(state, call, spec, verdict),)
        busy += call.phase != "done"
    return None


def finish(call: Call, outcome: ev.Outcome, text: str, basis: str = "", rule: str = "") -> ev.ToolFinished:
    """The result of a call that did not run, or never reported."""
    if call.loss and call.started and not call.started.read_only:  # whatever stops it now, its lost try may have acted
        outcome, text = "unknown", "\n".join([prompts.OUTCOME_UNKNOWN, *_edits(call)])
    return ev.ToolFinished(
        call=call.number,
        tool=call.block.name,
        outcome=outcome,
        result=result_block(call.block.id, text, is_error=True),
        basis=basis,
        rule=Content.of(rule) if rule else None,
    )


def remarks(state: State, call: Call) -> list[str]:
    """What the model must know about a call that ran, and cannot tell from its result."""
    return _edits(call) + [prompts.key_reused(call.block.id)] * doubts.reuses_key(state, call)


def _edits(call: Call) -> list[str]:
    edited = call.given_input and call.meant_input != call.block.content.value["input"]
    return [prompts.input_edited(call.block.id, call.meant_input)] if edited else []


def hook_payload(call: Call) -> Json:
    return {"tool_name": call.block.name, "tool_input": call.input, "tool_use_id": call.block.id}


def post_hook_point(finished: ev.ToolFinished) -> HookPoint:
    return "PostToolUse" if finished.outcome == "ok" else "PostToolUseFailure"


def _after(state: State, call: Call) -> Decision:
    """Runs a finished call's hooks. It counts as busy until then, since one may reformat the file that it wrote."""
    finished = call.finished
    if not state.config.hooks or finished is None or call.started is None or finished.outcome == "invalid":
        return None

    def payload() -> Json:
        if finished.outcome == "ok":
            return hook_payload(call) | {"tool_response": finished.result.content.value["content"]}
        return hook_payload(call) | {"error": finished.result.text}

    verdict = hooks.gate(state, post_hook_point(finished), call.block.name, call.number, payload)
    return verdict if isinstance(verdict, tuple) else None


def _step(state: State, call: Call, spec: ToolSpec | None) -> Events:
    if call.phase == "deferred":
        return deferrals.step(state, call)
    if call.phase == "lost":
        if state.orphans:
            return WAIT
        return deferrals.after_loss(state, call) or (_recover(call, None if _outdated(state, call) else spec),)
    if call.phase != "new":
        return WAIT
    if why := _outdated(state, call):
        return (finish(call, "invalid", why),)
    if spec is None:
        return (finish(call, "invalid", prompts.unknown_tool(call.block.name)),)
    if call.block.malformed:
        return (finish(call, "invalid", prompts.CALL_MALFORMED),)
    if call.loss and not _may_repeat(call, spec):  # its tool has been redefined since it was reopened
        return (finish(call, "unknown", prompts.OUTCOME_UNKNOWN),)
    if call.check is None and (spec.inspects or spec.approval_varies or hooks.matching(state, "PreToolUse", spec.name)):
        return (ev.CheckRequested(call=call.number),)
    if call.check and call.check.problem:
        return (finish(call, "invalid", call.check.problem.value),)

    guard = hooks.gate(state, "PreToolUse", spec.name, call.number, lambda: hook_payload(call))
    if isinstance(guard, tuple):
        return guard
    if objection := _obey(call, guard):
        return objection
    verdict = verdict_on(state, call, spec, "ask" if guard.decision == "defer" else guard.decision)
    if verdict.behavior == "deny":
        return (finish(call, "denied", prompts.denied(verdict.basis, verdict.rule), verdict.basis, verdict.rule),)
    approval = state.approval_for(call.number)
    if verdict.behavior == "allow" and not (approval and approval.answer):
        return (_start(state, call, spec, verdict),)
    return _seek_approval(
        state, call, spec, replace(verdict, basis="deferred") if guard.decision == "defer" else verdict
    )


def _outdated(state: State, call: Call) -> str:
    """Why the call no longer means what the model, and whoever approved it, meant; empty if it still does."""
    if call.redacted:
        return prompts.INPUT_REDACTED
    name, then, now = call.block.name, call.made_under, state.config
    if then is None or (old := then.tool(name)) is None:
        return ""
    new = now.tool(name)
    if new is None or (old.source, old.version) != (new.source, new.version):
        return prompts.TOOL_CHANGED
    before, after = _schema(then, name), _schema(now, name)  # a tool that a rule hides has none
    return prompts.TOOL_CHANGED if before and after and before != after else ""


def _schema(config: Config, name: str) -> Json | None:
    definitions = config.all_definitions()
    return next((found.get("input_schema") for found in definitions if found.get("name") == name), None)


def _obey(call: Call, hook: ev.HookFinished) -> Events:
    """Applies a hook's verdict: a block ends the call, and new input is checked and judged like the model's own."""
    if hook.decision == "block":
        basis = "hook_failure" if hook.failed else "hook"
        return (finish(call, "denied", prompts.blocked(hooks.reason_of(hook, "no reason was given")), basis),)
    if hook.updated and (call.check is None or call.check.seq < hook.seq):
        return (ev.CheckRequested(call=call.number, input=hook.updated if call.started is None else None),)
    return ()


def _seek_approval(state: State, call: Call, spec: ToolSpec, verdict: Verdict) -> Events:
    check = call.check
    if check is None:  # nobody is asked about a call that could not run anyway
        return (ev.CheckRequested(call=call.number),)
    approval = state.approval_for(call.number)
    if approval is None:
        hook = hooks.gate(state, "PermissionRequest", spec.name, call.number, lambda: hook_payload(call))
        if isinstance(hook, tuple):
            return hook
        if objection := _obey(call, hook):
            return objection
        if hook.decision == "allow":
            return (_start(state, call, spec, Verdict("allow", "hook")),)
        return (
            ev.ApprovalRequested(
                id=state.unused_approval_id(call.block.id),
                call=call.number,
                tool=spec.name,
                input=Content.of(call.input),
                basis=verdict.basis,
                rule=Content.of(verdict.rule) if verdict.rule else None,
                reach=check.reach,
            ),
        )
    answer = approval.answer
    if answer is None:
        return WAIT
    if answer.behavior == "deny":
        return (finish(call, "denied", prompts.refused(answer.message.value if answer.message else ""), "approval"),)
    if check.seq < answer.seq:  # days may have passed, and links may point elsewhere
        return (ev.CheckRequested(call=call.number, input=answer.input),)
    asked = approval.request
    same_input = answer.input is None or answer.input.value == asked.input.value
    if same_input and reach_of(asked.reach).targets() != reach_of(check.reach).targets():
        return (finish(call, "denied", prompts.TARGET_CHANGED, "approval"),)
    return (_start(state, call, spec, Verdict("allow", "approval")),)


def verdict_on(state: State, call: Call, spec: ToolSpec, hook: str) -> Verdict:
    policy, granted = policy_of(state.config.policy), state.open_turn.allow
    if granted:
        policy = replace(policy, allow=policy.allow + msgspec.json.decode(granted.data, type=tuple[Rule, ...]))
    if state.open_turn.deny:
        policy = replace(policy, deny=(*policy.deny, *turn_denials(state)))
    if call.check and call.check.needs_approval is False:
        spec = replace(spec, needs_approval=False)
    return judge(policy, spec, reach_of(call.check.reach if call.check else None), hook)


def turn_denials(state: State) -> list[Rule]:
    """Returns the `disallowed-tools` of the open turn's slash commands."""
    lists = state.turn.deny if state.turn else ()
    return [rule for rules in lists for rule in msgspec.json.decode(rules.data, type=list[Rule])]


def _start(state: State, call: Call, spec: ToolSpec, verdict: Verdict) -> ev.ToolStarted:
    return ev.ToolStarted(
        call=call.number,
        tool=spec.name,
        key=doubts.key_for(state, call),
        basis=verdict.basis,
        rule=Content.of(verdict.rule) if verdict.rule else None,
        read_only=spec.read_only,
        idempotent=spec.idempotent,
    )


def _recover(call: Call, spec: ToolSpec | None) -> ev.Event:
    if spec and _may_repeat(call, spec):
        return ev.CallReopened(call=call.number, why="repeatable")
    if spec and spec.reconciles and call.loss not in ev.FINAL_LOSSES:
        return ev.ReconcileRequested(call=call.number)
    return finish(call, "unknown", prompts.OUTCOME_UNKNOWN)


def _may_repeat(call: Call, spec: ToolSpec) -> bool:
    """Says whether a call that started and never finished may run again: only if that was safe and still is."""
    started = call.started
    if started is None:
        return False
    # A subagent's log is fenced like any other, so it can carry on even after a takeover.
    if (started.read_only and spec.read_only) or (spec.delegates and call.loss != "fork"):
        return True
    return call.loss not in ev.FINAL_LOSSES and (started.read_only or started.idempotent) and spec.repeatable
