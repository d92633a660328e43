"""Every kind of event. An *intent* asks an actor for work and is committed before that work starts; an
*outcome* is the actor's answer. The rest come from users, or record a choice that `decide` made.

Tags, the order of fields and their defaults are the stored format. Free text belongs in `Content`, never in a
plain field, since plain fields cannot be erased.
"""

from typing import Literal

from turnlog.events.authors import Authored
from turnlog.events.blocks import Block
from turnlog.events.content import Content
from turnlog.events.failures import Failure
from turnlog.events.features import Feature
from turnlog.events.models import ModelLimits
from turnlog.events.settings import Config, HookPoint
from turnlog.events.usage import Ledger
from turnlog.events.value import Value
from turnlog.events.view import Splice

Loss = Literal["crash", "shutdown", "fault", "takeover", "fork"]
Outcome = Literal["ok", "error", "invalid", "denied", "cut", "cancelled", "timeout", "unknown"]
Reason = Literal[
    "completed",
    "max_turns",
    "budget_exhausted",
    "aborted_streaming",
    "aborted_tools",
    "hook_stopped",
    "stop_hook_prevented",
    "stop_hook_limit",
    "prompt_blocked",
    "prompt_too_long",
    "blocking_limit",
    "compaction_failed",
    "api_error",
    "model_error",
    "refusal",
    "max_output_tokens",
    "pause_limit",
    "invalid_output",
    "engine_error",
    "forked",
    "repeated_calls",
]
Rewrite = Literal[
    "snip", "microcompact", "collapse", "autocompact", "reactive", "manual", "truncate", "media", "repair", "clear",
    "reconfigured", "refusal",
]  # fmt: skip

Deferral = Literal["result", "question", "plan"]

DEFERRALS = frozenset({"result", "question", "plan"})
DEFERRAL = "deferral"  # the `source` of the question that a deferred call asks
# A turn that is parked for one of these goes on when an answer comes.
ANSWERABLE = frozenset({"approval", "result"})
# After these, the work may be going on elsewhere, so no changing call is settled or run again.
FINAL_LOSSES = frozenset({"fork", "takeover"})
# A response with one of these joins the view at once. Any other waits for `decide` to keep or discard it.
ORDINARY_STOPS = frozenset({"end_turn", "stop_sequence", "tool_use", "pause_turn", "compaction"})
PAUSES = frozenset({"pause_turn", "compaction"})
# Hooks whose verdict a rule waits for. The rest only run.
AWAITED_HOOKS = frozenset(
    {"UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure", "PreCompact"}
    | {"Stop", "SubagentStop"}
)


class Event(Value, frozen=True, kw_only=True):
    seq: int = 0  # gapless, from 1; 0 until it is logged
    at: float = 0.0  # seconds since the epoch
    decided: bool = False  # it came from `decide`, so a replay can check it

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


# The session


class SessionStarted(Event, frozen=True, kw_only=True, tag="session_started"):
    session: str
    nonce: str  # makes idempotency keys unique beyond this store
    imported_from: str = ""
    labels: Content | None = None  # an object of strings. Forks inherit it, and subagents get a copy


class SessionForked(Event, frozen=True, kw_only=True, tag="session_forked"):
    """A fork's first record. Its sequence numbers carry on from its parent's."""

    session: str
    nonce: str
    parent: str
    parent_seq: int
    parent_hash: bytes


class Configured(Authored, Event, frozen=True, kw_only=True, tag="configured"):
    config: Config
    by: str = ""
    author: Content | None = None


class SessionTrusted(Authored, Event, frozen=True, kw_only=True, tag="session_trusted"):
    """Someone let a session that was imported, or restored from a backup, run in this store."""

    by: str
    author: Content | None = None


class MessagesSeeded(Event, frozen=True, kw_only=True, tag="messages_seeded"):
    blocks: tuple[Block, ...]


