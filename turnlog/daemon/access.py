"""Authorization: what a principal may do through an endpoint, and to which sessions.

The gateway makes an `Access` for each request, and checks the session that the request names before any handler runs.
Handlers that cover many sessions read them through `Access.scope`.
"""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace
from starlette.requests import Request

from turnlog import messages
from turnlog.audit.history import History, outstanding
from turnlog.daemon.endpoints import Endpoint
from turnlog.daemon.principals import Principal
from turnlog.daemon.problems import Problem, forbidden
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.errors import Refused
from turnlog.events.labels import OWNER, LabelConflict, Labels, checked_labels
from turnlog.events.state import State
from turnlog.store import Log, SessionBusy, UnknownSession
from turnlog.store.log import root_of

# Each can only restrict a session. `Grants` holds them to the daemon's own values.
NARROWING = frozenset({"tools", "deny", "ask", "max_turns", "max_budget_usd", "approval_timeout_s"})
_ASKING_TOOLS = ("AskUserQuestion", "ExitPlanMode")


@dataclass(frozen=True, slots=True)
class Access:
    principal: Principal
    roles: Collection[str]  # those of the principal's that the endpoint accepts

    @classmethod
    def granted(cls, principal: Principal, endpoint: Endpoint) -> "Access":
        """Raises 403, whatever the store holds, unless the principal may use the endpoint."""
        if not (roles := {"admin", *endpoint.roles}.intersection(principal.roles)):
            raise forbidden(f"this needs the role {' or '.join((*endpoint.roles, 'admin'))}")
        access = cls(principal, roles)
        if access.scope and not (endpoint.scoped or "{id}" in endpoint.path):
            raise forbidden("this covers the whole store, and you are limited to part of it")
        return access

    @property
    def by(self) -> str:
        return self.principal.name

    @property
    def is_operator(self) -> bool:
        """Whether it is an admin of the whole store, and so is trusted with the daemon's machine."""
        return "admin" in self.roles and not self.principal.labels

    @property
    def scope(self) -> dict[str, str]:
        """The labels that a session must have for this request to reach it."""
        return {**self.principal.labels, **({OWNER: self.by} if self.roles == {"user"} else {})}

    def narrowed(self, wanted: Labels) -> dict[str, str]:
        """Adds the scope to labels that the caller chooses sessions by."""
        for name, value in self.scope.items():
            if wanted.get(name, value) != value:
                raise forbidden(f"you are limited to sessions with the label {name}={value}")
        return checked_labels({**wanted, **self.scope})

    def check_session(self, log: Log, id: str, *, may_be_new: bool) -> None:
        """Raises `UnknownSession` for a session outside the scope. It blocks."""
        if may_be_new and log.backend.head(id) is None:  # if another gets there first, the engine's check refuses it
            return
        if not self.scope.items() <= log.backend.labels(root_of(id)).items():
            raise UnknownSession(id)
        log.head(id)

    def labels_for(self, given: Labels) -> dict[str, str]:
        """The labels of a session that this request creates."""
        if "admin" not in self.roles and not given.items() <= self.scope.items():
            raise forbidden("only an admin can give a session labels other than its own")
        return self.narrowed(given)

    def check_options(self, given: Json) -> None:
        if not self.is_operator and (names := given.keys() - NARROWING):
            raise Problem(
                403, "forbidden_option",
                f"you can set only {', '.join(sorted(NARROWING))}, and not {min(names):.80}. "
                "Any other option is for an admin with no labels",
            )  # fmt: skip

    def input(self, content: messages.Input, when: messages.When = "next", key: str = "") -> ev.InputReceived:
        """Makes the caller's input. Slash commands change options and @ reads files, so they are an operator's."""
        event = messages.received(content, when, key, self.by)
        return event if self.is_operator else replace(event, typed=False)

    def check_answer(self, log: Log, id: str, call: str) -> None:
        """Raises unless the caller may answer this waiting call. It blocks."""
        if "admin" not in self.roles:
            state = log.with_inbox(id, content=False)
            kind = next((request.kind for request in state.pending if request.id == call), None)
            if kind is None:
                raise Refused(f"session {id} has no call {call} that is waiting for an answer")
            if why := self.why_not_answer(log, state, kind):
                raise forbidden(why)

    def why_not_answer(self, log: Log, state: State, kind: str) -> str:
        """Says why the caller may not answer what waits in a session, or gives "" if it may. It blocks."""
        if "admin" in self.roles:
            return ""
        if kind == "result":
            return "this call waits for its result, which needs the role callback or admin"
        is_owner = log.backend.labels(state.session).get(OWNER) == self.by
        if kind == "question":
            return "" if is_owner and "user" in self.roles else "a question is for the session's user to answer"
        if "approver" not in self.roles:
            return "this needs the role approver or admin"
        if is_owner:  # it can have the model act in a later turn, such as by a reminder
            return "this is your own session, so another approver must answer"
        if self.by in _authors_of_turn(History(log, state.session), state):
            return "you gave input to this turn, so another approver must answer"
        return ""

    def check_result(self, log: Log, id: str, call: str) -> None:
        """Raises if the result would answer a question or agree to a plan, now or when it is asked. It blocks."""
        if "admin" not in self.roles:
            state = log.with_inbox(id, content=False)
            asked = any(request.id == call and request.kind in ("question", "plan") for request in state.pending)
            if asked or ((started := state.resolvable(call)) and started.block.name in _ASKING_TOOLS):
                raise forbidden("this call waits for a person's answer, and not for a result")

    def check_schedule(self, log: Log, id: str, name: str) -> None:
        """Raises if another principal set this schedule, unless the caller is an admin. It blocks."""
        if "admin" not in self.roles and log.backend.head(id):
            old = outstanding(log, id).schedule(name)
            if old and old.terms.by != self.by:
                raise forbidden(f"someone else set the schedule {name}, so only an admin can change it")

    def problem(self, error: Exception) -> Problem:
        """Words an error so that it tells a limited caller nothing of other sessions or of the daemon's machine."""
        problem = Problem.of(error)
        if not self.scope:
            return problem
        if isinstance(error, UnknownSession | LabelConflict):
            return Problem(404, "unknown_session", "you have no session with this id")
        return problem.without_detail() if problem.status >= 500 or isinstance(error, SessionBusy) else problem


def access_of(request: Request) -> Access:
    access: Access = request.state.access
    return access


def _authors_of_turn(history: History, state: State) -> set[str]:
    """Names whoever began the open turn, and whoever has steered it since."""
    seqs = {state.turn.started.input, *state.turn.inputs} if state.turn else set()
    events = (event for seq in seqs for event in history.events(seq - 1, seq))
    return {event.by for event in events if isinstance(event, ev.InputReceived)}
