"""Boundaries: the only events that rewrite what the model has seen."""

from msgspec.structs import replace

from turnlog.events import types as ev
from turnlog.events.errors import IllegalEvent
from turnlog.events.state import State, Workspace
from turnlog.events.transitions.responses import forget_request
from turnlog.events.transitions.table import on
from turnlog.events.view import View

_SUMMARIES = ("autocompact", "reactive", "collapse", "truncate", "manual")
_RECALLABLE = (*_SUMMARIES, "microcompact", "snip", "media")


def after_boundary(state: State, view: View) -> State:
    estimated = state.config.tokens + view.tokens
    return replace(
        state,
        view=view,
        epoch=state.epoch + 1,
        cached=0,
        measured=int(estimated * state.density),
        estimated=estimated,
        compaction=replace(state.compaction, staged=None),
        background=tuple(replace(attempt, stale=True) for attempt in state.background),
    )


@on(ev.HistoryRewritten)
def _rewritten(state: State, event: ev.HistoryRewritten) -> State:
    turn = state.open_turn
    if turn.attempt or turn.has_open_calls:
        raise IllegalEvent("a boundary needs every request and call to have ended")
    offer_recall = event.reason in _RECALLABLE and not state.recall_offered and state.config.recall is not None
    view = state.view.rewritten(event.splices, from_start=state.prompt_changed or offer_recall)
    removed = max(0, state.view.tokens - view.tokens)
    tries = replace(
        turn.tries,
        must_shrink=turn.tries.must_shrink and event.reason in ("reconfigured", "repair"),
        summaries=turn.tries.summaries + (event.reason in _SUMMARIES),
        summarised_afresh=turn.tries.summarised_afresh or event.reason == "reactive",
        repairs=turn.tries.repairs + (event.reason == "repair"),
    )
    counters = replace(turn.counters, tokens_rewritten=turn.counters.tokens_rewritten + removed)
    return replace(
        after_boundary(state, view),
        turn=replace(turn, calls=(), tries=tries, counters=counters),
        prompt_changed=False,
        recall_offered=state.recall_offered or offer_recall,
        repairs=state.repairs + (event.reason == "repair"),
        workspace=Workspace() if event.reason == "clear" else state.workspace,
        container=None if event.reason == "clear" else state.container,
    )


@on(ev.SummaryStaged)
def _staged(state: State, event: ev.SummaryStaged) -> State:
    compaction = replace(state.compaction, staged=event, failures=0, failed=None, halvings=0)
    return replace(forget_request(state, event.request), compaction=compaction)


@on(ev.SummaryFailed)
def _summary_failed(state: State, event: ev.SummaryFailed) -> State:
    old = state.compaction
    compaction = replace(
        old, failures=old.failures + (not event.outage), failed=event, halvings=old.halvings + event.too_long
    )
    return replace(forget_request(state, event.request), compaction=compaction)


@on(ev.ResultsReplaced)
def _results_replaced(state: State, event: ev.ResultsReplaced) -> State:
    turn, new = state.open_turn, dict(event.results)
    calls = tuple(
        replace(call, replacement=new[call.number], replaced_by=event.reason) if call.number in new else call
        for call in turn.calls
    )
    swaps = {old.result: call.result for old, call in zip(turn.calls, calls, strict=True)}
    view = View().extended([swaps.get(block, block) if block.origin == "result" else block for block in state.view])
    offer_recall = event.reason == "budget" and not state.recall_offered and state.config.recall is not None
    return replace(
        state,
        turn=replace(turn, calls=calls),
        view=view,
        recall_offered=state.recall_offered or offer_recall,
        prompt_changed=state.prompt_changed or offer_recall,
    )
