"""What the routes take and give. Requests are checked against these types, and the OpenAPI document is made of them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from turnlog import views
from turnlog.audit.catalog import Mark
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.labels import LABELS_MAX, parse_label
from turnlog.events.state import Status
from turnlog.messages import LABEL_CHARS_MAX
from turnlog.waits import Schedule

PAGE_MAX = 1000
ROOT_ID = r"[A-Za-z0-9][A-Za-z0-9_.:@-]{0,127}"

RootId = Annotated[str, Meta(pattern=f"^{ROOT_ID}$")]
Seq = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Seconds = Annotated[float, Meta(description="Seconds since the epoch.")]
Next = Annotated[str | None, Meta(description="The cursor of the next page, if there is one.")]
Labels = Annotated[dict[str, str], Meta(description="Given when the session is created. They never change.")]
# The engine checks these two itself, so that each error is worded once.
Options = Annotated[Json, Meta(extra_json_schema={"$ref": "#/components/schemas/Options"})]
_KIND = {"type": {"enum": ["text", "image", "document", "search_result"]}}
InputBlock = Annotated[
    Json,
    Meta(description="As the Messages API takes it.", extra_json_schema={"properties": _KIND, "required": ["type"]}),
]
Input = Annotated[str, Meta(min_length=1)] | Annotated[list[InputBlock], Meta(min_length=1)]


class _Given(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class LabelQuery(_Given, frozen=True, kw_only=True):
    label: Annotated[
        list[str], Meta(max_length=LABELS_MAX, description="NAME=VALUE. A session must have each that is given.")
    ] = []

    @property
    def labels(self) -> dict[str, str]:
        if len(labels := dict(map(parse_label, self.label))) < len(self.label):
            raise ConfigError("a label is given twice, and a session has one value for each")
        return labels


class CostsQuery(LabelQuery, frozen=True, kw_only=True):
    by: Annotated[str, Meta(pattern=r"^(session|model|subagent|day|label:.+)$")] = "session"
    since: Seconds = 0.0


class PageQuery(LabelQuery, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=PAGE_MAX)] = 100
    cursor: Annotated[
        str, Meta(pattern=rf"^([0-9]{{1,12}}\.[0-9]{{1,20}}_{ROOT_ID})?$", description="The last page's `next`.")
    ] = ""


class SessionsQuery(PageQuery, frozen=True, kw_only=True):
    status: Literal["", "idle", "running", "parked"] = ""
    mark: Annotated[Mark, Meta(description="`unknown`: a call may or may not have taken effect.")] = ""
    search: Annotated[str, Meta(max_length=1000, description="Text in its id, its labels or what was said.")] = ""
    since: Annotated[float, Meta(description="It has an event at or after this time.")] = 0.0
    until: Annotated[float, Meta(description="It began before this time.")] | None = None


class EventsQuery(_Given, frozen=True, kw_only=True):
    after: Annotated[Seq, Meta(description="Start after this event. A Last-Event-ID header outranks it.")] = 0
    follow: Annotated[bool, Meta(description="False: end at the last event, without waiting for more.")] = True


class NewSession(_Given, frozen=True, kw_only=True):
    id: RootId | None = None
    options: Options = {}
    labels: Labels = {}


class Changes(_Given, frozen=True, kw_only=True):
    options: Options


class Query(_Given, frozen=True, kw_only=True):
    sql: Annotated[str, Meta(description="One SELECT over sessions, turns, requests, calls and approvals.")]
    parameters: Annotated[list[str | int | float | bool | None], Meta(description="For its ? marks.")] = []
    session: RootId | None = None
    since: Seconds = 0.0
    until: Seconds | None = None
    partial: Annotated[bool, Meta(description="Answer even if a session is damaged.")] = False
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 1000


class Rows(Struct, frozen=True):
    columns: list[str]
    rows: list[list[Any]]
    truncated: Annotated[bool, Meta(description="There are more rows than the limit, or than fit in an answer.")]
    problems: Annotated[list[str], Meta(description="The sessions that could not be read to their end.")]


class NewMessage(_Given, frozen=True, kw_only=True):
    content: Input
    at: Annotated[datetime, Meta(tz=True, description="Hold it until then.")] | None = None
    key: Annotated[str, Meta(max_length=LABEL_CHARS_MAX, description="A repeat of a key is a no-op.")] | None = None
    when: Annotated[Literal["now", "next"], Meta(description="Between this turn's steps, or after it.")] = "next"
    labels: Annotated[dict[str, str], Meta(description="A new session gets them; an old one must have them.")] = {}


class Allowance(_Given, frozen=True, kw_only=True, tag_field="behavior", tag="allow"):
    input: Annotated[Json | None, Meta(description="To run with in place of the model's; or a form's values.")] = None
    message: Annotated[str, Meta(description="Logged, for auditors.")] = ""


class Denial(_Given, frozen=True, kw_only=True, tag_field="behavior", tag="deny"):
    message: Annotated[str, Meta(description="What the model is told.")] = ""
    interrupt: Annotated[bool, Meta(description="Also end the turn.")] = False


Answer = Allowance | Denial


class Resolution(_Given, frozen=True, kw_only=True):
    result: Annotated[Any, Meta(description="What the tool would have returned.")] = UNSET
    error: Annotated[str, Meta(description="Why it failed.")] | UnsetType = UNSET

    def __post_init__(self) -> None:
        if (self.result is UNSET) == (self.error is UNSET):
            raise ValueError("give either result or error")


class NewSchedule(_Given, frozen=True, kw_only=True):
    content: Input
    cron: Annotated[str, Meta(examples=["0 3 * * *"])]
    tz: Annotated[str, Meta(examples=["Europe/Oslo"])] = "UTC"
    fresh: Annotated[bool, Meta(description="Give each run a new session.")] = False


class Conversation(Struct):
    messages: list[views.Message]
    seq: Annotated[int, Meta(description="The last event that it covers: follow the events after this one.")]


class Schedules(Struct):
    schedules: list[Schedule]


class NewFork(_Given, frozen=True, kw_only=True):
    at: Annotated[int, Meta(ge=1, description="The last event to share; by default, the newest.")] | None = None
    id: RootId | None = None


class Session(Struct, kw_only=True):
    id: str
    title: str
    status: Status
    parked_for: str
    wake_at: Seconds | None
    approvals: Annotated[int, Meta(description="How many questions wait for an answer.")]
    seq: int
    turns: int
    cost_usd: float | None
    created_at: Seconds
    updated_at: Seconds
    fork_of: str | None
    labels: Labels
    failed: Annotated[str, Meta(description="The reason, if its last turn ended in an error and no other has begun.")]
    unknown: Annotated[int, Meta(description="How many calls may or may not have taken effect.")]
    damage: Annotated[str, Meta(description="What is wrong with its log, as far as is known without verifying it.")]
    match: Annotated[str, Meta(description="The words around the first thing said that fits `search`.")]


class Outcome(Struct, kw_only=True):
    turn: int
    text: str
    is_error: bool
    reason: str
    output: Any
    cost_usd: float | None


class SessionDetail(Session, kw_only=True):
    model: str
    context_tokens: int
    queued: Annotated[int, Meta(description="Inputs that the model has not seen yet.")]
    options: Annotated[Json, Meta(description="Its own, as logged: with references in place of env values.")]
    result: Annotated[Outcome | None, Meta(description="Of the last turn that ended.")]


class Sessions(Struct):
    sessions: list[Session]
    next: Next


class Approval(Struct, kw_only=True):
    session: str
    tool_use_id: str
    tool: str
    input: Json
    since: Seconds
    kind: Literal["permission", "elicitation", "result", "question", "plan"]
    reason: Annotated[str, Meta(description="The rule or the mode that asks.")]
    origin: Annotated[str, Meta(description="The subagent's session or the MCP server that asks.")]
    by: Annotated[str, Meta(description="Who began the turn.")]
    expires_at: Seconds | None
    queued: Annotated[list[str], Meta(description="The text of each input that waits behind it.")]
    labels: Labels
    description: Annotated[str, Meta(description="The tool's, as the model was given it.")] = ""
    cannot_answer: Annotated[str, Meta(description="Why the caller may not answer it; empty if it may.")] = ""
    formatted: Annotated[Any, Meta(description="A plan, for the daemon's own page. Its form may change.")] = None


class Approvals(Struct):
    approvals: list[Approval]
    next: Next


class Accepted(Struct):
    session: str
    duplicate: bool


class Done(Struct):
    session: str
    changed: Annotated[bool, Meta(description="False if there was nothing to do.")]


class Cost(Struct, kw_only=True):
    cost_usd: Annotated[float | None, Meta(description="Null if a model's price is unknown.")]
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


class Costs(Struct):
    rows: dict[str, Cost]
    total: Cost
    problems: Annotated[list[str], Meta(description="The sessions that could not be read to their end.")]


class Caller(Struct):
    name: str
    roles: list[str]
    labels: dict[str, str]


class Health(Struct):
    status: Literal["ok"]


class Error(Struct):
    type: str
    message: str


class Failure(Struct):
    error: Error
