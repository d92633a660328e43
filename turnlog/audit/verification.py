"""Checking a session from its first record: chain, content, invariants, requests, snapshot and head.

It holds one state and one page of records, however long the log.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from turnlog.audit.anchors import Anchor, File
from turnlog.audit.history import History
from turnlog.audit.holds import on_session
from turnlog.audit.progress import Progress, counted, silent
from turnlog.events import types as ev
from turnlog.events.content import contents_of
from turnlog.events.errors import Refused, TurnlogError
from turnlog.events.invariants import Checker, Violation
from turnlog.events.reducer import reduce
from turnlog.events.render import Renderer
from turnlog.events.state import State
from turnlog.store import Batch, Damaged, Head, Log, StoreError, snapshots
from turnlog.store.log import SUBAGENT_MARK, check_id, root_of
from turnlog.store.reader import Reader

# What the reducer and the renderer raise for a forged event, whose fields can hold anything.
NONSENSE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
_TRIES_MAX = 3  # an erasure that lands in the middle of a check takes content from under it
_TIME_MAX = 2.0**37  # before the year 10,000
_FIGURES = ("session", "status", "parked_for", "wake_at", "turns", "questions", "cost_usd", "folder", "updated_at")


class Erasure(msgspec.Struct, frozen=True, kw_only=True):
    session: str
    by: str
    at: float
    events: tuple[int, ...] = ()  # that lost their content to a redaction; none if the session was deleted
    vouched: bool = False  # a checkpoint or a kept head has it. If not, `by` and `at` are only the store's word


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    session: str
    seq: int  # of its head
    hash: str
    problem: str = ""
    bad_event: int = 0  # the first
    requests: int = 0  # rebuilt, and found to be what was sent
    unprovable: tuple[int, ...] = ()  # requests whose digest a redaction took
    anchored: int = 0  # the last event that a head kept elsewhere vouches for
    deleted_by: str = ""
    subagents: int = 0  # how many it covers
    bad_session: str = ""  # the subagent's, if `bad_event` is one of its events
    erasures: tuple[Erasure, ...] = ()  # its own, then those of the subagents that it covers

    @property
    def ok(self) -> bool:
        return not self.problem

    def covering(self, subagents: Sequence["Verdict"]) -> "Verdict":
        """Extends the verdict to the session's subagents: it fails if any of theirs does."""
        erasures = (erasure for verdict in (self, *subagents) for erasure in verdict.erasures)
        whole = replace(self, subagents=len(subagents), erasures=tuple(erasures))
        if self.ok and (bad := next((verdict for verdict in subagents if not verdict.ok), None)):
            problem = f"in its subagent {bad.session}, {bad.problem}"
            return replace(whole, problem=problem, bad_event=bad.bad_event, bad_session=bad.session)
        return whole


def verify(
    log: Log, session: str, *, anchors: Sequence[Anchor] = (), checkpoint: str | None = None,
    public_key: File | None = None, progress: Progress = silent,
) -> Verdict:  # fmt: skip
    """Gives one verdict on a session, what it inherits and its subagents. The arguments are those of `verify_all`."""
    check_id(session)
    return next(
        verify_all(log, session, anchors=anchors, checkpoint=checkpoint, public_key=public_key, progress=progress)
    )


def verify_one(log: Log, session: str, *, anchors: Sequence[Anchor] = (), progress: Progress = silent) -> Verdict:
    """Checks one session's own log, with the part that it inherits."""
    own = [anchor for anchor in anchors if anchor.session == session]
    head = log.backend.head(check_id(session))
    if head is None and own:
        problem = "the store has no such session, nor a record of its deletion"
        return Verdict(session=session, seq=own[-1].seq, hash=own[-1].hash, problem=problem, bad_event=1)
    head = head or log.head(session)
    for _ in range(_TRIES_MAX):
        verdict = _verdict(log, head, own, progress)
        if verdict.ok or head == (head := log.backend.head(session) or head):
            break
    return verdict


