"""The uuid of a stream-json line. It names the event that the line came from, so it can be found again."""

from hashlib import sha256
from uuid import UUID

from turnlog.events import types as ev
from turnlog.events.errors import ConfigError
from turnlog.store import Log


def line_id(session: str, seq: int, part: int = 0) -> str:
    """Nine bytes of the session's digest, three for the line's place among its event's, and four for the event."""
    data = sha256(session.encode()).digest()[:9] + (part % (1 << 24)).to_bytes(3) + seq.to_bytes(4)
    return str(UUID(bytes=data, version=4))


def _seq_of(log: Log, session: str, uuid: str) -> int:
    """The event behind a line of this session, or of the part that it inherited."""
    unknown = ConfigError(f"session {session} has no message {uuid!r:.60}")
    try:
        data = UUID(uuid).bytes
    except ValueError:
        raise unknown from None
    part, seq = int.from_bytes(data[9:12]), int.from_bytes(data[12:])
    head = log.backend.head(session)
    newest = head.seq if head else 0
    while head and seq <= newest:
        if UUID(line_id(head.session, seq, part)).bytes == data:
            return seq
        newest = head.fork_seq
        head = log.backend.head(head.fork_of) if head.fork_of else None
    raise unknown


def prompt_key(uuid: str) -> str:
    """Returns the input key under which the log keeps a client's own uuid for a prompt."""
    return f"prompt:{uuid}"


def point_of(log: Log, session: str, uuid: str) -> int:
    """Returns the event that a uuid names: a line's, or for a client's prompt the one that gave it to the model."""
    received = 0
    for event in log.events(session, content=False):
        if isinstance(event, ev.InputReceived) and event.key == prompt_key(uuid):
            received = event.seq
        elif isinstance(event, ev.InputDelivered) and event.input == received:
            return event.seq
    return _seq_of(log, session, uuid)
