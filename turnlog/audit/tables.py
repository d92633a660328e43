"""The tables that SQL is run over: their columns, and their rows as read from the store."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from turnlog.audit.counting import own_records
from turnlog.audit.history import History
from turnlog.events.blocks import Block, text_of
from turnlog.events.content import Content, contents_of, encode, map_content
from turnlog.events.usage import Ledger, Usage, add, total
from turnlog.store import Head
from turnlog.store.log import SUBAGENT_MARK, root_of
from turnlog.views import Approval, Call, Record, Request, Timer, Turn
from turnlog.views.records import value_of

TEXT, NUMBER, REAL, FLAG, TIME, JSON = "VARCHAR", "BIGINT", "DOUBLE", "BOOLEAN", "TIMESTAMPTZ", "JSON"
_RECORDS_AT_ONCE = 256  # whose content is in memory together


class Column(NamedTuple):
    type: str
    get: Callable[[Any], Any]
    loads: tuple[str, ...] = ()  # the record's fields whose content it reads
    empty: object = None  # the value that stands for NULL

    def values(self, rows: Sequence[Any]) -> list[Any]:
        found, empty = map(self.get, rows), self.empty
        return list(found) if empty is None else [None if value == empty else value for value in found]


class SessionRow(msgspec.Struct):
    head: Head
    usage: Ledger = ()


def _text(path: str) -> Column:
    """Makes a column of a field, which is NULL where the field is empty or lies behind a None."""
    return _field(TEXT, path, empty="")


def _field(type: str, path: str, empty: object = None) -> Column:
    owner, _, name = path.rpartition(".")
    if not owner:
        return Column(type, attrgetter(name), empty=empty)
    return Column(type, lambda row: getattr(getattr(row, owner), name, None), empty=empty)


def _json(get: Callable[[Any], Any], *loads: str) -> Column:
    return Column(JSON, lambda row: None if (value := get(row)) is None else encode(value).decode(), loads)


def _said(field: str, content: Callable[[Any], Content | None]) -> Column:
    return Column(TEXT, lambda row: (held := getattr(row, field)) and value_of(content(held)), (field,))


def _used(type: str, figure: Callable[[Usage], Any]) -> Column:
    return Column(type, lambda row: figure(row.usage[0] if len(row.usage) == 1 else total(row.usage)))


_WHEN = {
    "turn": _field(NUMBER, "turn", empty=0),
    "seq": _field(NUMBER, "seq"),
    "at": _field(TIME, "at"),
    "duration_s": _field(REAL, "duration_s"),
}
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_SPEND = {
    **{name: _used(NUMBER, attrgetter(name)) for name in _TOKENS},
    "cost_usd": _used(REAL, attrgetter("cost_usd")),
    "cost_complete": _used(FLAG, lambda usage: not (usage.unpriced or usage.incomplete)),
}
# Every table begins with these, which are read from the session's `History`.
SHARED = {
    "session": Column(TEXT, lambda history: history.head.session),
    "root": Column(TEXT, lambda history: root_of(history.head.session)),
    "labels": Column("MAP(VARCHAR, VARCHAR)", lambda history: history.log.backend.labels(history.head.session)),
}
TABLES: dict[str, dict[str, Column]] = {
    "sessions": {
        "parent": Column(TEXT, lambda row: row.head.session.rpartition(SUBAGENT_MARK)[0] or None),
        "fork_of": _text("head.fork_of"),
        "at": _field(TIME, "head.created_at"),
        "updated_at": _field(TIME, "head.updated_at"),
        "status": _text("head.status"),
        "parked_for": _text("head.parked_for"),
        "events": Column(NUMBER, lambda row: row.head.seq - row.head.fork_seq),
        **_SPEND,
    },
    "turns": {
        **_WHEN,
        "asked_by": _text("by"),
        "reason": _text("ended.reason"),
        "is_error": _field(FLAG, "ended.is_error"),
        "steps": _field(NUMBER, "ended.steps"),
        "answer": _said("ended", attrgetter("text")),
        "app_version": _text("started.app_version"),
        **_SPEND,
    },
    "requests": {
        **_WHEN,
        "request": _field(NUMBER, "number"),
        "purpose": _text("purpose"),
        "model": _text("model"),
        "outcome": _text("outcome"),
        "stop_reason": _text("reply.stop_reason"),
        "failure": _text("failure.failure"),
        "discarded": _text("discarded"),
        "request_id": Column(TEXT, lambda row: getattr(row.reply or row.failure, "request_id", "") or None),
        "first_byte_ms": _field(NUMBER, "reply.first_byte_ms"),
        **_SPEND,
    },
    "calls": {
        **_WHEN,
        "call": _field(NUMBER, "number"),
        "id": _text("id"),
        "request": _field(NUMBER, "request"),
        "tool": _text("tool"),
        "input": _json(attrgetter("input"), "block", "started_with"),
        "proposed_input": _json(attrgetter("proposed_input"), "block"),
        "edited_by": _text("edited_by")._replace(loads=("block", "edit")),
        "outcome": _text("status"),
        "result": Column(TEXT, lambda row: row.result and row.result.text, ("result",)),
        "late_result": Column(TEXT, lambda row: row.late_result and row.late_result.text, ("late_result",)),
        "deferred": _text("deferred"),
        "resolved_by": _text("resolved_by"),
        "basis": _text("basis"),
        "rule": _said("rule", lambda rule: rule),
        "approved_by": _text("approved_by"),
        "denied_by": _text("denied_by"),
        "tries": Column(NUMBER, lambda row: len(row.runs)),
        "idempotency_key": _text("key"),
        "discarded": _field(FLAG, "discarded"),
        "subagent": _text("subagent"),
    },
    "approvals": {
        **_WHEN,
        "call": _field(NUMBER, "question.call"),
        "id": _text("question.id"),
        "kind": _text("question.kind"),
        "tool": _text("question.tool"),
        "input": _json(lambda row: value_of(row.question.input), "question"),
        "basis": _text("question.basis"),
        "outcome": _text("status"),
        "answered_by": _text("answer.by"),
        "answered_at": _field(TIME, "answer.at"),
        "answered_input": _json(lambda row: row.answer and value_of(row.answer.input), "answer"),
        "message": _said("answer", attrgetter("message")),
    },
    "timers": {
        **_WHEN,
        "name": _text("name"),
        "due": _field(TIME, "due"),
        "cron": _text("terms.cron"),
        "tz": _text("terms.tz"),
        "text": Column(TEXT, lambda row: text_of(row.terms.blocks), ("terms",)),
        "set_by": _text("terms.by"),
        "outcome": _text("status"),
        "run_session": _text("run_session"),
    },
}
_TABLE_OF: dict[type[Record], str] = {
    Turn: "turns",
    Request: "requests",
    Call: "calls",
    Approval: "approvals",
    Timer: "timers",
}

Wanted = Mapping[str, Collection[str]]  # by table: its columns
Batch = tuple[str, dict[str, list[Any]]]  # a table, and some of its rows by column


def batches(history: History, wanted: Wanted, since: float, until: float) -> Iterator[Batch]:
    """Reads one session's rows that began in this period. Only the content of the wanted columns is fetched."""
    row = SessionRow(history.head)
    spends = not _SPEND.keys().isdisjoint(wanted.get("sessions", ()))
    if spends or wanted.keys() - {"sessions"}:
        authors = any(name.endswith("_by") for names in wanted.values() for name in names)
        records = own_records(history, calls="calls" in wanted, authors=authors, until=until)
        while page := list(islice(records, _RECORDS_AT_ONCE)):
            for kind, table in _TABLE_OF.items():
                if table in wanted or (spends and kind is Request):
                    rows = [record for record in page if type(record) is kind and since <= record.at < until]
                    if spends:
                        row.usage = add(row.usage, (u for r in rows if isinstance(r, Request) for u in r.usage))
                    if rows and table in wanted:
                        yield _batch(history, table, wanted[table], rows)
    if "sessions" in wanted:
        yield _batch(history, "sessions", wanted["sessions"], [row])


def _batch(history: History, table: str, names: Collection[str], rows: Sequence[Any]) -> Batch:
    own = {name: TABLES[table][name] for name in names if name not in SHARED}
    _load(history, rows, {field for column in own.values() for field in column.loads})
    shared = {name: [SHARED[name].get(history)] * len(rows) for name in names if name in SHARED}
    return table, shared | {name: column.values(rows) for name, column in own.items()}


def _load(history: History, rows: Sequence[Any], fields: Iterable[str]) -> None:
    """Puts the content into these fields of the rows, in one trip to the store."""
    places = [(row, field, value) for field in fields for row in rows if (value := getattr(row, field))]
    if not places:
        return
    loaded = iter(history.load_contents(contents_of([value for _, _, value in places])))
    for row, field, value in places:
        if type(value) is Block:  # the common case, and much quicker this way
            setattr(row, field, replace(value, content=next(loaded)))
        else:
            setattr(row, field, map_content(value, lambda _: next(loaded)))
