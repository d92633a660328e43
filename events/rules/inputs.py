"""Starting a turn, and putting input and notices before the model."""

from datetime import UTC, datetime

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import Block, text_block, text_of
from turnlog.events.content import Content
from turnlog.events.rules import commands, history, hooks
from turnlog.events.rules.decision import WAIT, Decision, stop
from turnlog.events.state import Queued, State
from turnlog.events.view import Splice

_OPENING_HOOKS = ("SessionStart", "SubagentStart")


def start_turn(state: State) -> Decision:
    # Once a dead owner's commands are reaped, the model is told that they are gone, in the turn's first request.
    opening = (run.request.point in _OPENING_HOOKS and not run.request.background for run in state.hooks)
    if not state.queue or state.orphans or any(opening):
        return None
    config, received = state.config, state.queue[0].received
    return (
        ev.TurnStarted(
            turn=state.turns + 1,
            input=received.seq,
            command=commands.parse(received)[0] if state.settings.slash_commands else "",
            engine_version=config.engine_version,
            app_version=config.app_version,
        ),
    )


def next_due(state: State) -> Queued | None:
    """The turn's own input, and then any that was sent for `now`."""
    own = state.open_turn.started.input
    for queued in state.queue:
        if queued.received.seq == own or queued.received.when == "now":
            return queued
    return None


def deliver(state: State) -> Decision:
    if not (state.queue or state.notices):
        return None
    turn, queued = state.open_turn, next_due(state)
    if not (queued or state.notices) or turn.pauses:  # a paused response must go back with nothing after it
        return None
    if unanswered := state.view.unanswered_server_calls():
        if turn.reply and turn.reply.stop_reason == "tool_use":  # the server takes them up again in this request
            return None
        return (history.rewrite(state, "repair", [Splice(index, index + 1) for index in unanswered]),)
    return _deliver_input(state, queued) if queued else (ev.NoticesDelivered(),)


def _deliver_input(state: State, queued: Queued) -> Decision:
    seq = queued.received.seq
    verdict = hooks.gate(state, "UserPromptSubmit", "", seq, lambda: {"prompt": text_of(queued.received.blocks)})
    if isinstance(verdict, tuple):
        return verdict
    if verdict.decision == "block":
        return _return_input(state, seq, hooks.reason_of(verdict, "A UserPromptSubmit hook blocked the prompt."))
    if state.config.prepares and queued.prepared is None:
        return WAIT if queued.preparing else (ev.PreparationRequested(input=seq),)
    if queued.prepared and queued.prepared.problem:
        return _return_input(state, seq, queued.prepared.problem.value)
    delivered = ev.InputDelivered(input=seq, lead=_lead(state, queued))
    if state.config.looks_up:
        return (delivered, ev.LookupRequested(kind="relevant", query=queued.blocks))
    return (delivered,)


def _return_input(state: State, seq: int, why: str) -> Decision:
    returned = ev.InputReturned(input=seq, why=Content.of(why))
    return (returned, stop("prompt_blocked", why)) if seq == state.open_turn.started.input else (returned,)


def _lead(state: State, queued: Queued) -> tuple[Block, ...]:
    """The standing instructions that are new or have changed. What the model was told before stays as it was."""
    told = {block.id: block.content for block in state.workspace.instructions}
    lead = list(queued.prepared.instructions) if queued.prepared else []
    if schema := state.config.output_schema:
        lead.append(text_block(prompts.output_schema(schema.data.decode()), "instructions", "output"))
    elif "output" in told:
        lead.append(text_block(prompts.NO_OUTPUT_SCHEMA, "instructions", "output"))
    if state.settings.tell_date:
        lead.append(text_block(prompts.date(datetime.fromtimestamp(state.at, UTC).date()), "instructions", "date"))
    return tuple(block for block in lead if block.id not in told or told[block.id].data != block.content.data)
