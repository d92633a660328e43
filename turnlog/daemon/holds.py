"""What the routes for legal holds take."""

from typing import Annotated

from msgspec import Meta, Struct

from turnlog.daemon.shapes import RootId
from turnlog.messages import LABEL_CHARS_MAX


class HoldsQuery(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    history: Annotated[bool, Meta(description="List every placing and release, and not the holds in force.")] = False


class HoldTarget(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Either a session or labels."""

    session: RootId | None = None
    labels: dict[str, str] = {}
    reason: Annotated[str, Meta(max_length=LABEL_CHARS_MAX)] | None = None
