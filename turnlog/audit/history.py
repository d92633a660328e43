"""A session as it reads today: where content has been erased, its replacement stands in."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TypeVar

from msgspec.structs import replace

from turnlog.events.content import Content, contents_of, map_content, map_contents
from turnlog.events.errors import Refused
from turnlog.events.labels import Labels, checked_labels
from turnlog.events.state import State
from turnlog.events.types import ContentErased, Event
from turnlog.store import Damaged, Head, Log
from turnlog.store.log import SUBAGENT_MARK
from turnlog.store.reader import Reader

T = TypeVar("T")
Place = tuple[int, int]  # an event's number, and a slot of its content
_ERASURE_TAG = ContentErased(by="", erased=()).type.encode()


class History:
    """One session, as of its head when this was made. Content that is missing with no erasure is `Damaged`."""

    def __init__(self, log: Log, session: str | Head) -> None:
        self.log = log
        self.head = log.head(session) if isinstance(session, str) else session
        self.reader = Reader(log.backend, self.head)
        self._replacements = Reader(log.backend, self.head)  # it keeps what it has read, as one erasure serves many

    def refreshed(self) -> "History":
        """Returns the history as of now. It looks for erasures only in what is new."""
        newer = History(self.log, self.head.session)
        if "erasures" in vars(self):
            newer.erasures = self.erasures + newer.erasures_after(self.head.seq)
        return newer

    def events(self, after: int = 0, upto: int | None = None) -> Iterator[Event]:
        return self.reader.events(after, upto, restore=self.restored)

    def state(self, at: int | None = None) -> State:
        return self.load(self.log.fold(self.reader, self.check_seq(at), content=False))

    def labels(self, state: State) -> dict[str, str]:
        """Reads the labels of a state that was folded without its content."""
        return self.load(State(logged_labels=state.logged_labels)).labels if state.logged_labels else {}

    def load(self, value: T) -> T:
        """Fills in the content of an event or a state that was read without it."""
        return map_contents(value, self.load_contents)

    def load_contents(self, contents: list[Content]) -> list[Content]:
        return list(map(self._restore, self.reader.load_contents(contents)))

    def restored(self, value: T) -> T:
        """Puts replacements in the place of erased content, so that the fold goes as it did."""
        if all(content.available for content in contents_of(value)):
            return value
        return map_content(value, self._restore)

    def check_seq(self, seq: int | None) -> int:
        """Returns `seq`, or the last event's number for None. Raises `Refused` if there is no such event."""
        if seq is not None and not (isinstance(seq, int) and 1 <= seq <= self.head.seq):
            raise Refused(f"session {self.head.session} has events 1 to {self.head.seq}, and no event {seq}")
        return seq or self.head.seq

    @cached_property
    def erasures(self) -> list[ContentErased]:
        return self.erasures_after(0)

    def erasures_after(self, after: int) -> list[ContentErased]:
        """Returns the later erasures, without their content. Only envelopes that hold the tag are decoded."""
        envelopes = enumerate(self.reader.envelopes(after), after + 1)
        seqs = [seq for seq, envelope in envelopes if _ERASURE_TAG in envelope]
        found = (event for seq in seqs for event in self.reader.events(seq - 1, seq, content=False))
        return [event for event in found if isinstance(event, ContentErased)]

    @cached_property
    def erased(self) -> frozenset[int]:
        return frozenset(seq for erasure in self.erasures for seq in erasure.erased if seq < erasure.seq)

    @cached_property
    def _successors(self) -> dict[Place, Content]:
        items = (item for erasure in self.erasures for item in erasure.replacements)
        return {(item.seq, item.slot): item.content for item in items if item.content.seq > item.seq}

    def holder(self, content: Content) -> Content | None:
        """The content that stands for this one now: itself, its latest replacement, or none."""
        while content.seq in self.erased:
            if (successor := self._successors.get((content.seq, content.slot))) is None:
                return None
            content = successor
        return content

    def _restore(self, content: Content) -> Content:
        if content.available:
            return content
        if (holder := self.holder(content)) is None:
            return content
        loaded = self._replacements.load_content(holder)
        if not loaded.available:
            raise Damaged(self.head.session, holder.seq, "its content is missing, and no erasure names it")
        return Content(loaded.data, *content.reference())


def outstanding(log: Log, session: str) -> State:
    """Returns the state once the inbox is taken in, to see what waits. Its conversation, which is large, is empty."""
    state = log.with_inbox(session, content=False)
    return History(log, session).load(replace(state, view=State().view, workspace=State().workspace))


def tree(log: Log, session: str) -> list[Head]:
    """A session and then its subagents, each after its parent."""
    return [log.head(session), *log.sessions(session + SUBAGENT_MARK)]


def chosen(log: Log, session: str | None, labels: Labels | None) -> Iterable[Head]:
    """Gives a session with its subagents, or else the store's sessions, but only those that have all of `labels`."""
    if not session:
        return log.sessions(labels=labels)
    heads = tree(log, session)
    return heads if not labels or checked_labels(labels).items() <= log.backend.labels(session).items() else []


def check_root(session: str, action: str) -> str:
    root, mark, _ = session.partition(SUBAGENT_MARK)
    if mark:
        raise Refused(f"cannot {action} {session}, which is a subagent's session: act on {root}")
    return session