class WorkLost(Event, frozen=True, kw_only=True, tag="work_lost"):
    """Nothing that was in flight will report back. After a takeover, it may even be running still."""

    cause: Loss
    requests: tuple[int, ...] = ()  # the lost requests whose cost could be estimated
    usage: Ledger = ()  # one estimate for each of them


class TimePassed(Event, frozen=True, kw_only=True, tag="time_passed"):
    """The state's deadline came."""


class Replacement(Value, frozen=True):
    seq: int
    slot: int
    content: Content


class ContentErased(Event, frozen=True, kw_only=True, tag="content_erased"):
    by: str
    erased: tuple[int, ...]  # the events that lost their content
    replacements: tuple[Replacement, ...] = ()


# Input


class InputReceived(Authored, Event, frozen=True, kw_only=True, tag="input_received"):
    blocks: tuple[Block, ...]
    when: Literal["now", "next"] = "next"
    typed: bool = False  # its first block was typed, so that block may be a slash command or name files with @
    key: str = ""
    by: str = ""
    author: Content | None = None
    traceparent: str = ""  # the sender's span, if it had one, as W3C Trace Context writes it


class PreparationRequested(Event, frozen=True, kw_only=True, tag="preparation_requested"):
    """Intent: read the instruction files, and expand this input's command and attachments."""

    input: int


class InputPrepared(Event, frozen=True, kw_only=True, tag="input_prepared"):
    input: int
    blocks: tuple[Block, ...] = ()
    instructions: tuple[Block, ...] = ()  # those that are new or changed
    problem: Content | None = None
    allow: Content | None = None  # a list of `permissions.Rule` that hold until the turn ends
    model: str = ""  # for the rest of the turn
    deny: Content | None = None  # deny rules, in the form of `allow` and for as long


class InputDelivered(Event, frozen=True, kw_only=True, tag="input_delivered"):
    input: int
    lead: tuple[Block, ...] = ()


class InputReturned(Event, frozen=True, kw_only=True, tag="input_returned"):
    """The model will never see this input."""

    input: int
    why: Content


class NoticesQueued(Event, frozen=True, kw_only=True, tag="notices_queued"):
    blocks: tuple[Block, ...]


class NoticesDelivered(Event, frozen=True, kw_only=True, tag="notices_delivered"):
    pass


class LookupRequested(Event, frozen=True, kw_only=True, tag="lookup_requested"):
    """Intent: fetch the memories and skills that bear on `query` (answered by `NoticesQueued`), or the material
    for a kind of side work (by `LookupFinished`). Nothing waits for it, so nothing is lost with it."""

    kind: str
    query: tuple[Block, ...] = ()


class LookupFinished(Event, frozen=True, kw_only=True, tag="lookup_finished"):
    kind: str
    blocks: tuple[Block, ...]


# The turn


class TurnStarted(Event, frozen=True, kw_only=True, tag="turn_started"):
    turn: int
    input: int
    command: str = ""  # a local slash command, which the model never sees
    engine_version: str = ""
    app_version: str = ""


class TurnTraced(Event, frozen=True, kw_only=True, tag="turn_traced"):
    """The turn runs under this span from here on. Whichever process resumes it links to that span."""

    turn: int
    traceparent: str


class InterruptRequested(Authored, Event, frozen=True, kw_only=True, tag="interrupt_requested"):
    turn: int = 0  # 0: whichever is open
    by: str = ""
    author: Content | None = None


class TurnStopping(Event, frozen=True, kw_only=True, tag="turn_stopping"):
    """Intent: cancel the turn's work. The turn ends once that work has reported."""

    reason: Reason
    detail: Content | None = None
    stop_reason: str = ""
    failure: Failure | None = None
    status: int = 0
    retry_at: float = 0.0


class TurnParked(Event, frozen=True, kw_only=True, tag="turn_parked"):
    reason: Literal["approval", "result", "rate_limit", "crash_loop", "budget"]
    until: float = 0.0


