"""Structured logs through the standard `turnlog` logger. The library configures neither logging nor structlog."""

import logging
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from turnlog.events.types import Event

if TYPE_CHECKING:
    from structlog.stdlib import BoundLogger

standard = logging.getLogger("turnlog")


@cache
def logger() -> "BoundLogger":
    import structlog  # only once there is something to say: it is slow to import

    return structlog.stdlib.BoundLogger(
        standard, [structlog.stdlib.filter_by_level, structlog.stdlib.render_to_log_kwargs, _with_cause], {}
    )


def _with_cause(_logger: object, _level: str, call: Any) -> Any:
    """Puts a failure's fields in its message too, since a plain handler shows nothing else."""
    fields = call.get("extra", {})
    if "error" in fields or "why" in fields:
        details = ", ".join(f"{name}={value!r}" for name, value in fields.items())
        call |= {"msg": f"{call['msg']}: {details}", "extra": fields | {"event": call["msg"]}}
    return call


def committed(session: str, items: Iterable[object]) -> None:
    if standard.isEnabledFor(logging.DEBUG):
        for event in items:
            if isinstance(event, Event):
                logger().debug("committed", session=session, seq=event.seq, type=event.type)
