"""Tracks which version of a file the model has seen, and how much of it.

Each read or write logs the file's digest, followed by a span if the model saw only part. Spans are added up when
they are needed, because reads that run at the same time do not know of each other.
"""

from typing import NamedTuple

from turnlog.actors.executor.context import CallContext
from turnlog.events.plans import file_digest
from turnlog.tools.builtin import files
from turnlog.tools.builtin.text import Format

Position = tuple[int, int]  # a line and a column, both from 1
START: Position = (1, 1)
END: Position = (1 << 31, 1)


class Span(NamedTuple):
    start: Position = START
    stop: Position = END  # the first place that was not shown


WHOLE, NOTHING = Span(), Span(START, START)


def note(call: CallContext, real: str, digest: str, span: Span) -> None:
    call.files[real] = (digest,) if span == WHOLE else (digest, *span.start, *span.stop)


def last_digest(call: CallContext, real: str) -> str | None:
    """Returns the digest of the file as the model last read or wrote it."""
    return next((str(digest) for digest, *_ in call.sightings(real)), None)


def first_unread(call: CallContext, real: str, digest: str | None) -> Position:
    """Returns where the first gap in the model's reading of this version begins, or END if there is none."""
    spans = (numbers or [*START, *END] for version, *numbers in call.sightings(real) if version == digest)
    reached = START
    for line, column, stop_line, stop_column in sorted(spans):
        if (line, column) <= reached:
            reached = max(reached, (stop_line, stop_column))
    return reached


def knows_whole(call: CallContext, real: str) -> bool:
    """Says whether the model was shown all of the file as it now is, so that the log holds a copy. Blocks."""
    try:
        data = files.content_of(real) if call.sightings(real) else None
    except OSError:
        return False
    if data is None or first_unread(call, real, file_digest(data)) != END:
        return False
    if (stored := Format.of(data)).binary:
        return False
    text = stored.decode(data)
    return call.job.services.secrets.of(call.session_id).text(text) == text
