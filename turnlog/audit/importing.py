"""Taking a session in, from an export or from a Claude Code transcript."""

import os
import time
import uuid
from collections.abc import Callable

import msgspec

from turnlog.actors.secrets import Secrets
from turnlog.audit.forks import new_nonce
from turnlog.audit.history import check_root
from turnlog.audit.lines import Lines, first_line
from turnlog.audit.progress import Progress, counted, silent
from turnlog.audit.staging import import_export
from turnlog.audit.transcripts import Skipped, Transcript
from turnlog.events import types as ev
from turnlog.events.chain import GENESIS
from turnlog.events.content import Content
from turnlog.events.errors import ConfigError, Refused
from turnlog.events.labels import Labels, as_content, checked_labels
from turnlog.events.machine import Machine
from turnlog.events.permissions import Policy
from turnlog.events.settings import Config, Settings
from turnlog.events.state import State
from turnlog.messages import seeded
from turnlog.store import Batch, Conflict, Log
from turnlog.store.log import check_id, os_user

CLAUDE_CODE = "claude-code"


class Imported(msgspec.Struct, frozen=True, kw_only=True):
    session: str
    events: int  # 0: the store had them all already
    subagents: int = 0
    messages: int = 0  # from a transcript
    skipped: tuple[Skipped, ...] = ()  # every line of a transcript that was not used, or not all of it


def import_session(
    log: Log,
    lines: Lines,
    *,
    id: str | None = None,
    labels: Labels | None = None,
    clock: Callable[[], float] = time.time,
    progress: Progress = silent,
) -> Imported:
    """Imports a file opened with "rb". Only a transcript takes `id` and `labels`: an export's are in its chain."""
    labels = checked_labels(labels)
    first, lines = first_line(lines)
    if not _is_of_export(first):
        transcript = Transcript(counted(lines, progress, "reading lines"))
        return _import_transcript(log, transcript, id, labels, clock)
    if id is not None:
        raise Refused("an export keeps its id, which is part of its chain: import it, and then fork it")
    heads, events = import_export(log, lines, labels, progress=progress)
    return Imported(session=heads[0].session, events=events, subagents=len(heads) - 1)


def _is_of_export(line: bytes) -> bool:
    """Whether a line is an export's header or record. Inside a string, these quotes would be escaped."""
    return b'"turnlog_export"' in line or b'"envelope"' in line


def _import_transcript(
    log: Log, transcript: Transcript, id: str | None, labels: Labels, clock: Callable[[], float]
) -> Imported:
    if not transcript.messages:
        fault = next((f" (line {s.line} is {s.reason})" for s in transcript.skipped if s.faulty), "")
        raise Refused(f"this is no turnlog export, nor a Claude Code transcript with a message in it{fault}")
    session = _own_id(transcript) if id is None else check_root(check_id(id), "create")
    # A file from elsewhere chooses neither the folder nor the rules.
    policy = Policy(cwd=os.getcwd(), home=os.path.expanduser("~"), folders=(os.path.realpath(os.getcwd()),))
    events = (
        ev.SessionStarted(session=session, nonce=new_nonce(), imported_from=CLAUDE_CODE, labels=as_content(labels)),
        ev.Configured(config=Config(settings=Settings(), policy=Content.of(policy)), by=os_user()),
        seeded(transcript.messages),
    )
    machine = Machine(State(session=session), GENESIS, clock, Secrets().sealer(session))
    records = [entry.record for event in events if (entry := machine.offer(event))]
    try:
        log.append(Batch(None, records, machine.state))
    except Conflict:
        raise Refused(f"nothing was imported: the id {session} is taken, so give another") from None
    skipped = tuple(transcript.skipped)
    return Imported(session=session, events=len(records), messages=len(transcript.messages), skipped=skipped)


def _own_id(transcript: Transcript) -> str:
    try:
        return check_root(check_id(transcript.session_id), "create")
    except (ConfigError, Refused):
        return str(uuid.uuid4())
