"""Keeps an AG-UI client's messages equal to a session's conversation.

What extends the client's copy goes as a streaming event. The protocol cannot take anything back, so when text or a
call is withdrawn or rewritten, a snapshot replaces the copy.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ag_ui import core as ag

from turnlog import views
from turnlog.daemon.ag_ui.translation import arguments, as_messages, message_id, result_id
from turnlog.events.signals import TextDelta
from turnlog.events.types import Event
from turnlog.views.conversation import Role

Events = Iterator[ag.BaseEvent]


@dataclass(slots=True)
class _Sent:
    """What the client has of one message."""

    text: str = ""
    open: bool = False
    results: dict[str, str | None] = field(default_factory=dict)  # by the id of each call that it has


class Transcript:
    def __init__(self) -> None:
        self.last_turn: views.Turn | None = None
        self._reading = views.Reading()
        self._records: dict[int, views.Record] = {}  # those that can hold messages, by `seq`
        self._requests: dict[int, views.Request] = {}  # the main ones, by number
        self._changed: dict[int, views.Record] = {}
        self._sent: dict[str, _Sent] = {}
        self._heard: dict[int, int] = {}  # by request: how far into its text the deltas have come

    def take(self, event: Event) -> None:
        """Reads an event. `changes` then tells of it."""
        for record in self._reading.take(event):
            if isinstance(record, views.Call):
                record = self._requests[record.request]
            elif isinstance(record, views.Request) and record.purpose == "main":
                self._requests[record.number] = record
            elif isinstance(record, views.Turn):
                self.last_turn = record
            elif not isinstance(record, views.Input):
                continue
            self._records[record.seq] = self._changed[record.seq] = record

    def snapshot(self, unlogged: Sequence[ag.UserMessage] = ()) -> Events:
        """Replaces the client's messages. `unlogged` are its own new ones, which later events will bring."""
        for id, sent in self._sent.items():
            yield from _end(id, sent)
        messages: list[ag.Message] = []
        self._sent, self._changed = {}, {}
        for record in sorted(self._records.values(), key=views.place):
            if isinstance(record, views.Request) and not record.outcome:
                self._changed[record.seq] = record  # it is still streaming, and follows as events
                continue
            for id, message in _messages(record):
                if message.status != "withdrawn":
                    messages += as_messages(id, message)
                    self._sent[id] = _Sent(message.text, results={call.id: call.result for call in message.calls})
        for own in unlogged:
            if own.id not in self._sent:
                messages.append(own)
                self._sent[own.id] = _Sent()
        yield ag.MessagesSnapshotEvent(messages=messages)
        yield from self.changes()

    def changes(self) -> Events:
        changed, self._changed = self._changed, {}
        for record in changed.values():
            for id, message in _messages(record):
                if message.role == "user" and id in self._sent:
                    continue
                if not _extends(message, self._sent.get(id, _Sent())):
                    yield from self.snapshot()
                    return
                if message.status != "withdrawn":
                    yield from self._extend(id, message)

    def hear(self, delta: TextDelta) -> Events:
        """Passes on streamed text. The first delta of a request carries on from what the log has of it."""
        request = self._requests.get(delta.request)
        if request is None or request.outcome:
            return
        if delta.request not in self._heard:
            self._heard[delta.request] = sum(len(message.text) for message in views.messages_of(request))
        id = message_id(request, views.Message(id=str(request.seq), role="assistant", text="", at=request.at))
        sent, start = self._sent.setdefault(id, _Sent()), self._heard[delta.request]
        self._heard[delta.request] += len(delta.text)
        if start <= len(sent.text):  # or a snapshot has taken back what came before, and the log will bring it all
            yield from _append(id, sent, "assistant", delta.text[len(sent.text) - start :])

    def _extend(self, id: str, message: views.Message) -> Events:
        sent = self._sent.setdefault(id, _Sent())
        yield from _append(id, sent, message.role, message.text[len(sent.text) :])
        if message.status != "streaming":
            yield from _end(id, sent)
        for call in message.calls:
            if call.id not in sent.results:
                yield ag.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=call.tool, parent_message_id=id)
                yield ag.ToolCallArgsEvent(tool_call_id=call.id, delta=arguments(call))
                yield ag.ToolCallEndEvent(tool_call_id=call.id)
            if call.result is not None and sent.results.get(call.id) is None:
                yield ag.ToolCallResultEvent(message_id=result_id(id, call), tool_call_id=call.id, content=call.result)
            sent.results[call.id] = call.result


def _messages(record: views.Record) -> list[tuple[str, views.Message]]:
    return [(message_id(record, message), message) for message in views.messages_of(record)]


def _extends(message: views.Message, sent: _Sent) -> bool:
    """Whether streaming events can bring the client's copy up to this message."""
    if message.status == "withdrawn":
        return not (sent.text or sent.results)
    results = {call.id: call.result for call in message.calls}
    ahead = message.status == "streaming" and sent.text.startswith(message.text)
    kept = all(id in results and result in (None, results[id]) for id, result in sent.results.items())
    return kept and (ahead or message.text.startswith(sent.text))


def _append(id: str, sent: _Sent, role: Role, text: str) -> Events:
    if text:
        if not sent.open:
            sent.open = True
            yield ag.TextMessageStartEvent(message_id=id, role=role)
        sent.text += text
        yield ag.TextMessageContentEvent(message_id=id, delta=text)


def _end(id: str, sent: _Sent) -> Events:
    if sent.open:
        sent.open = False
        yield ag.TextMessageEndEvent(message_id=id)
