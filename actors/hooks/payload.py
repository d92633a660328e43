"""What a hook is told: the event's own fields, and those that every event has."""

from turnlog.actors.hooks.responses import as_response
from turnlog.actors.worker import Job
from turnlog.events.content import Json
from turnlog.events.permissions import policy_of
from turnlog.events.rules.calls import hook_payload
from turnlog.events.settings import HookPoint
from turnlog.events.state import Call
from turnlog.events.types import Outcome
from turnlog.store.log import root_of


def payload_of(job: Job, point: HookPoint, fields: Json, transcript_path: str) -> Json:
    state, policy = job.state, job.resources.policy
    payload: Json = {
        "session_id": root_of(state.session),
        "transcript_path": transcript_path,
        "cwd": policy.cwd,
        "permission_mode": policy_of(state.config.policy).mode,
        "hook_event_name": point,
    }
    payload |= {"by": job.session.asked_by, "context": state.config.context.value if state.config.context else None}
    if call := state.resolvable(fields.get("tool_use_id", "")):
        payload["approved_by"] = state.approved_by(call.number)
    if state.config.agent:
        payload |= {"agent_id": state.session, "agent_type": state.config.agent}
    if point == "SubagentStop":
        payload["agent_transcript_path"] = transcript_path
    if point == "PostToolUseFailure":
        payload["is_interrupt"] = False
    payload |= fields
    if "tool_response" in payload and (spec := state.config.tool(payload["tool_name"])):
        payload["tool_response"] = as_response(spec, payload["tool_input"], payload["tool_response"])
    return payload


def output_fields(point: HookPoint, call: Call, outcome: Outcome, output: str | list[Json]) -> Json:
    """The fields of PostToolUse or PostToolUseFailure."""
    if point == "PostToolUse":
        return hook_payload(call) | {"tool_response": output} | ({} if outcome == "ok" else {"is_error": True})
    return hook_payload(call) | {"error": words_of(output), "is_interrupt": outcome == "cancelled"}


def words_of(output: str | list[Json]) -> str:
    return output if isinstance(output, str) else "\n".join(part["text"] for part in output if "text" in part)
