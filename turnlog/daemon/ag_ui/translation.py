"""Translates between AG-UI's messages and interrupts and a session's input, questions and answers."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import takewhile

import msgspec
from ag_ui import core as ag

from turnlog import Allow, Deny, views
from turnlog.daemon import shapes
from turnlog.daemon.problems import invalid
from turnlog.events import types as ev
from turnlog.events.content import Json, encode

KEY_PREFIX = "ag-ui:"  # an input's key is this and the client's id for the message
OWN_PREFIX = "turnlog-"  # of the ids that the daemon gives
_REASONS = {"permission": "tool_call", "plan": "confirmation"}
_MEDIA: dict[str, type[ag.ImagePart] | type[ag.DocumentPart]] = {"image": ag.ImagePart, "document": ag.DocumentPart}


class _Decision(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    approved: bool
    edited_args: Json | None = None
    reason: str = ""


class _Answers(msgspec.Struct, forbid_unknown_fields=True):
    answers: dict[str, str | list[str]]


_PAYLOADS: dict[str, type] = {"permission": _Decision, "plan": _Decision, "question": _Answers}


def new_messages(messages: Sequence[ag.Message]) -> list[ag.UserMessage]:
    """Picks the user's messages since the agent last spoke. The log has the history, so the client's is not trusted."""
    last = takewhile(lambda message: message.role not in ("assistant", "tool"), reversed(messages))
    return [one for one in last if isinstance(one, ag.UserMessage) and not one.id.startswith(OWN_PREFIX)][::-1]


def input_of(message: ag.UserMessage) -> str | list[Json]:
    return message.content if isinstance(message.content, str) else [_block(part) for part in message.content]


def _block(part: ag.ContentPart) -> Json:
    if isinstance(part, ag.TextPart):
        return {"type": "text", "text": part.text}
    if part.type in _MEDIA:
        match part.source:
            case ag.DataSource(mime_type=kind, value=data):
                return {"type": part.type, "source": {"type": "base64", "media_type": kind, "data": data}}
            case ag.UrlSource(value=url):
                return {"type": part.type, "source": {"type": "url", "url": url}}
    raise invalid("a message can hold only text, and images and documents as data or by URL")


def _parts(blocks: Sequence[Json]) -> Iterator[ag.ContentPart]:
    for block in blocks:
        match block:
            case {"type": "text", "text": text}:
                yield ag.TextPart(text=text)
            case {"type": kind, "source": {"type": "base64", "media_type": str(mime_type), "data": str(data)}}:
                yield _MEDIA[kind](source=ag.DataSource(mime_type=mime_type, value=data))
            case {"type": kind, "source": {"type": "url", "url": str(url)}}:
                yield _MEDIA[kind](source=ag.UrlSource(value=url))


def message_id(record: views.Record, message: views.Message) -> str:
    key = record.key if isinstance(record, views.Input) else ""
    return key.removeprefix(KEY_PREFIX) if key.startswith(KEY_PREFIX) else OWN_PREFIX + message.id


def result_id(message: str, call: views.MessageCall) -> str:
    return f"{message}-{call.id}"


def arguments(call: views.MessageCall) -> str:
    return encode(call.input or {}).decode()


def as_messages(id: str, message: views.Message) -> Iterator[ag.Message]:
    """Gives the message, and then one for each result of its calls."""
    if message.role == "user":
        plain = len(message.content) == 1 and message.content[0]["type"] == "text"
        yield ag.UserMessage(id=id, content=message.text if plain else list(_parts(message.content)))
    elif message.role == "system":
        yield ag.SystemMessage(id=id, content=message.text)
    else:
        calls = [
            ag.ToolCall(id=call.id, function=ag.FunctionCall(name=call.tool, arguments=arguments(call)))
            for call in message.calls
        ]
        yield ag.AssistantMessage(id=id, content=message.text or None, tool_calls=calls or None)
        for call in message.calls:
            if call.result is not None:
                yield ag.ToolMessage(id=result_id(id, call), tool_call_id=call.id, content=call.result)


def interrupt_of(waiting: shapes.Approval) -> ag.Interrupt:
    if payload := _PAYLOADS.get(waiting.kind):
        schema = msgspec.json.schema_components([payload])[1][payload.__name__]
    else:
        schema = waiting.input.get("schema")
    return ag.Interrupt(
        id=waiting.tool_use_id,
        reason=_REASONS.get(waiting.kind, "input_required"),
        message=f"{waiting.tool} is waiting for {'approval' if waiting.kind in _REASONS else 'an answer'}",
        tool_call_id=None if waiting.origin else waiting.tool_use_id,
        response_schema=schema,
        expires_at=datetime.fromtimestamp(waiting.expires_at, UTC).isoformat() if waiting.expires_at else None,
        metadata={"kind": waiting.kind, "tool": waiting.tool, "input": waiting.input},
    )


def answer_of(entry: ag.ResumeEntry, kind: str, by: str) -> ev.ApprovalAnswered:
    if entry.status == "cancelled":
        return Deny(by=by).answer(entry.interrupt_id)
    try:
        given: object = msgspec.convert(entry.payload, _PAYLOADS.get(kind, Json))
    except msgspec.ValidationError as error:
        raise invalid(f"bad payload for the interrupt {entry.interrupt_id}: {error!s:.300}") from None
    if not isinstance(given, _Decision):
        return Allow(entry.payload, by).answer(entry.interrupt_id)
    return (Allow(given.edited_args, by) if given.approved else Deny(given.reason, by=by)).answer(entry.interrupt_id)
