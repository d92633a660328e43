"""The routes for what a session waits for besides approvals: the results of deferred calls, and timers."""

from msgspec import UNSET
from starlette.requests import Request

from turnlog import waits
from turnlog.audit.history import outstanding
from turnlog.daemon import shapes
from turnlog.daemon.access import access_of
from turnlog.daemon.endpoints import endpoint
from turnlog.daemon.problems import refusal_means
from turnlog.daemon.routes import Routes
from turnlog.events import types as ev
from turnlog.store.log import root_of

_SCHEDULES = "/v1/sessions/{id}/schedules"


@endpoint("POST", "/v1/sessions/{id}/results/{tool_use_id:path}", shapes.Done, body=shapes.Resolution, fails=(422,),
          roles=("callback",), subagents=True)  # fmt: skip
async def resolve_call(
    routes: Routes, request: Request, id: str, tool_use_id: str, body: shapes.Resolution
) -> shapes.Done:
    """Give a deferred call its result, once."""
    access, log = access_of(request), routes.engine.log
    result, error = (body.result, None) if body.error is UNSET else (None, body.error)
    with refusal_means(409, "not_waiting"):
        await routes.read(access.check_result, log, id, tool_use_id)
        event = await routes.read(waits.resolution, log, id, tool_use_id, result, error, access.by)
        return shapes.Done(id, await routes.runner.deliver(root_of(id), event))


@endpoint("GET", _SCHEDULES, shapes.Schedules, roles=("user", "auditor"))
async def list_schedules(routes: Routes, request: Request, id: str) -> shapes.Schedules:
    """The session's schedules and timed messages, the soonest first."""
    return shapes.Schedules(list(waits.schedules_of(await routes.read(outstanding, routes.engine.log, id))))


@endpoint("PUT", f"{_SCHEDULES}/{{name}}", shapes.Done, body=shapes.NewSchedule, fails=(422, 429), roles=("user",),
          creates=True)  # fmt: skip
async def set_schedule(routes: Routes, request: Request, id: str, name: str, body: shapes.NewSchedule) -> shapes.Done:
    """Set or replace a schedule, creating the session if need be."""
    access, engine = access_of(request), routes.engine
    with refusal_means(400, "invalid_request"):
        input = access.input(body.content)
        event = await routes.read(waits.recurring, input, name, body.cron, body.tz, body.fresh, engine.clock())
    await routes.read(access.check_schedule, engine.log, id, name)
    with refusal_means(429, "queue_full"):
        return shapes.Done(id, await routes.runner.deliver(id, event, access.labels_for({})))


@endpoint("DELETE", f"{_SCHEDULES}/{{name}}", shapes.Done, fails=(422,), roles=("user",))
async def cancel_schedule(routes: Routes, request: Request, id: str, name: str) -> shapes.Done:
    """Cancel a schedule or a timed message."""
    access = access_of(request)
    with refusal_means(400, "invalid_request"):
        event = ev.ScheduleCancelled(name=waits.schedule_name(name), by=access.by)
    await routes.read(access.check_schedule, routes.engine.log, id, name)
    return shapes.Done(id, await routes.runner.deliver(id, event))
