"""Any model request, rebuilt from the log."""

from collections.abc import Iterator

import msgspec

from turnlog.audit.history import History
from turnlog.events.errors import Refused
from turnlog.events.reducer import reduce
from turnlog.events.render import Renderer
from turnlog.events.state import State
from turnlog.events.types import ModelRequested
from turnlog.store import Damaged, Log


class Rebuilt(msgspec.Struct, frozen=True):
    number: int
    seq: int
    purpose: str
    body: bytes
    proven: bool  # its digest is the logged one. If not, a redaction has changed it since it was sent


def request(log: Log, session: str, number: int) -> Rebuilt:
    """The session's Nth request, from 1, with retries, summaries and side work counted."""
    history, state = History(log, session), State()
    for event in history.reader.events(content=False):
        if isinstance(event, ModelRequested) and event.request == number:
            return _rebuild(session, Renderer(), history.load(state), history.load(event))
        state = reduce(state, event)
    raise Refused(f"session {session} has made {state.requests} requests, so there is no request {number}")


def requests(log: Log, session: str) -> Iterator[Rebuilt]:
    """Rebuilds all of a session's requests, in one pass."""
    state, renderer = State(), Renderer()
    for event in History(log, session).events():
        if isinstance(event, ModelRequested):
            yield _rebuild(session, renderer, state, event)
        state = reduce(state, event)


def _rebuild(session: str, renderer: Renderer, state: State, event: ModelRequested) -> Rebuilt:
    body, digest = renderer.render(state, event)
    logged = event.digest.value if event.digest and event.digest.available else None
    if logged not in (None, digest):
        raise Damaged(session, event.seq, f"request {event.request}, rebuilt, is not what was sent")
    return Rebuilt(event.request, event.seq, event.purpose, body, proven=logged is not None)
