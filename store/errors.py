"""What can go wrong with a store."""

from turnlog.events.errors import TurnlogError


class StoreError(TurnlogError):
    """The store cannot be opened, read or written. Whatever was acknowledged is still in it."""


class UnknownSession(TurnlogError, LookupError):
    pass


class SessionBusy(TurnlogError):
    """Another engine owns the session."""

    def __init__(self, session: str, owner: str) -> None:
        super().__init__(f"session {session} is owned by {owner or 'another process'}")
        self.session = session
        self.owner = owner


class Conflict(StoreError):
    """An append from an owner that no longer is one."""


class Unreachable(StoreError):
    """The database's server did not answer, so a write may or may not have been stored."""


class Damaged(StoreError):
    def __init__(self, session: str, seq: int, problem: str) -> None:
        super().__init__(f"session {session}, event {seq}: {problem}")
        self.session = session
        self.seq = seq
        self.problem = problem


class UnknownEvent(Damaged):
    """An event whose type this release does not know."""
