"""The routes. They read the store and hand changes to the runner; none decides anything about a turn."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import Response

from turnlog import Allow, Deny, answers, audit, messages, waits
from turnlog.audit.deletion import Deleted
from turnlog.audit.holds import Guard, Hold
from turnlog.audit.timing import Profile
from turnlog.audit.verification import Verdict
from turnlog.daemon import budgets, feed, holds, listing, openapi, page, queries, shapes
from turnlog.daemon.access import access_of
from turnlog.daemon.endpoints import ENDPOINTS, endpoint
from turnlog.daemon.grants import Grants
from turnlog.daemon.limits import Limits
from turnlog.daemon.metrics import Metrics
from turnlog.daemon.principals import Role
from turnlog.daemon.problems import Problem, invalid, refusal_means
from turnlog.daemon.reads import Reads
from turnlog.daemon.runner import Runner
from turnlog.daemon.streams import Streams, event_frame
from turnlog.engine import Engine
from turnlog.events import types as ev
from turnlog.events.content import Content, Json
from turnlog.events.errors import Refused
from turnlog.store import Damaged, Head

DELETE_WAIT_S = 2.0  # for a session that is just unloading
SSE = "text/event-stream"
_SESSION = "/v1/sessions/{id}"
_READERS: tuple[Role, ...] = ("user", "auditor")
_ASKED: tuple[Role, ...] = ("user", "approver", "auditor")
_ANYONE: tuple[Role, ...] = (*_ASKED, "callback")


@dataclass(kw_only=True)
class Routes:
    engine: Engine
    runner: Runner
    grants: Grants
    streams: Streams
    metrics: Metrics
    limits: Limits
    read: Reads
    slowly: Reads  # for work that goes through a whole log or store, so that it holds up no other read
    catalog: listing.Catalog = field(default_factory=listing.Catalog)
    _creating: set[str] = field(default_factory=set)

    @endpoint("GET", "/v1/sessions", shapes.Sessions, query=shapes.SessionsQuery, roles=_READERS, scoped=True)
    async def list_sessions(self, request: Request, query: shapes.SessionsQuery) -> shapes.Sessions:
        """List sessions, the one whose turn last began, parked or ended first."""
        read, labels = self.slowly if query.search else self.read, access_of(request).narrowed(query.labels)
        return await read(listing.sessions, self.engine.log, self.catalog, query, labels)

    @endpoint("POST", "/v1/sessions", shapes.SessionDetail, status=201, body=shapes.NewSession, fails=(422,),
              roles=("user",), scoped=True, session_field="id", creates=True)  # fmt: skip
    async def create_session(self, request: Request, body: shapes.NewSession) -> shapes.SessionDetail:
        """Create a session with options and labels of its own."""
        id, labels, log = body.id or self.engine.ids(), access_of(request).labels_for(body.labels), self.engine.log
        options = await self._granted(request, body.options)
        taken = Problem(409, "session_exists", f"the id {id} is taken")
        if id in self._creating:
            raise taken
        self._creating.add(id)
        try:
            if await self.read(log.backend.head, id):
                raise taken
            await self.runner.configure(id, options, labels)
        finally:
            self._creating.remove(id)
        return await self.read(listing.session, log, self.catalog, id)

    @endpoint("DELETE", "/v1/sessions", list[Deleted], query=shapes.LabelQuery, fails=(409,), scoped=True)
    async def delete_sessions(self, request: Request, query: shapes.LabelQuery) -> list[Deleted]:
        """Erase every session that has all the given labels, if none of them is running."""
        if not query.label:
            raise invalid("give at least one label, as ?label=NAME=VALUE")
        access, engine = access_of(request), self.engine
        labels = access.narrowed(query.labels)
        await self._prepare_to_delete(await self.slowly(engine.sessions, labels=labels))
        return await self.slowly(
            audit.delete_labelled, engine.log, labels, access.by, wait_s=DELETE_WAIT_S, clock=engine.clock
        )

    @endpoint("GET", _SESSION, shapes.SessionDetail, roles=_READERS)
    async def get_session(self, request: Request, id: str) -> shapes.SessionDetail:
        """A session's status, options and last result."""
        return await self.read(listing.session, self.engine.log, self.catalog, id)

    @endpoint("PATCH", _SESSION, shapes.SessionDetail, body=shapes.Changes, fails=(422,))
    async def configure_session(self, request: Request, id: str, body: shapes.Changes) -> shapes.SessionDetail:
        """Replace some of a session's own options, at once."""
        await self.read(self.engine.log.head, id)
        await self.runner.configure(id, await self._granted(request, body.options))
        return await self.read(listing.session, self.engine.log, self.catalog, id)

    @endpoint("DELETE", _SESSION, Deleted)
    async def delete_session(self, request: Request, id: str) -> Deleted:
        """Erase a session that is not running, with its subagents."""
        engine = self.engine
        await self.slowly(engine.log.backend.finish_erasures)  # so that no 404 hides an earlier try's unfinished work
        await self._prepare_to_delete([await self.read(engine.log.head, id)])
        by = request.state.by
        [deleted] = await self.slowly(audit.delete, engine.log, id, by, wait_s=DELETE_WAIT_S, clock=engine.clock)
        return deleted

    @endpoint("POST", f"{_SESSION}/messages", shapes.Accepted, status=202, body=shapes.NewMessage, fails=(422, 429),
              roles=("user",), creates=True)  # fmt: skip
    async def send_message(self, request: Request, id: str, body: shapes.NewMessage) -> shapes.Accepted:
        """Queue input, creating the session if need be. The answer comes once it is on disk."""
        access = access_of(request)
        labels = access.labels_for(body.labels)
        with refusal_means(400, "invalid_request"):
            input = access.input(body.content, body.when, body.key or "")
            event = input if body.at is None else waits.timed(input, body.at)
        with refusal_means(429, "queue_full"):
            return shapes.Accepted(id, duplicate=not await self.runner.deliver(id, event, labels))

    @endpoint("GET", f"{_SESSION}/messages", shapes.Conversation, roles=_READERS)
    async def list_messages(self, request: Request, id: str) -> shapes.Conversation:
        """The conversation as a person would see it, with each call and what came of it."""
        return await self.read(listing.conversation, self.engine.log, id)

    @endpoint("GET", f"{_SESSION}/events", SSE, query=shapes.EventsQuery, fails=(409,), roles=_READERS)
    async def stream_events(self, request: Request, id: str, query: shapes.EventsQuery) -> Response:
        """The session's events, each with its number as its id, and provisional deltas with none."""
        try:
            after = msgspec.convert(request.headers.get("last-event-id") or query.after, shapes.Seq, strict=False)
        except ValueError:
            raise invalid("Last-Event-ID must be the number of an event") from None
        if after > (last := (await self.read(self.engine.log.head, id)).seq):
            raise Refused(f"session {id} has events 1 to {last}, and no event {after}")
        return self.streams.response(access_of(request), id, after, event_frame, follow=query.follow)

    @endpoint("GET", "/v1/events", feed.Events, query=feed.FeedQuery, fails=(409,), roles=("auditor",), scoped=True)
    async def list_events(self, request: Request, query: feed.FeedQuery) -> feed.Events:
        """Every session's events after a cursor, each once and in its session's order."""
        return await self.read(feed.page, self.engine.log, query, access_of(request).scope)

    @endpoint("GET", "/v1/budgets", budgets.BudgetReport, query=shapes.LabelQuery, fails=(422,), roles=("auditor",),
              scoped=True)  # fmt: skip
    async def read_budgets(self, request: Request, query: shapes.LabelQuery) -> budgets.BudgetReport:
        """The budgets, and what has been spent of each."""
        return await self.slowly(budgets.report, self.engine.budgets, query, access_of(request))

    @endpoint("PUT", "/v1/budgets", budgets.Restarted, body=budgets.BudgetChange, fails=(409, 422))
    async def change_budget(self, request: Request, body: budgets.BudgetChange) -> budgets.Restarted:
        """Set or remove a budget, and restart the turns that it makes room for."""
        return await self.slowly(budgets.change, self.engine.budgets, body, access_of(request).by)

    @endpoint("GET", "/v1/costs", shapes.Costs, query=shapes.CostsQuery, fails=(409,), roles=_READERS, scoped=True)
    async def list_costs(self, request: Request, query: shapes.CostsQuery) -> shapes.Costs:
        """Tokens and dollars, by session, model, subagent, day or label:NAME."""
        return await self.slowly(listing.costs, self.engine.log, query, access_of(request).narrowed(query.labels))

    @endpoint("GET", "/v1/approvals", shapes.Approvals, query=shapes.PageQuery, roles=_ASKED, scoped=True)
    async def list_approvals(self, request: Request, query: shapes.PageQuery) -> shapes.Approvals:
        """The questions that wait in any session. `limit` counts sessions."""
        return await self.read(listing.all_approvals, self.engine.log, query, access_of(request))

    @endpoint("GET", f"{_SESSION}/approvals", shapes.Approvals, roles=_ASKED)
    async def list_session_approvals(self, request: Request, id: str) -> shapes.Approvals:
        """The questions that wait in one session, its subagents' included."""
        return await self.read(listing.approvals, self.engine.log, id, access_of(request))

    @endpoint("POST", f"{_SESSION}/approvals/{{tool_use_id:path}}", shapes.Done, body=shapes.Answer, fails=(422,),
              roles=("user", "approver"))  # fmt: skip
    async def answer_approval(self, request: Request, id: str, tool_use_id: str, body: shapes.Answer) -> shapes.Done:
        """Allow or deny a waiting call or plan, or answer a question."""
        with refusal_means(400, "invalid_request"):
            call, by = messages.label(tool_use_id, "a call's id"), request.state.by
        if isinstance(body, shapes.Denial):
            answer = Deny(body.message, body.interrupt, by).answer(call)
        else:
            remark = Content.of(body.message) if body.message else None
            answer = msgspec.structs.replace(Allow(body.input, by).answer(call), message=remark)
        with refusal_means(409, "not_waiting"):
            await self.read(access_of(request).check_answer, self.engine.log, id, call)
            with refusal_means(400, "invalid_request"):
                await self.read(answers.check_input, self.engine.log, id, answer)
            return shapes.Done(id, await self.runner.deliver(id, answer))

    @endpoint("POST", f"{_SESSION}/interrupt", shapes.Done, fails=(422,), roles=("user",))
    async def interrupt_turn(self, request: Request, id: str) -> shapes.Done:
        """End the open turn."""
        await self.read(self.engine.log.head, id)
        return shapes.Done(id, await self.runner.interrupt(id, request.state.by))

    @endpoint("POST", f"{_SESSION}/resume", shapes.Done, fails=(422,))
    async def resume_turn(self, request: Request, id: str) -> shapes.Done:
        """Restart a turn that is parked for a rate limit, or for crashing its process."""
        parked = (await self.read(self.engine.log.head, id)).parked_for not in ("", *ev.ANSWERABLE)
        return shapes.Done(id, parked and await self.runner.deliver(id, ev.TurnUnparked(by=request.state.by)))

    @endpoint("POST", f"{_SESSION}/close", shapes.Done)
    async def close_session(self, request: Request, id: str) -> shapes.Done:
        """Run the SessionEnd hooks and end the session's MCP servers. It can be used again."""
        await self.read(self.engine.log.head, id)
        await self.runner.close(id)
        return shapes.Done(id, True)

    @endpoint("POST", f"{_SESSION}/fork", shapes.SessionDetail, status=201, body=shapes.NewFork)
    async def fork_session(self, request: Request, id: str, body: shapes.NewFork) -> shapes.SessionDetail:
        """Branch a session at any event."""
        engine = self.engine
        new = await self.slowly(
            audit.fork, engine.log, id, body.at, _new_id(body.id or engine.ids()), clock=engine.clock
        )
        return await self.read(listing.session, engine.log, self.catalog, new)

    @endpoint("GET", f"{_SESSION}/verdict", Verdict, roles=("auditor",))
    async def verify_session(self, request: Request, id: str) -> Verdict:
        """Check the chain, content, invariants and requests of the session and its subagents."""
        await self.read(self.engine.log.head, id)
        verdict = await self.slowly(audit.verify, self.engine.log, id)
        if verdict.ok:
            self.catalog.forget(id)
        else:
            problem = f"event {verdict.bad_event}: {verdict.problem}"
            await self.read(self.catalog.note_damage, self.engine.log, id, problem)
        return verdict

    @endpoint("GET", f"{_SESSION}/holds", list[Hold], roles=("auditor",))
    async def list_session_holds(self, request: Request, id: str) -> list[Hold]:
        """The legal holds that keep a session: on it, on its labels, or on a fork of it."""
        return await self.read(audit.list_holds, self.engine.log, id)

    @endpoint("GET", "/v1/holds", list[Hold], query=holds.HoldsQuery, roles=("auditor",))
    async def list_holds(self, request: Request, query: holds.HoldsQuery) -> list[Hold]:
        """The legal holds in force, oldest first."""
        return await self.slowly(audit.list_holds, self.engine.log, history=query.history)

    @endpoint("POST", "/v1/holds", holds.Placed, status=201, body=holds.NewHold, fails=(404, 409, 422))
    async def place_hold(self, request: Request, body: holds.NewHold) -> holds.Placed:
        """Keep a session, or every session with some labels, from every erasure."""
        return await self.read(holds.place, self.engine, body, access_of(request).by)

    @endpoint("POST", "/v1/holds/release", Hold, body=holds.HoldTarget, fails=(409, 422))
    async def release_hold(self, request: Request, body: holds.HoldTarget) -> Hold:
        """End a legal hold. Where its target has several, `reason` says which."""
        return await self.read(
            audit.release_hold, self.engine.log, body.session, labels=body.labels, reason=body.reason,
            by=access_of(request).by, clock=self.engine.clock,
        )  # fmt: skip

    @endpoint("GET", f"{_SESSION}/profile", list[Profile], roles=_READERS)
    async def profile_session(self, request: Request, id: str) -> list[Profile]:
        """Where each turn's time went."""
        return await self.slowly(lambda: list(audit.profile(self.engine.log, id)))

    @endpoint("POST", "/v1/query", shapes.Rows, body=shapes.Query, fails=(422,), roles=("auditor",), scoped=True,
              session_field="session")  # fmt: skip
    async def run_query(self, request: Request, body: shapes.Query) -> shapes.Rows:
        """Run SQL over the sessions that the caller can reach. It reaches no file or network."""
        with refusal_means(400, "bad_query"):
            return await self.slowly(queries.answer, self.engine.log, body, access_of(request).scope, self.limits)

    @endpoint("GET", f"{_SESSION}/view", SSE, roles=_READERS)
    async def stream_view(self, request: Request, id: str) -> Response:
        """What the daemon's own page shows. Its form may change in any release."""
        log = self.engine.log
        head, labels = await self.read(lambda: (log.head(id), log.backend.labels(id)))

        async def on_damage(damage: Damaged) -> None:
            await self.read(self.catalog.note_damage, log, id, f"event {damage.seq}: {damage.problem}")

        records = self.streams.chunks(access_of(request), id, 0, page.record_framer(), on_damage=on_damage)
        return self.streams.sending(page.view_chunks(head, labels, records))

    @endpoint("GET", "/", "text/html", open=True)
    async def get_page(self, request: Request) -> Response:
        """The page, which asks for the token."""
        return page.response()

    @endpoint("GET", "/healthz", shapes.Health, open=True)
    async def check_health(self, request: Request) -> shapes.Health:
        """Whether the actors answer and the store can be read."""
        await self.engine.acheck_health()
        return shapes.Health("ok")

    @endpoint("GET", "/metrics", "text/plain", roles=("auditor",))
    async def get_metrics(self, request: Request) -> Response:
        """Prometheus metrics."""
        return Response(await self.read(generate_latest, self.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @endpoint("GET", "/v1/me", shapes.Caller, roles=_ANYONE, scoped=True)
    async def get_caller(self, request: Request) -> shapes.Caller:
        """The caller's name, roles and labels."""
        principal = access_of(request).principal
        return shapes.Caller(principal.name, sorted(principal.roles), dict(principal.labels))

    @endpoint("GET", "/openapi.json", Json, roles=_ANYONE, scoped=True)
    async def get_openapi(self, request: Request) -> Json:
        """This document."""
        return openapi.document(ENDPOINTS, request.scope.get("root_path", ""))

    async def _granted(self, request: Request, options: Json) -> Json:
        access_of(request).check_options(options)
        return await self.grants.check(options)

    async def _prepare_to_delete(self, heads: Sequence[Head]) -> None:
        held = await self.slowly(lambda: Guard(self.engine.log).held(heads))
        heads = [head for head in heads if head.session not in held]  # those stay, so they are left running
        for head in heads:
            if head.status == "running":
                raise Problem(409, "session_busy", f"session {head.session} is running: interrupt it first")
        for head in heads:
            await self.runner.close(head.session)


def _new_id(id: str) -> str:
    if id.endswith("\n"):  # the one thing that a pattern's $ lets through
        raise invalid("an id cannot end in a line break")
    return id
