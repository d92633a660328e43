"""Keeps a result from outside apart from the log, until the hooks that may take something out of it have seen it.

Each is a record of its root session, so it is sealed, redacted and deleted with that session.
"""

import os

from turnlog.events.types import Event
from turnlog.store.backend import Put
from turnlog.store.log import Log, decode_message, encode_message, root_of

_PREFIX = "held/"


def add(log: Log, session: str, event: Event) -> str:
    """Stores the event, and returns its name."""
    name = os.urandom(8).hex()
    log.backend.update([Put(_PREFIX + name, encode_message(event), session=root_of(session))])
    return name


def get(log: Log, session: str, name: str) -> Event | None:
    stored = log.inherited(_PREFIX + name, root_of(session))
    return decode_message(stored) if stored else None


def of(log: Log, session: str) -> dict[str, Event]:
    return {name.removeprefix(_PREFIX): decode_message(stored) for name, stored in log.backend.items(_PREFIX, session)}


def change(log: Log, session: str, name: str, event: Event | None) -> None:
    """Replaces the event, or with None removes it."""
    root = root_of(session)
    if stored := log.backend.get(_PREFIX + name, root):
        log.backend.update([Put(_PREFIX + name, encode_message(event) if event else None, stored, root)])
