"""Reading a Claude Code transcript: from its tree of entries to the one conversation that its model last saw."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from turnlog.audit.lines import Lines, numbered
from turnlog.events.blocks import as_parts
from turnlog.events.content import Json, encode

NOT_CONVERSATION = "not part of the conversation"
_KINDS = {"user": ("text", "image", "document", "tool_result"), "assistant": ("text", "tool_use")}
_OPENING = "<notice>\nThe start of this conversation is missing.\n</notice>"


class Skipped(msgspec.Struct, frozen=True, order=True):
    line: int
    reason: str
    faulty: bool = False  # as against sound, but of no use to a resumed session


class _Message(msgspec.Struct):
    content: str | list[Any]
    id: str | None = None
    model: str | None = None


class _Segment(msgspec.Struct, rename="camel"):
    head_uuid: str
    anchor_uuid: str
    tail_uuid: str


class _Preserved(msgspec.Struct, rename="camel"):
    anchor_uuid: str
    uuids: list[str]


class _Compaction(msgspec.Struct, rename="camel"):
    preserved_segment: _Segment | None = None
    preserved_messages: _Preserved | None = None


class _Fields(msgspec.Struct, rename="camel"):
    type: str
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_api_error_message: bool | None = None
    team_name: str | None = None
    compact_metadata: _Compaction | None = None


class _Text(msgspec.Struct, tag="text"):
    text: str


class _Image(msgspec.Struct, tag="image"):
    source: Json


class _Document(msgspec.Struct, tag="document", omit_defaults=True):
    source: Json
    title: str | None = None


class _Call(msgspec.Struct, tag="tool_use"):
    id: str
    name: str
    input: Json

    def __post_init__(self) -> None:
        if not (self.id and self.name):
            raise ValueError("a call needs an id and a name")


class _Result(msgspec.Struct, tag="tool_result"):
    tool_use_id: str
    content: str | list[Json] | None = None
    is_error: bool | None = None


@dataclass(eq=False)
class _Entry:
    line: int
    fields: _Fields
    blocks: list[Json]
    message_id: str | None = None
    parent: "_Entry | None" = None
    previous: "_Entry | None" = None  # in the file, on the same side

    @property
    def aside(self) -> bool:
        return bool(self.fields.is_sidechain or self.fields.team_name)


class Transcript:
    """`messages` are in the API's shape. Thinking is left out, since it is bound to another system prompt."""

    def __init__(self, lines: Lines) -> None:
        self.messages: list[Json] = []
        self.skipped: list[Skipped] = []
        self._entries: list[_Entry] = []
        self._by_id: dict[str, _Entry] = {}
        self._used: set[_Entry] = set()
        for number, text in numbered(lines):
            try:
                self._read(number, json.loads(text.decode()))
            except (ValueError, RecursionError) as error:
                cause = error.msg if isinstance(error, json.JSONDecodeError) else error
                kind = "not an entry" if isinstance(error, msgspec.ValidationError) else "not JSON"
                self.skipped.append(Skipped(number, f"{kind}: {cause}", faulty=True))
        self._link()
        chain = self._chain()
        self.session_id = next((entry.fields.session_id for entry in chain[::-1] if entry.fields.session_id), "")
        self._tell(chain)
        self._account_for_rest(chain)

    def _read(self, number: int, value: Any) -> None:
        entry = _Entry(number, fields := msgspec.convert(value, _Fields), [])
        if fields.type in _KINDS:
            message = msgspec.convert(value.get("message"), _Message)
            parts = as_parts(message.content)
            if not fields.is_api_error_message:
                entry.blocks = [block for part in parts if (block := self._block(entry, part))]
            entry.message_id = message.id if fields.type == "assistant" else None
        twin = self._by_id.get(fields.uuid or "")
        if twin and (twin.fields, twin.blocks) == (fields, entry.blocks):
            self.skipped.append(Skipped(number, "a repeat of an earlier line"))
            return
        entry.parent = self._by_id.get(fields.parent_uuid or "")
        self._entries.append(entry)
        if fields.uuid:
            self._by_id[fields.uuid] = entry

    def _block(self, entry: _Entry, part: Any) -> Json | None:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in ("thinking", "redacted_thinking"):
            return None
        try:
            if kind not in _KINDS[entry.fields.type]:
                raise ValueError(f"a {kind!s:.40} block cannot be sent again" if kind else "it has no type")
            return _plain(part)
        except ValueError as error:
            self.skipped.append(Skipped(entry.line, f"one block is left out: {error}", faulty=True))
            return None

    def _link(self) -> None:
        latest: dict[bool, _Entry] = {}
        for entry in self._entries:
            entry.parent = entry.parent or self._by_id.get(entry.fields.parent_uuid or "")
            if entry.fields.uuid or entry.blocks:
                entry.previous, latest[entry.aside] = latest.get(entry.aside), entry

    def _chain(self) -> list[_Entry]:
        """Follows parents from the last message to the start, or to the last compaction and what it preserved."""
        said = [entry for entry in self._entries if entry.blocks and not entry.fields.is_meta]
        leaf = next((entry for entry in reversed(said) if not entry.aside), said[-1] if said else None)
        chain = self._from_last_compaction(self._ancestry(leaf))
        if not (chain and (compaction := chain[0].fields.compact_metadata)):
            return chain
        anchor_uuid, kept = self._preserved(compaction)
        moved = set(kept)
        chain = [entry for entry in chain if entry not in moved]
        anchor = next((at for at, entry in enumerate(chain) if entry.fields.uuid == anchor_uuid), 0)
        return [*chain[: anchor + 1], *dict.fromkeys(kept), *chain[anchor + 1 :]]

    def _from_last_compaction(self, chain: list[_Entry]) -> list[_Entry]:
        """What follows a compaction may name a preserved message as its parent, and so lead round the summary."""
        on_chain = {entry.fields.uuid: at for at, entry in enumerate(chain)}
        for boundary in reversed(self._entries):
            compaction = boundary.fields.compact_metadata
            if compaction and boundary.fields.uuid in on_chain:
                break
            if compaction and chain and boundary.aside == chain[-1].aside and boundary.line < chain[-1].line:
                anchor_uuid, kept = self._preserved(compaction)
                if kept and (tail := on_chain.get(kept[-1].fields.uuid)) is not None:
                    opening = self._ancestry(self._by_id.get(anchor_uuid))
                    return [*(opening or [boundary]), *chain[tail + 1 :]]
        return chain

    def _preserved(self, compaction: _Compaction) -> tuple[str, list[_Entry]]:
        """Returns the entries that a compaction kept, and the id of the entry that they follow."""
        if listed := compaction.preserved_messages:
            return listed.anchor_uuid, [self._by_id[uuid] for uuid in listed.uuids if uuid in self._by_id]
        segment = compaction.preserved_segment
        if not (segment and (head := self._by_id.get(segment.head_uuid))):
            return "", []
        kept = self._ancestry(tail := self._by_id.get(segment.tail_uuid), until=segment.head_uuid)
        if tail and kept[0] is not head:  # the tail hangs off the summary, so the order of the file decides
            opening = set(self._ancestry(self._by_id.get(segment.anchor_uuid)))
            between = (entry for entry in self._entries if head.line <= entry.line <= tail.line)
            kept = [entry for entry in between if entry.aside == head.aside and entry not in opening]
        return segment.anchor_uuid, kept

    def _ancestry(self, entry: _Entry | None, until: str = "") -> list[_Entry]:
        """Lists an entry's ancestors and itself. Where a parent is missing, as is common, the file's order decides."""
        linked = any(entry.parent for entry in self._entries)
        found: dict[_Entry, None] = {}
        while entry and entry not in found:
            found[entry] = None
            if entry.fields.subtype == "compact_boundary" or entry.fields.uuid == until:
                break
            is_root = linked and entry.fields.uuid and not entry.fields.parent_uuid
            entry = entry.parent or (None if is_root else entry.previous)
        return list(found)[::-1]

    def _tell(self, chain: list[_Entry]) -> None:
        """Builds the messages. A response is spread over entries, and each call's result hangs off its own."""
        responses: dict[str, list[_Entry]] = defaultdict(list)
        results: dict[str, tuple[_Entry, Json]] = {}
        for entry in self._entries:
            if entry.message_id:
                responses[entry.message_id].append(entry)
        for entry in (*self._entries, *chain):
            results |= {block["tool_use_id"]: (entry, block) for block in entry.blocks if "tool_use_id" in block}
        called: set[str] = set()
        for entry in chain:
            if entry.fields.type == "user":
                if said := [block for block in entry.blocks if block["type"] != "tool_result"]:
                    self._add("user", [(entry, block) for block in said])
            elif entry not in self._used:
                parts = responses.pop(entry.message_id or "", [entry])
                self._used.update(parts)
                blocks = list(self._without_repeats(parts, called))
                self._add("assistant", blocks)
                self._add("user", [results[block["id"]] for _, block in blocks if block.get("id") in results])

    def _without_repeats(self, parts: list[_Entry], called: set[str]) -> Iterator[tuple[_Entry, Json]]:
        for part in parts:
            for block in part.blocks:
                if block.get("id") in called:
                    self.skipped.append(Skipped(part.line, "a call is left out: its id has been used", faulty=True))
                    continue
                called.update([block["id"]] if "id" in block else ())
                yield part, block

    def _add(self, role: str, blocks: list[tuple[_Entry, Json]]) -> None:
        if blocks:
            if role == "assistant" and not self.messages:
                self.messages.append({"role": "user", "content": _OPENING})
            self.messages.append({"role": role, "content": [block for _, block in blocks]})
            self._used.update(entry for entry, _ in blocks)

    def _account_for_rest(self, chain: list[_Entry]) -> None:
        on_chain, reported = set(chain), {skipped.line for skipped in self.skipped}
        boundary = chain[0].line if chain and chain[0].fields.subtype == "compact_boundary" else 0
        for entry in self._entries:
            if (entry in self._used and entry.blocks) or entry.line in reported:
                continue
            if entry.fields.type not in _KINDS:
                self.skipped.append(Skipped(entry.line, NOT_CONVERSATION))
            elif not entry.blocks:
                self.skipped.append(Skipped(entry.line, "thinking, an error's notice, or nothing"))
            elif entry in on_chain:
                self.skipped.append(Skipped(entry.line, "a result that answers no call", faulty=True))
            else:
                before = "before the last compaction" if entry.line < boundary else "on another branch"
                self.skipped.append(Skipped(entry.line, "a subagent's" if entry.aside else before))
        self.skipped.sort()


def _plain(part: Json) -> Json | None:
    """Keeps only the fields that the API takes back."""
    block = msgspec.json.decode(encode(part), type=_Text | _Image | _Document | _Call | _Result)
    if isinstance(block, _Text) and not block.text.strip():
        return None
    if isinstance(block, _Result) and isinstance(block.content, list):
        block.content = [inner for item in block.content if (inner := _in_result(item))]
    plain: Json = msgspec.to_builtins(block)
    return plain


def _in_result(part: Json) -> Json | None:
    """Anything else, such as a reference to a tool that is not offered here, is told as text."""
    is_plain = part.get("type") in ("text", "image", "document")
    return _plain(part) if is_plain else {"type": "text", "text": encode(part).decode()}
