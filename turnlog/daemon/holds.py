"""What the routes for legal holds take and give."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from turnlog.audit.coverage import count_covered
from turnlog.audit.holds import Hold, hold
from turnlog.daemon.shapes import RootId
from turnlog.engine import Engine
from turnlog.messages import LABEL_CHARS_MAX

Ahead = Annotated[bool, Meta(description="No session has the label yet, and it is not a misspelling of another.")]


class HoldsQuery(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    history: Annotated[bool, Meta(description="List every placing and release, and not the holds in force.")] = False


class HoldTarget(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Either a session or labels."""

    session: RootId | None = None
    labels: dict[str, str] = {}
    reason: Annotated[str, Meta(max_length=LABEL_CHARS_MAX)] | None = None


class NewHold(HoldTarget, frozen=True, kw_only=True, forbid_unknown_fields=True):
    ahead: Ahead = False


class Placed(Hold, frozen=True, kw_only=True):
    sessions: Annotated[int, Meta(description="How many have the labels so far; 1 for a hold on a session.")]


def place(engine: Engine, asked: NewHold, by: str) -> Placed:
    log, reason = engine.log, asked.reason or ""
    entry = hold(log, asked.session, labels=asked.labels, reason=reason, by=by, ahead=asked.ahead, clock=engine.clock)
    return Placed(**asdict(entry), sessions=count_covered(log, entry.labels) if entry.labels else 1)
