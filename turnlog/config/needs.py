"""Decides whether this process has what a session needs, and refuses it by name if not. It is pure."""

from collections.abc import Collection, Iterable
from typing import Literal

from turnlog.actors.resources import MissingTools, MissingValues, NewTurnRefused, Purpose
from turnlog.events.state import State

# "program": a caller has asked a program for the session. "sweep": the program has found it unasked.
# "stand-in": the command line or a daemon, which has none of any program's Python.
Opener = Literal["program", "sweep", "stand-in"]
_ADDED_AS_NEEDED = {"Recall", "ToolSearch"}


def opener_for(state: State, why: Purpose, functions: Collection[str]) -> Opener:
    """A program sets its schedules at each start, so one that has any of the session's tools is its newer version."""
    is_newer = why == "schedule" and state.logged_config and any(state.config.tool(name) for name in functions)
    return "program" if why == "open" or is_newer else "sweep"


def check_program(state: State, opener: Opener, functions: Collection[str], guards: Collection[str]) -> None:
    """Refuses to drop a session's Python tools and guards, unless a program has opened the session itself.

    An open turn keeps its guards, whoever finishes it, and goes on under a newer version of its program.
    """
    if state.logged_config is None:
        return
    had = {spec.name for spec in state.config.tools if spec.source == "function"}
    tools, hooks = had.difference(functions), set(state.config.program_guards).difference(guards)
    in_turn = state.turn is not None and not state.turn.stopping
    if opener == "program":
        tools, hooks = tools if in_turn and not functions else set(), hooks if in_turn else set()
    elif opener == "sweep" and in_turn and not state.queue and tools != had:
        tools = set()  # `check_calls` sees to those that the turn is using
    lacking = [*_named("tool", tools), *(f"its {point} hook" for point in sorted(hooks))]
    refuse_without(state, lacking, "open it in the program that has them")


def check_calls(state: State, opener: Opener, tools: Collection[str], has_functions: bool) -> None:
    """Refuses a turn whose open calls lack their tools. Only a program may drop one, and the model is told."""
    if (turn := state.turn) and not turn.stopping and not (opener == "program" and has_functions):
        missing = {spec.name for spec in state.config.tools}.difference(tools, _ADDED_AS_NEEDED)
        if not tools or missing & {call.block.name for call in turn.calls if call.phase != "done"}:
            refuse_without(state, _named("tool", missing), "open it in the program that has them")


def refuse_without(state: State, lacking: Iterable[str], remedy: str) -> None:
    if listed := ", ".join(dict.fromkeys(lacking)):
        kind = MissingTools if state.turn else NewTurnRefused
        raise kind(f"session {state.session} needs what this process lacks ({listed}): {remedy}")


def check_values(state: State, absent: Iterable[str]) -> None:
    if listed := ", ".join(dict.fromkeys(absent)):
        raise MissingValues(f"session {state.session} needs what is not in this store ({listed}): give it again")


def _named(kind: str, names: Iterable[str]) -> list[str]:
    return [f"the {kind} {name}" for name in sorted(names)]
