"""Sessions and waiting questions as the routes give them, a page at a time. Everything here blocks on the store."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, get_args

from msgspec.structs import replace

from turnlog import Pending, audit, views
from turnlog.audit.catalog import title_of
from turnlog.audit.history import History
from turnlog.daemon import shapes
from turnlog.events import types as ev
from turnlog.events.labels import Labels
from turnlog.events.state import Status
from turnlog.events.usage import Usage
from turnlog.results import Result
from turnlog.store import Damaged, Head, Log, UnknownSession
from turnlog.store.log import SUBAGENT_MARK

_HEADS_AT_ONCE = 256
# Messages that will set a session running. Until they do, a client that polls would take the last result for its own.
_MOVERS: dict[str, tuple[type[ev.Event], ...]] = {
    "idle": (ev.InputReceived,),
    "parked": (ev.ApprovalAnswered, ev.CallResolved, ev.TurnUnparked, ev.InterruptRequested),
}
Position = tuple[float, str]


def roots(log: Log, status: str, before: Position | None = None) -> Iterator[Head]:
    while heads := log.backend.roots(status, before, _HEADS_AT_ONCE):
        yield from heads
        before = _position(heads[-1])


def sessions(log: Log, query: shapes.SessionsQuery, labels: Labels) -> shapes.Sessions:
    statuses = (query.status,) if query.status else get_args(Status)
    heads, following = _page(_newest_first(log, statuses, query, labels), query)
    return shapes.Sessions([shapes.Session(**_summary(History(log, head))) for head in heads], following)


def session(log: Log, id: str) -> shapes.SessionDetail:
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
    summary = _summary(history)
    movers = _MOVERS.get(summary["status"], ())
    if any(isinstance(event, movers) for event in inbox):
        summary |= {"status": "running", "parked_for": ""}
    return shapes.SessionDetail(
        **summary,
        model=state.model if config else "",
        context_tokens=state.context_tokens if config else 0,
        queued=len((log.with_inbox(id, content=False) if inbox else state).queue),
        options=config.overrides.value if config and config.overrides else {},
        result=outcome,
    )


def all_approvals(log: Log, query: shapes.PageQuery, labels: Labels) -> shapes.Approvals:
    """Gives every question of `limit` sessions. A session that is still running may have some."""
    open_turns = _newest_first(log, ("parked", "running"), query, labels)
    heads, following = _page((head for head in open_turns if head.questions), query)
    found: list[shapes.Approval] = []
    for head in heads:
        with suppress(Damaged, UnknownSession):  # one bad session must not hide the others' questions
            found += approvals(log, head.session).approvals
    return shapes.Approvals(found, following)


def approvals(log: Log, id: str) -> shapes.Approvals:
    state = log.with_inbox(id, content=False)
    if not state.pending:
        return shapes.Approvals([], None)
    history, labels = History(log, id), log.backend.labels(id)
    load = history.load  # only what is shown: the conversation may be long
    turn = state.turn and replace(state.turn, input=state.turn.input and load(state.turn.input))
    queue = tuple(load(one) if one.received.blocks[0].content.seq else one for one in state.queue)
    state = replace(state, turn=turn, queue=queue, logged_config=load(state.config))
    return shapes.Approvals([_approval(Pending.of(id, load(one), state), labels) for one in state.pending], None)


def _approval(pending: Pending, labels: dict[str, str]) -> shapes.Approval:
    same = ("session", "tool_use_id", "tool", "input", "since", "kind", "reason", "origin", "by")
    return shapes.Approval(
        **{name: getattr(pending, name) for name in same},
        expires_at=pending.expires_at or None,
        queued=list(pending.queued),
        labels=labels,
    )


def conversation(log: Log, id: str) -> shapes.Conversation:
    history = History(log, id)
    return shapes.Conversation(views.messages(history.events()), history.head.seq)


def costs(log: Log, query: shapes.CostsQuery, labels: Labels) -> shapes.Costs:
    def row(usage: Usage) -> shapes.Cost:
        return shapes.Cost(**{name: getattr(usage, name) for name in shapes.Cost.__struct_fields__})

    bill = audit.cost(log, by=query.by, since=query.since, labels=labels)
    return shapes.Costs({key: row(usage) for key, usage in bill.rows.items()}, row(bill.total), list(bill.problems))


def _summary(history: History) -> dict[str, Any]:
    head, title = history.head, ""
    with suppress(Damaged):  # it is listed all the same, and reading it names the damage
        title = title_of(history)
    same = ("status", "parked_for", "seq", "turns", "cost_usd", "created_at", "updated_at")
    return {name: getattr(head, name) for name in same} | {
        "id": head.session,
        "title": title,
        "wake_at": head.wake_at or None,
        "approvals": head.questions,
        "fork_of": head.fork_of or None,
        "labels": history.log.backend.labels(head.session),
    }


def _position(head: Head) -> Position:
    return head.since, head.session


def _newest_first(log: Log, statuses: tuple[str, ...], query: shapes.PageQuery, labels: Labels) -> Iterator[Head]:
    since, _, id = query.cursor.partition("_")
    before = (float(since), id) if query.cursor else None
    if labels:  # the index of labels has no order by time, so a page costs all the sessions that have them
        heads = (h for h in log.sessions(labels=labels) if h.status in statuses and SUBAGENT_MARK not in h.session)
        return iter(sorted((h for h in heads if not before or _position(h) < before), key=_position, reverse=True))
    return iter(heapq.merge(*(roots(log, status, before) for status in statuses), key=_position, reverse=True))


def _page(heads: Iterator[Head], query: shapes.PageQuery) -> tuple[list[Head], str | None]:
    page = list(islice(heads, query.limit))
    following = f"{float(page[-1].since)!r}_{page[-1].session}" if next(heads, None) else None
    return list({head.session: head for head in page}.values()), following  # one may have changed status meanwhile
