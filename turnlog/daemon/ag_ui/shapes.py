"""The body of an AG-UI run, as the gateway reads it without loading the protocol's package."""

from typing import Annotated

from msgspec import Meta, Struct

from turnlog.daemon.shapes import RootId
from turnlog.events.content import Json


class RunInput(Struct, frozen=True, kw_only=True, rename="camel"):
    """The fields of AG-UI's RunAgentInput that the daemon uses."""

    thread_id: RootId
    run_id: str
    messages: Annotated[list[Json], Meta(description="Only the user's messages at the end are read.")]
    resume: list[Json] | None = None
