"""Redacts: one transaction writes the sessions again, without the content and under new keys. Then the old keys go."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from itertools import chain, repeat

import msgspec
from msgspec.structs import replace

from turnlog.actors.secrets import Secrets
from turnlog.audit.history import History
from turnlog.audit.holds import Guard, erasing
from turnlog.audit.progress import Progress, silent
from turnlog.audit.redaction.finder import TEXT_CHARS_MIN, Finder
from turnlog.audit.redaction.survey import Changes, Survey, said_in
from turnlog.audit.redaction.values import MARK, Rewriter, strings_in
from turnlog.audit.removal import blobs_of, drop_scratch, eraser
from turnlog.events import types as ev
from turnlog.events.authors import without_name
from turnlog.events.content import clean
from turnlog.events.errors import Refused, TurnlogError
from turnlog.events.labels import Labels
from turnlog.events.machine import Machine
from turnlog.store import Batch, Conflict, Head, Log, held, locks, snapshots
from turnlog.store.backend import KEPT, Append, Removal
from turnlog.store.log import SUBAGENT_MARK, encode_message, root_of

TEXT_CHARS_MAX = 100_000


class Redacted(msgspec.Struct):
    """Each is by session, and names only those that it concerns."""

    events: dict[str, list[int]] = {}  # that lost their content
    unprovable: dict[str, list[int]] = {}  # requests that held it
    inbox: dict[str, int] = {}  # how many messages in the inbox did
    remaining: dict[str, list[int]] = {}  # events that keep it, in an envelope or as a word of the format. 0: inbox
    rules: dict[str, list[int]] = {}  # events that keep it in a deny or ask rule, a hook or the sandbox's settings
    pieces: dict[str, list[int]] = {}  # events that keep a part of it, which `pieces=True` would erase. 0: inbox
    skipped: dict[str, str] = {}  # when the whole store is searched: families that could not be, and why
    env: list[str] = []  # sessions whose stored variables or headers keep it


@dataclass(frozen=True)
class _Job:
    log: Log
    finder: Finder
    by: str
    wait_s: float
    clock: Callable[[], float]
    progress: Progress
    text: str = ""
    events: dict[int, bytes | None] = field(default_factory=dict)  # by hash, since forks number theirs alike
    pieces: Finder | None = None  # for the report alone


def redact(
    log: Log,
    session: str | None,
    text: str | None = None,
    *,
    events: Iterable[int] = (),
    labels: Labels | None = None,
    pieces: bool | None = None,
    by: str = "",
    dry_run: bool = False,
    wait_s: float = locks.WAIT_S,
    clock: Callable[[], float] = time.time,
    progress: Progress = silent,
) -> Redacted:
    """Erase `text`, or what `events` said, from a session and all its forks and subagents; with None, from the store.

    `labels` narrows the store to the sessions that have them all. Whole and visibly truncated copies of `text` go.
    `pieces=True` also erases any long piece of it, and `pieces=False` only whole copies. Repeating a redaction
    finishes one that was cut short. A family in which it would touch a held session is left whole: that raises `Held`,
    or for the store is listed in `skipped`.
    """
    if session and labels:
        raise Refused("give either a session or labels")
    seqs, hashes = sorted(set(events)), dict[int, bytes | None]()
    if text is not None and not seqs:
        finder = Finder.of_text(_checked(text), pieces=pieces)
    elif text is None and seqs and session:
        history = History(log, session)
        hashes = {seq: history.reader.hash_at(history.check_seq(seq)) for seq in seqs}
        finder = Finder.of_strings({string for seq in seqs for string in _said_by(history, seq)})
    else:
        raise Refused("give either a text, or a session and its events")
    left = Finder.of_text(text, pieces=True) if text and pieces is None else None
    job, report = _Job(log, finder, eraser(log, by), wait_s, clock, progress, text or "", hashes, left), Redacted()
    try:
        if session is None:
            _redact_store(job, labels, report, dry_run)
        else:
            _redact_family(job, _family_of(log, session), report, dry_run)
    finally:
        if not dry_run:  # even if nothing was found: an earlier try may have got no further
            log.backend.finish_erasures()
    return report


def _checked(text: str) -> str:
    if len(text.strip()) < TEXT_CHARS_MIN or len(text) > TEXT_CHARS_MAX:
        raise Refused(f"the text to erase must have {TEXT_CHARS_MIN} to {TEXT_CHARS_MAX:,} characters")
    if text != clean(text):
        raise Refused("the text to erase is not valid UTF-8")
    if text.lower() in MARK:
        raise Refused(f"the text to erase is part of {MARK}, which would replace it")
    return text


def _said_by(history: History, seq: int) -> list[str]:
    [event] = history.events(seq - 1, seq)
    if isinstance(event, ev.Configured):
        raise Refused(f"event {seq} holds the session's rules, which must stay whole: name the text to erase")
    if not (contents := said_in(event)):
        raise Refused(f"event {seq} ({event.type}) has no content of its own")
    return [string for content in contents for string in strings_in(content.value)]


def _family_of(log: Log, session: str) -> str:
    """Returns a session's family, even if it is deleted, since forks may still hold part of it."""
    named = log.backend.head(session) or log.head(session)
    return (log.backend.head(root_of(session)) or named).family


def _members(log: Log, family: str) -> list[Head]:
    """The family's sessions, with their subagents."""
    roots = [head for head in log.backend.family(family) if not head.deleted_by]
    return [head for root in roots for head in (root, *log.sessions(root.session + SUBAGENT_MARK))]


