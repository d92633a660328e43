"""Which actor an intent goes to, and which jobs an event cancels."""

from turnlog.events import types as ev
from turnlog.events.state import State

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
