"""What a client is told when a request fails."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from starlette.exceptions import HTTPException
from starlette.responses import Response

from turnlog import MissingTools, MissingValues
from turnlog.audit.holds import Held
from turnlog.daemon.shapes import Error, Failure
from turnlog.events.content import encode
from turnlog.events.errors import ConfigError, EngineClosed, KeyConflict, Refused, TurnlogError
from turnlog.events.labels import LabelConflict
from turnlog.store import Conflict, Damaged, SessionBusy, StoreError, UnknownSession

RETRY_AFTER_S = 1
# The first that fits. Any other error is the daemon's own fault.
_MEANINGS: tuple[tuple[type[TurnlogError], int, str], ...] = (
    (UnknownSession, 404, "unknown_session"),
    (SessionBusy, 409, "session_busy"),
    (Conflict, 409, "session_busy"),
    (MissingValues, 422, "bad_configuration"),
    (MissingTools, 409, "missing_tools"),
    (KeyConflict, 409, "key_conflict"),
    (LabelConflict, 409, "label_conflict"),
    (Held, 409, "held"),
    (Refused, 409, "refused"),
    (ConfigError, 422, "bad_configuration"),
    (Damaged, 500, "damaged_log"),
    (StoreError, 503, "store_failed"),
    (EngineClosed, 503, "stopping"),
)


class Problem(TurnlogError):
    def __init__(self, status: int, type: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.type, self.headers = status, type, dict(headers or {})

    @classmethod
    def of(cls, error: Exception) -> "Problem":
        if isinstance(error, Problem):
            return error
        if isinstance(error, HTTPException):  # from the router
            kind = error.detail.lower().replace(" ", "_")
            return cls(error.status_code, kind, f"{error.detail}: /openapi.json lists the routes", error.headers)
        for base, status, name in _MEANINGS:
            if isinstance(error, base):
                return cls(status, name, str(error))
        told = str(error) if isinstance(error, TurnlogError) else "internal error: the daemon's log has the cause"
        return cls(500, "internal_error", told)

    @property
    def body(self) -> Failure:
        return Failure(Error(self.type, str(self)))

    def without_detail(self) -> "Problem":
        """Leaves out the message, which may name the store's path or another process."""
        return Problem(self.status, self.type, "the daemon cannot serve this just now", self.headers)

    def response(self) -> Response:
        retry = {"retry-after": str(RETRY_AFTER_S)} if self.status in (429, 503) else {}
        return Response(encode(self.body), self.status, self.headers | retry, "application/json")


def invalid(message: str) -> Problem:
    return Problem(400, "invalid_request", message)


def forbidden(message: str) -> Problem:
    return Problem(403, "forbidden", message)


@contextmanager
def refusal_means(status: int, type: str) -> Iterator[None]:
    """Gives the engine's `Refused` a status and a type, since only the route knows what it can mean there."""
    try:
        yield
    except (KeyConflict, LabelConflict):
        raise
    except Refused as refusal:
        raise Problem(status, type, str(refusal)) from None
