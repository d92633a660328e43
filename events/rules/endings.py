"""How a turn ends: because the model has finished and nothing sends it back, or because something stops it."""

from msgspec.structs import replace

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import answer_of, notice, text_of
from turnlog.events.content import Content, Json
from turnlog.events.rules import approvals, calls, deferrals, hooks, inputs, responses, results, side_work, tasks
from turnlog.events.rules.decision import WAIT, Decision, Events, stop
from turnlog.events.rules.limits import over_budget
from turnlog.events.rules.turn_end import end_turn
from turnlog.events.settings import HookPoint
from turnlog.events.state import Attempt, Call, State

TOKEN_BUDGET_SHARE = 0.9
NUDGES_BEFORE_LETTING_GO = 3
IDLE_STRETCH_TOKENS = 500
_STOP_POINTS = ("Stop", "SubagentStop")


def stop_if_told(state: State) -> Decision:
    turn = state.open_turn
    if turn.stopping:
        return None
    if turn.interrupted:
        in_tools = turn.attempt is None and turn.has_open_calls
        return (stop("aborted_tools" if in_tools else "aborted_streaming", "The turn was interrupted."),)
    for run in state.hooks:
        if run.result and run.result.stop:
            reason: ev.Reason = "stop_hook_prevented" if run.request.point in _STOP_POINTS else "hook_stopped"
            return (stop(reason, hooks.reason_of(run.result, f"A {run.request.point} hook ended the turn.")),)
    if turn.children and _subagents_at_work(state) and (stopping := over_budget(state)):
        return (stopping,)
    return None


def _subagents_at_work(state: State) -> bool:
    working = (state.spec(call) for call in state.open_turn.calls if call.phase == "running")
    return any(task.delegates for task in state.tasks) or any(spec and spec.delegates for spec in working)


def park_crash_loop(state: State) -> Decision:
    turn = state.open_turn
    if turn.parked and turn.parked.reason == "crash_loop":
        return WAIT
    return (ev.TurnParked(reason="crash_loop"),) if turn.crashes >= state.settings.crashes_max else None


def wind_down(state: State) -> Decision:
    """Give everything open its outcome, wait for what was running to report, and end."""
    turn = state.open_turn
    stopping = turn.stopping
    if stopping is None:
        return None
    if turn.attempt:
        return WAIT if turn.attempt.in_flight else (_abandon_response(state, turn.attempt, stopping),)
    if idle := [call for call in turn.calls if call.phase in ("new", "checking", "deferred", "lost")]:
        return tuple(event for call in idle for event in _abandon_call(state, call))
    for task in state.tasks:
        if task.phase == "lost" and task.delegates and stopping.reason != "forked":
            return (ev.TaskStarted(call=task.call.number),)  # only to stop its subagent
        if task.phase == "lost" or (task.phase == "new" and task.delegates):
            return (tasks.abandon(task),)
    requests = (attempt.request for attempt in state.background if attempt.in_flight)
    billable = any(request.purpose == "summary" or request.call for request in requests)  # to this turn
    if billable or turn.has_open_calls or any(task.delegates for task in state.tasks):
        return WAIT
    if replaced := results.replace(state):
        return replaced
    detail = stopping.detail or Content.of("The session was forked in the middle of this turn.")
    if any(queued.received.seq == turn.started.input for queued in state.queue) and not turn.started.command:
        return (ev.InputReturned(input=turn.started.input, why=detail),)
    return _end_stopped(state, stopping, detail)


def _abandon_response(state: State, attempt: Attempt, stopping: ev.TurnStopping) -> ev.Event:
    """The user has seen the text that streamed before an interrupt, so the model keeps it too."""
    outcome = attempt.outcome
    sound = outcome.stop_reason != "refusal" if isinstance(outcome, ev.ModelResponded) else None
    interrupted = sound or (isinstance(outcome, ev.ModelFailed) and outcome.failure == "cancelled")
    if interrupted and stopping.reason == "aborted_streaming" and _stands_alone(state, attempt):
        return ev.ResponseKept(request=attempt.request.request, text_only=True)
    return responses.discard(state, attempt, stopping.reason)


def _stands_alone(state: State, attempt: Attempt) -> bool:
    """Whether its text makes sense to the API without the server tools' results, which are not kept."""
    if state.view.unanswered_server_calls():
        return False
    texts = [block.content.value for block in attempt.blocks if block.kind == "text"]
    return any(text["text"].strip() for text in texts) and not any(text.get("citations") for text in texts)