def _redact_store(job: _Job, labels: Labels | None, report: Redacted, dry_run: bool) -> None:
    for family in dict.fromkeys(head.family for head in job.log.roots(labels)):
        try:
            heads = _members(job.log, family)
            surveys, changes = _survey(job, heads)  # a first look, so that only those that hold the text must stop
            if changes:
                Guard(job.log).check(_touched(surveys))
            if changes and not dry_run:
                _redact_family(job, family, report, dry_run)
            else:
                _add_to(report, job, surveys)
        except TurnlogError as error:
            report.skipped[family] = str(error)


def _redact_family(job: _Job, family: str, report: Redacted, dry_run: bool) -> None:
    log = job.log
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(locks.families(log, [family], job.wait_s))
            stack.enter_context(locks.sessions(log, [head.session for head in _members(log, family)], job.wait_s))
        surveys, changes = _survey(job, _members(log, family))
        with nullcontext(Guard(log)) if dry_run else erasing(log) as guard:
            guard.check(_touched(surveys))
            if not dry_run:
                _commit(job, surveys, changes)
        _add_to(report, job, surveys)


def _touched(surveys: Sequence[Survey]) -> list[Head]:
    """Lists the sessions that would lose content, their own or inherited."""
    return [survey.history.head for survey in surveys if survey.erased() or survey.inbox()]


def _survey(job: _Job, heads: Sequence[Head]) -> tuple[list[Survey], Changes]:
    changes: Changes = {}
    hashes: set[str] = set()
    surveys = [Survey(History(job.log, head), changes, hashes) for head in heads]
    for survey in surveys:
        for seq, record_hash in job.events.items():
            if survey.history.reader.hash_at(seq) == record_hash:
                survey.blank(*survey.history.events(seq - 1, seq))
    for survey in surveys:
        survey.rewrite(Rewriter(job.finder, job.pieces), job.progress, config=bool(job.text))
    for survey in surveys if changes else ():
        survey.drop_digests(job.progress)
    return surveys, changes


def _commit(job: _Job, surveys: Sequence[Survey], changes: Changes) -> None:
    log, gone = job.log, defaultdict[str, set[int]](set)
    for holder, seq in changes:
        gone[holder].add(seq)
    for survey in surveys:
        if survey.erased():  # a fork's snapshots may hold what it inherits, so it needs a new key too
            gone.setdefault(survey.session, set())
    inbox = {survey.session: dict(survey.inbox()) for survey in surveys}
    for survey in surveys:  # first, so that the old key is the only one that ever sealed their old text
        for number in survey.held.keys() & inbox[survey.session].keys():
            held.change(log, survey.session, survey.held[number], inbox[survey.session].pop(number))
    relabelled = {survey.session: survey.labels() for survey in surveys}
    removals = []
    for holder, seqs in gone.items():
        head = log.backend.head(holder) or log.head(holder)
        kept = blobs_of(log, holder, (seq for seq in range(head.fork_seq + 1, head.seq + 1) if seq not in seqs))
        messages = [(number, encode_message(event)) for number, event in inbox.get(holder, {}).items()]
        contents = sorted(seq for seq in seqs if seq > 0)
        labels = relabelled.get(holder)
        removals.append(
            Removal(head=head, upto=head.seq, contents=contents, blobs_kept=kept, messages=messages, labels=labels)
        )
    appends = [_logged(job, survey) for survey in surveys if survey.erased()]
    for survey in surveys:
        drop_scratch(log, survey.session)
    if removals and not log.backend.erase(removals, appends):
        raise Conflict("a session was written to while it was being redacted, so nothing was erased: try again")


def _logged(job: _Job, survey: Survey) -> Append:
    """Prepares the erasure's append. It decides nothing: the session's next owner takes up its work."""
    log, head = job.log, survey.history.head
    sealer = Secrets(log.backend).sealer(head.session)
    machine = Machine(log.fold(survey.history.reader, content=False), head.hash, job.clock, sealer)
    entries = filter(None, [machine.offer(survey.erasure(job.by))])
    append = log.prepare(Batch(head, [entry.record for entry in entries], machine.state))
    long = machine.state.seq >= snapshots.EVERY_EVENTS
    return replace(
        append,
        head=replace(append.head, writer=head.writer),  # a takeover asks who ran it last
        snapshot=snapshots.encode(machine.state, machine.head) if long else None,
    )


def _add_to(report: Redacted, job: _Job, surveys: Sequence[Survey]) -> None:
    needles = {text.encode().lower() for text in (job.text, job.text.lower(), job.text.upper())}
    for survey in surveys:
        if erased := survey.erased():
            report.events[survey.session] = erased
        if survey.unprovable:
            report.unprovable[survey.session] = survey.unprovable
        if survey.in_rules:
            report.rules[survey.session] = sorted(set(survey.in_rules))
        if survey.with_pieces:
            report.pieces[survey.session] = sorted(set(survey.with_pieces))
        owners = {survey.session, job.log.backend.transient(survey.session)} if job.text else ()
        kept = (value for owner in owners for _, value in job.log.backend.items(KEPT, owner))
        if any(job.finder.spans(value.decode(errors="replace")) for value in kept):
            report.env.append(survey.session)
        if inbox := survey.inbox():
            report.inbox[survey.session] = len(inbox)
        waiting = (without_name(event) for _, event in job.log.inbox(survey.session))
        labels = (f"{getattr(event, 'key', '')}\n{getattr(event, 'by', '')}".encode() for event in waiting)
        envelopes = chain(enumerate(survey.history.reader.envelopes(), 1), zip(repeat(0), labels))
        holding = (seq for seq, envelope in envelopes if any(needle in envelope.lower() for needle in needles))
        if job.text and (remaining := {*survey.spared, *holding}):
            report.remaining[survey.session] = sorted(remaining)
