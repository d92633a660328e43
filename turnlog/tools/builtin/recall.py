"""Recall: searches and reads what compaction took out of the model's view."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

import msgspec
from msgspec import Meta

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import StructTool, ToolError
from turnlog.events import prompts
from turnlog.events.blocks import Block, is_media, parts_of
from turnlog.events.content import Json
from turnlog.events.recall import recallable, since_clear
from turnlog.events.settings import ToolSpec
from turnlog.store.reader import Reader

MATCHES_MAX = 20
_AROUND_CHARS = 120
_LOAD_BLOCKS = 64
_SPEAKERS = {"input": "user", "model": "you", "result": "tool result"}


class RecallInput(msgspec.Struct, forbid_unknown_fields=True):
    query: Annotated[str, Meta(description="Words that must all occur, in any letter case.")] = ""
    event: Annotated[int, Meta(ge=0, description="The event to read. With a query: search before it.")] = 0
    offset: Annotated[int, Meta(ge=0, description="The character to start reading at.")] = 0


class Recall(StructTool[RecallInput]):
    Input = RecallInput
    spec = ToolSpec("Recall", "builtin", read_only=True)
    description = (
        "Search or read this conversation's full record, including results that were cleared or shortened and "
        "steps that were summarised. Search with `query`; read one entry whole with `event`."
    )
    timeout_s = 120.0

    async def run(self, args: RecallInput, call: CallContext) -> object:
        if not (args.query.strip() or args.event):
            raise ToolError("Give a query or an event.")
        return await call.in_thread(_recall, args, call)


def _recall(args: RecallInput, call: CallContext) -> object:
    reader = call.job.services.log.reader(call.session_id)
    if args.query.strip():
        return _search(reader, args, call)
    blocks = _blocks_of(reader, args.event)
    if not blocks:
        raise ToolError(f"Event {args.event} holds nothing that can be recalled.")
    text, page = "\n".join(map(_text, blocks)), max(call.result_chars_max - 100, 100)
    shown = text[args.offset : args.offset + page]
    if (end := args.offset + page) < len(text):
        shown += f"\n[{len(text) - end:,} more characters: use offset={end}.]"
    media = [] if args.offset else [part for block in blocks for part in _parts(block) if is_media(part)]
    return [{"type": "text", "text": shown}, *media] if media else shown


def _blocks_of(reader: Reader, event: int) -> list[Block]:
    found: list[Block] = []
    for block in recallable(reader.events(event - 1, content=False)):
        if block.content.seq == event:
            found.append(block)
        elif found:
            break
    return [block for block in map(reader.load, found) if block.content.available]


def _search(reader: Reader, args: RecallInput, call: CallContext) -> str:
    blocks = since_clear(reader.events(content=False))
    own = {block.id for block in blocks if block.name == "Recall"}
    earlier = [b for b in blocks if b.id not in own and (not args.event or b.content.seq < args.event)]
    matches = list(islice(_matches(reader, earlier[::-1], args.query.lower().split(), call), MATCHES_MAX))
    if len(matches) == MATCHES_MAX:
        matches.append("[These are the newest matches. Add `event` to search before one of them.]")
    return "\n\n".join(matches) or "Nothing in the record matches."


def _matches(reader: Reader, blocks: list[Block], terms: list[str], call: CallContext) -> Iterator[str]:
    for start in range(0, len(blocks), _LOAD_BLOCKS):
        if call.cancelled.is_set():
            return
        for block in reader.load_all(blocks[start : start + _LOAD_BLOCKS]):
            text = _text(block) if block.content.available else ""
            lowered = text.lower()
            if all(term in lowered for term in terms):
                at = lowered.index(terms[0])
                excerpt = text[max(0, at - _AROUND_CHARS) : at + len(terms[0]) + _AROUND_CHARS]
                speaker = _SPEAKERS.get(block.origin, block.origin)
                yield f"event={block.content.seq} ({speaker}, near offset {at} of {len(text)}):\n{excerpt}"


def _text(block: Block) -> str:
    return prompts.retold_call(block.name, block.content.value["input"]) if block.kind == "tool_use" else block.text


def _parts(block: Block) -> list[Json]:
    return parts_of(block.content.value) if block.kind == "tool_result" else [block.content.value]