def _abandon_call(state: State, call: Call) -> Events:
    spec, stopping = state.spec(call), state.open_turn.stopping
    if call.started and spec and spec.delegates and stopping and stopping.reason != "forked":
        # Its subagent's turn is open still, perhaps with commands running. The call starts again, only to stop it.
        return (ev.CallReopened(call=call.number, why="repeatable"), replace(call.started, basis="stop", rule=None))
    if call.phase == "lost" and (accepted := deferrals.after_loss(state, call)):
        return accepted
    return (calls.withdraw(call, prompts.TURN_STOPPED if call.deferred else prompts.CALL_NOT_RUN),)


def _end_stopped(state: State, stopping: ev.TurnStopping, detail: Content) -> Events:
    kept = stopping.reason == "stop_hook_prevented"
    ended = replace(
        end_turn(state, stopping.reason, Content.of(_answer(state)) if kept else detail),
        is_error=not kept,
        failure=stopping.failure,
        status=stopping.status,
        retry_at=stopping.retry_at,
    )
    if stopping.stop_reason:
        ended = replace(ended, stop_reason=stopping.stop_reason)
    if stopping.failure is None:
        return (ended,)
    payload = {"error": stopping.failure, "error_details": detail.value}
    return (ended, *hooks.fire(state, "StopFailure", stopping.failure, lambda: payload))


def finish(state: State) -> Decision:
    turn = state.open_turn
    if not turn.answered or turn.reply is None:
        return None
    if any(task.delegates for task in state.tasks):  # their reports belong to this turn
        return inputs.deliver(state) if inputs.next_due(state) else approvals.park(state, waiting=()) or WAIT
    for check in (_check_output, _consult_stop_hooks, _spend_token_budget):
        if (decision := check(state, turn.reply)) is not None:
            return decision
    text = _answer(state)
    ended = replace(end_turn(state, "completed", Content.of(text)), output=turn.reply.output)
    return (ended, *_background_agent_hooks(state, text), *side_work.after_turn(state))


def _answer(state: State) -> str:
    return (answer_of if state.config.rules_version >= 2 else text_of)(state.open_turn.answer)


def _check_output(state: State, reply: ev.ModelResponded) -> Decision:
    if reply.output_problem is None:
        return None
    problem, retries = reply.output_problem.value, state.open_turn.counters.output_retries
    if retries >= state.settings.output_retries_max:
        return (stop("invalid_output", f"No answer fitted the output schema in {retries + 1} tries: {problem}"),)
    return (ev.ModelPrompted(reason="invalid_output", block=notice(prompts.invalid_output(problem))),)


def _consult_stop_hooks(state: State, reply: ev.ModelResponded) -> Decision:
    turn, agent = state.open_turn, state.config.agent
    blocks = turn.counters.stop_blocks

    def payload() -> Json:
        return {"stop_hook_active": blocks > 0, "last_assistant_message": _answer(state)}

    verdict = hooks.gate(state, "SubagentStop" if agent else "Stop", agent, reply.request, payload)
    if isinstance(verdict, tuple):
        return verdict
    if verdict.decision != "block":
        return None
    reason = hooks.reason_of(verdict, "no reason was given")
    if blocks >= state.settings.stop_blocks_max:
        return (stop("stop_hook_limit", f"A Stop hook sent the model back {blocks} times and still objects: {reason}"),)
    return (ev.ModelPrompted(reason="stop_hook", block=notice(prompts.stop_blocked(reason))),)


def _spend_token_budget(state: State, reply: ev.ModelResponded) -> Decision:
    turn, budget = state.open_turn, state.settings.token_budget
    if budget is None or turn.output_tokens >= TOKEN_BUDGET_SHARE * budget:
        return None
    marks = turn.counters.nudged_at
    if len(marks) >= NUDGES_BEFORE_LETTING_GO:
        stretches = (marks[-1] - marks[-2], turn.output_tokens - marks[-1])
        if max(stretches) < IDLE_STRETCH_TOKENS:
            return None
    return (ev.ModelPrompted(reason="token_budget", block=notice(prompts.keep_going(turn.output_tokens, budget))),)


def _background_agent_hooks(state: State, text: str) -> Events:
    if not state.config.background:
        return ()
    points: tuple[HookPoint, ...] = ("TaskCompleted", "TeammateIdle")
    payload = {"task_id": state.session, "last_assistant_message": text}
    return tuple(event for point in points for event in hooks.fire(state, point, "", lambda: payload))