class TurnUnparked(Authored, Event, frozen=True, kw_only=True, tag="turn_unparked"):
    by: str = ""
    author: Content | None = None


class TurnEnded(Event, frozen=True, kw_only=True, tag="turn_ended"):
    turn: int
    reason: Reason
    is_error: bool
    text: Content
    inputs: tuple[int, ...] = ()
    output: Content | None = None
    stop_reason: str = ""
    steps: int = 0
    duration_s: float = 0.0
    model_s: float = 0.0
    usage: Ledger = ()  # subagents, summaries and failed attempts included
    denials: tuple[Block, ...] = ()
    failure: Failure | None = None
    status: int = 0
    retry_at: float = 0.0


# The model


class ModelRequested(Event, frozen=True, kw_only=True, tag="model_requested"):
    """Intent: send the first `upto` blocks of the view as `splices` leave it, and then `extra`."""

    request: int
    model: str
    max_tokens: int
    upto: int
    cached: int = 0  # how many of those blocks an earlier request wrote to the prompt cache
    stream: bool = True
    reason: str = ""  # the compaction layer, or the kind of side work
    splices: tuple[Splice, ...] = ()
    covers: int = 0  # how many of the view's blocks a summary is to replace
    extra: tuple[Block, ...] = ()
    no_tools: bool = False
    budget_left: int | None = None
    thinking: str | int | None = None  # the settings, as near as this model takes them
    effort: str | None = None
    renderer: int = 0
    digest: Content | None = None  # SHA-256 of the body
    features: tuple[Feature, ...] = ()  # the optional parts that it has, from renderer 2 on
    call: int = 0  # of a side request: the call that it carries out
    tools: Content | None = None  # and the server tools that it offers

    @property
    def purpose(self) -> str:
        return "main"


class CompactionRequested(ModelRequested, frozen=True, kw_only=True, tag="compaction_requested"):
    @property
    def purpose(self) -> str:
        return "summary"


class SideRequested(ModelRequested, frozen=True, kw_only=True, tag="side_requested"):
    @property
    def purpose(self) -> str:
        return "side"


class BlocksReceived(Event, frozen=True, kw_only=True, tag="blocks_received"):
    """Finished blocks of a response that is still streaming."""

    request: int
    blocks: tuple[Block, ...]


class ModelResponded(Event, frozen=True, kw_only=True, tag="model_responded"):
    request: int
    blocks: tuple[Block, ...]  # those after the last `BlocksReceived`
    stop_reason: str
    usage: Ledger = ()
    context_tokens: int = 0  # the prompt and this response, as the server counted them
    message_id: str = ""
    request_id: str = ""
    first_byte_ms: int = 0
    details: Content | None = None  # the message's other fields
    withdrawn: tuple[int, ...] = ()  # blocks that a server-side fallback made void
    output: Content | None = None  # the answer, if it fits the output schema
    output_problem: Content | None = None
    container: Content | None = None  # the id of the container that its code ran in


class ModelFailed(Event, frozen=True, kw_only=True, tag="model_failed"):
    request: int
    failure: Failure
    message: Content
    status: int = 0
    should_retry: bool | None = None
    retry_after_s: float = 0.0
    jitter: float = 0.0  # from 0 to 1
    asked: int = 0  # the figures in an error about a limit
    allowed: int = 0
    offenders: tuple[tuple[int, int], ...] = ()  # the message and block numbers that the error names
    usage: Ledger = ()
    blocks: tuple[Block, ...] = ()  # what had arrived since the last `BlocksReceived`, unfinished text included
    request_id: str = ""


class ModelDescribed(Event, frozen=True, kw_only=True, tag="model_described"):
    limits: ModelLimits


class ResponseKept(Event, frozen=True, kw_only=True, tag="response_kept"):
    """A response that stopped short joins the view all the same."""

    request: int
    text_only: bool = False


