"""Sessions and waiting questions as the routes give them, a page at a time. Everything here blocks on the store."""

import heapq
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, get_args

from msgspec.structs import replace

from turnlog import Pending, audit, views
from turnlog.audit import catalog
from turnlog.audit.catalog import Listed
from turnlog.audit.history import History
from turnlog.audit.reporting import markdown
from turnlog.daemon import shapes
from turnlog.daemon.access import Access
from turnlog.events import types as ev
from turnlog.events.labels import Labels, format_labels
from turnlog.events.state import State, Status
from turnlog.events.usage import Usage
from turnlog.results import Result
from turnlog.store import Damaged, Head, Log, UnknownSession

_SCAN_S = 1.0
_REMEMBER_S = 60.0
_REMEMBERED_MAX = 10_000
# Messages that will set a session running. Until they do, a client that polls would take the last result for its own.
_MOVERS: dict[str, tuple[type[ev.Event], ...]] = {
    "idle": (ev.InputReceived,),
    "parked": (ev.ApprovalAnswered, ev.CallResolved, ev.TurnUnparked, ev.InterruptRequested),
}
Position = tuple[float, str]


class Catalog:
    """Describes sessions for lists. It remembers each for a while, since the page asks every few seconds."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, Listed]] = {}  # with when it was read; the oldest first
        self._lock = threading.Lock()

    def listed(self, log: Log, head: Head) -> Listed:
        at, found = self._known.get(head.session, (0.0, None))
        if found is None or found.head != head or (not found.problem and time.monotonic() > at + _REMEMBER_S):
            found = self._remember(catalog.listed(log, head) or Listed(head))
        return found

    def note_damage(self, log: Log, id: str, problem: str) -> None:
        """Marks a session in which a fuller reading has found damage, until its log changes."""
        self._remember(replace(self.listed(log, log.head(id)), problem=problem))

    def forget(self, id: str) -> None:
        with self._lock:
            self._known.pop(id, None)

    def _remember(self, found: Listed) -> Listed:
        with self._lock:
            self._known.pop(found.head.session, None)
            self._known[found.head.session] = time.monotonic(), found
            if len(self._known) > _REMEMBERED_MAX:
                del self._known[next(iter(self._known))]
        return found


def sessions(log: Log, known: Catalog, query: shapes.SessionsQuery, labels: Labels) -> shapes.Sessions:
    """Gives a page. One that passes over many sessions ends early, and its `next` says where to go on."""
    heads = _newest_first(log, (query.status,) if query.status else get_args(Status), query, labels)
    page: dict[str, shapes.Session] = {}  # by id, since one may change status meanwhile and come twice
    deadline = time.monotonic() + _SCAN_S
    for head in heads:
        if found := _matching(log, known, head, query):
            page[head.session] = shapes.Session(**_summary(found))
        if len(page) == query.limit or (not found and time.monotonic() > deadline):
            return shapes.Sessions(list(page.values()), _cursor(head) if next(heads, None) else None)
    return shapes.Sessions(list(page.values()), None)


def _matching(log: Log, known: Catalog, head: Head, query: shapes.SessionsQuery) -> Listed | None:
    if head.updated_at < query.since or (query.until is not None and head.created_at >= query.until):
        return None
    if query.mark == "waiting" and not head.questions:
        return None
    found = known.listed(log, head)
    if found.head.deleted_by or not found.has(query.mark):
        return None
    if query.search.lower() in f"{head.session} {format_labels(found.labels)}".lower():
        return found
    searched = catalog.listed(log, head, query.search)
    return searched and replace(searched, title=found.title, problem=found.problem or searched.problem)


def session(log: Log, known: Catalog, id: str) -> shapes.SessionDetail:
    inbox = [event for _, event in log.inbox(id)]  # before the head, or one that is being taken would be in neither
    history = History(log, id)
    state = log.fold(history.reader, content=False)
    config = state.logged_config and history.load(state.logged_config)  # a fork of the first event has none
    last = state.last and history.load(state.last)
    outcome = None
    if last:
        result = Result.of(id, last)
        outcome = shapes.Outcome(
            turn=last.turn,
            text=result.text,
            is_error=result.is_error,
            reason=result.reason,
            output=result.output,
            cost_usd=result.cost_usd,
        )
    summary = _summary(known.listed(log, history.head))
    movers = _MOVERS.get(summary["status"], ())
    if any(isinstance(event, movers) for event in inbox):
        summary |= {"status": "running", "parked_for": "", "failed": ""}
    return shapes.SessionDetail(
        **summary,
        model=state.model if config else "",
        context_tokens=state.context_tokens if config else 0,
        queued=len((log.with_inbox(id, content=False) if inbox else state).queue),
        options=config.overrides.value if config and config.overrides else {},
        result=outcome,
    )


def all_approvals(log: Log, query: shapes.PageQuery, access: Access) -> shapes.Approvals:
    """Gives every question of `limit` sessions. A session that is still running may have some."""
    open_turns = _newest_first(log, ("parked", "running"), query, access.narrowed(query.labels))
    heads, following = _page((head for head in open_turns if head.questions), query)
    found: list[shapes.Approval] = []
    for head in heads:
        with suppress(Damaged, UnknownSession):  # one bad session must not hide the others' questions
            found += approvals(log, head.session, access).approvals
    return shapes.Approvals(found, following)


def approvals(log: Log, id: str, access: Access | None = None) -> shapes.Approvals:
    state = log.with_inbox(id, content=False)
    if not state.pending:
        return shapes.Approvals([], None)
    load = History(log, id).load  # only what is shown: the conversation may be long
    turn = state.turn and replace(state.turn, input=state.turn.input and load(state.turn.input))
    queue = tuple(load(one) if one.received.blocks[0].content.seq else one for one in state.queue)
    state = replace(state, turn=turn, queue=queue, logged_config=load(state.config))
    return shapes.Approvals(
        [_approval(log, Pending.of(id, load(one), state), state, access) for one in state.pending], None
    )


def _approval(log: Log, pending: Pending, state: State, access: Access | None) -> shapes.Approval:
    tools = state.config.definitions.value if state.config.definitions else ()
    gives_results = pending.kind == "result" and access and "callback" in access.principal.roles
    same = ("session", "tool_use_id", "tool", "input", "since", "kind", "reason", "origin", "by")
    return shapes.Approval(
        **{name: getattr(pending, name) for name in same},
        expires_at=pending.expires_at or None,
        queued=list(pending.queued),
        labels=log.backend.labels(pending.session),
        description=next((tool.get("description", "") for tool in tools if tool.get("name") == pending.tool), ""),
        cannot_answer=access.why_not_answer(log, state, pending.kind) if access and not gives_results else "",
        formatted=markdown.tree(str(pending.input.get("plan"))) if pending.kind == "plan" else None,
    )


def conversation(log: Log, id: str) -> shapes.Conversation:
    history = History(log, id)
    return shapes.Conversation(views.messages(history.events()), history.head.seq)


def costs(log: Log, query: shapes.CostsQuery, labels: Labels) -> shapes.Costs:
    def row(usage: Usage) -> shapes.Cost:
        return shapes.Cost(**{name: getattr(usage, name) for name in shapes.Cost.__struct_fields__})

    bill = audit.cost(log, by=query.by, since=query.since, labels=labels)
    return shapes.Costs({key: row(usage) for key, usage in bill.rows.items()}, row(bill.total), list(bill.problems))


def _summary(listed: Listed) -> dict[str, Any]:
    head = listed.head
    same = ("status", "parked_for", "seq", "turns", "cost_usd", "created_at", "updated_at")
    return {name: getattr(head, name) for name in same} | {
        "id": head.session,
        "title": listed.title,
        "wake_at": head.wake_at or None,
        "approvals": head.questions,
        "fork_of": head.fork_of or None,
        "labels": listed.labels,
        "failed": listed.failed,
        "unknown": listed.unknown,
        "damage": listed.problem,
        "match": listed.match.excerpt if listed.match else "",
    }


def _position(head: Head) -> Position:
    return head.since, head.session


def _cursor(head: Head) -> str:
    return f"{float(head.since)!r}_{head.session}"


def _newest_first(log: Log, statuses: tuple[str, ...], query: shapes.PageQuery, labels: Labels) -> Iterator[Head]:
    since, _, id = query.cursor.partition("_")
    before = (float(since), id) if query.cursor else None
    if labels:  # the index of labels has no order by time, so a page costs all the sessions that have them
        heads = (h for h in log.roots(labels) if h.status in statuses)
        return iter(sorted((h for h in heads if not before or _position(h) < before), key=_position, reverse=True))
    by_status = (log.backend.all_roots(status, before) for status in statuses)
    return iter(heapq.merge(*by_status, key=_position, reverse=True))


def _page(heads: Iterator[Head], query: shapes.PageQuery) -> tuple[list[Head], str | None]:
    page = list(islice(heads, query.limit))
    following = _cursor(page[-1]) if next(heads, None) else None
    return list({head.session: head for head in page}.values()), following  # one may have changed status meanwhile
