"""Where each turn of a stored session spent its time."""

from collections.abc import Iterator

from turnlog.store import Log
from turnlog.views import Profile as Profile
from turnlog.views import profiles


def profile(log: Log, session: str, turn: int | None = None) -> Iterator[Profile]:
    """Yields the profile of one turn, or of each."""
    return (found for found in profiles(log.events(session, content=False)) if turn in (None, found.turn))
