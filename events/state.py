"""The state of a session: all that the log has said so far and that still matters. Deeply immutable."""

from itertools import count
from typing import Literal

from msgspec.structs import replace

from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.content import Content, Json
from turnlog.events.errors import IllegalEvent
from turnlog.events.features import Feature
from turnlog.events.keys import InputKeys
from turnlog.events.models import ModelLimits, assumed_limits, canonical
from turnlog.events.settings import Config, Settings, ToolSpec
from turnlog.events.usage import Ledger, total
from turnlog.events.value import Value
from turnlog.events.view import View

Status = Literal["idle", "running", "parked"]
ELSEWHERE = -1


class Queued(Value, frozen=True):
    received: ev.InputReceived
    preparing: bool = False
    prepared: ev.InputPrepared | None = None
    preparations: int = 0  # more than one: a try was lost, and may have run commands

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.prepared.blocks if self.prepared and self.prepared.blocks else self.received.blocks


class Attempt(Value, frozen=True):
    """One model request, from its intent until its response is kept or discarded."""

    request: ev.ModelRequested | ev.CompactionRequested | ev.SideRequested  # spelled out, for decoding
    blocks: tuple[Block, ...] = ()
    outcome: ev.ModelResponded | ev.ModelFailed | None = None
    lost: bool = False
    stale: bool = False  # a boundary has passed since it was sent

    @property
    def in_flight(self) -> bool:
        return self.outcome is None and not self.lost


class Call(Value, frozen=True):
    number: int
    block: Block
    phase: Literal["new", "checking", "running", "deferred", "lost", "reconciling", "done"] = "new"
    started: ev.ToolStarted | None = None
    finished: ev.ToolFinished | None = None
    given_input: Content | None = None
    check: ev.CallChecked | None = None
    plan: Content | None = None
    loss: ev.Loss | None = None  # kept until it starts again, or is known to have had no effect
    replacement: Block | None = None
    replaced_by: str = ""
    made_under: Config | None = None  # the config that the model saw, once another has taken its place
    redacted: bool = False  # its input is no longer what was asked for
    deferred: ev.CallDeferred | None = None

    @property
    def input(self) -> Json:
        """What the tool gets. The model's own block goes back to it untouched."""
        content = (self.check and self.check.input) or self.given_input
        value: Json = content.value if content else self.block.content.value["input"]
        return value

    @property
    def meant_input(self) -> Json:
        """The model's input, or what a hook or a person put in its place."""
        value: Json = self.given_input.value if self.given_input else self.block.content.value["input"]
        return value

    @property
    def result(self) -> Block:
        if self.finished is None:
            raise IllegalEvent(f"call {self.number} has no result yet")
        return self.replacement or self.finished.result


class Task(Value, frozen=True):
    """A call whose work outlives its result."""

    call: Call
    delegates: bool
    phase: Literal["new", "running", "lost"] = "new"
    loss: ev.Loss | None = None


class Approval(Value, frozen=True):
    request: ev.ApprovalRequested
    approver: Literal["unasked", "asked", "deferred"] = "unasked"
    answer: ev.ApprovalAnswered | None = None


class HookRun(Value, frozen=True):
    request: ev.HookRequested
    result: ev.HookFinished | None = None
    lost: bool = False


class Tries(Value, frozen=True):
    """What has gone wrong since the last good response."""

    retries: int = 0
    overloads: int = 0
    breaks: int = 0
    unstreamed: bool = False
    overflows: int = 0
    must_shrink: bool = False
    overflow: Content | None = None  # what the server said
    summaries: int = 0
    summarised_afresh: bool = False  # in answer to an overflow
    repairs: int = 0
    discards: int = 0


class Counters(Value, frozen=True):
    """How often the turn has used each of its second chances."""

    continuations: int = 0
    output_retries: int = 0
    stop_blocks: int = 0
    nudged_at: tuple[int, ...] = ()  # the turn's output tokens at each nudge
    tokens_rewritten: int = 0


class Step(Value, frozen=True):
    """The calls of one response, with their results as the tools gave them."""

    calls: tuple[Block, ...]
    results: tuple[Block, ...]


