"""The errors of the pure core. Every error that turnlog raises on purpose is a `TurnlogError`."""


class TurnlogError(Exception):
    """Its message is one line that names the cause."""


class ContentUnavailable(TurnlogError):
    pass


class IllegalEvent(TurnlogError):
    """An event that cannot happen in the state that it met: a bug, or a forged log."""


class Refused(TurnlogError):
    """Input or an answer that the session cannot take. Nothing was logged."""


class BadAnswer(Refused):
    """An approval's input is not what the waiting call takes. The call still waits."""


class KeyConflict(Refused):
    def __init__(self, key: str) -> None:
        super().__init__(f"the key {key!r} came with another message before: give each message a key of its own")


class ConfigError(TurnlogError, ValueError):
    pass


class EngineClosed(TurnlogError):
    def __init__(self) -> None:
        super().__init__("the engine has closed; an unfinished turn can be resumed")


def needs_extra(problem: str, extra: str) -> str:
    """Returns the message for an optional dependency that is missing."""
    return f"{problem}: install turnlog with its {extra} extra, pip install '.[{extra}]'"
