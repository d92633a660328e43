"""Which actor an intent goes to, which jobs an event cancels, and how soon it must be committed."""

from collections.abc import Iterable

from turnlog.events import types as ev
from turnlog.events.state import State

STREAMING_DELAY_S = 1.0  # for parts of a response, and reads that it began: a crash would discard them anyway
CHECKING_DELAY_S = 0.05  # for what comes just before the check of a call

# By name, so that a worker is imported only when its first job comes.
WORKERS = {
    "model": "turnlog.actors.model.actor:ModelStream",
    "compactor": "turnlog.actors.compactor.actor:Compactor",
    "tools": "turnlog.actors.executor.actor:ToolExecutor",
    "hooks": "turnlog.actors.hooks.actor:HookRunner",
    "context": "turnlog.actors.context.actor:ContextLoader",
    "scheduler": "turnlog.actors.scheduler:Scheduler",
}

MODEL_WORKERS = ("model", "compactor")  # they are given the client
WORKER_OF: dict[type[ev.Event], str] = {
    ev.ModelRequested: "model",
    ev.SideRequested: "model",
    ev.CompactionRequested: "compactor",
    ev.CheckRequested: "tools",
    ev.ToolStarted: "tools",
    ev.ReconcileRequested: "tools",
    ev.TaskStarted: "tools",
    ev.ReapRequested: "tools",
    ev.ResultAccepted: "tools",
    ev.RunRequested: "scheduler",
    ev.HookRequested: "hooks",
    ev.ApproverAsked: "hooks",
    ev.PreparationRequested: "context",
    ev.LookupRequested: "context",
    ev.SideFinished: "context",
}


def cancels(event: ev.Event, state: State, intent: ev.Event) -> bool:
    """Whether `event`, which led to `state`, makes the work for `intent` unwanted."""
    if isinstance(intent, ev.ApproverAsked) and not any(request.id == intent.id for request in state.pending):
        return True
    if isinstance(intent, ev.SideRequested) and intent.call:
        call = state.call(intent.call)
        return call is None or call.phase != "running"
    if isinstance(event, ev.TurnStopping):
        return not outlives_turn(intent, state)
    if isinstance(event, ev.ResponseDiscarded):
        return isinstance(intent, ev.CheckRequested | ev.ToolStarted) and intent.call in event.calls
    if isinstance(event, ev.TaskStopRequested):
        return isinstance(intent, ev.TaskStarted) and intent.call == event.call
    return isinstance(event, ev.ResponseKept) and event.text_only and isinstance(intent, ev.ToolStarted)


def is_delegation(intent: ev.Event, state: State) -> bool:
    if isinstance(intent, ev.TaskStarted):
        return bool((task := state.task(intent.call)) and task.delegates)
    return isinstance(intent, ev.ToolStarted) and bool((spec := state.config.tool(intent.tool)) and spec.delegates)


def outlives_turn(intent: ev.Event, state: State) -> bool:
    if isinstance(intent, ev.TaskStarted):
        return not is_delegation(intent, state)
    if isinstance(intent, ev.HookRequested):
        return not intent.awaited
    if isinstance(intent, ev.SideRequested):
        return not intent.call
    return isinstance(
        intent, ev.SideFinished | ev.LookupRequested | ev.ReapRequested | ev.ResultAccepted | ev.RunRequested
    )


def worth_finishing(intent: ev.Event, state: State) -> bool:
    """At shutdown: work that would not be done again, or whose outcome would be left unknown."""
    if isinstance(intent, ev.ToolStarted):
        return not (intent.read_only or is_delegation(intent, state))
    return isinstance(intent, ev.HookRequested) or (
        not isinstance(intent, ev.TaskStarted) and outlives_turn(intent, state)
    )


def commit_delay(events: Iterable[ev.Event], state: State) -> float:
    """How long these events can wait for the next ones, and so share their sync. Nothing acts on them meanwhile."""
    turn, kinds = state.turn, {type(event) for event in events} - {ev.CheckRequested, ev.CallChecked}
    if turn is None or turn.stopping or not kinds.isdisjoint(WORKER_OF):
        return 0.0
    if turn.attempt and turn.attempt.in_flight and kinds <= {ev.BlocksReceived, ev.ToolFinished}:
        return STREAMING_DELAY_S
    return CHECKING_DELAY_S if any(call.phase == "checking" for call in turn.calls) else 0.0
