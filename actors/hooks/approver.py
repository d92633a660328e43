"""The application's callback for calls that need approval."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from turnlog.actors.worker import Job
from turnlog.events.blocks import text_of
from turnlog.events.content import Content, Json, clean
from turnlog.events.errors import Refused
from turnlog.events.state import State
from turnlog.events.types import ApprovalAnswered, ApprovalRequested


@dataclass(frozen=True, slots=True)
class Pending:
    """A question that waits for an answer."""

    id: str  # the tool_use id
    tool: str
    input: Json  # for an elicitation: the server's message and the schema of the values that it wants
    session: str
    since: float
    kind: Literal["permission", "elicitation", "result", "question", "plan"] = "permission"
    reason: str = ""  # the rule or the mode that asks
    origin: str = ""  # the subagent's session or the MCP server that asks
    by: str = ""  # who began the turn
    context: Any = None  # the session's
    expires_at: float = 0.0  # 0: never
    queued: tuple[str, ...] = ()  # the text of any input that waits behind it

    @property
    def tool_use_id(self) -> str:
        return self.id

    @classmethod
    def of(cls, session: str, request: ApprovalRequested, state: State | None = None) -> "Pending":
        reason = f"{request.basis}: {request.rule.value}" if request.rule else request.basis
        pending = cls(
            request.id, request.tool, request.input.value, session, request.at, request.kind, reason, request.origin
        )
        if state is None:
            return pending
        return replace(
            pending,
            by=state.turn.by if state.turn else "",
            context=state.config.context.value if state.config.context else None,
            expires_at=state.expiry(request),
            queued=tuple(text_of(queued.received.blocks) for queued in state.queue),
        )


@dataclass(frozen=True, slots=True)
class Allow:
    input: Json | None = None  # to run with instead; for an elicitation, the values
    by: str = "approver"

    def __post_init__(self) -> None:
        if not isinstance(self.input, Mapping | None):
            raise Refused("an approval's input must be a dict")

    def answer(self, id: str) -> ApprovalAnswered:
        given = None if self.input is None else Content.of(dict(self.input))
        return ApprovalAnswered(id=id, behavior="allow", by=clean(self.by), input=given)


@dataclass(frozen=True, slots=True)
class Deny:
    message: str = ""
    interrupt: bool = False
    by: str = "approver"

    def answer(self, id: str) -> ApprovalAnswered:
        message = Content.of(str(self.message)) if self.message else None
        return ApprovalAnswered(id=id, behavior="deny", by=clean(self.by), message=message, interrupt=self.interrupt)


async def ask_approver(job: Job, id: str) -> ApprovalAnswered:
    """Calls the approver, which returns `Allow` or True, `Deny` or False, or None to leave it to a person."""
    approval, approver = job.state.approval(id), job.resources.approver
    if approval is None or approver is None:
        return ApprovalAnswered(id=id, behavior="defer", by="approver")
    try:
        said = await job.services.user_code.call(approver, Pending.of(job.state.session, approval.request, job.state))
        if said is None:
            return ApprovalAnswered(id=id, behavior="defer", by="approver")
        verdict = Allow() if said is True else Deny() if said is False else said
        if not isinstance(verdict, Allow | Deny):
            raise TypeError(f"it returned {said!r:.100}, which is not Allow, Deny, a bool or None")
        return verdict.answer(id)
    except Exception as error:
        return Deny(f"The approver failed: {error!r}").answer(id)
