"""A process's output, kept within a bound: its beginning and its end."""

import codecs

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Capture:
    def __init__(self, bytes_max: int) -> None:
        self.total = 0  # all that was written, kept or not
        self._head_max, self._tail_max = bytes_max - bytes_max // 2, bytes_max // 2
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
        """`total`, less the start of a character whose end has not arrived."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        decoder.decode((self._head[-3:] + self._tail[-3:])[-3:])
        return self.total - len(decoder.getstate()[0])

    def text(self, start: int = 0, stop: int | None = None) -> str:
        """What lies between two positions in the whole output, with a note in place of what was dropped."""
        stop = self.total if stop is None else stop
        tail_at = self.total - len(self._tail)
        head, tail = self._head[start:stop], self._tail[max(0, start - tail_at) : max(0, stop - tail_at)]
        if gap := max(0, stop - start) - len(head) - len(tail):
            rest = tail[:3].lstrip(_CONTINUATION_BYTES) + tail[3:]
            return f"{as_text(head)}\n[Output truncated: {gap:,} bytes were not kept.]\n{as_text(rest)}"
        return as_text(head + tail)


def as_text(data: bytes | bytearray) -> str:
    return data.decode(errors="replace").replace("\0", "␀")
