"""The AG-UI endpoint. The protocol's package is slow to import, so it loads with the first run."""

from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from turnlog.daemon.access import access_of
from turnlog.daemon.ag_ui.shapes import RunInput
from turnlog.daemon.endpoints import endpoint
from turnlog.daemon.routes import SSE, Routes

if TYPE_CHECKING:
    from turnlog.daemon.ag_ui.runs import Run


@endpoint("POST", "/v1/ag-ui", SSE, body=RunInput, fails=(422, 429), roles=("user",), scoped=True,
          session_field="thread_id", creates=True)  # fmt: skip
async def run_ag_ui(routes: Routes, request: Request, body: RunInput) -> Response:
    """An AG-UI run: give the thread's new messages and answers, and follow its session until it rests."""

    def begin() -> "Run":
        from turnlog.daemon.ag_ui.runs import Run

        return Run(routes, access_of(request), body)

    run = await routes.read(begin)
    await run.submit()
    return routes.streams.sending(run.chunks())
