"""A process's output, kept within a bound: its beginning and its end."""

import codecs

from turnlog.actors.masking import NO_SECRETS, Masker

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Capture:
    def __init__(self, bytes_max: int, masker: Masker = NO_SECRETS) -> None:
        """With a masker, a little more is kept than `text` shows, so that a secret across a cut is seen whole."""
        self.total = 0  # all that was written, kept or not
        self._masker, self._margin = masker, 0 if masker is NO_SECRETS else masker.context_chars
        self._head_max, self._tail_max = bytes_max - bytes_max // 2 + self._margin, bytes_max // 2 + self._margin
        self._head, self._tail = bytearray(), bytearray()

    def add(self, data: bytes) -> None:
        self.total += len(data)
        room = self._head_max - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(0, len(self._tail) - self._tail_max)]

    @property
    def dropped(self) -> int:
        return self.total - len(self._head) - len(self._tail)

    @property
    def data(self) -> bytes:
        """All of it or, if some was dropped, the part before the gap."""
        return bytes(self._head if self.dropped else self._head + self._tail)

    @property
    def settled(self) -> int:
        """`total`, less the start of a character or of a possible secret whose end has not arrived."""
        last = self._margin + 3
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        text = decoder.decode((self._head[-last:] + self._tail[-last:])[-last:])
        unfinished = text[len(text) - self._masker.unfinished(text) :].encode(errors="surrogateescape")
        return self.total - len(decoder.getstate()[0]) - len(unfinished)

    def text(self, start: int = 0, stop: int | None = None) -> str:
        """What lies between two positions in the whole output, with a note in place of what was dropped."""
        stop, kept = self.total if stop is None else stop, self._head + self._tail
        gap_start = max(start, self._head_max - self._margin)
        gap_stop = min(stop, self.total - self._tail_max + self._margin)
        if gap_start >= gap_stop:
            shift = self.dropped if start >= self._head_max - self._margin else 0
            return self._excerpt(kept, start - shift, stop - shift)
        head = self._excerpt(kept, start, gap_start)
        edge = kept[(at := gap_stop - self.dropped) : at + 3]
        tail = self._excerpt(kept, at + len(edge) - len(edge.lstrip(_CONTINUATION_BYTES)), stop - self.dropped)
        return f"{head}\n[Output truncated: {gap_stop - gap_start:,} bytes were not kept.]\n{tail}"

    def _excerpt(self, kept: bytearray, start: int, stop: int) -> str:
        before, after = kept[max(0, start - self._margin) : start], kept[stop : stop + self._margin]
        return self._masker.excerpt(as_text(before), as_text(kept[start:stop]), as_text(after))


def as_text(data: bytes | bytearray) -> str:
    return data.decode(errors="replace").replace("\0", "␀")