class ResponseDiscarded(Event, frozen=True, kw_only=True, tag="response_discarded"):
    """The tombstone of an attempt: it stays in the log, and its blocks and calls count for nothing."""

    request: int
    reason: str
    calls: tuple[int, ...] = ()  # intent: cancel these


class RetryScheduled(Event, frozen=True, kw_only=True, tag="retry_scheduled"):
    attempt: int
    attempts_max: int
    delay_s: float
    failure: Failure
    status: int = 0


class ModelSwitched(Event, frozen=True, kw_only=True, tag="model_switched"):
    model: str
    reason: Literal["overloaded", "refusal"] = "overloaded"


class FeatureRejected(Event, frozen=True, kw_only=True, tag="feature_rejected"):
    """The server would not take an optional part of a request, so later requests leave it out."""

    model: str
    feature: Feature


class OutputLimitRaised(Event, frozen=True, kw_only=True, tag="output_limit_raised"):
    max_tokens: int


class ModelPrompted(Event, frozen=True, kw_only=True, tag="model_prompted"):
    """The model stopped, and is sent back."""

    reason: Literal["cut_off", "invalid_output", "stop_hook", "token_budget"]
    block: Block


class SideFinished(Event, frozen=True, kw_only=True, tag="side_finished"):
    """For the memory kinds, also an intent: write it to the memory folder."""

    request: int
    kind: str
    text: Content
    asked: Content | None = None  # the prompt's text block


class MemoryWritten(Event, frozen=True, kw_only=True, tag="memory_written"):
    """Records what a `SideFinished` did to the memory folder. After a crash it may be missing; nothing is retried."""

    request: int
    notes: Content | None = None  # from each changed note's name to its new text, or null if it was deleted
    problem: Content | None = None  # why the rest, or all, was not written


# Compaction


class SummaryStaged(Event, frozen=True, kw_only=True, tag="summary_staged"):
    request: int
    layer: Rewrite
    upto: int
    block: Block


class SummaryFailed(Event, frozen=True, kw_only=True, tag="summary_failed"):
    request: int
    why: Content
    too_long: bool = False
    outage: bool = False  # no request would have fared better, so it does not count against summaries


class HistoryRewritten(Event, frozen=True, kw_only=True, tag="history_rewritten"):
    """A boundary."""

    reason: Rewrite
    splices: tuple[Splice, ...]
    tokens_before: int


class ResultsReplaced(Event, frozen=True, kw_only=True, tag="results_replaced"):
    """Changes results that the model has not seen yet, so it is no boundary."""

    reason: Literal["hook", "budget"]
    results: tuple[tuple[int, Block], ...]


# Tools. A call is known by its number in the session, since not every server's ids are unique.


class CheckRequested(Event, frozen=True, kw_only=True, tag="check_requested"):
    """Intent: check the input against its schema, and resolve what it would touch."""

    call: int
    input: Content | None = None  # in place of the model's, from a hook or an approver


class CallChecked(Event, frozen=True, kw_only=True, tag="call_checked"):
    call: int
    input: Content | None = None  # with its paths made absolute
    reach: Content | None = None  # a `permissions.Reach`
    problem: Content | None = None
    needs_approval: bool | None = None  # what the tool's predicate said, if it has one


class ToolStarted(Event, frozen=True, kw_only=True, tag="tool_started"):
    """Intent: run the call."""

    call: int
    tool: str
    key: str  # the idempotency key
    basis: str  # why it may run
    rule: Content | None = None
    read_only: bool = False
    idempotent: bool = False


class ToolEffects(Value, frozen=True):
    """What later calls need to know of this one."""

    files: tuple[Content, ...] = ()  # [path, digest] of each file as the model now knows it
    shell_cwd: Content | None = None
    todos: Content | None = None
    notices: tuple[Block, ...] = ()


class ToolFinished(Event, frozen=True, kw_only=True, tag="tool_finished"):
    call: int
    tool: str
    outcome: Outcome
    result: Block
    basis: str = ""  # for a denial: who or what denied it
    rule: Content | None = None
    traces: ToolEffects | None = None
    detached: bool = False  # its work goes on as a task
    keeps_key: bool = False  # it failed in a way that a repeat should not turn into a second effect


