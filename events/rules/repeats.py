"""A model that goes round in a circle is told so, and in the end stopped."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import Block, notice
from turnlog.events.rules.decision import Decision, stop
from turnlog.events.state import State, Step

WARN_AT = 5
_NOTICE_ID = "repeating"


def check(state: State) -> Decision:
    turn, limit = state.open_turn, state.settings.repeats_max
    if not (limit and turn.calls and turn.recent) or state.config.rules_version < 2:
        return None
    times = _repeats(turn.recent)
    if times >= limit:
        name = turn.recent[-1].calls[-1].name
        return (stop("repeated_calls", f"The model repeated {name} {times} times with one result (repeats_max)."),)
    if times >= WARN_AT > _repeats(turn.recent[:-1]) and not _told(state):
        return (ev.NoticesQueued(blocks=(notice(prompts.repeating(times, limit), _NOTICE_ID),)),)
    return None


def _told(state: State) -> bool:
    since_results = takewhile(lambda block: block.origin != "result", reversed(state.view))
    return any(block.id == _NOTICE_ID for block in (*state.notices, *since_results))


def _repeats(steps: tuple[Step, ...]) -> int:
    """How many of the last calls are alike; or of the last steps, where the model repeats several calls at once."""
    calls = _run_length(call for step in reversed(steps) for call in _calls_from_last(step))
    if not steps or len(steps[-1].calls) == 1:
        return calls
    return max(calls, _run_length(list(_calls_from_last(step)) for step in reversed(steps)))


def _calls_from_last(step: Step) -> Iterator["_Exchange"]:
    return map(_Exchange, reversed(step.calls), reversed(step.results))


class _Exchange:
    """A call and its result, compared without their ids. Results are long, so they are read last."""

    def __init__(self, call: Block, result: Block) -> None:
        self.call, self.result = call, result

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Exchange)
            and self.call.name == other.call.name
            and self.call.content.value["input"] == other.call.content.value["input"]
            and self.result.content.value["content"] == other.result.content.value["content"]
        )


def _run_length(items: Iterable[object]) -> int:
    count, first = 0, None
    for item in items:
        if count and item != first:
            break
        count, first = count + 1, item
    return count