class Turn(Value, frozen=True):
    started: ev.TurnStarted
    ledger_before: Ledger
    inputs: tuple[int, ...] = ()
    attempt: Attempt | None = None
    calls: tuple[Call, ...] = ()  # of the current step
    reply: ev.ModelResponded | None = None  # the last one kept
    answer: tuple[Block, ...] = ()  # its blocks, after those of any responses that it continues
    answered: bool = False  # the model has stopped and nothing has sent it back
    continuing: bool = False
    announced: int = 0  # the last request whose response the hooks have been told of
    steps: int = 0
    pauses: int = 0
    crowded_steps: int = 0  # steps in a row that began with a summary
    output_tokens: int = 0
    model_s: float = 0.0
    tries: Tries = Tries()
    counters: Counters = Counters()
    model: str = ""  # a fallback, or a slash command's own
    allow: Content | None = None  # a slash command's own rules
    deny: tuple[Content, ...] = ()  # the deny rules of each slash command in the turn
    max_tokens: int = 0  # a raised limit
    wait_until: float = 0.0
    crashes: int = 0  # since the last progress
    interrupted: bool = False
    stopping: ev.TurnStopping | None = None
    parked: ev.TurnParked | None = None
    denials: tuple[Block, ...] = ()
    children: tuple[ev.SubagentSpent, ...] = ()
    recent: tuple[Step, ...] = ()  # enough of the last steps to tell a loop
    input: ev.InputReceived | None = None  # the one that began it, without its blocks
    traceparent: str = ""  # of its latest span

    @property
    def by(self) -> str:
        return self.input.by if self.input else ""

    @property
    def has_open_calls(self) -> bool:
        return any(call.phase != "done" for call in self.calls)


class Workspace(Value, frozen=True):
    """What the model has been told about its surroundings."""

    files: tuple[Content, ...] = ()
    shell_cwd: Content | None = None
    todos: Content | None = None
    instructions: tuple[Block, ...] = ()  # the newest from each source


class Compaction(Value, frozen=True):
    staged: ev.SummaryStaged | None = None
    failures: int = 0  # in a row
    failed: ev.SummaryFailed | None = None
    halvings: int = 0  # summary requests in a row that were themselves too long


class Doubt(Value, frozen=True):
    """A changing call whose outcome the model does not know."""

    call: Call  # its number is `ELSEWHERE` if a parent or a subagent made it
    key: str
    since: float
    settled: bool = False  # its late result is among the notices


class WaitingResult(Value, frozen=True):
    """A result from outside that has not been used yet."""

    resolved: ev.CallResolved
    call: Call | None  # None if it is a subagent's
    accepted: bool = False  # it is late, and on its way through the hooks


class Schedule(Value, frozen=True):
    name: str
    terms: ev.ScheduleSet
    due: float
    fired_for: float = 0.0  # when its last run was due
    input: int = 0  # of that run, if it was in this session
    session: str = ""  # or else the session that it was in
    starting: Literal["", "due", "requested"] = ""  # a new session is owed