class LateResult(Event, frozen=True, kw_only=True, tag="late_result"):
    """A result for a call that has one, or was discarded. The model hears of it only if it settles a doubt."""

    call: int
    tool: str
    outcome: Outcome
    result: Block
    notice: Block | None = None


class SharedDoubt(Value, frozen=True):
    block: Block  # the call
    given_input: Content | None
    key: str
    since: float


class DoubtsShared(Event, frozen=True, kw_only=True, tag="doubts_shared"):
    """What a parent or a subagent knows of calls with an unknown outcome, so that a repeat here gets the same key."""

    doubts: tuple[SharedDoubt, ...] = ()
    ended: tuple[str, ...] = ()  # the keys of calls that are no longer in doubt


class CallDeferred(Event, frozen=True, kw_only=True, tag="call_deferred"):
    """The tool has returned, and its result is to come from elsewhere."""

    call: int
    kind: Deferral = "result"
    timeout_s: float = 0.0


class CallResolved(Authored, Event, frozen=True, kw_only=True, tag="call_resolved"):
    """A result from outside, for a call that is deferred, still running, or was given up."""

    id: str  # the tool_use id
    result: Block
    by: str = ""
    author: Content | None = None
    origin: str = ""  # the subagent whose call it is
    tool: str = ""  # of that call

    @property
    def once(self) -> str:
        """For a subagent's call, which the root cannot see, a key that keeps a second result out."""
        return self.origin and f"\0{self.origin} {self.id}"


class ResultAccepted(Event, frozen=True, kw_only=True, tag="result_accepted"):
    """Intent: finish the call with this result, as if its tool had returned it."""

    call: int
    result: Block


class WritePlanned(Event, frozen=True, kw_only=True, tag="write_planned"):
    """Committed before a file changes: its path, its digests before and after, and what it held."""

    call: int
    plan: Content


class ReconcileRequested(Event, frozen=True, kw_only=True, tag="reconcile_requested"):
    """Intent: find out whether a lost call took effect."""

    call: int


class CallReopened(Event, frozen=True, kw_only=True, tag="call_reopened"):
    """A lost call may start again, if the rules still allow it."""

    call: int
    why: Literal["repeatable", "not_applied"]


class ProcessStarted(Event, frozen=True, kw_only=True, tag="process_started"):
    """Committed before the process is let run, so that it can be found if its owner dies."""

    call: int
    pid: int
    identity: str  # tells it from another process with the same id, on this machine or another
    owner: int = 0  # with no call: the `HookRequested` that it runs for, or the input whose inline command it is
    watch: Content | None = None  # in a sandbox: what its folders held, so that what it plants can be found


class ReapRequested(Event, frozen=True, kw_only=True, tag="reap_requested"):
    """Intent: end the state's orphans."""


class OrphansReaped(Event, frozen=True, kw_only=True, tag="orphans_reaped"):
    killed: tuple[int, ...] = ()
    notices: tuple[Block, ...] = ()  # of the protected files that were renamed


class TaskStarted(Event, frozen=True, kw_only=True, tag="task_started"):
    """Intent: do a detached call's work in the background."""

    call: int


class TaskStopRequested(Event, frozen=True, kw_only=True, tag="task_stop_requested"):
    call: int


class TaskFinished(Event, frozen=True, kw_only=True, tag="task_finished"):
    call: int
    outcome: Outcome
    notice: Block
    output: Content | None = None  # the whole text, if the notice has only its start and end


class SubagentSpent(Event, frozen=True, kw_only=True, tag="subagent_spent"):
    """A child session's whole bill so far, so that reporting it twice changes nothing."""

    call: int
    child: str
    usage: Ledger = ()
    denials: tuple[Block, ...] = ()
    subagents: int = 0  # how many the child has started, at any depth
    child_seq: int = 0  # the child's head, so that the root's head vouches for the whole tree
    child_hash: bytes = b""


