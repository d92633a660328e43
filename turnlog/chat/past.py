"""What the chat takes from the log as it opens: earlier prompts, and the end of the conversation.

There is no history file, so what `redact` and `delete` erase is gone from here too.
"""

from contextlib import suppress

from turnlog.audit.history import History
from turnlog.chat.paint import Lines
from turnlog.chat.transcript import Transcript
from turnlog.events import types as ev
from turnlog.events.errors import TurnlogError
from turnlog.events.state import State
from turnlog.protocol.steps import Fold
from turnlog.store import Log
from turnlog.store.log import os_user

PROMPTS_MAX = 500
PROMPT_BYTES_MAX = 100_000
SESSIONS_SEARCHED_MAX = 1000  # of each status, for this folder's
EVENTS_SEARCHED_MAX = 50_000  # over all of them
RECENT_TURNS = 3
RECENT_EVENTS_MAX = 400
RECENT_LINES_MAX = 150


def prompts(log: Log, folder: str) -> list[str]:
    """What this user has typed in this folder, newest first and without repeats."""
    heads = [
        head for of in ("idle", "running", "parked") for head in log.backend.roots(of, None, SESSIONS_SEARCHED_MAX)
    ]
    found: dict[str, None] = {}
    user, budget = os_user(), EVENTS_SEARCHED_MAX
    for head in sorted((head for head in heads if head.folder == folder), key=lambda head: -head.updated_at):
        if len(found) >= PROMPTS_MAX or budget <= 0:
            break
        with suppress(TurnlogError):  # one session's damage is for `verify` to report
            history = History(log, head)
            events = history.reader.events(max(head.seq - budget, 0), content=False)
            typed = [event for event in events if isinstance(event, ev.InputReceived) and event.typed]
            small = [event for event in typed if event.blocks[0].content.size <= PROMPT_BYTES_MAX][-PROMPTS_MAX:]
            own = (event.blocks[0] for event in map(history.load, reversed(small)) if event.by == user)
            found |= dict.fromkeys(block.text for block in own if block.content.available)
        budget -= head.seq
    return list(found)[:PROMPTS_MAX]


def replay(log: Log, state: State, transcript: Transcript) -> tuple[Lines, bool]:
    """The last few turns, as they were shown, and whether anything came before them."""
    history, start = History(log, state.session), max(state.seq - RECENT_EVENTS_MAX, 0)
    events = history.reader.events(start, state.seq, content=False)
    turns = [event for event in events if isinstance(event, ev.TurnStarted)][-RECENT_TURNS:]
    start = turns[0].seq - 1 if turns else start
    fold = Fold(log, history.state(start) if start else State())
    for step in fold.steps(history.events(start, state.seq)):
        transcript.observe(step)
    if transcript.response:
        transcript.response.pause()
    lines = transcript.page.take()
    return lines[-RECENT_LINES_MAX:], len(lines) > RECENT_LINES_MAX or state.turns > len(turns)
