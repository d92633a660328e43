"""Listing sessions, and searching what was said in them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from turnlog.audit.history import History, tree
from turnlog.audit.progress import Progress, counted, silent
from turnlog.events.authors import author_of
from turnlog.events.blocks import text_of
from turnlog.events.chain import Record, decode_envelope, peek
from turnlog.events.content import encode
from turnlog.events.labels import Labels
from turnlog.events.reducer import fold
from turnlog.events.state import State
from turnlog.events.types import Event, InputReceived, MessagesSeeded, TurnEnded
from turnlog.store import Damaged, Head, Log, UnknownSession
from turnlog.store.log import SUBAGENT_MARK
from turnlog.store.reader import Reader

_TITLE_CHARS = 200
_TITLE_EVENTS = 16
_TAIL_EVENTS = 64
_AROUND_CHARS = 60
_NOT_FAILURES = ("completed", "aborted_streaming", "aborted_tools", "forked")

Mark = Literal["", "failed", "unknown", "damaged", "waiting"]


class Match(msgspec.Struct, frozen=True):
    session: str  # the listed one, or one of its subagents
    seq: int
    excerpt: str


class Listed(msgspec.Struct, frozen=True):
    head: Head
    title: str = ""  # how its first input begins
    match: Match | None = None  # the first
    problem: str = ""  # why it could not be read
    labels: dict[str, str] = {}
    failed: str = ""  # the reason, if its last turn ended in an error and no other has begun
    unknown: int = 0  # calls that may or may not have taken effect, its subagents' included

    def has(self, mark: Mark) -> bool:
        """Whether it bears the mark. Every session bears the empty one."""
        marks = {
            "failed": self.failed,
            "unknown": self.unknown,
            "damaged": self.problem,
            "waiting": self.head.questions,
        }
        return not mark or bool(marks[mark])


def sessions(
    log: Log, *, status: str = "", search: str = "", subagents: bool = False, labels: Labels | None = None,
    mark: Mark = "", progress: Progress = silent,
) -> Iterator[Listed]:  # fmt: skip
    """Lists the newest first. `search` ignores letter case, and skips system prompts, options and authors."""
    heads = [
        head
        for head in (log.backend.heads() if status == "deleted" and not labels else log.sessions(labels=labels))
        if status in ("", status_of(head))
        and (subagents or SUBAGENT_MARK not in head.session)
        and (mark != "waiting" or head.questions)
    ]
    heads.sort(key=lambda head: -head.updated_at)
    for head in counted(heads, progress, "reading sessions", len(heads)):
        if (found := listed(log, head, search, alone=subagents)) and found.has(mark):
            yield found


def listed(log: Log, head: Head, search: str = "", *, alone: bool = False) -> Listed | None:
    """Describes a session, or gives None if `search` is not in it or, unless `alone`, in its subagents.

    Without `search` it reads only the ends of each log, so damage in the middle of a long one is for `verify` to find.
    """
    found = Listed(head, labels=log.backend.labels(head.session))
    try:
        match = _search(log, head, search.lower(), alone=alone) if search else None
        if search and not match:
            return None
        if head.deleted_by:
            return found
        found, history = replace(found, match=match), History(log, head)
        state, whole = _checked_state(history)
        found = replace(found, title=_title(history, whole))
        below = log.sessions(head.session + SUBAGENT_MARK) if state.subagents else ()
        states = [state, *(_checked_state(History(log, child))[0] for child in below)]
    except Damaged as damage:
        if (now := log.backend.head(head.session)) and now != head:  # an erasure meanwhile only looks like damage
            return listed(log, now, search, alone=alone)
        with suppress(Damaged):
            found = replace(found, title=_title(History(log, head)))
        where = "" if damage.session == head.session else f"subagent {damage.session}, "
        return replace(found, problem=f"{where}event {damage.seq}: {damage.problem}")
    unknown = sum(not call.started.read_only for one in states for call in one.owed if call.started)
    return replace(found, failed="" if state.turn else failure_of(state.last), unknown=unknown)


def failure_of(ended: TurnEnded | None) -> str:
    """Gives the reason why a turn failed, or "". One that was interrupted has not failed."""
    return ended.reason if ended and ended.reason not in _NOT_FAILURES else ""


def _checked_state(history: History) -> tuple[State, Sequence[Event]]:
    """Folds the session, and checks the content of its newest events. If those are all that it has, it returns them."""
    if history.head.seq <= _TAIL_EVENTS:
        return fold(whole := list(history.events())), whole
    state = history.log.fold(history.reader, content=False)
    for _ in history.events(history.head.seq - _TAIL_EVENTS):
        pass
    return state, ()


def status_of(head: Head) -> str:
    return "deleted" if head.deleted_by else head.status


def _title(history: History, loaded: Sequence[Event] = ()) -> str:
    for event in loaded[:_TITLE_EVENTS] or history.reader.events(0, _TITLE_EVENTS, content=False):
        if isinstance(event, InputReceived | MessagesSeeded) and event.blocks:
            first = next((block for block in event.blocks if block.kind == "text"), event.blocks[0])
            return " ".join(text_of([first if loaded else history.load(first)])[:_TITLE_CHARS].split())
    return ""


def _search(log: Log, head: Head, wanted: str, *, alone: bool) -> Match | None:
    """Searches records and not events, so that a type which this release does not know hides nothing."""
    spelled = encode(wanted).decode()[1:-1]
    with suppress(UnknownSession):  # it has been deleted
        for member in tree(log, head.session)[: 1 if alone else None]:
            for record in Reader(log.backend, member).records():
                parts = [part for part in record.parts if spelled in part.decode().lower()]
                if parts and (author := _author_in(record)) is not None:
                    parts = [part for part in parts if part is not author]
                if parts and peek(record.envelope)[2] != "configured":
                    for text in _said(list(map(msgspec.json.decode, parts))):
                        if (at := text.lower().find(wanted)) >= 0:
                            excerpt = text[max(0, at - _AROUND_CHARS) : at + len(wanted) + _AROUND_CHARS]
                            return Match(member.session, record.seq, " ".join(excerpt.split()))
    return None


def _author_in(record: Record) -> bytes | None:
    with suppress(ValueError, TypeError, IndexError):
        if author := author_of(decode_envelope(record.envelope)[2]):
            return record.parts[author.slot]
    return None


def _said(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in ("type", "signature", "source")]
    if isinstance(value, list):
        for item in value:
            yield from _said(item)
    elif value is not None:
        yield str(value)