def verify_all(
    log: Log, session: str | None = None, *, anchors: Sequence[Anchor] = (), checkpoint: str | None = None,
    public_key: File | None = None, progress: Progress = silent,
) -> Iterator[Verdict]:  # fmt: skip
    """Checks a session or the whole store. Each session's verdict covers its subagents, whose own verdicts follow it.

    Sessions must match the `anchors` that name them, and the heads in `checkpoint`, a note that `public_key` signed.
    A checkpoint that is not genuine, or that the store does not have, raises `CheckpointFailed`.
    """
    if checkpoint is not None or public_key is not None:
        anchors = [*anchors, *_signed_heads(log, session, checkpoint, public_key)]
    prefix = session + SUBAGENT_MARK if session else ""
    named: dict[str, list[Anchor]] = defaultdict(list)
    for anchor in anchors:
        if anchor.session == session or anchor.session.startswith(prefix):
            named[anchor.session].append(anchor)
    trees: dict[str, list[str]] = defaultdict(list, {session: [session]} if session else {})
    for id in sorted({*named, *(head.session for head in log.backend.heads(prefix))} - {session or ""}):
        trees[session or root_of(id)].append(id)
    for ids in trees.values():
        first, *subagents = (verify_one(log, id, anchors=named.get(id, ()), progress=progress) for id in ids)
        yield first.covering(subagents)
        yield from subagents


def _signed_heads(log: Log, session: str | None, note: str | None, public_key: File | None) -> list[Anchor]:
    from turnlog.audit.checkpoints.ledger import vouched_heads
    from turnlog.audit.checkpoints.notes import Checkpoint, PublicKey

    if note is None or public_key is None:
        raise Refused("a store is checked against a checkpoint and the public key of its signer: give both")
    checkpoint = Checkpoint.verified(note, PublicKey.of(public_key))
    heads = vouched_heads(log, checkpoint)
    if session and not any(head.session == session for head in heads):
        raise Refused(f"session {session} is not in checkpoint {checkpoint.size}, so that cannot vouch for it")
    return heads


def _verdict(log: Log, head: Head, anchors: Sequence[Anchor], progress: Progress) -> Verdict:
    check = _Check(History(log, head))
    problem, bad_event, anchored = "", 0, 0
    try:
        if not head.deleted_by:
            check.run(progress)
        anchored = max(map(check.anchor, sorted(anchors)), default=0)
        check.holds()
    except (Damaged, Violation) as damage:
        problem, bad_event = damage.problem, damage.seq
    return Verdict(
        session=head.session,
        seq=head.seq,
        hash=head.hash.hex(),
        problem=problem,
        bad_event=bad_event,
        requests=check.requests,
        unprovable=tuple(check.unprovable),
        anchored=anchored,
        deleted_by=head.deleted_by,
        erasures=tuple(sorted(_erasures(head, check.redactions, anchors, anchored), key=lambda erasure: erasure.at)),
    )


def _erasures(
    head: Head, redactions: Sequence[ev.ContentErased], anchors: Sequence[Anchor], anchored: int
) -> Iterator[Erasure]:
    for event in redactions:
        yield Erasure(
            session=head.session, by=event.by, at=event.at, events=event.erased, vouched=event.seq <= anchored
        )
    # A signed deletion is listed even if the store now says otherwise: the session may have been imported again.
    for anchor in dict.fromkeys((*anchors, Anchor.of(head))):
        if anchor.deleted_by:
            yield Erasure(session=head.session, by=anchor.deleted_by, at=anchor.deleted_at, vouched=anchor in anchors)