# Approvals and hooks


class ApprovalRequested(Event, frozen=True, kw_only=True, tag="approval_requested"):
    id: str  # what an answer names: the tool_use id
    call: int
    tool: str
    input: Content
    kind: Literal["permission", "elicitation", "result", "question", "plan"] = "permission"
    basis: str = ""
    rule: Content | None = None
    reach: Content | None = None
    origin: str = ""  # the subagent's session or the MCP server that asks, if the call itself does not
    source: str = ""  # tells apart the questions that one running call asks
    expires_at: float = 0.0  # for a result; other questions have `approval_timeout_s`


class ApproverAsked(Event, frozen=True, kw_only=True, tag="approver_asked"):
    """Intent: put the question to the application's callback."""

    id: str


class ApprovalAnswered(Authored, Event, frozen=True, kw_only=True, tag="approval_answered"):
    id: str
    behavior: Literal["allow", "deny", "defer"]
    by: str
    message: Content | None = None
    input: Content | None = None  # the input to run with instead, or the values for an elicitation
    interrupt: bool = False
    result: Block | None = None  # of a deferred call
    author: Content | None = None


class HookRequested(Event, frozen=True, kw_only=True, tag="hook_requested"):
    """Intent: run these of the config's hooks."""

    point: HookPoint
    key: int  # the call, input or request that it is about
    hooks: tuple[int, ...]
    payload: Content
    # The hooks get output that is not logged yet. This ends the call or task, without that output, if they are lost.
    held: ToolFinished | TaskFinished | None = None
    background: bool = False  # an async hook, which decides nothing

    @property
    def awaited(self) -> bool:
        """Whether a rule of the open turn waits for the verdict."""
        return self.point in AWAITED_HOOKS and not (self.background or isinstance(self.held, TaskFinished))


class HookFinished(Event, frozen=True, kw_only=True, tag="hook_finished"):
    """The merged verdict of the hooks that ran."""

    request: int  # the sequence number of its `HookRequested`
    decision: Literal["", "allow", "ask", "defer", "block"] = ""
    stop: bool = False
    failed: bool = False
    reason: Content | None = None
    updated: Content | None = None  # a tool's input or output
    context: tuple[Block, ...] = ()
    report: Content | None = None  # each hook's command, exit code and output
    warning: Content | None = None  # for the user


# Timers


class ScheduleSet(Authored, Event, frozen=True, kw_only=True, tag="schedule_set"):
    """Input for later. It replaces any schedule of the same name."""

    name: str = ""  # empty for one message, which is then named after this event
    blocks: tuple[Block, ...]
    due: float
    cron: str = ""  # empty: it fires once
    tz: str = "UTC"
    fresh: bool = False  # each run is a new session
    when: Literal["now", "next"] = "next"
    typed: bool = False
    key: str = ""
    by: str = ""
    author: Content | None = None


class ScheduleCancelled(Authored, Event, frozen=True, kw_only=True, tag="schedule_cancelled"):
    name: str
    by: str = ""
    author: Content | None = None


class ScheduleFired(Event, frozen=True, kw_only=True, tag="schedule_fired"):
    name: str
    due: float
    next_due: float = 0.0  # 0: that was the last time


class RunRequested(Event, frozen=True, kw_only=True, tag="run_requested"):
    """Intent: start this new session with a fresh schedule's input."""

    name: str
    session: str


class RunStarted(Event, frozen=True, kw_only=True, tag="run_started"):
    name: str
    session: str = ""  # empty if the run was skipped
    problem: Content | None = None


def _descendants(base: type[Event]) -> list[type[Event]]:
    return [kind for child in base.__subclasses__() for kind in (child, *_descendants(child))]


EVENT_TYPES: dict[str, type[Event]] = {str(kind.__struct_config__.tag): kind for kind in _descendants(Event)}
