"""What a redaction changes in a family of sessions, worked out before anything is touched.

The first pass rewrites content, and notes the hashes of the files that held the text. The second takes out those
hashes, and the digest of each request that no longer renders as it was sent: either would confirm a guess.
"""

from collections.abc import Iterator, Sequence
from itertools import count, groupby
from typing import Any

import msgspec

from turnlog.audit.history import History
from turnlog.audit.progress import Progress, counted
from turnlog.audit.redaction.values import MARK, Rewriter, blank, blank_block
from turnlog.events import types as ev
from turnlog.events.admission import RESPONSES
from turnlog.events.authors import author_of
from turnlog.events.blocks import Block
from turnlog.events.content import Content, Json, contents_of, encode, map_content
from turnlog.events.reducer import reduce
from turnlog.events.render import Renderer
from turnlog.events.state import State
from turnlog.store import held

Changes = dict[tuple[str, int], dict[int, bytes | None]]  # by the session that holds the record, its number, and slot
_HELD_FROM = 1 << 62  # above the number of any message


class Survey:
    """One session's part. Forks share records, so they share `changes` and `hashes`."""

    def __init__(self, history: History, changes: Changes, hashes: set[str]) -> None:
        self.history, self.session = history, history.head.session
        self.unprovable: list[int] = []
        self.spared: list[int] = []  # events that keep the text, as part of their structure
        self.in_rules: list[int] = []  # events that keep it in a restriction
        self.with_pieces: list[int] = []
        self._changes, self._hashes = changes, hashes
        results = held.of(history.log, self.session)
        self.held = dict(
            enumerate(results, _HELD_FROM)
        )  # their names, by the numbers that they have among the messages
        waiting = (*history.log.inbox(self.session), *enumerate(results.values(), _HELD_FROM))
        self._inbox = [(number, _placed(event, -number)) for number, event in waiting]

    def blank(self, event: ev.Event) -> None:
        blocks = {block.content for block in blocks_in(event)}
        for content in said_in(event):
            if isinstance(event, ev.WritePlanned):
                self._set(content, dict.fromkeys(("path", "before", "after"), MARK))
            else:
                self._set(content, (blank_block if content in blocks else blank)(content.value))
        if isinstance(event, ev.WritePlanned):
            self._hashes.update(filter(None, map(event.plan.value.get, ("before", "after"))))

    def rewrite(self, rewriter: Rewriter, progress: Progress, *, config: bool) -> None:
        state, answer = State(), list[Block]()
        for event in counted(self.history.events(), progress, f"searching {self.session}", self.history.head.seq):
            if isinstance(event, RESPONSES):
                answer += event.blocks  # a text may run on into the next event, or the next response
            elif isinstance(event, ev.ToolStarted | ev.TurnEnded):
                self._join(rewriter, answer)
                answer = []
            if config or not isinstance(event, ev.Configured):
                self._rewrite(rewriter, event)
                self._note_hashes(state, event)
            state = reduce(state, event)
        self._join(rewriter, answer)
        for _, event in self._inbox:
            self._rewrite(rewriter, event)

    def _rewrite(self, rewriter: Rewriter, event: ev.Event) -> None:
        spared, in_rules, pieces_left = rewriter.spared, rewriter.in_rules, rewriter.pieces_left
        config = event.config if isinstance(event, ev.Configured) else None
        rules = (config.policy, config.options, config.overrides) if config else ()
        if not isinstance(event, RESPONSES):
            self._join(rewriter, [block for block in blocks_in(event) if block.content.seq == event.seq])
        for content in own_content(event):
            self._set(content, (rewriter.config if content in rules else rewriter.value)(self._value(content)))
        if rewriter.spared > spared and event.seq > 0:
            self.spared.append(event.seq)
        if rewriter.in_rules > in_rules:
            self.in_rules.append(max(event.seq, 0))
        elif rewriter.pieces_left > pieces_left:
            self.with_pieces.append(max(event.seq, 0))

    def _join(self, rewriter: Rewriter, blocks: Sequence[Block]) -> None:
        for _, run in groupby(blocks, key=lambda block: block.origin):
            texts = [block.content for block in run if block.kind == "text"]
            if len(texts) > 1:
                # As they were said: rewriting one of them alone may have hidden that the text runs on.
                for content, value in zip(texts, rewriter.adjacent([text.value for text in texts]), strict=True):
                    if _chars_left(value) < _chars_left(self._value(content)):
                        self._set(content, rewriter.value(value))

    def _note_hashes(self, before: State, event: ev.Event) -> None:
        if not isinstance(event, ev.WritePlanned | ev.ToolFinished):
            return
        if not any(map(self._is_changed, contents_of((before.call(event.call), event)))):
            return
        if isinstance(event, ev.WritePlanned):
            old, new = event.plan.value, self._value(event.plan)
            held_it = any(old.get(key) != new.get(key) for key in ("text", "base64"))
            self._hashes.update(filter(None, [old["after"], old["before"] if held_it else None]))
        elif event.traces:
            self._hashes.update(digest for seen in event.traces.files for digest in seen.value[1:])

    def drop_digests(self, progress: Progress) -> None:
        state, renderer, head = State(), Renderer(), self.history.head
        for event in counted(self.history.events(), progress, f"checking the requests of {self.session}", head.seq):
            if any(map(self._is_changed, contents_of(event))):
                event = map_content(event, self._as_changed)
            if isinstance(event, ev.WritePlanned):
                self._set(event.plan, {key: self._unless_hash(item) for key, item in event.plan.value.items()})
            elif isinstance(event, ev.ToolFinished) and event.traces:
                for seen in event.traces.files:
                    self._set(seen, list(map(self._unless_hash, seen.value)))
            elif isinstance(event, ev.ModelRequested) and (digest := event.digest) and digest.available:  # noqa: SIM102
                if digest.value != renderer.digest(state, event):
                    self._changes.setdefault(self._record(event.seq), {})[digest.slot] = None
                    self.unprovable.append(event.request)
            state = reduce(state, event)

    def _unless_hash(self, value: Any) -> Any:
        return MARK if isinstance(value, str) and value in self._hashes else value

    def erased(self) -> list[int]:
        """Returns the events, inherited ones included, whose content is to be erased."""
        spans = {holder: range(first, last + 1) for holder, first, last in self.history.reader.spans}
        return sorted(seq for holder, seq in self._changes if seq in spans.get(holder, ()))

    def erasure(self, by: str) -> ev.ContentErased:
        """Makes the erasure event. A record is erased whole, so each part but a digest gets a replacement."""
        erased, replacements = self.erased(), list[ev.Replacement]()
        for seq in erased:
            [event] = self.history.reader.events(seq - 1, seq, content=False)
            event = self.history.load(event)
            digest = event.digest if isinstance(event, ev.ModelRequested) else None
            for content in dict.fromkeys(contents_of(event)):
                if content.seq == seq and content != digest:
                    replacements.append(ev.Replacement(seq, content.slot, Content.encoded(self._data(content))))
        return ev.ContentErased(by=by, erased=tuple(erased), replacements=tuple(replacements))

    def labels(self) -> dict[str, str] | None:
        """Gives the session's labels as they will be, if they change."""
        [started] = self.history.reader.events(0, 1, content=False)
        labels = started.labels if isinstance(started, ev.SessionStarted) else None
        return self._value(labels) if labels and self._is_changed(labels) else None

    def inbox(self) -> list[tuple[int, ev.Event]]:
        """The messages, and the results held for hooks, that change."""
        changed = [(number, event) for number, event in self._inbox if (self.session, -number) in self._changes]
        return [(n, msgspec.structs.replace(map_content(event, self._as_changed), seq=0)) for n, event in changed]

    def _record(self, seq: int) -> tuple[str, int]:
        spans = self.history.reader.spans
        return next((holder for holder, first, last in spans if first <= seq <= last), self.session), seq

    def _change(self, content: Content) -> bytes | None:
        holder = self.history.holder(content) if self._changes else None
        return self._changes.get(self._record(holder.seq), {}).get(holder.slot) if holder else None

    def _is_changed(self, content: Content) -> bool:
        return self._change(content) is not None

    def _data(self, content: Content) -> bytes:
        return self._change(content) or content.data

    def _value(self, content: Content) -> Any:
        return msgspec.json.decode(self._data(content))

    def _as_changed(self, content: Content) -> Content:
        return Content(self._data(content), *content.reference()) if content.available else content

    def _set(self, content: Content, value: Any) -> None:
        if value != self._value(content) and (holder := self.history.holder(content)):
            self._changes.setdefault(self._record(holder.seq), {})[holder.slot] = encode(value)


def own_content(event: ev.Event) -> list[Content]:
    """What this event said first. A replacement is met in the place of what it replaces."""
    if isinstance(event, ev.ContentErased):
        return []
    digest = event.digest if isinstance(event, ev.ModelRequested) else None
    return [content for content in contents_of(event) if content.seq == event.seq and content != digest]


def said_in(event: ev.Event) -> list[Content]:
    """Returns an event's own content, without its author."""
    return [content for content in own_content(event) if content != author_of(event)]


def blocks_in(value: object) -> Iterator[Block]:
    if isinstance(value, Block):
        yield value
    elif isinstance(value, tuple | msgspec.Struct):
        for item in value if isinstance(value, tuple) else msgspec.structs.astuple(value):
            yield from blocks_in(item)


def _chars_left(text_block: Json) -> int:
    return len(text_block["text"].replace(MARK, ""))


def _placed(event: ev.Event, seq: int) -> ev.Event:
    """Gives a message of the inbox a negative number, since it has no place in the log yet."""
    slots = count()
    placed = map_content(event, lambda content: Content(content.data, seq, next(slots), content.size))
    return msgspec.structs.replace(placed, seq=seq)
