"""The life of a session: its start, its settings, its crashes, and the hooks around it."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from turnlog.events import types as ev
from turnlog.events.content import Content, contents_of, map_content
from turnlog.events.errors import IllegalEvent
from turnlog.events.keys import InputKeys
from turnlog.events.state import Attempt, Call, Compaction, HookRun, State
from turnlog.events.transitions.history import after_boundary
from turnlog.events.transitions.table import on
from turnlog.events.transitions.turns import release_processes
from turnlog.events.usage import Usage, add
from turnlog.events.view import Splice

MATERIAL_WAITING_MAX = 16  # for side work that cannot start; the oldest goes
_FORKED = ev.TurnStopping(reason="forked")


@on(ev.SessionStarted)
def _started(state: State, event: ev.SessionStarted) -> State:
    if state.seq:
        raise IllegalEvent("the session has started already")
    return replace(state, session=event.session, nonce=event.nonce, logged_labels=event.labels)


@on(ev.SessionForked)
def _forked(state: State, event: ev.SessionForked) -> State:
    """The parent keeps its bill, its processes and its waiting input. The fork inherits the conversation and labels."""
    state = _lose_work(state, "fork", {})
    turn = state.turn and replace(state.turn, ledger_before=(), children=(), parked=None, stopping=_FORKED)
    return replace(
        state,
        session=event.session,
        nonce=event.nonce,
        turn=turn,
        forked=True,
        ledger=(),
        queue=(),
        keys=InputKeys(),
        approvals=(),
        hooks=(),
        material=(),
        container=None,
        orphans=(),
        owed=(),
        results=(),
        schedules=(),
    )


@on(ev.Configured)
def _configured(state: State, event: ev.Configured) -> State:
    old, new = state.logged_config, event.config
    changed = old is not None and (
        (old.system, old.definitions, old.rules_version) != (new.system, new.definitions, new.rules_version)
        or old.deferred != new.deferred
        or (state.recall_offered and old.recall != new.recall)
    )
    if old and old.settings.context_window != new.settings.context_window:  # the server may have changed too
        state = replace(state, limits=())
    state = _with_open_calls(state, lambda call: replace(call, made_under=call.made_under or old))
    if old and old.output_format != new.output_format:  # the server may have rejected only that schema
        state = replace(state, rejected=tuple(entry for entry in state.rejected if entry[1] != "format"))
    return replace(state, logged_config=new, prompt_changed=state.prompt_changed or (changed and state.view.length > 0))


def _with_open_calls(state: State, change: Callable[[Call], Call]) -> State:
    if state.turn is None:
        return state
    calls = tuple(call if call.finished else change(call) for call in state.turn.calls)
    return replace(state, turn=replace(state.turn, calls=calls))


@on(ev.MessagesSeeded)
def _seeded(state: State, event: ev.MessagesSeeded) -> State:
    return replace(state, view=state.view.extended(event.blocks))


@on(ev.WorkLost)
def _work_lost(state: State, event: ev.WorkLost) -> State:
    state = _lose_work(state, event.cause, dict(zip(event.requests, event.usage, strict=True)))
    if state.turn and event.cause in ("crash", "takeover"):
        return replace(state, turn=replace(state.turn, crashes=state.turn.crashes + 1))
    return state


def _lose_work(state: State, cause: ev.Loss, estimates: Mapping[int, Usage]) -> State:
    turn = state.turn
    unbilled = [estimates.get(lost.request) or Usage(lost.model, incomplete=1) for lost in requests_in_flight(state)]
    if turn:
        calls = tuple(_lose_call(call, cause) for call in turn.calls)
        turn = replace(turn, attempt=turn.attempt and _lose_attempt(turn.attempt), calls=calls)
        if turn.parked and any(request.kind == "elicitation" for request in state.pending):
            turn = replace(turn, parked=None)
    return replace(
        state,
        turn=turn,
        ledger=add(state.ledger, unbilled),
        background=tuple(map(_lose_attempt, state.background)),
        queue=tuple(replace(queued, preparing=False) for queued in state.queue),
        hooks=tuple(replace(run, lost=run.result is None) for run in state.hooks),
        tasks=tuple(
            replace(task, phase="lost", loss=cause) if task.phase == "running" or cause in ev.FINAL_LOSSES else task
            for task in state.tasks
        ),
        approvals=tuple(
            replace(approval, approver="unasked") if approval.approver == "asked" else approval
            for approval in state.approvals
            if approval.request.kind != "elicitation"  # the request that it belonged to is gone
        ),
        processes=(),
        # A shutdown has closed each sandbox, so a protected file that appears after it is the user's.
        orphans=state.orphans + tuple(replace(p, watch=None) if cause == "shutdown" else p for p in state.processes),
        reaping=False,
        results=tuple(replace(waiting, accepted=False) for waiting in state.results),
        schedules=tuple(replace(one, starting="due") if one.starting else one for one in state.schedules),
    )


def requests_in_flight(state: State) -> list[ev.ModelRequested]:
    attempts = (*state.background, state.turn.attempt if state.turn else None)
    return [attempt.request for attempt in attempts if attempt and attempt.in_flight]


def _lose_attempt(attempt: Attempt) -> Attempt:
    return replace(attempt, lost=attempt.outcome is None)


def _lose_call(call: Call, cause: ev.Loss) -> Call:
    if call.phase == "checking":
        return replace(call, phase="new", check=None)
    if call.phase in ("running", "reconciling") or (call.phase == "lost" and cause in ev.FINAL_LOSSES):
        return replace(call, phase="lost", loss=cause)
    return call


@on(ev.ContentErased)
def _erased(state: State, event: ev.ContentErased) -> State:
    replacements = {(item.seq, item.slot): item.content for item in event.replacements}

    def erased(content: Content) -> bool:
        return (content.seq, content.slot) in replacements

    def marked(call: Call) -> Call:
        approval = state.approval_for(call.number)
        inputs = (call.block, call.given_input, approval and approval.answer and approval.answer.input)
        return replace(call, redacted=call.redacted or any(map(erased, contents_of(inputs))))

    state = _with_open_calls(state, marked)
    config = state.logged_config
    prompt = (config.system, config.definitions, config.deferred, config.recall) if config else ()
    in_prompt = any(map(erased, contents_of(prompt)))
    first = next((index for index, block in enumerate(state.view) if erased(block.content)), None)
    state = map_content(state, lambda content: replacements.get((content.seq, content.slot), content))
    if first is None and not in_prompt:
        return state
    # A response that is waiting to be kept may hold thinking bound to the old text, so one more boundary is due.
    waiting = bool(state.turn and state.turn.attempt)
    start = 0 if in_prompt else first or 0
    state = after_boundary(state, state.view.rewritten([Splice(start, start)]))
    return replace(state, compaction=Compaction(), prompt_changed=state.prompt_changed or waiting)


@on(ev.HookRequested)
def _hook_requested(state: State, event: ev.HookRequested) -> State:
    others = (run for run in state.hooks if not (run.lost and _same_question(run.request, event)))
    announces = event.point == "PostResponse" and not event.background
    turn = replace(state.open_turn, announced=event.key) if announces else state.turn
    return replace(state, hooks=(*others, HookRun(event)), turn=turn)


def _same_question(one: ev.HookRequested, other: ev.HookRequested) -> bool:
    return (one.point, one.key, one.background) == (other.point, other.key, other.background)


@on(ev.HookFinished)
def _hook_finished(state: State, event: ev.HookFinished) -> State:
    if not any(run.request.seq == event.request for run in state.hooks):
        raise IllegalEvent(f"no hook was requested by event {event.request}")
    hooks = tuple(
        HookRun(run.request, event) if run.request.seq == event.request else run
        for run in state.hooks
        if run.request.seq != event.request or run.request.awaited
    )
    return release_processes(replace(state, hooks=hooks, notices=state.notices + event.context))


@on(ev.LookupFinished)
def _lookup_finished(state: State, event: ev.LookupFinished) -> State:
    return replace(state, material=(*state.material[1 - MATERIAL_WAITING_MAX :], event))


@on(ev.TimePassed, ev.SessionTrusted, ev.LookupRequested, ev.MemoryWritten, ev.TaskStopRequested)
def _changes_nothing(state: State, event: ev.Event) -> State:
    return state
