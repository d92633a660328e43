"""The AG-UI endpoint. The protocol's package is slow to import, so it loads with the first run."""

from importlib import import_module
from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from turnlog.daemon.access import access_of
from turnlog.daemon.endpoints import endpoint
from turnlog.daemon.routes import SSE, Routes
from turnlog.daemon.shapes import RootId
from turnlog.events.content import Json


class RunInput(Struct, frozen=True, kw_only=True, rename="camel"):
    """The fields of AG-UI's RunAgentInput that the daemon uses."""

    thread_id: RootId
    run_id: str
    messages: Annotated[list[Json], Meta(description="Only the user's messages at the end are read.")]
    resume: list[Json] | None = None


@endpoint("POST", "/v1/ag-ui", SSE, body=RunInput, fails=(422, 429), roles=("user",), scoped=True,
          session_field="thread_id", creates=True)  # fmt: skip
async def run_ag_ui(routes: Routes, request: Request, body: RunInput) -> Response:
    """An AG-UI run: give the thread's new messages and answers, and follow its session until it rests."""
    runs = await routes.read(import_module, "turnlog.daemon.ag_ui.runs")
    run = runs.Run(routes, access_of(request), body)
    await run.submit()
    return routes.streams.sending(run.chunks())
