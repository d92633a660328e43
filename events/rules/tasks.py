"""Background tasks, and the processes that a dead owner left behind."""

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import notice
from turnlog.events.rules.decision import WAIT, Decision
from turnlog.events.state import State, Task


def reap_orphans(state: State) -> Decision:
    if not state.orphans:
        return None
    if not state.reaping:
        return (ev.ReapRequested(),)
    # A hook's or an inline command's process may be changing any file, so nothing goes on until it has ended.
    return WAIT if any(orphan.owner for orphan in state.orphans) else None


def advance(state: State) -> Decision:
    for task in state.tasks:
        if task.phase == "running" or state.orphans:
            continue
        # A subagent has a log of its own to carry on from. A command has not.
        if task.phase == "new" or (task.delegates and state.turn and task.loss != "fork"):
            return (ev.TaskStarted(call=task.call.number),)
        return (abandon(task),)
    return None


def abandon(task: Task) -> ev.TaskFinished:
    number = task.call.number
    if task.phase == "new":
        return ev.TaskFinished(call=number, outcome="cancelled", notice=notice(prompts.task_not_started(number)))
    return ev.TaskFinished(call=number, outcome="unknown", notice=notice(prompts.task_lost(number)))
