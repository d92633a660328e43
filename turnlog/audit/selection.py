"""A session's events by type, tool and range, and as they happen; and its state at any of them."""

import difflib
import time
from collections.abc import Collection, Iterator

from turnlog.audit.history import History
from turnlog.events import types as ev
from turnlog.events.errors import Refused
from turnlog.events.reducer import reduce
from turnlog.events.state import State
from turnlog.store import Log

POLL_S = 0.1
_CALL_HOOKS = ("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure")


def state(log: Log, session: str, at: int | None = None) -> State:
    """Just after event `at`, or now."""
    return History(log, session).state(at)


def show(
    log: Log,
    session: str,
    *,
    types: Collection[str] = (),
    tools: Collection[str] = (),
    first: int = 1,
    last: int | None = None,
    follow: bool = False,
) -> Iterator[ev.Event]:
    """Events `first` to `last`. With `follow` it waits for more, for ever if there is no `last`."""
    tags, history, seen = set(map(_tag, types)), History(log, session), max(first, 1) - 1
    folded = log.fold(history.reader, seen, content=False) if tools else State()
    while True:
        filtering = bool(tags or tools)
        for event in history.reader.events(min(seen, folded.seq) if tools else seen, last, content=not filtering):
            wanted = event.seq > seen and (not tags or event.type in tags)
            if tools:
                wanted = wanted and not _tools_of(folded, event).isdisjoint(tools)
                folded = reduce(folded, event)
            if wanted:
                yield history.load(event) if filtering else history.restored(event)
        seen = max(seen, history.head.seq)
        if not follow or (last is not None and history.head.seq >= last):
            return
        while (head := log.head(session)) == history.head:
            time.sleep(POLL_S)
        history = History(log, head)


def _tag(name: str) -> str:
    """From `tool_started` or `ToolStarted`."""
    wanted = name.replace("_", "").replace("-", "").lower()
    for tag in ev.EVENT_TYPES:
        if tag.replace("_", "") == wanted:
            return tag
    close = difflib.get_close_matches(name, ev.EVENT_TYPES, n=3, cutoff=0.4)
    raise Refused(f"there is no event type {name}" + (f"; did you mean {' or '.join(close)}?" if close else ""))


def call_of(before: State, event: ev.Event) -> int:
    """The number of the call that an event is about; 0 if none."""
    match event:
        case ev.ApprovalAnswered() | ev.ApproverAsked():
            approval = before.approval(event.id)
            return approval.request.call if approval else 0
        case ev.HookFinished():
            return next((call_of(before, run.request) for run in before.hooks if run.request.seq == event.request), 0)
        case ev.HookRequested():
            return event.key if event.point in _CALL_HOOKS else 0
    return getattr(event, "call", 0)


def _tools_of(before: State, event: ev.Event) -> set[str]:
    if isinstance(event, ev.BlocksReceived | ev.ModelResponded | ev.MessagesSeeded):
        return {block.name for block in event.blocks if block.name}
    numbers = [number for number, _ in event.results] if isinstance(event, ev.ResultsReplaced) else []
    names = {getattr(event, "tool", "")}
    for number in numbers or [call_of(before, event)]:
        if call := task.call if (task := before.task(number)) else before.call(number):
            names.add(call.block.name)
    return names
