"""The table from an event's type to its transition."""

from collections.abc import Callable
from typing import Any, TypeVar

from turnlog.events.state import State
from turnlog.events.types import Event

E = TypeVar("E", bound=Event)
Transition = Callable[[State, E], State]

TRANSITIONS: dict[type[Event], Transition[Any]] = {}


def on(*kinds: type[E]) -> Callable[[Transition[E]], Transition[E]]:
    def register(transition: Transition[E]) -> Transition[E]:
        TRANSITIONS.update(dict.fromkeys(kinds, transition))
        return transition

    return register