class State(Value, frozen=True):
    session: str = ""
    nonce: str = ""
    seq: int = 0
    at: float = 0.0
    logged_config: Config | None = None
    turn: Turn | None = None
    last: ev.TurnEnded | None = None
    turns: int = 0
    forked: bool = False  # and no turn has started since
    requests: int = 0
    calls: int = 0
    ledger: Ledger = ()

    view: View = View()
    epoch: int = 0  # counts boundaries
    cached: int = 0  # blocks that the last good request sent
    measured: int = 0  # the context's size as the server last counted it, scaled down at each boundary since
    estimated: int = 0  # our estimate at that moment
    prompt_changed: bool = False  # the system prompt or the tools did, and a boundary is due
    recall_offered: bool = False
    repairs: int = 0  # since the last good response
    compaction: Compaction = Compaction()
    limits: tuple[ModelLimits, ...] = ()
    rejected: tuple[tuple[str, Feature], ...] = ()  # what the server would not take, with the model that was asked
    container: Content | None = None  # the id of the container that server-side code last ran in
    workspace: Workspace = Workspace()

    queue: tuple[Queued, ...] = ()
    keys: InputKeys = InputKeys()
    notices: tuple[Block, ...] = ()
    approvals: tuple[Approval, ...] = ()
    hooks: tuple[HookRun, ...] = ()
    background: tuple[Attempt, ...] = ()  # summaries and side work
    material: tuple[ev.LookupFinished, ...] = ()
    tasks: tuple[Task, ...] = ()
    processes: tuple[ev.ProcessStarted, ...] = ()
    orphans: tuple[ev.ProcessStarted, ...] = ()
    reaping: bool = False
    doubts: tuple[Doubt, ...] = ()
    subagents: int = 0  # started in its whole life, at any depth
    owed: tuple[Call, ...] = ()  # calls that were given up, and can still be resolved
    results: tuple[WaitingResult, ...] = ()
    schedules: tuple[Schedule, ...] = ()  # the soonest first
    logged_labels: Content | None = None
    ended_doubts: tuple[str, ...] = ()  # their keys, so that a subagent's older news cannot bring one back

    @property
    def labels(self) -> dict[str, str]:
        """The labels that it was created with. They are content, so `reduce` may not read them."""
        return dict(self.logged_labels.value) if self.logged_labels else {}

    @property
    def config(self) -> Config:
        if self.logged_config is None:
            raise IllegalEvent(f"session {self.session} has not been configured")
        return self.logged_config

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def open_turn(self) -> Turn:
        if self.turn is None:
            raise IllegalEvent("no turn is open")
        return self.turn

    @property
    def status(self) -> Status:
        if self.turn is None:
            starting = self.schedules and any(schedule.starting for schedule in self.schedules)
            return "running" if self.queue or starting or self.results else "idle"
        return "parked" if self.turn.parked else "running"

    @property
    def cost_usd(self) -> float | None:
        """Of the whole session, subagents included; None if a price is unknown."""
        return total(self.ledger).cost_usd

    @property
    def pending(self) -> tuple[ev.ApprovalRequested, ...]:
        unanswered = (approval.request for approval in self.approvals if approval.answer is None)
        return tuple(request for request in unanswered if not self.result_answering(request))

    @property
    def model(self) -> str:
        return (self.turn and self.turn.model) or self.settings.model

    @property
    def window(self) -> int:
        """The setting, unless the server has shown that it allows less."""
        model, given = self.model, self.settings.context_window
        for limits in self.limits:
            if limits.model == model:
                return min(given or limits.window, limits.window)
        return given or assumed_limits(self.model_read_as(model)).window

    @property
    def estimate(self) -> int:
        return self.config.tokens + self.view.tokens

    @property
    def context_tokens(self) -> int:
        if self.measured:
            return max(0, self.measured + self.estimate - self.estimated)  # a new prompt can be much shorter
        return self.estimate

    @property
    def density(self) -> float:
        """Real tokens for each estimated one."""
        return min(max(self.context_tokens / max(self.estimate, 1), 0.25), 4.0)

    @property
    def deadline(self) -> float | None:
        """When the session must hear that time has passed.

        That is in the past if the log has moved on with nothing decided, as it does in a redaction or a shutdown.
        """
        times = [one.due for one in self.schedules if one.due > self.at or not self.is_running(one)]
        if turn := self.turn:
            parked_for = turn.parked.reason if turn.parked and self.config.rules_version >= 2 else ""
            if turn.wait_until > (0 if parked_for in ("rate_limit", "budget") else self.at):
                times.append(turn.wait_until)
            if self.approvals:
                since = 0 if parked_for in ev.ANSWERABLE else self.at
                times += [time for time in map(self.expiry, self.pending) if time > since]
        return min(times, default=None)

    @property
    def in_flight(self) -> bool:
        """Whether some actor owes the log an outcome."""
        turn = self.turn
        return bool(
            (turn and turn.attempt and turn.attempt.in_flight)
            or (turn and any(call.phase in ("checking", "running", "reconciling") for call in turn.calls))
            or any(attempt.in_flight for attempt in self.background)
            or any(run.result is None and not run.lost for run in self.hooks)
            or any(task.phase == "running" for task in self.tasks)
            or any(queued.preparing for queued in self.queue)
            or any(approval.approver == "asked" and not approval.answer for approval in self.approvals)
            or self.reaping
            or any(waiting.accepted for waiting in self.results)
            or any(schedule.starting == "requested" for schedule in self.schedules)
        )

    @property
    def process_owners(self) -> set[int]:
        """The hook requests that are running, and the inputs that are being prepared."""
        hooks = {run.request.seq for run in self.hooks if run.result is None and not run.lost}
        return hooks | {queued.received.seq for queued in self.queue if queued.preparing}

    def limits_of(self, model: str) -> ModelLimits:
        for limits in self.limits:
            if limits.model == model:
                return limits
        assumed = assumed_limits(self.model_read_as(model))
        return assumed if assumed.model == model else replace(assumed, model=model)

    def model_read_as(self, model: str) -> str:
        """Returns the name to look a model up by. The first version of the rules took it literally."""
        return canonical(model) if self.config.rules_version >= 2 else model

    def call(self, number: int) -> Call | None:
        """A call of the current step."""
        calls = self.turn.calls if self.turn else ()
        for call in calls:
            if call.number == number:
                return call
        return None

    @property
    def started_calls(self) -> list[Call]:
        """The calls of the current step that have started and have had no result."""
        return [call for call in (self.turn.calls if self.turn else ()) if call.started and not call.finished]

    def resolvable(self, id: str) -> Call | None:
        """The call with this tool_use id, if it has started and has had no result."""
        return next((call for call in (*self.started_calls, *reversed(self.owed)) if call.block.id == id), None)

    def result_for(self, id: str) -> ev.CallResolved | None:
        return next((waiting.resolved for waiting in self.results if waiting.resolved.id == id), None)

    def result_answering(self, request: ev.ApprovalRequested) -> ev.CallResolved | None:
        return self.result_for(request.id) if request.kind in ev.DEFERRALS else None

    def expiry(self, request: ev.ApprovalRequested) -> float:
        """Returns when the time for answering a request runs out; 0 if never."""
        if "~" in self.session:  # a subagent's answers go to its root, so only the root knows which came in time
            return 0.0
        timeout = self.settings.approval_timeout_s
        return request.at + timeout if timeout and request.kind != "result" else request.expires_at

    def schedule(self, name: str) -> Schedule | None:
        return next((schedule for schedule in self.schedules if schedule.name == name), None)

    def is_running(self, schedule: Schedule) -> bool:
        """Whether its last run is still open. Runs never overlap, so the next one waits."""
        waiting = any(queued.received.seq == schedule.input for queued in self.queue)
        return bool(schedule.starting or waiting or (self.turn and self.turn.started.input == schedule.input))

    def task(self, number: int) -> Task | None:
        return next((task for task in self.tasks if task.call.number == number), None)

    def spec(self, call: Call) -> ToolSpec | None:
        return self.config.tool(call.block.name)

    def approval(self, id: str) -> Approval | None:
        """The latest with this id: a call that was approved may go on to wait for its result."""
        return next((approval for approval in reversed(self.approvals) if approval.request.id == id), None)

    def approval_for(self, call: int, source: str = "") -> Approval | None:
        """Finds an approval by its call and source, since not every server's ids are unique."""
        return next((a for a in self.approvals if (a.request.call, a.request.source) == (call, source)), None)

    def approved_by(self, call: int) -> str:
        approval = self.approval_for(call)
        return approval.answer.by if approval and approval.answer and approval.answer.behavior == "allow" else ""

    def unused_approval_id(self, wanted: str, kind: str = "permission") -> str:
        """Picks a free id. An approved call that is deferred keeps its own, since its result will name that."""
        held = self.approval(wanted)
        if held and held.answer and kind in ev.DEFERRALS and held.request.kind not in ev.DEFERRALS:
            return wanted
        ids = (f"{wanted}-{n}" if n > 1 else wanted for n in count(1))
        return next(id for id in ids if self.approval(id) is None)

    def attempt(self, request: int) -> Attempt | None:
        main = self.turn and self.turn.attempt
        if main and main.request.request == request:
            return main
        return next((attempt for attempt in self.background if attempt.request.request == request), None)
