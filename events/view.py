"""The view: the part of the conversation that the model sees. It only grows, except at a boundary."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from turnlog.events.blocks import THINKING, Block
from turnlog.events.value import Value

STUB_TOKENS = 100  # a result or an image above this is bulk: clearing it gains something
_CHUNK_BLOCKS = 32


class Splice(Value, frozen=True):
    """Puts `blocks` in the place of the view's blocks from `start` up to `stop`."""

    start: int
    stop: int
    blocks: tuple[Block, ...] = ()


class View(Value, frozen=True):
    """An immutable list of blocks, in chunks so that appending copies little, with running totals."""

    chunks: tuple[tuple[Block, ...], ...] = ()
    tail: tuple[Block, ...] = ()
    length: int = 0
    tokens: int = 0
    bulk_tokens: int = 0
    media: int = 0
    media_bytes: int = 0
    edge_px: int = 0

    def __iter__(self) -> Iterator[Block]:
        return chain(*self.chunks, self.tail)

    def __reversed__(self) -> Iterator[Block]:
        yield from reversed(self.tail)
        for chunk in reversed(self.chunks):
            yield from reversed(chunk)

    def since(self, start: int) -> list[Block]:
        chunk, offset = divmod(start, _CHUNK_BLOCKS)
        return list(chain(*self.chunks[chunk:], self.tail))[offset:]

    def extended(self, blocks: Sequence[Block]) -> "View":
        tokens, bulk_tokens = self.tokens, self.bulk_tokens
        media, media_bytes, edge_px = self.media, self.media_bytes, self.edge_px
        for block in blocks:
            tokens += block.tokens
            if block.tokens > STUB_TOKENS and (block.origin == "result" or block.media):
                bulk_tokens += block.tokens
            if block.media:
                media, media_bytes = media + block.media, media_bytes + block.content.size
                edge_px = max(edge_px, block.edge_px)
        chunks, tail = self.chunks, (*self.tail, *blocks)
        if len(tail) >= _CHUNK_BLOCKS:
            full = len(tail) - len(tail) % _CHUNK_BLOCKS
            chunks += tuple(tail[at : at + _CHUNK_BLOCKS] for at in range(0, full, _CHUNK_BLOCKS))
            tail = tail[full:]
        return View(chunks, tail, self.length + len(blocks), tokens, bulk_tokens, media, media_bytes, edge_px)

    def rewritten(self, splices: Iterable[Splice], *, from_start: bool = False) -> "View":
        """Apply splices, given in order. Thinking is bound to all before it, so none survives the first change."""
        old, new, position = list(self), list[Block](), 0
        changed = from_start
        for splice in splices:
            kept = old[position : splice.start]
            new += _without_thinking(kept) if changed else kept
            new += _without_thinking(splice.blocks)
            position, changed = splice.stop, True
        new += _without_thinking(old[position:]) if changed else old[position:]
        return View().extended(new)

    def unanswered_server_calls(self) -> list[int]:
        """Finds the last assistant message's server tool calls that have no result. No user text may follow one."""
        answered, unanswered, in_message = set[str](), list[int](), False
        for back, block in enumerate(reversed(self), 1):
            if block.origin != "model":
                if in_message:
                    break
                continue
            in_message = True
            if block.kind.endswith("_tool_result"):
                answered.add(block.id)
            elif block.kind.endswith("_tool_use") and block.id not in answered:
                unanswered.append(self.length - back)
        return unanswered[::-1]


def _without_thinking(blocks: Iterable[Block]) -> list[Block]:
    return [block for block in blocks if block.kind not in THINKING]
