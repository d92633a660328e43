"""A session as one HTML page. The daemon's page is made of the same records, scripts and styles."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Raw

from turnlog.audit.history import History, tree
from turnlog.audit.progress import Progress, counted, silent
from turnlog.audit.reporting.chronicle import Chronicle
from turnlog.audit.reporting.pages import page
from turnlog.audit.timing import Profile, profile
from turnlog.audit.verification import verify_one
from turnlog.events.content import Json
from turnlog.events.errors import TurnlogError
from turnlog.events.types import SubagentSpent
from turnlog.store import Head, Log
from turnlog.store.log import SUBAGENT_MARK
from turnlog.version import __version__


def report(log: Log, session: str, *, progress: Progress = silent) -> str:
    """Makes the page for a session and its subagents. A damaged log is shown as far as it reads, and marked."""
    return written(log, session, progress)[0]


def written(log: Log, session: str, progress: Progress = silent) -> tuple[str, list[str]]:
    """The page, and what verification found wrong."""
    heads = {head.session: head for head in tree(log, session)}
    sessions: list[Json] = []
    problems = []
    while len(sessions) < len(heads):  # a fork's early subagents are its parent's, and turn up in its events
        head = list(heads.values())[len(sessions)]
        verdict = verify_one(log, head.session, progress=progress)
        problems += [] if verdict.ok else [f"session {head.session}, event {verdict.bad_event}: {verdict.problem}"]
        records = list(_records(log, head, heads, progress))
        turns = list(_profiles(log, head.session))
        about = {"id": head.session, "seq": head.seq, "labels": log.backend.labels(head.session)}
        sessions.append(about | {"verdict": verdict, "profile": turns, "records": records})
    verdicts = [shown["verdict"] for shown in sessions]
    for shown in sessions:
        prefix = "" if shown["id"] == session else shown["id"] + SUBAGENT_MARK
        below = [other for other in verdicts if other.session != shown["id"] and other.session.startswith(prefix)]
        shown["verdict"] = shown["verdict"].covering(below)
    return page(["report.js"], data={"version": __version__, "sessions": sessions}).html, problems


def _records(log: Log, head: Head, heads: dict[str, Head], progress: Progress) -> Iterator[Raw]:
    chronicle = Chronicle()
    with suppress(TurnlogError):
        for event in counted(History(log, head).events(), progress, f"reading {head.session}", head.seq):
            yield Raw(chronicle.record(event))
            if isinstance(event, SubagentSpent) and event.child not in heads:
                child = log.backend.head(event.child)
                heads |= {event.child: child} if child and not child.deleted_by else {}


def _profiles(log: Log, session: str) -> Iterator[Profile]:
    with suppress(TurnlogError):
        yield from profile(log, session)
