"""What a reading yields. A record changes in place until it is `final`, so copy what you need to keep.

A record holds content as its events did. Its properties that give text or JSON need that content to be loaded.
"""

from typing import Any, Literal

import msgspec

from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.content import Content
from turnlog.events.usage import Ledger

Phase = Literal["proposed", "waiting", "running", "deferred", "lost", "background"]
WaitKind = Literal["hook", "retry", "parked", "preparation"]


class Record(msgspec.Struct, kw_only=True, eq=False, gc=False):
    session: str  # where it began. A fork's reading also meets its parent's records, which count only there
    turn: int  # 0: between turns
    seq: int  # of the event that began it
    at: float
    end_seq: int = 0  # of the event that ended it; 0 while it is open
    end_at: float = 0.0
    final: bool = False  # no later event will change it

    @property
    def duration_s(self) -> float | None:
        return max(0.0, self.end_at - self.at) if self.end_seq else None


class Input(Record, kw_only=True, eq=False, gc=False):
    """A message to the agent. It ends when a turn takes it, or when it is returned."""

    blocks: tuple[Block, ...]
    by: str = ""
    key: str = ""
    timer: str = ""  # the name of the timer that gave it
    status: Literal["queued", "delivered", "returned", "seeded"] = "queued"  # seeded: a whole given conversation


class Run(msgspec.Struct, gc=False):
    """One try at a call."""

    seq: int
    at: float
    end_at: float = 0.0


class Call(Record, kw_only=True, eq=False, gc=False):
    """A tool call, from the model's proposal to its outcome."""

    number: int
    request: int
    block: Block  # as the model made it
    phase: Phase = "proposed"
    # What came of it, as far as is known: an `events.Outcome`, or "discarded" with its response. A late result or the
    # end of its background work takes the place of what the model was first told.
    outcome: str = ""
    result: Block | None = None  # as the tool gave it, or as a hook rewrote it
    late_result: Block | None = None  # one that came after the call was given up
    deferred: str = ""  # what it waited for once its tool had returned: "result", "question" or "plan"
    resolved_by: str = ""  # who gave that result, answered that question or agreed to that plan
    discarded: bool = False  # the model does not remember making it. A read may have run all the same
    runs: tuple[Run, ...] = ()
    key: str = ""  # the idempotency key
    read_only: bool = False
    edit: Content | None = None  # the input that a hook or an approver gave in place of the model's
    editor: str = ""  # the approver's name, or "hook"
    checked: Content | None = None  # the input with its paths made absolute
    started_with: Content | None = None  # what its last try got, if that was not the model's own input
    basis: str = ""  # why it was let run, or denied: "rule", "mode", "approval", "hook" and so on
    rule: Content | None = None
    approved_by: str = ""  # who answered the call's own question, and never one of its subagent's
    denied_by: str = ""
    subagent: str = ""

    @property
    def id(self) -> str:
        return self.block.id

    @property
    def tool(self) -> str:
        return self.block.name

    @property
    def status(self) -> str:
        return self.outcome or self.phase

    @property
    def ran(self) -> bool:
        """Whether the tool got the call. Input that does not fit is refused after the start, but before the tool."""
        return bool(self.runs) and self.outcome != "invalid"

    @property
    def proposed_input(self) -> Any:
        return self.block.content.value.get("input") if self.block.content.available else None

    @property
    def input(self) -> Any:
        """The input that it ran with; None if it never ran."""
        if not self.ran:
            return None
        return value_of(self.started_with) if self.started_with else self.proposed_input

    @property
    def edited_by(self) -> str:
        """Who changed its input. An approver who sends the same input back has changed nothing."""
        return self.editor if self.edit and value_of(self.edit) != self.proposed_input else ""


class Request(Record, kw_only=True, eq=False, gc=False):
    """One attempt at a model request."""

    number: int
    purpose: str  # "main", "summary" or "side"
    model: str
    outcome: Literal["", "ok", "failed", "lost"] = ""
    kept: bool = False  # its blocks joined the conversation
    discarded: str = ""  # why its response counts for nothing. It is billed all the same
    blocks: tuple[Block, ...] = ()
    calls: tuple[Call, ...] = ()
    usage: Ledger = ()
    reply: ev.ModelResponded | None = None
    failure: ev.ModelFailed | None = None


class Approval(Record, kw_only=True, eq=False, gc=False):
    """A question that waits for a person, or a deferred call's wait for its result."""

    question: ev.ApprovalRequested
    relayed: bool  # it is a copy of a subagent's question, and counts in that session
    answer: ev.ApprovalAnswered | None = None

    @property
    def status(self) -> Literal["waiting", "approved", "answered", "denied", "expired", "withdrawn"]:
        answer, kind = self.answer, self.question.kind
        if answer is None:
            return "withdrawn" if self.end_seq else "waiting"
        if answer.behavior == "allow":
            return "answered" if kind in ("result", "question") else "approved"
        if answer.by == "input" and answer.decided:  # a subagent's question gave way to the user's message
            return "withdrawn"
        return "expired" if answer.by == "timeout" and kind in ev.DEFERRALS else "denied"


class Timer(Record, kw_only=True, eq=False, gc=False):
    """The wait for one firing. A schedule that repeats has a record for each."""

    name: str
    due: float
    terms: ev.ScheduleSet
    status: Literal["waiting", "fired", "skipped", "cancelled", "replaced"] = "waiting"
    run_session: str = ""  # the new session of a fresh schedule's run


class Turn(Record, kw_only=True, eq=False, gc=False):
    started: ev.TurnStarted
    by: str = ""  # whose input began it
    usage: Ledger = ()  # of this session's own requests. `ended.usage` includes its subagents'
    ended: ev.TurnEnded | None = None


class Wait(Record, kw_only=True, eq=False, gc=False):
    """Time spent on something other than a request, a call or an approval."""

    kind: WaitKind
    name: str
    call: int = 0  # for a hook: the call that it is about
    outlives_turn: bool = False  # a hook that nothing waits for


def value_of(content: Content | None) -> Any:
    """Decodes content, giving None if there is none or it has been erased."""
    return content.value if content and content.available else None