class _Check:
    def __init__(self, history: History) -> None:
        self.requests = 0
        self.unprovable: list[int] = []
        self.redactions: list[ev.ContentErased] = []
        self._history, self._head, self._backend = history, history.head, history.log.backend
        self._renderer = Renderer()

    def run(self, progress: Progress) -> None:
        head, state, checker = self._head, State(), Checker()
        cached = snapshots.decode(self._backend.snapshot(head.session))
        try:
            for event in counted(self._history.events(), progress, f"verifying {head.session}", head.seq):
                self._event(state, event)
                after = reduce(state, event)
                checker.observe(state, event, after)
                state = after
                if cached and cached[1].seq == state.seq:
                    self._snapshot(state, *cached)
        except (StoreError, Violation):
            raise
        except (TurnlogError, *NONSENSE) as error:
            raise self._bad(state.seq + 1, f"it cannot follow the events before it ({error})") from error
        self._end(state)

    def _event(self, state: State, event: ev.Event) -> None:
        if event.seq == 1 and not isinstance(event, ev.SessionStarted):
            raise self._bad(1, "it does not start a session")
        if not 0 <= event.at < _TIME_MAX:
            raise self._bad(event.seq, "its time is no date")
        if isinstance(event, ev.ModelRequested):
            self._request(state, event)
        elif isinstance(event, ev.SessionForked):
            if (event.parent_seq, event.parent_hash) != (state.seq, self._history.reader.hash_at(state.seq)):
                raise self._bad(event.seq, "it names another point of its parent than the one that it follows")
        elif isinstance(event, ev.ContentErased):
            self._erasure(event)
        elif isinstance(event, ev.SubagentSpent) and self._is_own(state):
            self._subagent(event)

    def _subagent(self, event: ev.SubagentSpent) -> None:
        if not (head := self._backend.head(event.child)):
            raise self._bad(event.seq, f"its subagent {event.child} is missing")
        if head.seq < event.child_seq:
            problem = f"its subagent {event.child} had {event.child_seq} events by then, and has only {head.seq}"
            raise self._bad(event.seq, problem)
        if event.child_seq:  # format 1 did not log it
            at_head = head.seq == event.child_seq
            if event.child_hash != (head.hash if at_head else Reader(self._backend, head).hash_at(event.child_seq)):
                raise self._bad(
                    event.seq, f"its subagent {event.child} has changed at or before event {event.child_seq}"
                )

    def _is_own(self, state: State) -> bool:
        return state.session == self._head.session

    def _request(self, state: State, event: ev.ModelRequested) -> None:
        if event.digest and not event.digest.available:
            self.unprovable.append(event.request)
        elif event.digest and event.digest.value == self._renderer.digest(state, event):
            self.requests += 1
        else:
            raise self._bad(event.seq, f"request {event.request}, rebuilt, is not what was sent")

    def _erasure(self, event: ev.ContentErased) -> None:
        self.redactions.append(replace(event, replacements=()))
        reader = self._history.reader
        for holder, first, last in reader.spans:
            for row in self._backend.rows(holder, [seq for seq in event.erased if first <= seq <= last]):
                if row.content is not None:
                    raise self._bad(row.seq, f"it still has the content that event {event.seq} erased")
        if not all(content.available for content in contents_of(event)):
            raise self._bad(event.seq, "one of its replacements is missing")

    def _snapshot(self, state: State, record_hash: bytes, snapshot: State) -> None:
        """Checks the snapshot. One that names another record is never used, so it does no harm."""
        if snapshot != state and record_hash == self._history.reader.hash_at(state.seq):
            raise self._bad(state.seq, "the snapshot taken here is not the state that the events give")

    def _end(self, state: State) -> None:
        head = self._head
        if state.seq != head.seq or not state.seq:
            raise self._bad(state.seq + 1, "it is missing")
        beyond = self._backend.envelopes(head.session, head.seq + 1, head.seq + 1)
        if beyond and self._backend.head(head.session) == head:
            raise self._bad(head.seq + 1, "it lies beyond the session's head")
        expected = self._history.log.prepare(Batch(head, (), state)).head
        if self._backend.labels(head.session) != self._history.labels(state):
            raise self._bad(1, "the labels that it is listed under are not those that it was created with")
        for name in _FIGURES:
            if (found := getattr(head, name)) != (folded := getattr(expected, name)):
                raise self._bad(head.seq, f"the head gives {name} as {found!r}, and the events as {folded!r}")

    def anchor(self, anchor: Anchor) -> int:
        """The last event that it vouches for. A session that has grown since still matches."""
        head = self._head
        if anchor.seq > head.seq:
            raise self._bad(head.seq + 1, f"it is missing: the head that was kept is at event {anchor.seq}")
        if head.deleted_by and anchor.seq < head.seq:
            return 0
        found = head.hash if anchor.seq == head.seq else self._history.reader.hash_at(anchor.seq)
        if found != bytes.fromhex(anchor.hash):
            raise self._bad(anchor.seq, "its hash is not the head that was kept, so it or an earlier event has changed")
        return anchor.seq

    def holds(self) -> None:
        """Checks that nothing was erased under a legal hold, which no command would do."""
        head = self._head
        erased_at = head.seq + 1 if head.deleted_by else max((event.seq for event in self.redactions), default=0)
        for hold in on_session(self._history.log, head.session) if erased_at else ():
            if erased_at > hold.seq:
                raise self._bad(min(erased_at, head.seq), f"it was erased under the legal hold that {hold.by} placed")

    def _bad(self, seq: int, problem: str) -> Damaged:
        return Damaged(self._head.session, seq, problem)
