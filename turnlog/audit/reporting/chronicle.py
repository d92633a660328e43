"""Makes a record for the page from each event, with what the event changed in the log's reading (`turnlog.views`).

A record gives its event's fields, less the empty ones. Content and blocks stand there as {"c": n} and {"b": n}, which
index two lists that the records extend as they go. So each is stored once, however many requests it was part of.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from msgspec import Raw, Struct

from turnlog.audit.catalog import failure_of
from turnlog.audit.reporting import diffs, markdown
from turnlog.audit.reporting.tally import Tally
from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.content import SCALARS, Content, Json, encode
from turnlog.events.reducer import reduce
from turnlog.events.render import sendable
from turnlog.events.state import State
from turnlog.events.usage import total
from turnlog.views import Approval, Call, Input, Reading, Record, Request, Turn
from turnlog.views.records import value_of

_PLAN_FIELDS = ("path", "before", "after")  # not the whole of the old file, for which the diff stands


class Chronicle:
    def __init__(self) -> None:
        self._state, self._reading, self._tally = State(), Reading(), Tally()
        self._answered: dict[int, float] = {}  # by call: when its own question was answered
        self._told: dict[int, Json] = {}  # what the page knows of each call that can still change
        self._places: dict[Content, int] = {}
        self._contents: dict[bytes, int] = {}  # by digest
        self._blocks: dict[Block, int] = {}
        self._new: Json = {}
        self._sent: list[int] = []  # the blocks of the last main request
        self._sent_view = (0, 0)  # the epoch and the length of the view that they came from

    def record(self, event: ev.Event) -> bytes:
        before, self._state, self._new = self._state, reduce(self._state, event), {}
        record = self._new
        if isinstance(event, ev.WritePlanned) and event.plan.available:
            record["event"] = self._planned(before, event)
        else:
            record["event"] = self._shown(event)
        if call := self._reading.call_of(event):
            record["call"] = call
        changed = self._reading.take(event)
        for one in changed:
            self._note(one, event)
        if tally := self._tally.take(self._reading.session, changed):
            record["tally"] = tally
        if isinstance(event, ev.ModelRequested):
            record["saw"] = self._saw(before, event)
        self._note_changes(before, self._state)
        return encode(record)

    def _note(self, changed: Record, event: ev.Event) -> None:
        record = self._new
        match changed:
            case Call():
                self._note_call(changed, event)
            case Request() if changed.end_seq == event.seq or isinstance(event, ev.ResponseDiscarded):
                record.setdefault("steps", {})[changed.number] = self._step(changed)
            case Input():
                record.setdefault("inputs", {})[changed.seq] = {"status": changed.status, "timer": changed.timer}
            case Approval(answer=answer, question=question) if answer and question.source in ("", ev.DEFERRAL):
                self._answered[question.call] = changed.end_at
            case Turn():
                record["failed"] = failure_of(changed.ended)

    def _step(self, request: Request) -> Json:
        reply, failure = request.reply, request.failure
        facts = {
            "outcome": request.outcome, "duration_s": request.duration_s, "usage": request.usage,
            "discarded": request.discarded, "failure": failure and failure.failure,
            "status": failure and failure.status, "tokens": reply and reply.context_tokens,
            "stop_reason": reply and reply.stop_reason, "withdrawn": reply and len(reply.withdrawn),
        }  # fmt: skip
        return {name: self._shown(value) for name, value in facts.items() if value}

    def _note_call(self, call: Call, event: ev.Event) -> None:
        """Gives the page the call's row as the reading has it, whenever that changes. The page adds nothing to it."""
        record, edited_by = self._new, call.edited_by
        facts = {
            "status": call.status, "basis": call.basis, "rule": call.rule, "approved_by": call.approved_by,
            "denied_by": call.denied_by, "edited_by": edited_by, "input": call.edit if edited_by else None,
            "discarded": call.discarded,
            "result": (call.late_result or call.result) if call.outcome not in ("", "ok") else None,
            "deferred": call.deferred, "resolved_by": call.resolved_by, "answered_at": self._answered.get(call.number),
        }  # fmt: skip
        told = self._told.pop(call.number, {})
        if call.seq == event.seq:
            record.setdefault("calls", {})[self._block(call.block)] = call.number
        if facts != told:
            shown = {name: self._shown(value) for name, value in facts.items() if value}
            record.setdefault("rows", {})[call.number] = shown
        if call.tool in diffs.TOOLS and (not told or facts["input"] != told["input"]):
            given = value_of(call.edit) if edited_by else call.proposed_input
            record.setdefault("diffs", {})[call.number] = diffs.proposed(call.tool, given)
        if not call.final:
            self._told[call.number] = facts
        else:
            self._answered.pop(call.number, None)

    def _note_changes(self, before: State, after: State) -> None:
        record = self._new
        if after.ledger != before.ledger:
            record["spent"] = self._shown(total(after.ledger))
        if after.measured not in (0, before.measured):  # as the server counted it: no estimates
            record["context"] = [after.measured, after.window]
        if after.epoch != before.epoch:
            record["boundary"] = True
        if after.status != before.status:
            record["status"] = after.status
        if after.approvals != before.approvals:
            record["pending"] = len(after.pending)

    def _planned(self, state: State, event: ev.WritePlanned) -> Json:
        plan, call = event.plan.value, state.call(event.call)
        if call and (diff := diffs.planned(call.block.name, call.input, plan)):
            self._new["diffs"] = {event.call: diff}
        short = Content.of({name: plan.get(name) for name in _PLAN_FIELDS})
        return {"type": event.type, "seq": event.seq, "at": event.at, "call": event.call, "plan": self._shown(short)}

    def _saw(self, state: State, request: ev.ModelRequested) -> Json:
        """The request's blocks: the first `keep` of the last main request's, and then `add`."""
        if request.purpose == "side":
            return {"keep": 0, "add": self._sendable(request.extra)}
        epoch, length = self._sent_view
        if request.purpose == "main" and epoch == state.epoch and length <= state.view.length:
            keep, add = len(self._sent), self._sendable(state.view.since(length))
        else:
            view = state.view.rewritten(request.splices) if request.splices else state.view
            blocks = self._sendable([*list(view)[: request.upto], *request.extra])
            keep = diffs.shared_start(blocks, self._sent)
            add = blocks[keep:]
        if request.purpose == "main":
            self._sent[keep:], self._sent_view = add, (state.epoch, state.view.length)
        return {"keep": keep, "add": add} | ({"recall": True} if state.recall_offered else {})

    def _sendable(self, blocks: Sequence[Block]) -> list[int]:
        return [self._block(block) for block in blocks if not block.content.available or sendable(block)]

    def _shown(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return value
        if isinstance(value, Content):
            return {"c": self._content(value)}
        if isinstance(value, Block):
            return {"b": self._block(value)}
        if isinstance(value, Struct):
            return self._fields(value)
        if isinstance(value, tuple):
            return [self._shown(item) for item in value]
        return value.hex() if isinstance(value, bytes) else value

    def _fields(self, value: Struct) -> Json:
        fields = {"type": tag} if (tag := value.__struct_config__.tag) else {}
        return fields | {name: self._shown(item) for name in value.__struct_fields__ if (item := getattr(value, name))}

    def _block(self, block: Block) -> int:
        if (index := self._blocks.get(block)) is None:
            fields = self._fields(block)
            index = self._blocks[block] = len(self._blocks)
            self._new.setdefault("blocks", []).append(fields)
            if nodes := markdown.tree(_markdown_in(block)):
                self._new.setdefault("markdown", {})[index] = nodes
        return index

    def _content(self, content: Content) -> int:
        if (index := self._places.get(content)) is None:
            data = content.data if content.available else b"null"
            if (index := self._contents.get(digest := sha256(data).digest())) is None:
                index = self._contents[digest] = len(self._contents)
                self._new.setdefault("contents", []).append(Raw(data))
            self._places[content] = index
        return index


def _markdown_in(block: Block) -> str:
    """Gives what the model wrote for people to read: its text, or a plan."""
    if block.origin != "model" or not (block.kind == "text" or block.name == "ExitPlanMode"):
        return ""
    value = value_of(block.content) or {}
    text = given.get("plan") if isinstance(given := value.get("input"), dict) else value.get("text")
    return text if isinstance(text, str) else ""
