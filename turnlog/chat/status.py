"""The lines around the prompt: what the session is doing, and its model, mode, context and cost."""

import time
from collections.abc import Iterator, Sequence

from rich.text import Text

from turnlog.chat import calls
from turnlog.chat.paint import Lines, Painter, styled
from turnlog.chat.transcript import words_of
from turnlog.cli.printing import count
from turnlog.events.state import State, Turn
from turnlog.events.types import ANSWERABLE
from turnlog.events.usage import total

LISTED_MAX = 4  # running calls, and waiting inputs
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MODE_STYLES = {"acceptEdits": "green", "plan": "cyan", "dontAsk": "yellow", "bypassPermissions": "bold red"}


def summary(painter: Painter, state: State, mode: str) -> str:
    """Returns the status line. In a narrow terminal its words shorten, so that all four facts stay in view."""
    share, cost = state.context_tokens / state.window, state.cost_usd
    dollars = "cost unknown" if cost is None else f"${cost:.2f}" if cost >= 1 or not cost else f"${cost:.4f}"
    dollars += "+" if cost is not None and total(state.ledger).incomplete else ""
    tasks = [(count(len(state.tasks), "background task"), "dim")] if state.tasks else []
    crowded = "yellow" if share >= 0.7 else "dim"
    tokens = f"{state.context_tokens / 1000:,.1f}k"
    full = [
        (state.model, "dim"),
        (f"{mode} mode", _MODE_STYLES.get(mode, "dim")),
        (f"context {tokens} ({share:.0%})", crowded),
    ]
    short = [
        (state.model.removeprefix("claude-"), "dim"),
        (mode, full[1][1]),
        (f"{share:.0%}", crowded),
        (dollars, "dim"),
    ]
    for parts in ([*full, (dollars, "dim"), *tasks], short + tasks, short, short[1:] + short[:1]):
        text = Text(" · ", "dim").join(
            styled(words, f"not dim {style}" if style != "dim" else style) for words, style in parts
        )
        if text.cell_len <= painter.room(2):
            break
    return painter.clipped(text, "  ")


def activity(painter: Painter, state: State, doing: str, progress: dict[str, str]) -> Lines:
    turn, now = state.turn, time.time()
    if turn is None:
        return [spinner(painter, "Starting")] if state.queue else []
    if turn.parked:
        if turn.parked.reason in ANSWERABLE:
            return _deferred(painter, state)
        return painter.wrapped(Text("The turn is parked. Enter tries again now, and Esc ends it.", "yellow"))
    running = []
    for call in (call for call in turn.calls if call.phase in ("running", "reconciling")):
        title = calls.headline(state, call.block.name, call.input)
        title.append(styled(f"  {progress.get(call.block.id, '')}".rstrip(), "dim"))
        running.append(painter.clipped(title, Text("○ ", "dim")))
    elapsed = f"{_duration(now - turn.started.at)} · Esc interrupts"
    return [
        *_deferred(painter, state),
        *_few(painter, running),
        spinner(painter, _phase(state, turn, doing, now), elapsed),
    ]


def _deferred(painter: Painter, state: State) -> Lines:
    """Lists the calls that wait for a result from elsewhere, and says how to give the first its result."""
    waiting = [request for request in state.pending if request.kind == "result" and request.input.available]
    if not waiting:
        return []
    titles = [painter.clipped(calls.headline(state, one.tool, one.input.value), Text("◌ ", "dim")) for one in waiting]
    first = waiting[0]
    until = f", until {_moment(first.expires_at)}" if first.expires_at else ""
    how = f"`turnlog resolve {state.session} {first.id} RESULT` gives it; a message or Esc ends the wait"
    return [*_few(painter, titles), *painter.wrapped(styled(f"Waiting for its result{until}: {how}.", "dim"), "  ")]


def timers(painter: Painter, state: State) -> Lines:
    listed = (one for one in state.schedules if one.due and all(block.content.available for block in one.terms.blocks))
    rows = (f"timer {one.name}, {_moment(one.due)} › {' '.join(words_of(one.terms)[:500].split())}" for one in listed)
    return _few(painter, [painter.clipped(styled(row, "dim"), "  ") for row in rows])


def _moment(at: float) -> str:
    return time.strftime("%a %H:%M" if at - time.time() < 6 * 86_400 else "%Y-%m-%d %H:%M", time.localtime(at))


def spinner(painter: Painter, doing: str, aside: str = "") -> str:
    frame = _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]
    return painter.clipped(Text.assemble(styled(f"{doing}…"), (f" {aside}", "dim")), Text(f"{frame} ", "cyan"))


def waiting(painter: Painter, state: State, unsent: Sequence[str]) -> Lines:
    return _few(painter, [painter.clipped(styled(text, "dim"), "  ") for text in _waiting(state, unsent)])


def _waiting(state: State, unsent: Sequence[str]) -> Iterator[str]:
    for received in (queued.received for queued in state.queue if state.turn):
        if received.seq != state.open_turn.started.input and all(block.content.available for block in received.blocks):
            yield f"{'next step' if received.when == 'now' else 'next turn'} › {words_of(received)[:500]}"
    for text in unsent:
        yield f"not sent yet › {text[:500]}"


def _phase(state: State, turn: Turn, doing: str, now: float) -> str:
    if turn.stopping or turn.interrupted:
        return "Stopping"
    if turn.wait_until > now:
        return f"Retrying in {_duration(turn.wait_until - now + 1)}"
    if turn.attempt is None:
        if any(attempt.in_flight and attempt.request.purpose == "summary" for attempt in state.background):
            return "Working" if turn.has_open_calls else "Compacting the conversation"
        running = (run.request for run in state.hooks if run.result is None and not run.lost)
        if points := [request.point for request in running if not request.background]:
            return f"Running {points[0]} hooks"
        if turn.answered and state.tasks:
            return "Waiting for subagents"
    todos = state.workspace.todos
    current = (todo for todo in (todos.value if todos and todos.available else ()) if todo["status"] == "in_progress")
    return (turn.attempt and doing) or next((str(t.get("activeForm") or t["content"]) for t in current), "Working")


def _few(painter: Painter, lines: Lines) -> Lines:
    if len(lines) <= LISTED_MAX:
        return lines
    return [*lines[: LISTED_MAX - 1], painter.clipped(Text(f"and {len(lines) - LISTED_MAX + 1} more", "dim"), "  ")]


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(max(int(seconds), 0), 60)
    return (
        f"{minutes // 60}h {minutes % 60}m" if minutes >= 60 else f"{minutes}m {seconds}s" if minutes else f"{seconds}s"
    )
