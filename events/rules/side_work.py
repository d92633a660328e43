"""Side work: small requests to a cheap model that never hold a turn, and whose failure costs nothing.

Every kind takes one path: `LookupRequested` fetches its material, `SideRequested` asks, `SideFinished` delivers.
A web tool logs a `SideRequested` of its own, and its call waits for the outcome.
"""

from turnlog.events import prompts
from turnlog.events import types as ev
from turnlog.events.blocks import Block, text_block, text_of
from turnlog.events.content import Content
from turnlog.events.rules.decision import Decision
from turnlog.events.rules.limits import over_budget
from turnlog.events.state import State

IN_FLIGHT_MAX = 8
_RECENT_BLOCKS = 40
_CHARS_A_BLOCK = 2000
_MAX_TOKENS = 8000


def after_batch(state: State) -> tuple[ev.Event, ...]:
    calls = state.open_turn.calls
    if not calls or "batch_summary" not in state.settings.side_work:
        return ()
    blocks = tuple(block for call in calls[:_RECENT_BLOCKS] for block in (call.block, call.result))
    return (ev.LookupRequested(kind="batch_summary", query=blocks),)


def after_turn(state: State) -> tuple[ev.Event, ...]:
    settings = state.settings
    due = [kind for kind in settings.side_work if kind != "batch_summary"]
    if state.turns % settings.consolidate_every_turns:
        due = [kind for kind in due if kind != "consolidate_memories"]
    if not due:
        return ()
    recent = tuple(state.view.since(max(0, state.view.length - _RECENT_BLOCKS)))
    return tuple(ev.LookupRequested(kind=kind, query=recent) for kind in due)


def advance(state: State) -> Decision:
    for attempt in state.background:
        request, outcome = attempt.request, attempt.outcome
        if request.purpose != "side" or attempt.in_flight:
            continue
        if (call := state.call(request.call)) and call.phase == "running":  # it has yet to read the outcome
            continue
        text = text_of(attempt.blocks).strip()
        if isinstance(outcome, ev.ModelResponded) and outcome.stop_reason == "end_turn" and text:
            answer, asked = Content.of(text), request.extra[0].content
            return (ev.SideFinished(request=request.request, kind=request.reason, text=answer, asked=asked),)
        return (ev.ResponseDiscarded(request=request.request, reason="lost" if attempt.lost else "failed"),)
    if state.material and len(state.background) < IN_FLIGHT_MAX and not over_budget(state):
        return (_request(state, state.material[0]),)
    return None


def _request(state: State, material: ev.LookupFinished) -> ev.SideRequested:
    record = "\n\n".join(line for block in material.blocks if (line := _line(block)))
    return ev.SideRequested(
        request=state.requests + 1,
        model=state.settings.side_model,
        max_tokens=_MAX_TOKENS,
        upto=0,
        reason=material.kind,
        extra=(text_block(prompts.side_prompt(material.kind, record), "notice"),),
    )


def _line(block: Block) -> str:
    if block.id == "memory":  # a file that the answer may replace must be seen whole
        return block.text
    if block.kind == "tool_use":
        return prompts.retold_call(block.name, block.content.value.get("input"))[:_CHARS_A_BLOCK]
    speaker = {"input": "User", "model": "Agent", "result": "Result"}.get(block.origin)
    return f"{speaker}: {block.text[:_CHARS_A_BLOCK]}" if speaker and block.text else ""
