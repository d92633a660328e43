"""A turn's result."""

from turnlog.events import types as ev
from turnlog.events.content import Content
from turnlog.events.state import State
from turnlog.events.usage import since


def end_turn(state: State, reason: ev.Reason, text: Content) -> ev.TurnEnded:
    turn = state.open_turn
    return ev.TurnEnded(
        turn=turn.started.turn,
        reason=reason,
        is_error=reason != "completed",
        text=text,
        inputs=tuple(dict.fromkeys((turn.started.input, *turn.inputs))),
        stop_reason=turn.reply.stop_reason if turn.reply else "",
        steps=turn.steps,
        duration_s=max(0.0, state.at - turn.started.at),
        model_s=turn.model_s,
        usage=since(state.ledger, turn.ledger_before),
        denials=(*turn.denials, *(denial for child in turn.children for denial in child.denials)),
    )
