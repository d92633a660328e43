"""What a hook is told: the event's own fields, and those that every event has."""

from turnlog.actors.hooks.responses import as_response
from turnlog.actors.worker import Job
from turnlog.events.content import Json
from turnlog.events.types import HookRequested
from turnlog.store.log import root_of


def payload_of(job: Job, request: HookRequested, transcript_path: str) -> Json:
    state, policy = job.state, job.resources.policy
    payload: Json = {
        "session_id": root_of(state.session),
        "transcript_path": transcript_path,
        "cwd": policy.cwd,
        "permission_mode": policy.mode,
        "hook_event_name": request.point,
    }
    if state.config.agent:
        payload |= {"agent_id": state.session, "agent_type": state.config.agent}
    if request.point == "SubagentStop":
        payload["agent_transcript_path"] = transcript_path
    payload |= request.payload.value
    if "tool_response" in payload and (spec := state.config.tool(payload["tool_name"])):
        payload["tool_response"] = as_response(spec, payload["tool_input"], payload["tool_response"])
    if request.point == "PostToolUseFailure" and (call := state.call(request.key)) and call.finished:
        payload["is_interrupt"] = call.finished.outcome == "cancelled"
    return payload
