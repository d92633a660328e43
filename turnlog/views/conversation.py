"""Reads records as the conversation that a person would see, in plain data. It needs their content to be loaded.

That is all that was said, whatever compaction has taken out of the model's view. It has no thinking, instruction
files, notices to the model, summaries or discarded responses.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, Literal

import msgspec

from turnlog.events.blocks import MEDIA, Block
from turnlog.events.content import Json
from turnlog.events.types import Event
from turnlog.views.reading import read
from turnlog.views.records import Call, Input, Record, Request, Turn, value_of

Role = Literal["user", "assistant", "system"]
Status = Literal["done", "queued", "returned", "streaming", "withdrawn"]


class MessageCall(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    tool: str
    input: Any  # as it ran; until it has, as it stands
    status: str  # its outcome; or proposed, waiting, running, deferred, lost or background
    result: str | None
    subagent: str = ""


class Message(msgspec.Struct, frozen=True, kw_only=True):
    id: str  # unique in the session, and the same in every reading
    role: Role  # system: the engine's answer to a slash command, why a turn failed, or the model's own reminder
    text: str
    content: tuple[Json, ...] = ()  # its text, image and document blocks, citations included
    calls: tuple[MessageCall, ...] = ()
    at: float
    turn: int = 0
    by: str = ""
    timer: str = ""  # the name of the timer that gave it
    status: Status = "done"


def messages(events: Iterable[Event]) -> list[Message]:
    """Reads a whole session."""
    said = sorted((record for record in read(events) if isinstance(record, Input | Request | Turn)), key=place)
    return [message for record in said for message in messages_of(record) if message.status != "withdrawn"]


def place(record: Record) -> float:
    """Orders the conversation. An input stands where a turn took it, and those that still wait come last."""
    return record.seq if isinstance(record, Request) else record.end_seq or float("inf")


def messages_of(record: Record) -> list[Message]:
    """Gives what one record says as it stands. A live view replaces the message that has the same id."""
    id, at, turn = str(record.seq), record.at, record.turn
    match record:
        case Input(status="seeded"):
            spoken = (block for block in record.blocks if block.origin in ("input", "model") and _is_shown(block))
            runs = enumerate(groupby(spoken, lambda block: block.role))
            return [_message(f"{id}.{number}", role, blocks, at=at) for number, (role, blocks) in runs]
        case Input():
            status: str = "done" if record.status == "delivered" else record.status
            speaker = "system" if record.timer.startswith("reminder.") and record.by == "Reminder" else "user"
            facts = {"at": at, "turn": turn, "by": record.by, "timer": record.timer, "status": status}
            return [_message(id, speaker, record.blocks, **facts)]
        case Request(purpose="main"):
            status = "done" if record.kept else "withdrawn" if record.outcome else "streaming"
            calls = tuple(_call(call) for call in record.calls if not call.discarded)
            message = _message(id, "assistant", record.blocks, at=at, turn=turn, calls=calls, status=status)
            return [message] if message.content or calls or status == "withdrawn" else []
        case Turn(ended=ended) if ended and (ended.is_error or record.started.command):
            return [Message(id=id, role="system", text=value_of(ended.text) or "", at=ended.at, turn=turn)]
    return []


def _is_shown(block: Block) -> bool:
    return (block.kind == "text" or block.kind in MEDIA) and block.content.available


def _message(id: str, role: Any, blocks: Iterable[Block], **fields: Any) -> Message:
    content = tuple(block.content.value for block in blocks if _is_shown(block))
    joint = "" if role == "assistant" else "\n\n"  # citations split the model's text in mid-sentence
    text = joint.join(part["text"] for part in content if part["type"] == "text")
    return Message(id=id, role=role, text=text, content=content, **fields)


def _call(call: Call) -> MessageCall:
    result = call.late_result or call.result
    return MessageCall(
        id=call.id,
        tool=call.tool,
        input=call.input if call.ran else value_of(call.edit) if call.edit else call.proposed_input,
        status=call.status,
        result=result.text if result and result.content.available else None,
        subagent=call.subagent,
    )
